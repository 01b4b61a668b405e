"""Forking: a new run that goes through the graph as a retry would, but runs a given node anew with all that follows.

A run that has not succeeded is superseded by its fork. Its standing effects, its children and its unused signals then
pass to the fork, and it can be neither retried nor undone. One that has succeeded keeps all that is its own.
"""

from collections.abc import Iterator
from shlex import quote

from ledgerwork.core.errors import Refused
from ledgerwork.core.events import forks as ev
from ledgerwork.core.events.control import SignalClosed
from ledgerwork.core.events.model import Reference
from ledgerwork.core.events.runs import EffectKept, StepId
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.graphs import nodes
from ledgerwork.core.runs import commands, corrections, footprints, inheritance
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.erasing import refuse_if_erased
from ledgerwork.core.runs.footprints import Relatives
from ledgerwork.core.runs.interventions import check_node, refuse_if_superseded, refuse_if_unsettled
from ledgerwork.core.runs.state import RunState, Step, is_spent
from ledgerwork.core.runs.status import label, status

# The effects that a refusal names.
_MOST_LISTED = 20


def refuse_if_unfit(state: RunState, node: str, relatives: Relatives) -> None:
    refuse_if_erased(state)
    check_node(state, node)
    refuse_if_superseded(state, "forked")
    if state.forks and state.finished != "succeeded":
        raise Refused(f"Run {state.id!r} cannot be forked: {min(state.forks)!r} has gone on with its work. Fork that.")
    above = state
    while above.parent and above.answers_to and (parent := relatives(above.answers_to)):
        call = parent.steps.get(parent.current(above.parent.node, above.parent.path))
        if not call or call.child != above.id:
            raise Refused(
                f"Run {state.id!r} cannot be forked: run {parent.id!r} has gone on without it. Fork that one."
            )
        above = parent
        if parent.finished != "succeeded" or parent.undoing:
            raise Refused(f"Run {state.id!r} is part of run {parent.id!r}, which is {status(parent)}. Fork that one.")
    family = {state.id: state}
    for _, step in footprints.with_children(state, footprints.of_run(state), relatives):
        if step.child and (child := relatives(step.child)):
            family[child.id] = child
        elif step.child:
            raise Refused(f"Run {state.id!r} cannot be forked: its child run {step.child!r} is quarantined.")
    for run in family.values():
        refuse_if_unsettled(run, "forked")
        if run.gap and run.gap.open:
            why = f"run {run.id!r} may have done more than the log holds. See `ledgerwork inbox`"
            raise Refused(f"Run {state.id!r} cannot be forked: {why}.")
        if run is not state and corrections.misread(run):
            why = f"it has gone on with a wrong receipt from run {run.id!r}. See `ledgerwork inbox`"
            raise Refused(f"Run {state.id!r} cannot be forked: {why}.")
        running = (step.id for step in run.steps.values() if step.attempt and step.id.role != "delivery")
        if (busy := min(running, default=None)) or (run.compensate and (run.open or not run.finished)):
            what = f"{label(busy)!r} of run {run.id!r} is running" if busy else f"run {run.id!r} is being compensated"
            raise Refused(f"Run {state.id!r} cannot be forked while {what}. Wait for that, or cancel the run.")


