"""A run's state in the words that people read: how far it got, whether to believe it, and why."""

from shlex import quote
from typing import Any, NamedTuple

from ledgerwork.core import payloads, typed
from ledgerwork.core.durations import spell
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.nodes import CHOICE_SUFFIX, Choice, Loop, Map, Wait, shown
from ledgerwork.core.names import shorten
from ledgerwork.core.runs.effects import gaps
from ledgerwork.core.runs.state import RunState, Step, target_of
from ledgerwork.core.runs.steps import validation

# A reason is one line of a table. The whole error is in the `error` column.
_REASON_LENGTH = 400
# The reason is worked out at every commit, so among more steps than this it only counts them.
_MOST_TO_CHOOSE_FROM = 100
# Items of the inbox that are nothing but a value in waiting.
LOST_BY_ERASURE = ("delivery_failed", "late_signal", "messages_missing")
# Each side of a conflict, in its reason. Both are whole in the run's history.
_SIDE_LENGTH = 300


class Incident(NamedTuple):
    """Something that needs a person: an item of the inbox."""

    kind: str
    reason: str
    who: str = "operator"


def label(step_id: StepId) -> str:
    """What people call a step: its node, and its item, round or inner step in brackets."""
    node = shown(step_id.node).removesuffix(CHOICE_SUFFIX if step_id.role == "check" else "")
    return f"{node}[{step_id.path}]" if step_id.path and step_id.role != "delivery" else node


def exact_name(run_id: str, step_id: StepId) -> str:
    """What `resolve` takes for this step and for no other, whatever else the run holds by then."""
    return delivery_id(run_id, step_id) if step_id.role == "delivery" else f"{label(step_id)} (visit {step_id.visit})"


def is_named(run_id: str, step_id: StepId, name: str) -> bool:
    """By its node, which names all of its items and visits, by its label, which names all visits, or exactly."""
    return name in (step_id.node, label(step_id), exact_name(run_id, step_id))


def resolve_arguments(run_id: str, step_id: StepId) -> str:
    return f"{quote(run_id)} {quote(exact_name(run_id, step_id) if step_id.visit != 1 else label(step_id))}"


def status(state: RunState) -> str:
    if state.finished:
        return state.finished
    if state.blocked:
        return "blocked"
    if state.undoing:
        return "compensating"
    if not state.active:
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
    return "partial" if state.unsettled_children else "valid"


def wake_at(state: RunState) -> int | None:
    works = (state.steps[step_id].work for step_id in state.with_flag("waiting"))
    return min((work.due for work in works if work and not work.kept_by), default=None)


def reason(state: RunState) -> str | None:
    """Why the run is not simply getting on, or why it ended badly."""
    if not (state.flagged or state.ending or state.unsettled_children or state.erased_at):
        return None
    if state.superseded_by and not (state.flagged or state.erased_at):
        failed = f"{failure(state.failed_node, state.error)} " if state.error else ""
        return f"{failed}Its fork {state.superseded_by!r} has taken its work over."
    for flag in ("held", "disputed", "partial"):
        if len(flagged := state.with_flag(flag)) > _MOST_TO_CHOOSE_FROM:
            return f"{len(flagged):,} steps are unsettled. `ledgerwork inbox` lists those that need a person."
        for step_id in sorted(flagged):
            if item := trouble(state, state.steps[step_id]):
                return item.reason
    if limited := state.with_flag("limited"):
        many = len(limited) > _MOST_TO_CHOOSE_FROM
        return f"{len(limited):,} steps wait for their turn under a limit." if many else _limited(state, min(limited))
    if waiting := state.with_flag("waiting"):
        many = len(waiting) > _MOST_TO_CHOOSE_FROM
        return f"{len(waiting):,} steps are waiting." if many else _waiting(state, state.steps[min(waiting)])
    if (children := state.unsettled_children) and not state.at_dead_end:
        which = f"{len(children):,} child runs have" if len(children) > 1 else f"The child run {min(children)!r} has"
        return f"{which} something unsettled. See `ledgerwork inbox`."
    if state.erased_at:
        return (f"{state.failed_node!r} failed. " if state.failed_node else "") + "Its values have been erased."
    if state.at_dead_end:
        return dead_end(state).reason
    if state.ending == "failed":
        return failure(state.failed_node, state.error)
    if state.ending == "cancelled" and state.work_cancelled:
        return f"The work {state.work_id} is {state.work_cancelled}."
    if state.ending == "cancelled":
        return None if state.finished else "It is being cancelled."
    return None


