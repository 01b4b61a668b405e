"""What people ask of a run: cancel, retry, resolve and redeliver."""

from shlex import quote

from ledgerwork.core.errors import InvalidValue, NotFound, Refused, suggest
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.control import SignalClosed
from ledgerwork.core.events.edges import RevisitRequested
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.nodes import shown
from ledgerwork.core.runs import remediations, routing
from ledgerwork.core.runs.commands import Cancel, Redeliver, Resolve, Retry
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.settling import confirm, differ, settle, settle_all
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.status import delivery_id, exact_name, has_arrived, label, reason, resolve_arguments, status


def cancel(d: Decision, request: Cancel) -> None:
    """Does nothing if the run has ended another way, or is already being compensated."""
    if not isinstance(request.compensate, bool):
        raise InvalidValue(f"compensate is True or False, not {request.compensate!r}.")
    state = d.state
    repeated = state.ending == "cancelled" and request.compensate == state.compensate
    if repeated or state.undoing or state.finished not in (None, "cancelled"):
        return
    d.record(ev.CancelRequested(request.compensate))
    settle_all(d)


def retry(d: Decision, request: Retry) -> None:
    state, node = d.state, request.node
    if node is not None:
        check_node(state, node)
    chosen = [step for step in _steps(state) if node in (None, step.id.node)]
    if node is not None and (failed := [step for step in chosen if _is(step, "compensation_failed")]):
        if not state.undoing or state.open:
            raise Refused(f"Run {state.id!r} is undoing other effects. Try {node!r} again when it has finished.")
        for step in failed:
            _reopen(d, step.id._replace(role="compensation"))
    elif held := [step for step in chosen if step.hold]:
        resumable = [s for s in held if s.hold == "parked" or (s.hold == "unknown" and s.policy.reconcile)]
        if not resumable:
            raise _unsettled(state, held[0], "retried")
        for step in resumable:
            _reopen(d, step.id)
    elif state.ending == "failed" and not state.open:
        reopen_run(d, node)
    elif node is not None and len(children := [s.child for s in chosen if s.child and s.waiting]) == 1:
        d.send(children[0], Retry())  # a subgraph that is blocked is retried by its node's name
    else:
        why = reason(state)
        which = "nothing in it can" if node is None else f"{node!r} cannot"
        raise Refused(f"Run {state.id!r} is {status(state)}, and {which} be retried{f': {why}' if why else '.'}")


def _reopen(d: Decision, step_id: StepId) -> None:
    d.about(step_id, ev.StepReopened)
    settle(d, step_id)


def reopen_run(d: Decision, node: str | None) -> None:
    """Go through the graph again. What failed or was undone runs anew, with all that follows from it."""
    refuse_if_unsettled(d.state, "retried")
    if d.state.open:
        raise Refused(f"Run {d.state.id!r} is still being compensated. Retry it when that has finished.")
    # Naming the node that failed changes nothing. One that succeeded is run again, unless its effect stands.
    # Where an edge could repeat it, the person takes that way back by hand.
    names = [name for name in d.state.graph.members[None] if shown(name) == node]
    step = d.state.steps.get(d.state.current(names[0])) if names else None
    forced = step.id.node if step and step.outcome == "succeeded" else None
    if forced in d.state.graph.repeated:
        _send_back(d, forced)
    d.announce(ev.RunRetried(forced))


def _send_back(d: Decision, node: str) -> None:
    state = d.state
    region = frozenset(state.graph.downstream({node}))
    if doubted := routing.in_doubt(state, region):
        raise _unsettled(state, doubted, "retried")
    steps = (state.steps.get(state.current(name)) for name in region if shown(name) == state.failed_node)
    failed = next((step for step in steps if step and step.outcome == "failed"), None)
    d.record(RevisitRequested(node), remediations.of(failed) if failed else None)


def check_node(state: RunState, node: str) -> None:
    if not isinstance(node, str) or node not in state.graph.by_name:
        raise NotFound(f"Run {state.id!r} has no node {node!r}.{suggest(str(node), state.graph.by_name)}")


def blind_spot(state: RunState) -> Step | None:
    """A step whose effect must not be repeated or built upon until a person has said what happened."""
    steps = (state.steps[step_id] for step_id in state.with_flag("partial"))
    return min((s for s in steps if _is(s, "unknown") and s.policy.effect == "once"), key=lambda s: s.id, default=None)


def refuse_if_unsettled(state: RunState, verb: str) -> None:
    """A retry keeps the key of an unknown idempotent effect, and so is safe. A fork or a revisit has its own."""
    for step in _steps(state):
        if step.child and step.child in state.unsettled_children and state.is_superseded(step):
            raise _unsettled(state, step, verb)
        if effect := step.effect:
            new_key = verb == "forked" or state.is_superseded(step)
            unknown = effect.state == "unknown" and (new_key or step.policy.effect == "once" or step.attempt)
            lacks_receipt = effect.state == "confirmed" and not effect.has_receipt and not step.degraded
            lacks_receipt = lacks_receipt and not state.is_superseded(step)
            if unknown or lacks_receipt or effect.disputed or effect.state == "compensation_failed":
                raise _unsettled(state, step, verb)