def start_of(state: RunState, node: str, relatives: Relatives, *, repeat: bool) -> commands.Start:
    """The start of the fork of a run that has ended. Raises `Refused` if it would repeat an effect unasked."""
    graph, steps = state.graph, footprints.of_run(state)
    sent_back = (step for step in steps if step.id == state.current(step.id.node) and state.is_superseded(step))
    anew = graph.downstream({graph.outermost(node)}) | {graph.outermost(step.id.node) for step in sent_back}
    for top in (graph.outermost(step.id.node) for step in corrections.misread(state)):
        anew |= graph.downstream({top}) - {top}
    parts = [(graph.outermost(step.id.node), step) for step in steps]

    # An approval is used up by the effect that it led to, whether that stands or has been undone.
    undone = {top for top, step in parts if _was_undone(state, step, relatives)}
    redone = undone | (anew if repeat else set())
    leads_to_redone = {top for top in graph.members[None] if redone & graph.downstream({top})} if redone else set()
    asked_anew = {
        step.id for top, step in parts if top in leads_to_redone and footprints.has_approval(state, [step], relatives)
    }
    if undone or (repeat and _may_have_effects(state, anew)):
        _refuse_if_approved_above(state, relatives)
    if not repeat:
        dropped = [step for top, step in parts if top in anew or step.id in asked_anew]
        _refuse_repeats(state, node, anew, dropped, relatives)
    supersedes = state.finished != "succeeded"
    unused = _unused_signals(state) if supersedes else []
    return commands.Start(
        state.input or b"null",
        work=state.work_id,
        priority=state.priority,
        fork_of=RUN + state.id,
        inherited=tuple(inheritance.facts(state, anew, asked_anew, owned=supersedes)),
        askers=tuple(dict.fromkeys([*state.askers, state.started_by])),
        signals=tuple(signal.message for signal in unused if signal.message),
        signal_keys=tuple(sorted(state.signal_keys)),
        upstream=state.routes.upstream,
        slot=state.slot,
        subject=state.subject,
    )


def _refuse_if_approved_above(state: RunState, relatives: Relatives) -> None:
    """A fork of a child could not ask anew for an approval that led to its call."""
    below = state
    while True:
        while below.fork_of and (origin := relatives(below.fork_of)):
            below = origin
        if not (below.parent and below.answers_to and (above := relatives(below.answers_to))):
            return
        graph, call = above.graph, above.graph.outermost(below.parent.node)
        before = [step for step in footprints.of_run(above) if step.id.node != below.parent.node]
        before = [step for step in before if footprints.has_approval(above, [step], relatives)]
        if any(call in graph.downstream({graph.outermost(step.id.node)}) for step in before):
            raise Refused(f"Run {state.id!r} acts on an approval of run {above.id!r}. Fork that one, to ask it anew.")
        below = above


def _was_undone(state: RunState, step: Step, relatives: Relatives) -> bool:
    parts = (part for _, part in footprints.with_children(state, [step], relatives))
    is_current = step.id == state.current(step.id.node, step.id.path)
    return is_current and any(part.effect and part.effect.confirmed_seq and is_spent(part) for part in parts)


def _refuse_repeats(state: RunState, node: str, anew: set[str], dropped: list[Step], relatives: Relatives) -> None:
    found = [*_repeats(state, dropped, relatives)]
    for other, theirs in _same_work(state, anew, dropped, relatives):
        found += _repeats(other, theirs, relatives)
        may_go_on = not other.finished or (other.finished == "failed" and not (other.forks or other.erased_at))
        if not found and may_go_on and _may_have_effects(state, anew):
            raise Refused(
                f"Run {state.id!r} has a fork that may yet go on, {other.id!r}, and another would repeat its effects. "
                f"It is {status(other)}: wait for it, retry it or fork it. Or ask for that with repeat=True (--repeat)."
            )
    once_each = {step.effect.key if step.effect else (run.id, step.id): (run, step) for run, step in reversed(found)}
    names = sorted(
        f"{label(step.id)!r}" + ("" if run.id == state.id else f" of run {run.id!r}")
        for run, step in once_each.values()
    )
    if names:
        more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
        raise Refused(
            f"A fork of run {state.id!r} from {node!r} would repeat effects that stand: "
            f"{', '.join(names[:_MOST_LISTED])}{more}. Fork from a later node, or ask for that with repeat=True "
            f"(`ledgerwork fork {quote(state.id)} {quote(node)} --repeat`)."
        )


