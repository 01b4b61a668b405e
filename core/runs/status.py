"""A run's state in the words that people read: how far it got, whether to believe it, and why."""

from shlex import quote
from typing import Any, NamedTuple

from ledgerwork.core import payloads
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.names import shorten
from ledgerwork.core.runs.state import RunState, Step

# A reason is one line of a table. The whole error is in the `error` column.
_REASON_LENGTH = 400


class Trouble(NamedTuple):
    """Something that needs a person: an item of the inbox."""

    kind: str
    reason: str


def status(state: RunState) -> str:
    if state.finished:
        return state.finished
    if state.blocked:
        return "blocked"
    if state.undoing:
        return "compensating"
    timers = len(state.with_flag("timer"))
    if timers and not state.active:
        return "waiting"
    return "running" if state.attempted else "queued"


def standing(state: RunState) -> str:
    if state.flagged:
        if state.with_flag("parked"):
            return "quarantined"
        if state.with_flag("disputed"):
            return "disputed"
        if state.with_flag("partial"):
            return "partial"
    return "valid"


def wake_at(state: RunState) -> int | None:
    works = (state.steps[step_id].work for step_id in state.with_flag("timer"))
    return min((work.due for work in works if work and not work.on_run), default=None)


def reason(state: RunState) -> str | None:
    """Why the run is not simply getting on, or why it ended badly."""
    if not (state.flagged or state.ending):
        return None
    for flag in ("held", "disputed", "partial"):
        for step_id in sorted(state.with_flag(flag)):
            if item := trouble(state, state.steps[step_id]):
                return item.reason
    if timers := state.with_flag("timer"):
        return _waiting(state.steps[min(timers)])
    if state.at_dead_end:
        return dead_end(state).reason
    if state.ending == "failed":
        return failure(state.failed_node, state.error)
    if state.ending == "cancelled":
        return None if state.finished else "It is being cancelled."
    return None


def summary(state: RunState) -> dict[str, Any]:
    """The payload of the `run.*` topics."""
    return {
        "run_id": state.id,
        "workflow": state.graph.name,
        "status": status(state),
        "standing": standing(state),
        "reason": reason(state),
        "failed_node": state.failed_node,
    }


def step_status(step: Step) -> str:
    if step.outcome:
        return step.outcome
    if step.attempt:
        return "running"
    if step.hold:
        return "blocked"
    return "queued" if step.work and not (step.work.delayed or step.work.on_run) else "waiting"


def delivery_state(step: Step) -> str:
    if step.outcome:
        return "delivered" if step.outcome == "succeeded" else "failed"
    return "unknown" if step.hold or (step.effect and step.effect.state == "unknown") else "pending"


def delivery_id(run_id: str, step_id: StepId) -> str:
    return f"{run_id}:{step_id.path}"


def dead_end(state: RunState) -> Trouble:
    return Trouble(
        "dead_end",
        f"{failure(state.failed_node, state.error)} Run `ledgerwork retry {quote(state.id)}`, or cancel it.",
    )


def trouble(state: RunState, step: Step) -> Trouble | None:
    """What this step needs a person for. Nothing, while the engine still has a move of its own."""
    effect, node = step.effect, step.id.node
    if not (effect or step.hold or step.outcome == "failed"):
        return None
    args = f"{quote(state.id)} {quote(node)}"
    if effect and effect.disputed:
        advice = f"Check with the provider, then run `ledgerwork resolve {args}`."
        return Trouble("disputed_effect", f"A late report contradicts what was recorded for {node!r}. {advice}")
    if step.id.role == "delivery":
        return _delivery_trouble(state, step, args)
    if step.hold == "parked":
        advice = f"Fix it, then run `ledgerwork retry {args}`."
        return Trouble("parked", f"{node!r} is parked: it was running when {step.crashes} workers died. {advice}")
    if effect and effect.state == "compensation_failed":
        error = describe(state.steps[step.id._replace(role="compensation")].error)
        advice = f"Run `ledgerwork retry {args}`, or undo it by hand and run `ledgerwork resolve {args} --not-done`."
        return Trouble("compensation_failed", f"{node!r} could not be undone: {error} {advice}")
    if effect and effect.state == "unknown" and not (step.work or step.attempt):
        advice = f"Check with the provider, then run `ledgerwork resolve {args}`."
        return Trouble("unknown_effect", f"Nobody knows whether {node!r} took effect. {advice}")
    return None


def _delivery_trouble(state: RunState, step: Step, args: str) -> Trouble | None:
    assert step.message
    what = f"{step.message.topic!r} to {step.id.node!r}"
    again = f"`ledgerwork redeliver {quote(delivery_id(state.id, step.id))}`"
    if step.hold:
        advice = f"If so, run `ledgerwork resolve {args} --receipt null`; if not, {again}."
        return Trouble("delivery_unknown", f"Nobody knows whether the delivery of {what} arrived. {advice}")
    if step.outcome == "failed":
        return Trouble("delivery_failed", f"The delivery of {what} failed: {describe(step.error)} Run {again}.")
    return None


def describe(error: bytes | None) -> str:
    """An error in one sentence."""
    if error is None:
        return "No error is on record."
    fields = payloads.decode(error)
    text = fields["message"] if fields["type"] == "LedgerworkError" else f"{fields['type']}: {fields['message']}"
    text = " ".join(shorten(text, _REASON_LENGTH).split()).rstrip(":")
    return text if text.endswith((".", "?", "!")) else f"{text}."


def failure(node: str | None, error: bytes | None) -> str:
    return describe(error) if node is None else f"{node!r} failed: {describe(error)}"


def _waiting(step: Step) -> str:
    assert step.work
    node = step.id.node
    if step.work.on_run:
        return f"{node!r} waits for run {step.work.on_run!r}, which has the same business key."
    if step.work.kind == "reconcile":
        return f"Nobody knows yet whether {node!r} took effect. Its reconciler will be asked."
    what = f"The compensation of {node!r}" if step.work.kind == "compensate" else repr(node)
    return f"{what} will be tried again after attempt {step.runs}: {describe(step.error)}"