def resolve(d: Decision, request: Resolve) -> None:
    if not isinstance(request.node, str):
        raise InvalidValue(f"A node is named by text, not by {request.node!r}.")
    late = [d.state.steps[kept] for kept in d.state.line("signal", request.node)]
    if late := [signal for signal in late if signal.late]:
        d.about(late[0].id, SignalClosed, request.note, of=int(late[0].id.path))
        return
    step = _to_resolve(d.state, request.node)
    effect, receipt = step.effect, request.receipt
    assert effect
    if step.attempt and d.state.attempts[step.attempt].kind == "run":
        raise Refused(f"{request.node!r} of run {d.state.id!r} is running. Resolve it when that attempt has ended.")
    d.about(step.id, ev.EffectResolved, request.note, stands=receipt is not None)
    if effect.state == "compensation_failed":
        d.about(step.id, ev.EffectCompensated if receipt is None else ev.EffectKept, source="person")
    elif receipt is None:
        if effect.state not in ("not_done", "compensated"):
            d.about(step.id, ev.EffectNotDone, source="person")
    elif not effect.has_receipt or differ(receipt, effect.receipt):
        confirm(d, step.id, receipt, "person")
    settle(d, step.id)


def _to_resolve(state: RunState, name: str) -> Step:
    """The one step of that node, `node[path]`, subscriber or exact name whose effect needs a person's word."""
    named = [step for step in state.steps.values() if name in (step.id.node, exact_name(state.id, step.id))]
    named = named or [step for step in state.steps.values() if label(step.id) == name]
    if not named and name not in state.graph.by_name:
        known = {*state.graph.by_name, *state.named("delivery"), *state.named("signal")}
        raise NotFound(f"Run {state.id!r} has no node {name!r}.{suggest(name, known)}")
    unsettled = [
        step
        for step in named
        if (effect := step.effect)
        and (
            _in_doubt(step)
            or effect.state == "compensation_failed"
            or (_is(step, "confirmed") and not effect.has_receipt)
        )
    ]
    if not unsettled:
        states = sorted({step.effect.state for step in named if step.effect})
        now = f"its effect is {' and '.join(states)}" if states else "it has no effect on record"
        raise Refused(f"There is nothing to resolve for {name!r} of run {state.id!r}: {now}.")
    if len(unsettled) > 1:  # a receipt that went to the wrong one would settle it falsely
        first, *others = sorted(step.id for step in unsettled)
        is_clear = label(first) not in (name, *map(label, others))
        example = label(first) if is_clear else exact_name(state.id, first)
        raise Refused(
            f"{name!r} of run {state.id!r} has {len(unsettled)} effects to resolve. Name one, such as {example!r}."
        )
    return unsettled[0]


def redeliver(d: Decision, request: Redeliver) -> None:
    candidates = (StepId(name, request.number, role="delivery") for name in d.state.named("delivery"))
    step = next((d.state.steps[step_id] for step_id in candidates if step_id in d.state.steps), None)
    if step is None:
        raise NotFound(f"Run {d.state.id!r} has no delivery {request.number}. `ledgerwork show` lists them.")
    if has_arrived(step) or (step.outcome != "failed" and not step.hold):
        now = "has been delivered" if step.outcome else "is still being tried"
        raise Refused(f"Delivery {delivery_id(d.state.id, step.id)!r} {now}, so it is not sent again.")
    if step.effect and (step.effect.state != "not_done" or step.effect.disputed):
        # Asking for it again is the person's word that it did not arrive.
        d.about(step.id, ev.EffectResolved, stands=False)
        d.about(step.id, ev.EffectNotDone, source="person")
    _reopen(d, step.id)


def _steps(state: RunState) -> list[Step]:
    return sorted((step for step in state.steps.values() if step.id.role == "step"), key=lambda step: step.id)


def _is(step: Step, effect_state: str) -> bool:
    return step.effect is not None and step.effect.state == effect_state


def _in_doubt(step: Step) -> bool:
    return step.effect is not None and (step.effect.state == "unknown" or step.effect.disputed)


def _unsettled(state: RunState, step: Step, verb: str) -> Refused:
    if step.effect is None:
        return Refused(f"Run {state.id!r} cannot be {verb}: its child run {step.child!r} has something unsettled.")
    node = label(step.id)
    args = resolve_arguments(state.id, step.id)
    resolve_it = f"`ledgerwork resolve {args}`"
    if step.effect.disputed:
        why = f"the effect of {node!r} is disputed. Check with the provider, then run {resolve_it}"
    elif step.effect.state == "compensation_failed":
        again = f"`ledgerwork retry {quote(state.id)} {quote(step.id.node)}`"
        why = f"{node!r} could not be undone. Try that again with {again}, or use {resolve_it}"
    elif step.effect.state == "confirmed":
        why = f"{node!r} took effect but has no receipt. Give it one with {resolve_it}"
    else:
        why = f"nobody knows whether {node!r} took effect. Check with the provider, then run {resolve_it}"
    return Refused(f"Run {state.id!r} cannot be {verb}: {why}.")