def _repeats(state: RunState, steps: list[Step], relatives: Relatives) -> Iterator[tuple[RunState, Step]]:
    """A message counts as its step's effect if a subscriber with an effect has had it."""
    acted_on: dict[str, set[object]] = {}
    for run, step in footprints.with_children(state, steps, relatives):
        if step.sent and run.id not in acted_on:
            acted_on[run.id] = {each.message for each in run.steps.values() if each.message and each.policy.effect}
        if footprints.would_be_repeated(step) or any(message in acted_on[run.id] for message in step.sent):
            yield run, step


def _same_work(
    state: RunState, anew: set[str], dropped: list[Step], relatives: Relatives
) -> Iterator[tuple[RunState, list[Step]]]:
    """Where other forks have done what this one would: forks of the run, of its children, and of the runs above it."""
    pending = [(state, dropped)]
    for other in _other_forks(state, relatives):
        pending.append((other, [s for s in footprints.of_run(other) if other.graph.outermost(s.id.node) in anew]))
        yield pending[-1]
    seen, below = {state.id}, state
    while below.parent and below.answers_to and (above := relatives(below.answers_to)):
        for other in _other_forks(above, relatives) if _may_have_effects(state, anew) else ():
            calls = (step for step in footprints.of_run(other) if step.id.node == below.parent.node)
            yield other, [step for step in calls if step.child != below.id and not step.inherited]
        below = above
    while pending:
        for _, step in footprints.with_children(*pending.pop(), relatives):
            if step.child and step.child not in seen and (child := relatives(step.child)):
                for other in _other_forks(child, relatives):
                    seen.add(other.id)
                    pending.append((other, footprints.of_run(other)))
                    yield pending[-1]
                seen.add(child.id)


def _other_forks(state: RunState, relatives: Relatives) -> Iterator[RunState]:
    """The runs that do the same work: the one that this was forked from, its other forks, and so on."""
    seen, frontier = {state.id}, [state]
    while frontier:
        run = frontier.pop()
        for run_id in sorted({*run.forks, run.fork_of or run.id} - seen):
            seen.add(run_id)
            if other := relatives(run_id):
                frontier.append(other)
                yield other


def _may_have_effects(state: RunState, tops: set[str]) -> bool:
    inside = (node for name, node in state.graph.by_name.items() if state.graph.outermost(name) in tops)
    return any(isinstance(n, nodes.Call) or (isinstance(n, nodes.StepNode) and n.policy.effect) for n in inside)


def _unused_signals(state: RunState) -> list[Step]:
    kept = (step_id for name in state.named("signal") for step_id in state.line("signal", name))
    return [state.steps[step_id] for step_id in sorted(kept, key=_arrival)]


def _arrival(signal: StepId) -> int:
    return int(signal.path)


def forked(d: Decision, request: commands.Forked) -> None:
    """Record the fork in the old run, and hand over what is now the fork's."""
    state = d.state
    supersedes = state.finished != "succeeded"
    fact = ev.RunForked(request.fork, request.node, supersedes, request.repeat)
    d.record(fact, refs=(Reference("forked_as", RUN + request.fork),))
    if not supersedes:
        return
    for step in footprints.of_run(state):
        if step.effect and step.effect.state == "confirmed" and not step.effect.kept_for:
            d.about(step.id, EffectKept, source="fork")
    for signal in _unused_signals(state):
        d.about(signal.id, SignalClosed, of=_arrival(signal.id))
    _hand_children_to(d, request.fork)


def link(d: Decision, request: commands.LinkFork) -> None:
    """Such a fork took nothing over, so the old run still owns its effects."""
    if request.fork not in d.state.forks and not d.state.superseded_by:
        d.record(ev.RunForked(request.fork, "", False, False), refs=(Reference("forked_as", RUN + request.fork),))


def reparent(d: Decision, request: commands.Reparent) -> None:
    """The runs further down keep their parents, but learn who has forked, since that person may not approve."""
    d.record(ev.RunAdopted(request.by))
    _hand_children_to(d, d.state.id)


def _hand_children_to(d: Decision, heir: str) -> None:
    for child in sorted({step.child for step in footprints.of_run(d.state) if step.child and step.policy.compensate}):
        d.send(child, commands.Reparent(heir))
