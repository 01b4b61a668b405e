"""What the events about a run as a whole mean."""

from msgspec.structs import replace
from rpds import HashTrieMap, List

from ledgerwork.core.events import control, erasure, flow_control
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.governance import WorkCancelled
from ledgerwork.core.events.model import Event, Fact
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.graphs.nodes import Map, shown
from ledgerwork.core.graphs.policy import CONTROL
from ledgerwork.core.runs.evolve import changes, readiness
from ledgerwork.core.runs.evolve.changes import on, put, update
from ledgerwork.core.runs.evolve.effects import forget_misreadings
from ledgerwork.core.runs.state import DEADLINE, GATE, LimitPlace, RunState, Step, Work


@on(ev.RunStarted, ev.RunStartedV2)
def _started(state: RunState, fact: ev.RunStarted, event: Event) -> RunState:
    who = fact.by or event.actor
    state = replace(
        state,
        input=event.payload,
        started_by=who,
        parent=fact.parent,
        fork_of=next((ref.target.removeprefix(RUN) for ref in event.refs if ref.relation == "fork_of"), None),
        work_id=fact.work,
        priority=fact.priority,
        place=fact.place,
        trace=fact.trace,
        slot=fact.slot,
        created_at=event.at,
    )
    if isinstance(fact, ev.RunStartedV2):
        state = replace(
            state, rules=2, installation=fact.installation, askers=fact.askers, trace_state=fact.trace_state
        )
    if fact.held:
        return put(state, Step(GATE, CONTROL, event.at, work=Work("tick", "start", event.at)))
    return readiness.begin(state)


@on(ev.RunUpgraded)
def _upgraded(state: RunState, fact: ev.RunUpgraded, event: Event) -> RunState:
    return replace(state, rules=2, upgraded_seq=state.seq)


@on(ev.RunOpened)
def _opened(state: RunState, fact: ev.RunOpened, event: Event) -> RunState:
    if state.epoch:  # a fork, whose inherited effects are undone with the inputs that it has now
        state = changes.remember_epoch(state)
    return readiness.begin(readiness.finish(state, state.steps[GATE], "succeeded"))


@on(flow_control.LimitJoined)
def _joined(state: RunState, fact: flow_control.LimitJoined, event: Event) -> RunState:
    step = state.steps[fact.step_id]
    assert step.policy.limit and step.work and not step.turn, "only a step that is queued under a limit joins a line"
    return update(replace(state, limited=True), step, turn=LimitPlace(fact.line, event.at, state.seq))


@on(flow_control.RunAdmitted)
def _admitted(state: RunState, fact: flow_control.RunAdmitted, event: Event) -> RunState:
    gate = state.steps[fact.step_id]
    assert gate.awaits_permit and fact.role == "gate", "a run is admitted from its workflow's line"
    return readiness.begin(readiness.finish(replace(state, admission=gate.id), gate, "succeeded"))


@on(ev.DeadEndReached)
def _dead_end(state: RunState, fact: ev.DeadEndReached, event: Event) -> RunState:
    assert state.ending is None and state.finished is None, "only a live run reaches a dead end"
    step = None if fact.node is None else state.steps[state.current(fact.node, fact.path)]
    if step and step.scope:
        owner = state.scopes[step.scope].owner
        node = state.graph.by_name[owner.node]
        state = changes.change_scope(state, step.scope, failed=step.id)
        if isinstance(node, Map) and node.on_failure == "continue":
            return readiness.halt(state, step.scope)
        return readiness.stop_body(changes.change_body(state, owner, failed=step.id), owner)
    compensate = state.graph.on_dead_end == "compensate" and not state.routes.tripped
    state = replace(state, ending="failed", ending_at=event.at, compensate=compensate)
    state = replace(state, failed_node=fact.node and shown(fact.node), error=step.error if step else event.payload)
    return readiness.halt(replace(state, over_budget=fact.over_budget), None)


@on(ev.CancelRequested)
def _cancel_requested(state: RunState, fact: ev.CancelRequested, event: Event) -> RunState:
    assert state.finished in (None, "cancelled") and not state.undoing, "it is too late to cancel"
    return readiness.halt(replace(state, ending="cancelled", compensate=fact.compensate), None)


@on(control.UndoRequested, control.RunUndone)
def _undo(state: RunState, fact: Fact, event: Event) -> RunState:
    return replace(state, compensate=True, undo_awaited=isinstance(fact, control.UndoRequested))


@on(ev.RunCompensating)
def _compensating(state: RunState, fact: ev.RunCompensating, event: Event) -> RunState:
    assert state.compensate and not state.open, "compensation waits until every step has settled"
    # A step ends only after its parents have, so the reverse of that order is a topological one.
    return replace(state, undoing=True, to_undo=List([step.id for step in reversed(state.undoable())]))


@on(ev.RunBlocked, ev.RunResumed)
def _blocked(state: RunState, fact: Fact, event: Event) -> RunState:
    return replace(state, blocked=isinstance(fact, ev.RunBlocked))


@on(ev.RunSucceeded, ev.RunFailed, ev.RunCancelled)
def _finished(state: RunState, fact: Fact, event: Event) -> RunState:
    status = state.ending or "succeeded"
    assert fact.type == f"run.{status}" and not (state.finished or state.open), "a run has one ending"
    if state.graph.budget and (deadline := state.steps.get(DEADLINE)) and deadline.work:
        state = readiness.finish(state, deadline, "cancelled")
    if state.admission:
        state = put(replace(state, admission=None), state.steps[state.admission])
    for name in state.named("signal") if state.lines else ():
        for unused in state.line("signal", name):
            if not state.steps[unused].late:
                state = update(state, state.steps[unused], late=True)
    return replace(
        state, finished=status, finished_at=event.at, output=event.payload, blocked=False, undoing=state.compensate
    )


@on(ev.RunRetried)
def _retried(state: RunState, fact: ev.RunRetried, event: Event) -> RunState:
    assert (state.ending or state.undoing) and not state.open, "only a run that has come to rest is reopened"
    state = changes.change_routes(changes.remember_epoch(state), taken=HashTrieMap(), tripped=None, escalated=False)
    state = replace(state, ending=None, finished=None, finished_at=None, output=None, error=None, failed_node=None)
    state = replace(state, compensate=False, undoing=False, to_undo=List(), over_budget=False)
    state = replace(state, epoch=state.epoch + 1, forced=fact.node, attempts_spent=0, cost_before=state.cost_spent)
    return readiness.begin(forget_misreadings(state))


@on(control.ProgressMade)
def _progress(state: RunState, fact: control.ProgressMade, event: Event) -> RunState:
    return replace(state, progress=state.progress.insert(fact.digest))


@on(control.CostSpent)
def _spent(state: RunState, fact: control.CostSpent, event: Event) -> RunState:
    return replace(state, cost_spent=state.cost_spent + fact.cost)


@on(erasure.SubjectNamed)
def _subject_named(state: RunState, fact: erasure.SubjectNamed, event: Event) -> RunState:
    return replace(state, subject=event.payload)


@on(erasure.Erased)
def _erased(state: RunState, fact: erasure.Erased, event: Event) -> RunState:
    """The values leave the state when the stream is next replayed, which the write path does at once."""
    assert state.finished and not state.open, "only a run that has ended is erased"
    return replace(state, erased_at=event.at)


# MERGED: What the events about a run's work item mean.


@on(WorkCancelled)
def _work_cancelled(state: RunState, fact: WorkCancelled, event: Event) -> RunState:
    assert state.work_id and not state.finished, "only a live run that is bound to work is cancelled with it"
    return replace(state, work_cancelled=fact.state)
