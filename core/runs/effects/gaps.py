"""How a hole in a run's record shows: as a marker step with an unknown effect, and as an item of the inbox.

The marker has the role of a gate, so it makes the run `partial` and is no node's step.
"""

from shlex import quote

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs.state import RunState, Step

GAP = StepId("(gap)", role="gate")
LOST_EVENTS, MISSING_DECISION = KINDS = ("lost_events", "missing_decision")
# The causes of an attempt that stands for lost ones. No reconciler can find what the second kind did.
PRESUMED, PRESUMED_UNFINDABLE = PRESUMED_CAUSES = ("lost_events", "lost_events_and_key")
_MOST_NAMED = 10


def is_marker(step: Step) -> bool:
    return step.id.role == "gate" and step.effect is not None


def missing_decisions(state: RunState) -> list[Step]:
    """A marker for each approval whose decision is not in the log. It is `final` once a person has looked into it."""
    steps = (state.steps[step_id] for step_id in sorted(state.with_flag("partial")) if step_id != GAP)
    return [step for step in steps if is_marker(step)]


def has_lost_its_key(state: RunState, step: Step) -> bool:
    """Whether lost events may have had the step's effect under another key than it has now."""
    return bool(step.last_run) and state.attempts[step.last_run].cause == PRESUMED_UNFINDABLE and not step.policy.agent


def trouble(state: RunState, step: Step) -> tuple[str, str] | None:
    """The kind and reason of the step's item in the inbox, if a hole in the record is behind it."""
    if is_marker(step):
        return _marker_trouble(state, step)
    if step.id.role == "delivery" and step.hold and has_lost_its_key(state, step):
        assert step.message
        delivery = quote(f"{state.id}:{step.id.path}")
        return "delivery_unknown", (
            f"{step.message.topic!r} may have reached {step.id.node!r} under another key, in events that the log has "
            f"lost. Look for it by its content. If it is there, run `ledgerwork resolve {quote(state.id)} {delivery} "
            f"--receipt null`; if not, `ledgerwork redeliver {delivery}`."
        )
    return None


def _marker_trouble(state: RunState, marker: Step) -> tuple[str, str] | None:
    assert marker.effect
    if marker.effect.state != "unknown" or marker.final:
        return None
    resolve = f"`ledgerwork resolve {quote(state.id)} {quote(marker.id.node)} --not-done`"
    if marker.id != GAP:
        what = f"The decision on the approval {marker.id.node!r} is not in the log."
        return MISSING_DECISION, f"{what} Ingest it from a backup, or find out who decided and run {resolve}."
    assert state.gap
    if left := state.gap.left:
        more = f" and {len(left) - _MOST_NAMED:,} more" if len(left) > _MOST_NAMED else ""
        names = ", ".join(map(repr, left[:_MOST_NAMED])) + more
        what = f"In events that the log has lost, {names} may have been performed or undone, here or in a fork."
        return LOST_EVENTS, f"{what} Check with the providers and put right what you find, then run {resolve}."
    what = "The log may have lost events of this run, so each effect counts as unknown when the run comes to it."
    return LOST_EVENTS, f"{what} Once you know that nothing more was done in them, run {resolve}."