def step_status(step: Step) -> str:
    if step.outcome:
        return step.outcome
    if step.attempt or (step.body and step.body.open):
        return "running"
    if step.hold:
        return "blocked"
    return "queued" if step.work and step.active else "waiting"


def has_arrived(delivery: Step) -> bool:
    """One that was given up may turn out to have arrived after all."""
    effect = delivery.effect
    found = delivery.outcome == "failed" and effect is not None and effect.state == "confirmed" and not effect.disputed
    return delivery.outcome == "succeeded" or found


def delivery_state(step: Step) -> str:
    if step.outcome:
        return "delivered" if has_arrived(step) else "failed"
    return "unknown" if step.hold or (step.effect and step.effect.state == "unknown") else "pending"


def delivery_id(run_id: str, step_id: StepId) -> str:
    return f"{run_id}:{step_id.path}"


def dead_end(state: RunState) -> Incident:
    advice = f"Run `ledgerwork retry {quote(state.id)}`, or cancel it."
    if state.forks:
        advice = f"Its fork {min(state.forks)!r} has gone on with its work, so cancel it."
    sentences = (state.routes.tripped, failure(state.failed_node, state.error), advice)
    return Incident("dead_end", " ".join(filter(None, sentences)))


def trouble(state: RunState, step: Step) -> Incident | None:
    """What this step needs a person for. Nothing, while the engine still has a move of its own."""
    effect = step.effect
    if not (effect or step.hold or step.outcome == "failed" or step.late or step.request):
        return None
    if (hole := gaps.trouble(state, step)) or gaps.is_marker(step):
        return Incident(*hole) if hole else None
    if step.conflict and step.hold:
        said = _in_conflict(state, step)
        return Incident("diverged", said) if step.hold == "diverged" else Incident("inputs_changed", said)
    if step.late and not state.erased_at:
        advice = f"Deal with it, then run `ledgerwork resolve {quote(state.id)} {quote(step.id.node)} --not-done`."
        return Incident("late_signal", f"The signal {step.id.node!r} came when nothing could take it. {advice}")
    if step.request:
        return Incident("approval", _asked(state, step), step.request.role) if step.waiting else None
    node = label(step.id)
    args, again = resolve_arguments(state.id, step.id), f"`ledgerwork retry {quote(state.id)} {quote(step.id.node)}`"
    if effect and effect.disputed:
        advice = f"Check with the provider, then run `ledgerwork resolve {args}`."
        return Incident("disputed_effect", f"A late report contradicts what was recorded for {node!r}. {advice}")
    if step.id.role == "delivery":
        return _delivery_trouble(state, step, args)
    if step.hold == "parked":
        advice = f"Fix it, then run {again}."
        died = "a worker" if step.crashes == 1 else f"{step.crashes} workers"
        return Incident("parked", f"{node!r} is parked: it was running when {died} died. {advice}")
    if effect and effect.state == "compensation_failed":
        error = describe(state.steps[step.id._replace(role="compensation")].error)
        advice = f"Run {again}, or undo it by hand and run `ledgerwork resolve {args} --not-done`."
        return Incident("compensation_failed", f"{node!r} could not be undone: {error} {advice}")
    if effect and effect.state == "unknown" and not (step.work or step.attempt):
        if (session := step.sessions and state.attempts[step.last_run].session) and not session.ended:
            doubt = f"The agent of {node!r} may still be running on {session.opened.place.host!r}."
            advice = f"Run {again} to look again, or end it and run `ledgerwork resolve {args} --not-done`."
            return Incident("unknown_effect", f"{doubt} {advice}")
        advice = f"Check with the provider, then run `ledgerwork resolve {args}`."
        if gaps.has_lost_its_key(state, step):
            advice = f"Lost events may have given it other inputs, so look by what it is for, and not by key. {advice}"
        blind = " Its compensator was called without a receipt, which settles nothing." if effect.undo_tried else ""
        return Incident("unknown_effect", f"Nobody knows whether {node!r} took effect.{blind} {advice}")
    if step.hold == "no_receipt":
        if effect and effect.refused:
            error = describe(state.steps[validation.step_id_for(step)].error)
            advice = f"Give another with `ledgerwork resolve {args} --receipt ...`, or mend the model and run {again}."
            return Incident("no_receipt", f"{node!r} took effect, but its model refuses the receipt: {error} {advice}")
        advice = f"Give it one with `ledgerwork resolve {args} --receipt ...`."
        return Incident(
            "no_receipt", f"{node!r} took effect, but its receipt could not be stored, or was erased. {advice}"
        )
    if effect and effect.passed_over:
        advice = (
            f"Put right what followed and run `ledgerwork resolve {args} --accept`, or undo it by hand and pass "
            "--not-done."
        )
        if state.ending == "failed" and not (state.parent or is_done_twice(state, step)):
            advice += f" Or go on from its receipt with `ledgerwork retry {quote(state.id)}`."
        return Incident("wrong_receipt", f"{node!r} took effect, and the run has gone on as if it did not. {advice}")
    if effect and effect.misread:
        advice = f"Put right what followed from it, then run `ledgerwork resolve {args} --accept`."
        if state.ending == "failed":
            advice += f" Or have those steps run anew with `ledgerwork retry {quote(state.id)}`."
        return Incident("wrong_receipt", f"What was said of {node!r} was corrected after the run had gone on. {advice}")
    if step.messages_missing and not state.erased_at:
        dismiss = f"`ledgerwork resolve {args} --accept`"
        if step.id.role == "hook":
            what = f"The success hook of {node!r} failed: {describe(step.error)} Run {again}, or give it up with"
        else:
            what = f"{node!r} took effect, but whatever it gave to ctx.emit was never sent. Deal with that, then run"
        return Incident("messages_missing", f"{what} {dismiss}.")
    return None


