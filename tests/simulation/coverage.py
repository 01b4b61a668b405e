"""What a world has reached, and all that a few hundred worlds together must."""

from typing import get_args

from ledgerwork.core.events import business_keys, conflicts, control, edges, forks, functions, runs
from ledgerwork.core.events.model import KNOWN
from ledgerwork.core.graphs import nodes
from simulation.chance import FAULTS

# Each is counted only where a step of that kind has come to its end.
CONSTRUCTS = {
    "plain step": lambda node, step: isinstance(node, nodes.StepNode) and not step.effect,
    "once effect": lambda node, step: step.effect and step.policy.effect == "once",
    "idempotent effect": lambda node, step: step.effect and step.policy.effect == "idempotent",
    "transaction": lambda node, step: step.effect and step.policy.transaction,
    "retry": lambda node, step: step.retries.failures and step.runs > 1,
    "reconciler": lambda node, step: step.retries.asks,
    "business key": lambda node, step: step.effect and step.effect.shared and not step.runs,
    "compensation": lambda node, step: step.effect and step.effect.state == "compensated",
    "fallback": lambda node, step: step.degraded,
    "inner step": lambda node, step: step.outer,
    "map": lambda node, step: isinstance(node, nodes.Map),
    "branch": lambda node, step: isinstance(node, nodes.Pick),
    "loop": lambda node, step: isinstance(node, nodes.Loop),
    "fail": lambda node, step: isinstance(node, nodes.Stop),
    "call": lambda node, step: step.control.child,
    "planned graph": lambda node, step: isinstance(node, nodes.Call) and node.plan,
    "sleep": lambda node, step: isinstance(node, nodes.Wait) and not node.signals,
    "wait": lambda node, step: isinstance(node, nodes.Wait) and node.signals,
    "approval": lambda node, step: step.control.request,
    "forward edge": lambda node, step: step.routed_to,
    "backward edge": lambda node, step: step.id.visit > 1 and node.edges,
    "first in a graph": lambda node, step: isinstance(node, nodes.First),
    "function": lambda node, step: step.policy.durable,
    "continue as new": lambda node, step: step.policy.durable and step.id.visit > 1,
    "function's step": lambda node, step: step.is_call and not step.is_control,
    "function's plain call": lambda node, step: step.is_call and step.id.node.startswith("think"),
    "function's value": lambda node, step: step.id.node == "(random)",
    "patch": lambda node, step: step.id.node == "(patched)",
    "function's wait": lambda node, step: step.is_call and isinstance(node, nodes.Wait) and node.signals,
    "function's approval": lambda node, step: step.is_call and step.control.request,
    "function's child": lambda node, step: step.is_call and step.control.child,
    "started run": lambda node, step: isinstance(node, nodes.Call) and node.detached,
    "asyncio's timer": lambda node, step: step.is_call and step.id.node == "timer",
    "first in a function": lambda node, step: step.is_call and step.inner.call.race,
    "effect that outlasts a race": lambda node, step: step.called_off and step.effect_state == "confirmed",
    "repeated call": lambda node, step: step.is_call and step.inner.call.failures,
    "repeated child that was cancelled": lambda node, step: (
        step.is_call and any(failure.cancelled for failure in step.inner.call.failures)
    ),
    "input stored as changes": lambda node, step: step.is_call and (step.inputs or b"").startswith(b"["),
}
OF_RUNS = {
    "gated work": lambda state: state.work_id and state.attempted,
    "validation": lambda state: any(step_id.role == "validation" for step_id in state.steps),
    "limit": lambda state: state.flow.limited,
    "budget": lambda state: state.spent.over_budget,
    "breaker that a parent takes": lambda state: state.routes.tripped and state.routes.escalated,
    "subscriber": lambda state: state.messages.deliveries,
}
_MODULES = {module.__name__ for module in (runs, control, edges, business_keys, conflicts, forks, functions)}
# Simulated runs begin under today's rules, their people make no mistakes, and only .bloge files undo blindly.
_BY_HAND = {runs.RunUpgraded.type, runs.EffectCorrected.type, runs.EffectReinstated.type, runs.EffectUndoTried.type}
_BY_HAND |= {runs.ExtraFound.type, runs.ExtraSettled.type, runs.EffectSetAside.type}  # too rare to count on
_BY_HAND.add(runs.MessageHeld.type)  # only a remote step holds its messages
_BY_HAND.add(functions.SignalUnfit.type)  # simulated signals have no types
_EVENTS = {"start.refused", "source.stored", *(fact.type for fact in KNOWN.values() if fact.__module__ in _MODULES)}

EVERYTHING = {
    *(("construct", name) for name in (*CONSTRUCTS, *OF_RUNS)),
    *(("fault", name) for name in FAULTS),
    *(("event", name) for name in _EVENTS - _BY_HAND),
    *(("outcome", name) for name in get_args(runs.Outcome)),
}


def count(world):
    reached, found = world.chance.reached, set()
    reached.update(("event", record.type) for record in world.database.log)
    for state in world.database.runs():
        reached.update(("outcome", attempt.outcome) for attempt in state.attempts.values())
        reached.update(("outcome", each.late_outcome) for each in state.attempts.values() if each.late_outcome)
        found.update(name for name, holds in OF_RUNS.items() if holds(state))
        for step in state.steps.values():
            if step.id.role == "step" and step.outcome in ("succeeded", "failed"):
                node = state.node_of(step.id)
                found.update([name for name, holds in CONSTRUCTS.items() if holds(node, step)])
    reached.update(("construct", name) for name in found)
    return reached
