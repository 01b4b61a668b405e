"""The outcomes of an attempt, grouped by what they imply. `Outcome` describes each one."""

from ledgerwork.core.events.runs import Outcome
from ledgerwork.core.runs.state.step import Attempt, Effect, Step

# The call came back, so its effect happened.
RETURNED: frozenset[Outcome] = frozenset({"succeeded", "unstorable"})
# The attempt is known to have had no effect.
HARMLESS: frozenset[Outcome] = frozenset({"verdict", "flaked", "rolled_back", "invalid", "not_started"})
# We closed the attempt without its answer, which may still come.
UNANSWERED: frozenset[Outcome] = frozenset({"timed_out", "cancelled", "released", "lost"})
# Nobody knows whether it had its effect.
DOUBTFUL: frozenset[Outcome] = UNANSWERED | {"failed", "aborted", "suspended", "diverged"}
# Another attempt would be wrong, or would end the same way.
FINAL: frozenset[Outcome] = frozenset({"verdict", "invalid", "unstorable", "aborted"})
# These use up an attempt of the retry policy. Flakes, crashes and shutdowns do not.
FAILURES: frozenset[Outcome] = FINAL | {"failed", "rolled_back", "timed_out"}
# An attempt with one of these causes continues an interrupted one, so it is not counted in the budget.
_FREE_CAUSES = ("handover", "resumed")


def is_budgeted(step: Step, cause: str) -> bool:
    """Whether an attempt of the step counts against a budget. A durable function counts only by its calls."""
    return cause not in _FREE_CAUSES and not step.policy.durable


def awaits_answer(attempt: Attempt) -> bool:
    return attempt.outcome in UNANSWERED and not attempt.late_outcome


def came_to_nothing(attempt: Attempt) -> bool:
    """Whether it is on record that the attempt's agent is gone, and produced no result. That leaves no doubt."""
    ended = attempt.session.ended if attempt.session else None
    return ended is not None and ended.ending != "produced"


def clears_doubt(attempt: Attempt, late: Outcome, effect: Effect) -> bool:
    """Whether a late answer shows that an attempt which is still in doubt had no effect."""
    return late in HARMLESS and attempt.kind == "run" and attempt.seq > effect.cleared_seq