def is_done_twice(state: RunState, step: Step) -> bool:
    """Whether the run has passed over an effect in order to perform it anew, so that a retry might still do that."""
    is_current = step.id == state.current(step.id.node, step.id.path)
    return step.effect is not None and step.effect.passed_over and (step.effect.by_hand or not is_current)


def may_keep(state: RunState, step: Step) -> bool:
    """For a step in conflict: whether something on record could stand in for what it now asks."""
    assert step.conflict
    if step.id.role != "check":
        return step.is_control or step.conflict.digest is not None
    old = state.steps[target_of(step.id)]
    if state.is_superseded(old):
        return all(state.steps[step_id].call for step_id in step.conflict.steps)
    return not (step.skips or (old.child and old.is_borrowed and old.outcome != "succeeded"))


def _in_conflict(state: RunState, step: Step) -> str:
    conflict, node = step.conflict, label(step.id)
    assert conflict
    sides = payloads.decode(conflict.sides or b"{}")
    recorded, asked = (shorten(payloads.show(sides.get(side)).decode(), _SIDE_LENGTH) for side in ("recorded", "asked"))
    asked += _unseen_difference(payloads.load(conflict.sides or b"{}"))
    resolve = f"ledgerwork resolve {resolve_arguments(state.id, step.id)}"
    if conflict.kind == "diverged":
        now = f"asks for {asked}" if sides.get("asked") else "has ended without asking for that"
        return (
            f"{node!r} has left its recorded path. On record is {recorded}, and it {now}. Mend the code and run "
            f"`ledgerwork retry {quote(state.id)}`, or take the new path with `{resolve} --accept`."
        )
    kind = state.graph.by_name[step.id.node] if step.is_control else None
    keep = "--keep to go on with what stands, " if may_keep(state, step) else ""
    if dropping := _dropping(state, step, sides.get("asked")):
        what = f"Effects stand for {recorded}, and {node!r} would now {dropping}."
        return f"{what} Run `{resolve}` with {keep}--redo to undo them, or --accept to leave them as they are."
    if step.id.role == "check" and state.is_superseded(state.steps[target_of(step.id)]):
        what = f"Effects stand for {recorded}, and an edge back to {node!r} would repeat them in {sides.get('asked')}."
    elif isinstance(kind, Choice):
        what = f"{node!r} took its arm for {recorded}, where an effect stands, and would now take that for {asked}."
    elif isinstance(kind, Map):
        what = f"Effects of {node!r} stand for the items {recorded}, which have left its list, and it now has {asked}."
    else:
        what = f"An effect of {node!r} stands for {recorded}, and it would now get {asked}."
    return f"{what} Run `{resolve}` with {keep}--redo to undo that and do it anew, or --accept to have both."


def _unseen_difference(sides: dict[str, Any]) -> str:
    """Where two sides that look alike differ, as they do in a secret or an excluded field."""
    recorded, asked = sides.get("recorded"), sides.get("asked")
    recorded = recorded[0] if isinstance(recorded, list) and recorded and isinstance(asked, dict) else recorded
    if typed.shown(recorded) != typed.shown(asked):
        return ""
    if (keys := typed.difference(recorded, asked)) is None:  # of a plain function's inputs there is only a digest
        return " with other inputs" if isinstance(asked, dict) and "call" in asked else ""
    return f", with another {''.join(map(payloads.spell_key, keys)).lstrip('.') or 'value'} behind what is shown"


