"""Going on with a run that may have lost events, as after a restore, without doing anything twice.

The run gets a gap. Nobody knows how far it had got in the lost events, so while the gap is open, the first attempt of
each effect is presumed to have been made already: it is recorded as lost, and never called. From there the ordinary
rules for an effect in doubt apply. If its inputs have been worked out anew, its key says nothing, and a person is
asked. The gap passes to each child that the run starts, retries or undoes.

That covers the nodes that the run reaches. The lost events may also have taken another path, or undone an effect. So
a gap closes by itself only if the run ends with no such node left. Otherwise a person must close it.
"""

from ledgerwork.core.events import recovery as ev
from ledgerwork.core.events.runs import AttemptEnded, EffectUnknown, StepHeld
from ledgerwork.core.graphs import nodes
from ledgerwork.core.graphs.expressions import INPUT_NODE, references
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.control import children
from ledgerwork.core.runs.decision import Decision, own_error
from ledgerwork.core.runs.effects import gaps
from ledgerwork.core.runs.effects.idempotency import derive, idempotency_key
from ledgerwork.core.runs.references import step_of
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import target_of
from ledgerwork.core.runs.steps.failure_policy import give_up, settle


def open_gap(d: Decision, request: commands.OpenGap) -> None:
    """Commands between a quarantined run and its parent or children never arrived, so they are sent again."""
    if (gap := d.state.gap) and gap.open and gap.since >= request.since:
        return
    d.record(ev.GapOpened(request.since, request.other_input))
    for step in d.state.flagged_steps("waiting"):
        if step.control.child and step.waiting:
            d.send(step.control.child, commands.Undo() if step.id.role == "compensation" else request)
    children.report_ending(d, with_cost=False)


def intercept(d: Decision) -> bool:
    """Look at a request to a `partial` run before its handler does. True if there is nothing left to handle."""
    request, gap = d.command.request, d.state.gap
    if isinstance(request, commands.Resolve):
        return _resolve(d, request)
    if gap and gap.open and isinstance(request, commands.Claim):
        step = d.state.steps[request.step_id]
        if _is_renumbered(gap, step) and not step.effect:
            d.about(step.id, ev.EffectRekeyed, key=_new_key(d.state, gap, step))
    return False


def _resolve(d: Decision, request: commands.Resolve) -> bool:
    if d.state.gap and d.state.gap.open and request.node == gaps.GAP.node:
        d.record(ev.GapClosed(by_person=True), request.note)
        return True
    markers = [step for step in gaps.missing_decisions(d.state) if step.id.node == request.node]
    for marker in markers:
        if not marker.retries.final:
            d.about(marker.id, ev.DecisionExcused, request.note)
    return bool(markers)


def check_claim(d: Decision, before: RunState) -> None:
    """If a claim has just started an attempt that the lost events may hold already, record it as lost."""
    request, gap = d.command.request, d.state.gap
    if not (gap and gap.open and isinstance(request, commands.Claim)):
        return
    step = d.state.steps[request.step_id]
    if step.last_run > before.seq and _may_have_run(before, gap, before.steps[step.id]):
        is_new = step.id.role == "step" and not before.steps[step.id].last_run and not step.policy.agent
        if is_new and step.effect and not step.effect.shared and _reads_new_values(before, gap, step):
            _presume(d, step, findable=False, new_key=_new_key(d.state, gap, step))
        else:
            _presume(d, step, findable=not (step.policy.agent or _is_renumbered(gap, step)))


def _new_key(state: RunState, gap: ev.Gap, step: Step) -> str:
    """The step's own key may have been used for other inputs, so no reconciler or provider can rely on it."""
    return derive(idempotency_key(state, step), gap.since)


def _reads_new_values(state: RunState, gap: ev.Gap, step: Step) -> bool:
    """Whether its inputs depend on values computed since the gap, which may differ from the lost ones."""
    if gap.other_input:
        return True
    if step.policy.durable:
        return step.id.visit > 1 and _began_since(state, gap, step)
    if step.outer:
        results = (each for each in state.inner_steps(step.outer) if not each.policy.effect and each.outcome)
        is_new = any(each.ended_seq > gap.seq for each in results)
        return is_new or _reads_new_values(state, gap, state.steps[step.outer])
    owners = state.graph.owners[step.id.node]
    seen, pending = {step.id.node, *owners}, [state.node_of(step.id), *(state.graph.by_name[name] for name in owners)]
    while pending:
        for ref in (ref for each in pending.pop().expressions() for ref in references(each)):
            if ref.of or (ref.part == "carry" and step.since >= gap.at):
                return True
            if ref.node is None or ref.node in seen or ref.node == INPUT_NODE:
                continue
            seen.add(ref.node)
            source = step_of(state, ref.node, step.id.path)
            if not isinstance(node := state.node_of(source.id), nodes.StepNode | nodes.Call | nodes.Map | nodes.Loop):
                pending.append(node)
            elif source.ended_seq > gap.seq and not source.effect:
                return True
    return False


def _began_since(state: RunState, gap: ev.Gap, function: Step) -> bool:
    earlier = state.steps.get(function.id._replace(visit=function.id.visit - 1))
    return earlier is not None and earlier.ended_seq > gap.seq


