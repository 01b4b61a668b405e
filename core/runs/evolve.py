"""`evolve(state, event) -> state`: what each event means. It decides nothing, and reads no payload.

Which nodes are ready follows from the graph and is not recorded, so a plain step costs two events.
An event that cannot follow the state fails an assertion, on writing and on replay alike.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace
from rpds import HashTrieMap, List

from ledgerwork.core import payloads
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.model import Event, Fact
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import changes, outcomes
from ledgerwork.core.runs.changes import update
from ledgerwork.core.runs.state import (
    Attempt,
    Effect,
    Message,
    RunState,
    Step,
    Work,
    needs_undoing,
    target_of,
)

F = TypeVar("F", bound=Fact)
Rule = Callable[[RunState, F, Event], RunState]
_RULES: dict[type[Fact], Rule[Any]] = {}


def evolve(state: RunState, event: Event) -> RunState:
    assert (state.seq == 0) == isinstance(event.data, ev.RunStarted), "a run starts once, first"
    state = replace(state, seq=state.seq + 1, updated_at=event.at)
    return _RULES[type(event.data)](state, event.data, event)


def _on(*kinds: type[F]) -> Callable[[Rule[F]], None]:
    return lambda rule: _RULES.update(dict.fromkeys(kinds, rule))


# The run


@_on(ev.RunStarted)
def _started(state: RunState, fact: ev.RunStarted, event: Event) -> RunState:
    state = replace(state, input=event.payload, created_at=event.at)
    for node in state.graph.entries:
        state = changes.make_ready(state, node, "start")
    return state


@_on(ev.DeadEndReached)
def _dead_end(state: RunState, fact: ev.DeadEndReached, event: Event) -> RunState:
    assert state.ending is None and state.finished is None, "only a live run reaches a dead end"
    error = event.payload if fact.node is None else state.steps[state.current(fact.node)].error
    compensate = state.graph.on_dead_end == "compensate"
    return _halt(replace(state, ending="failed", compensate=compensate, failed_node=fact.node, error=error))


@_on(ev.CancelRequested)
def _cancel_requested(state: RunState, fact: ev.CancelRequested, event: Event) -> RunState:
    assert state.finished in (None, "cancelled") and not state.undoing, "it is too late to cancel"
    return _halt(replace(state, ending="cancelled", compensate=fact.compensate))


def _halt(state: RunState) -> RunState:
    for node in state.graph.by_name:
        step = changes.blank_step(state, state.current(node))
        if step.outcome is None and (step.gated or not (step.runs or step.effect)):
            state = changes.finish(state, step, "not_reached")
    return state


@_on(ev.RunCompensating)
def _compensating(state: RunState, fact: ev.RunCompensating, event: Event) -> RunState:
    assert state.compensate and not state.open, "compensation waits until every step has settled"
    # A step ends only after its parents have, so the reverse of that order is a topological one.
    return replace(state, undoing=True, to_undo=List([step.id for step in reversed(state.undoable())]))


@_on(ev.RunBlocked, ev.RunResumed)
def _blocked(state: RunState, fact: Fact, event: Event) -> RunState:
    return replace(state, blocked=isinstance(fact, ev.RunBlocked))


@_on(ev.RunSucceeded, ev.RunFailed, ev.RunCancelled)
def _finished(state: RunState, fact: Fact, event: Event) -> RunState:
    status = state.ending or "succeeded"
    assert fact.type == f"run.{status}" and not (state.finished or state.open), "a run has one ending"
    return replace(
        state,
        finished=status,
        finished_at=event.at,
        output=event.payload,
        blocked=False,
        undoing=state.compensate,
    )


@_on(ev.RunRetried)
def _retried(state: RunState, fact: ev.RunRetried, event: Event) -> RunState:
    assert state.ending == "failed", "only a failed run is reopened"
    state = replace(state, ending=None, finished=None, finished_at=None, error=None, failed_node=None)
    state = replace(state, compensate=False, undoing=False, to_undo=List(), awaited=HashTrieMap())
    for node in state.graph.by_name:
        step = state.steps[state.current(node)]
        if step.outcome == "not_reached":
            state = update(state, step, outcome=None, gated=True)
    for node, parents in state.graph.parents.items():
        if state.steps[state.current(node)].gated:
            awaited = sum(state.steps[state.current(parent)].outcome != "succeeded" for parent in parents)
            state = replace(state, awaited=state.awaited.insert(node, awaited))
            if not awaited:
                state = changes.make_ready(state, node, "requested")
    return state


@_on(ev.MessageEmitted)
def _emitted(state: RunState, fact: ev.MessageEmitted, event: Event) -> RunState:
    message = Message(fact.topic, event.payload or payloads.NULL)
    for policy in fact.recipients:
        state = replace(state, deliveries=state.deliveries + 1)
        step_id = StepId(policy.step, str(state.deliveries), role="delivery")
        state = changes.post(state, Step(step_id, policy, event.at, message=message))
    return state


# Attempts


@_on(ev.AttemptStarted)
def _attempt_started(state: RunState, fact: ev.AttemptStarted, event: Event) -> RunState:
    step = state.steps[fact.step_id]
    assert step.work and step.work.kind == fact.kind and step.work.due <= event.at, "no start without a pass"
    attempt = Attempt(state.seq, step.id, fact.kind, fact.number, event.actor, fact.cause, event.at, fact.lease_ms)
    state = changes.put_attempt(state, attempt)
    if fact.kind == "reconcile":
        return update(state, step, work=None, attempt=state.seq, asks=fact.number)
    if fact.kind == "compensate":
        state = _change_effect(state, target_of(step.id), undoing=True)
    effect = _effect_of(step, fact)
    if effect:
        effect = replace(effect, state="pending")
    return update(state, step, work=None, attempt=state.seq, runs=fact.number, last_run=state.seq, effect=effect)


@_on(ev.AttemptEnded)
def _attempt_ended(state: RunState, fact: ev.AttemptEnded, event: Event) -> RunState:
    step = state.steps[fact.step_id]
    attempt = replace(state.attempts[step.attempt], outcome=fact.outcome, ended_at=event.at, error=event.payload)
    state = changes.put_attempt(state, attempt)
    step = replace(step, attempt=0, crashes=step.crashes + (fact.outcome == "lost"), parked=step.parked or fact.parks)
    failed = fact.outcome in outcomes.FAILURES
    if attempt.kind == "reconcile":
        return update(state, step, failed_asks=step.failed_asks + (failed or fact.parks))
    if step.effect and fact.outcome in outcomes.DOUBTFUL:
        step = replace(step, effect=replace(step.effect, doubts=step.effect.doubts + 1))
    if not failed:
        return update(state, step)
    return update(state, step, failures=step.failures + 1, final=fact.outcome in outcomes.FINAL, error=event.payload)


@_on(ev.LateReport)
def _late_report(state: RunState, fact: ev.LateReport, event: Event) -> RunState:
    attempt, effect = state.attempts[fact.attempt], state.steps[fact.step_id].effect
    assert outcomes.awaits_answer(attempt), "an attempt answers once"
    state = changes.put_attempt(state, replace(attempt, late_outcome=fact.outcome))
    if effect and fact.outcome in outcomes.RETURNED:
        receipt = event.payload if fact.outcome == "succeeded" else None
        return _change_effect(state, fact.step_id, reported=attempt.seq, reported_receipt=receipt)
    if effect and effect.doubts and outcomes.clears_doubt(attempt, fact.outcome, effect):
        return _change_effect(state, fact.step_id, doubts=effect.doubts - 1)
    return state


# Steps


@_on(ev.StepScheduled)
def _scheduled(state: RunState, fact: ev.StepScheduled, event: Event) -> RunState:
    step = state.steps.get(fact.step_id)
    if fact.role == "compensation" and (step is None or step.outcome):
        policy = state.steps[target_of(fact.step_id)].policy.compensate
        assert policy and next(iter(state.to_undo)) == target_of(fact.step_id), "effects are undone in order"
        step = Step(fact.step_id, policy, event.at, runs=step.runs if step else 0)
        state = replace(state, to_undo=state.to_undo.drop_first())
    assert step and not step.attempt, "a step has one attempt at a time"
    work = Work(fact.kind, fact.cause, event.at + fact.delay_ms * 1000, fact.delay_ms > 0)
    return update(state, step, work=work, hold=None)


@_on(ev.StepWaiting)
def _waiting(state: RunState, fact: ev.StepWaiting, event: Event) -> RunState:
    step = state.steps[fact.step_id]
    assert step.work
    return update(state, step, work=replace(step.work, on_run=fact.on_run))


@_on(ev.StepHeld)
def _held(state: RunState, fact: ev.StepHeld, event: Event) -> RunState:
    return update(state, state.steps[fact.step_id], hold=fact.why, work=None)


@_on(ev.StepReopened)
def _reopened(state: RunState, fact: ev.StepReopened, event: Event) -> RunState:
    if fact.step_id not in state.steps:
        state = replace(state, visits=state.visits.insert(fact.node, fact.visit))
        return update(state, changes.blank_step(state, fact.step_id), gated=True)
    step = state.steps[fact.step_id]
    step = replace(step, failures=0, failed_asks=0, crashes=0, parked=False, final=False, hold=None)
    if step.outcome is None:
        return update(state, step)
    step = replace(step, outcome=None, output=None, error=None, degraded=False)
    if fact.role == "delivery":
        return changes.post(state, step)
    if fact.role == "compensation":
        state = _change_effect(state, target_of(step.id), state_="confirmed")
    return update(state, step, gated=fact.role == "step")


@_on(ev.StepSucceeded)
def _succeeded(state: RunState, fact: ev.StepSucceeded, event: Event) -> RunState:
    step = state.steps[fact.step_id]
    if step.attempt:
        attempt = replace(state.attempts[step.attempt], outcome="succeeded", ended_at=event.at)
        state = changes.put_attempt(state, attempt)
    error = step.error if fact.degraded else None
    state = changes.finish(
        state,
        step,
        "succeeded",
        attempt=0,
        work=None,
        output=event.payload,
        error=error,
        degraded=fact.degraded,
    )
    return changes.release_children(state, fact.node) if fact.role == "step" and not state.ending else state


@_on(ev.StepFailed)
def _failed(state: RunState, fact: ev.StepFailed, event: Event) -> RunState:
    step = state.steps[fact.step_id]
    return changes.finish(state, step, "failed", error=event.payload or step.error)


@_on(ev.StepCancelled)
def _cancelled(state: RunState, fact: ev.StepCancelled, event: Event) -> RunState:
    return changes.finish(state, state.steps[fact.step_id], "cancelled")


# Effects


def _effect_of(step: Step, fact: ev.Keyed) -> Effect | None:
    if fact.key is None or (step.effect and step.effect.key == fact.key):
        return step.effect
    return Effect(fact.key, fact.shared, fact.generation)


def _change_effect(state: RunState, step_id: StepId, state_: str | None = None, **changed: Any) -> RunState:
    step = state.steps[step_id]
    assert step.effect
    effect = replace(step.effect, state=state_ or step.effect.state, **changed)
    # Once the effect is settled, there is nothing left to ask a reconciler.
    moot = step.work and step.work.kind == "reconcile" and effect.state != "unknown"
    return update(state, step, effect=effect, work=None if moot else step.work)


@_on(ev.EffectConfirmed)
def _confirmed(state: RunState, fact: ev.EffectConfirmed, event: Event) -> RunState:
    step = state.steps[fact.step_id]
    listed = needs_undoing(step)
    state = changes.put(state, replace(step, effect=_effect_of(step, fact)))
    receipt = {"has_receipt": fact.has_receipt, "receipt": event.payload, "confirmed_seq": state.seq}
    state = _change_effect(state, step.id, "confirmed", doubts=0, undoing=False, kept_for=None, **receipt)
    if state.undoing and not listed and needs_undoing(state.steps[step.id]):
        return replace(state, to_undo=state.to_undo.push_front(step.id))
    return state


@_on(ev.EffectUnknown)
def _unknown(state: RunState, fact: ev.EffectUnknown, event: Event) -> RunState:
    return _change_effect(state, fact.step_id, "unknown")


@_on(ev.EffectNotDone)
def _not_done(state: RunState, fact: ev.EffectNotDone, event: Event) -> RunState:
    state = changes.put(_unlist(state, fact.step_id), replace(state.steps[fact.step_id], failed_asks=0))
    return _change_effect(
        state, fact.step_id, "not_done", doubts=0, has_receipt=False, receipt=None, cleared_seq=state.seq
    )


@_on(ev.EffectDisputed)
def _disputed(state: RunState, fact: ev.EffectDisputed, event: Event) -> RunState:
    return _change_effect(state, fact.step_id, disputed=True)


@_on(ev.EffectResolved)
def _resolved(state: RunState, fact: ev.EffectResolved, event: Event) -> RunState:
    return _change_effect(state, fact.step_id, disputed=False, reported=0, reported_receipt=None)


@_on(ev.EffectKept)
def _kept(state: RunState, fact: ev.EffectKept, event: Event) -> RunState:
    state = _unlist(state, fact.step_id)
    return _change_effect(state, fact.step_id, "confirmed", undoing=False, kept_for=fact.source)


@_on(ev.EffectCompensated)
def _compensated(state: RunState, fact: ev.EffectCompensated, event: Event) -> RunState:
    return _change_effect(state, fact.step_id, "compensated", undoing=False)


@_on(ev.EffectCompensationFailed)
def _compensation_failed(state: RunState, fact: ev.EffectCompensationFailed, event: Event) -> RunState:
    return _change_effect(state, fact.step_id, "compensation_failed")


def _unlist(state: RunState, step_id: StepId) -> RunState:
    if not state.to_undo or not needs_undoing(state.steps[step_id]):
        return state
    return replace(state, to_undo=List([other for other in state.to_undo if other != step_id]))