def _dropping(state: RunState, step: Step, asked: object) -> str | None:
    """How the node would leave effects out, if nothing is to take their place."""
    node = state.graph.by_name[step.id.node]
    if step.skips:
        return "be skipped"
    if isinstance(node, Loop) and step.body:
        return "end before those rounds"
    return "leave those items out" if isinstance(node, Map) and asked == [] else None


def _delivery_trouble(state: RunState, step: Step, args: str) -> Incident | None:
    assert step.message
    what = f"{step.message.topic!r} to {step.id.node!r}"
    again = f"`ledgerwork redeliver {quote(delivery_id(state.id, step.id))}`"
    if step.hold:
        advice = f"If so, run `ledgerwork resolve {args} --receipt null`; if not, {again}."
        return Incident("delivery_unknown", f"Nobody knows whether the delivery of {what} arrived. {advice}")
    if step.outcome == "failed" and not (state.erased_at or has_arrived(step)):
        return Incident("delivery_failed", f"The delivery of {what} failed: {describe(step.error)} Run {again}.")
    return None


def describe(error: bytes | None) -> str:
    """An error in one sentence."""
    if error is None:
        return "No error is on record."
    fields = payloads.decode(error)
    speaks_for_itself = fields["type"] in ("LedgerworkError", "Fail") and fields["message"]
    text = fields["message"] if speaks_for_itself else f"{fields['type']}: {fields['message']}"
    if "path" in fields:  # it has come out of a map or a loop
        text = f"{label(StepId(fields['node'], fields['path']))}: {text}"
    text = " ".join(shorten(text, _REASON_LENGTH).split()).rstrip(":")
    return text if text.endswith((".", "?", "!")) else f"{text}."


def failure(node: str | None, error: bytes | None) -> str:
    return describe(error) if node is None else f"{node!r} failed: {describe(error)}"


def _asked(state: RunState, step: Step) -> str:
    request = step.request
    assert request
    title = " ".join(shorten(str(payloads.decode(request.shown)["title"]), 200).split()) if request.shown else ""
    # Naming the round and the visit keeps a command that is run twice from answering the next request as well.
    arguments = (
        resolve_arguments(state.id, step.id) if state.installation else f"{quote(state.id)} {quote(step.id.node)}"
    )
    command = f"ledgerwork approve {arguments} --digest {request.digest}"
    return f"{label(step.id)!r} waits for approval by the role {request.role!r}: {title} (`{command}`, or reject)."


def _limited(state: RunState, step_id: StepId) -> str:
    """It names the input that is the key and not its value, which is the user's."""
    quota = state.steps[step_id].policy.limit
    assert quota
    terms = [f"{quota.most:,} at a time"] if quota.most else []
    terms += [f"{quota.rate:,} every {spell(quota.every_ms)}"] if quota.rate else []
    who, whose = ("It", "its workflow's") if step_id.role == "gate" else (repr(label(step_id)), "its")
    which = f"the limit {quota.name!r}" if quota.name else f"{whose} limit"
    each = f" for each {'.'.join(quota.per)}" if quota.per else ""
    return f"{who} waits for its turn under {which} of {' and '.join(terms)}{each}."


def _waiting(state: RunState, step: Step) -> str:
    work, node = step.work, label(step.id)
    if work and work.kept_by:
        return work.kept_by
    if step.request:
        return _asked(state, step)
    if step.child:
        return f"{node!r} waits for the child run {step.child!r}."
    if step.is_control:
        wait = state.graph.by_name[step.id.node]
        names = " or ".join(repr(expected.signal) for expected in wait.signals) if isinstance(wait, Wait) else ""
        return f"{node!r} waits for the signal {names}." if names else f"{node!r} is asleep."
    if not work:
        return f"{node!r} waits for a Python worker to pass its output through its model."
    if work.kind == "reconcile":
        return f"Nobody knows yet whether {node!r} took effect. Its reconciler will be asked."
    what = {"compensation": f"The compensation of {node!r}", "hook": f"The success hook of {node!r}"}.get(
        step.id.role, repr(node)
    )
    return f"{what} will be tried again after attempt {step.runs}: {describe(step.error)}"