def _may_have_run(state: RunState, gap: ev.Gap, step: Step) -> bool:
    if step.last_run > gap.seq:
        return False
    if step.id.role == "compensation":
        effect = (target := state.steps[target_of(step.id)]).effect
        if target.policy.is_undone_in_transaction:  # its attempt looks that up
            return False
        return not (effect and effect.state == "confirmed" and effect.cleared_seq > gap.seq)  # done only since
    return bool(step.policy.effect) and not (step.effect and step.effect.cleared_seq > gap.seq)


def _is_renumbered(gap: ev.Gap, step: Step) -> bool:
    """A delivery's key comes from its number, and the lost events may have numbered the messages otherwise."""
    return step.id.role == "delivery" and step.delivery.emitted_at >= gap.at


def _presume(d: Decision, step: Step, *, findable: bool, new_key: str | None = None) -> None:
    d.about(step.id, AttemptEnded, of=step.attempt, outcome="lost")
    step = d.about(step.id, ev.AttemptPresumed, of=step.attempt, findable=findable)
    if new_key:
        d.about(step.id, ev.EffectRekeyed, key=new_key)
    if step.id.role == "compensation":
        give_up(d, step, own_error("lost_events", "It may have been undone already, in events that the log has lost."))
    elif new_key or (step.id.role == "delivery" and not findable):
        d.about(step.id, EffectUnknown, of=step.last_run)
        d.about(step.id, StepHeld, why="unknown")
    else:
        settle(d, step.id)


def follow(d: Decision) -> None:
    """At the end of a decision: hand an open gap down to the children in it, and see what is left of the gap."""
    state, gap = d.state, d.state.gap
    if not (gap and gap.open):
        return
    for child, asked in [*d.outgoing]:
        if isinstance(asked, commands.Start) and asked.started_from:
            d.send(child, commands.OpenGap(gap.since, other_input=True))
        elif isinstance(asked, commands.Start) and asked.parent:
            call = state.steps[state.current(asked.parent.node, asked.parent.path)]
            d.send(child, commands.OpenGap(gap.since, _reads_new_values(state, gap, call)))
        elif isinstance(asked, commands.Recall | commands.Undo):
            d.send(child, commands.OpenGap(gap.since))
    at_rest = state.finished and not (state.open or state.compensation.to_undo)
    if not at_rest or any(state.fifo("delivery", name) for name in state.named("delivery")):
        if gap.left and not at_rest:
            d.record(ev.GapNarrowed())
    elif not (left := _unaccounted(state, gap)):
        d.record(ev.GapClosed())
    elif left != gap.left:
        d.record(ev.GapNarrowed(left))


def _unaccounted(state: RunState, gap: ev.Gap) -> tuple[str, ...]:
    """The nodes that the lost events may have performed or undone, and that nothing since has looked into."""
    steps = [step for step in state.steps.values() if step.id.role == "step" and step.id.node != INPUT_NODE]
    # If all that was left to do turned out to be done, the lost events got to the end, and no failure undid anything.
    went_further = state.finished != "succeeded" or any(_was_done_anew(state, gap, step) for step in steps)
    left = (step for step in steps if _is_unchecked(state, gap, step) or (went_further and _may_be_undone(gap, step)))
    return tuple(sorted({nodes.shown(step.id.node) for step in left}))


def _was_done_anew(state: RunState, gap: ev.Gap, step: Step) -> bool:
    if step.control.child:
        return step.ended_seq > gap.seq
    return step.last_run > gap.seq and state.attempts[step.last_run].cause not in gaps.PRESUMED_CAUSES


def _may_be_undone(gap: ev.Gap, step: Step) -> bool:
    return step.needs_undoing and not (step.effect and step.effect.cleared_seq > gap.seq)


def _is_unchecked(state: RunState, gap: ev.Gap, step: Step) -> bool:
    """A step that declares no effect counts too, since it may call an inner step that has one."""
    node, effect = state.node_of(step.id), step.effect
    if step.policy.durable:  # with other results, it may have taken another path in the lost events
        calls = state.inner_steps(step.id) if state.is_current(step) else []
        is_new = any(call.ended_seq > gap.seq and not call.policy.effect for call in calls)
        return is_new or _reads_new_values(state, gap, step) or step.outcome != "succeeded"
    if step.is_call and step.is_control:
        return False
    if not isinstance(node, nodes.StepNode | nodes.Call | nodes.Map | nodes.Loop):
        return False
    if step.since >= gap.at and state.graph.outermost(node.name) in state.graph.repeated:
        return True  # an edge may have sent it round again
    if step.outcome == "skipped":
        return step.since >= gap.at
    if isinstance(node, nodes.StepNode):
        looked_into = effect and (effect.state == "unknown" or max(effect.cleared_seq, effect.confirmed_seq) > gap.seq)
        return not (step.outcome == "succeeded" or step.last_run > gap.seq or looked_into)
    if step.ended_seq < gap.seq:
        return step.outcome != "succeeded"
    if isinstance(node, nodes.Loop) or not (step.control.child or step.outcome == "succeeded"):
        return True
    # With another list or input, the items or the child had other keys.
    sources = (state.latest(name, step.id.path) for name in state.graph.sources[node.name])
    return any(source and source.ended_seq > gap.seq and not source.effect for source in sources)


def review_decisions(d: Decision, request: commands.ReviewDecisions) -> None:
    marked = {marker.id for marker in gaps.missing_decisions(d.state)}
    missing = {approval._replace(role="gate") for approval in request.missing}
    for marker in sorted(missing - marked):
        d.about(marker, ev.DecisionMissing)
    for marker in sorted(marked - missing):
        d.about(marker, ev.DecisionFound)
