"""How a gap in a run's record shows: as a marker step with an unknown effect.

The marker has the role of a gate, so it makes the run `partial` and is no node's step.
"""

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs.state import RunState, Step

GAP = StepId("(gap)", role="gate")
# The causes of an attempt that stands for lost ones. No reconciler can find what the second kind did.
PRESUMED, PRESUMED_UNFINDABLE = PRESUMED_CAUSES = ("lost_events", "lost_events_and_key")


def is_marker(step: Step) -> bool:
    return step.id.role == "gate" and step.effect is not None


def missing_decisions(state: RunState) -> list[Step]:
    """A marker for each approval whose decision is not in the log. It is `final` once a person has looked into it."""
    return [step for step in state.flagged_steps("partial") if is_marker(step) and step.id != GAP]


def has_lost_its_key(state: RunState, step: Step) -> bool:
    """Whether lost events may have had the step's effect under another key than it has now."""
    return bool(step.last_run) and state.attempts[step.last_run].cause == PRESUMED_UNFINDABLE and not step.policy.agent
