"""What the events of forks mean."""

from msgspec.structs import replace

from ledgerwork.core import payloads
from ledgerwork.core.events import forks as ev
from ledgerwork.core.events.model import Event
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.policy import CONTROL
from ledgerwork.core.runs.evolve import changes
from ledgerwork.core.runs.evolve.changes import on, put
from ledgerwork.core.runs.evolve.effects import forget_misreadings
from ledgerwork.core.runs.state import GATE, Body, Effect, InnerCall, RunState, Scope, Step, join


@on(ev.RunForked)
def _forked(state: RunState, fact: ev.RunForked, event: Event) -> RunState:
    assert not state.superseded_by and (state.finished or not fact.supersedes), "a run that has ended has one heir"
    state = replace(state, forks=state.forks.insert(fact.fork, fact.node))
    return replace(forget_misreadings(state), superseded_by=fact.fork) if fact.supersedes else state


@on(ev.SignalKeysInherited)
def _signal_keys(state: RunState, fact: ev.SignalKeysInherited, event: Event) -> RunState:
    """They have no signal here, so they point to the fork's gate."""
    return replace(state, signal_keys=state.signal_keys.update(dict.fromkeys(fact.keys, GATE)))


@on(ev.RunAdopted)
def _adopted(state: RunState, fact: ev.RunAdopted, event: Event) -> RunState:
    assert state.parent, "only a child is inherited"
    return replace(state, adopted_by=fact.by, askers=(*state.askers, event.actor))


@on(ev.StepInherited)
def _step(state: RunState, fact: ev.StepInherited, event: Event) -> RunState:
    """A visit below 1 is never a node's current one. It holds an effect that the fork is only to undo."""
    assert state.steps[GATE].outcome is None, "a fork inherits before it opens"
    state, owners = replace(state, epoch=1), state.graph.owners[fact.node]
    step = Step(fact.step_id, fact.policy or CONTROL, event.at, outcome=fact.outcome, inherited=True, child=fact.child)
    step = replace(
        step, degraded=fact.degraded, arms=fact.arms, stands=fact.stands, ended_seq=state.seq, routed_to=fact.routed_to
    )
    step = replace(step, stale=fact.stale, **{"output" if fact.outcome == "succeeded" else "error": event.payload})
    if owners and fact.visit > 0:
        step = replace(step, scope=(owners[-1], "/".join(fact.path.split("/")[: len(owners)])))
    if fact.outer is not None and fact.digest:
        outer = StepId(fact.node, fact.outer)
        step = replace(step, outer=outer, call=InnerCall(fact.name, fact.digest, state.seq, made_with=fact.made_with))
        state = changes.add_call(state, outer, step.id)
    return put(state, step)


@on(ev.BodyInherited)
def _body(state: RunState, fact: ev.BodyInherited, event: Event) -> RunState:
    items = tuple(payloads.items(event.payload)) if event.payload else (payloads.NULL,) * len(fact.paths)
    for index, (number, item) in enumerate(zip(fact.paths, items, strict=True)):
        state = changes.put_scope(state, (fact.node, join(fact.path, number)), Scope(fact.step_id, index, item))
    state = changes.widen(state, fact.step_id, max(fact.paths, default=-1) + 1)
    return put(state, replace(state.steps[fact.step_id], body=Body(len(items), items, paths=fact.paths)))


@on(ev.EffectInherited)
def _effect(state: RunState, fact: ev.EffectInherited, event: Event) -> RunState:
    step, node = state.steps[fact.step_id], state.graph.by_name[fact.node]
    assert fact.key and isinstance(node, StepNode)
    given = {name: payloads.dump(value) for name, value in payloads.load(event.payload or b"{}").items()}
    effect = Effect(fact.key, fact.shared, fact.generation, "confirmed", confirmed_seq=state.seq, source="fork")
    effect = replace(effect, has_receipt=fact.has_receipt, receipt=given.get("receipt"))
    step = replace(step, effect=effect if fact.owned else replace(effect, kept_for="origin"))
    if fact.inner:
        return put(state, replace(step, called_with=given.get("inputs", b"{}")))
    return put(state, replace(step, policy=node.policy, pinned=given.get("pinned")))
