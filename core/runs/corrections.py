"""Taking back what a person has said of an effect.

A receipt that nothing has read is simply replaced. Once a run has gone on with it, the run must have stopped, and it
is then `partial` until a retry, a fork or a person has put that right. Runs that share the effect are corrected too.
"""

from ledgerwork.core.errors import Refused
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs import nodes
from ledgerwork.core.runs import commands, footprints
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.settling import settle
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.status import label


def is_misread(step: Step) -> bool:
    return step.effect is not None and step.effect.misread


def misread(state: RunState) -> list[Step]:
    return [step for step_id in sorted(state.with_flag("partial")) if is_misread(step := state.steps[step_id])]


def tell_sharers(d: Decision, step: Step, receipt: bytes | None) -> None:
    assert step.effect
    if step.effect.shared:
        for run_id, node, path, visit in sorted(d.command.others.key([step.effect.shared]).holders):
            if (run_id, step_id := StepId(node, path, visit)) != (d.state.id, step.id):
                d.send(run_id, commands.Correct(step_id, receipt))


def correct(d: Decision, request: commands.Correct) -> None:
    step, stands = d.state.steps[request.step_id], request.receipt is not None
    was_read = _was_read(d, step)
    if (was_read or not stands) and (live := _under_way(d)):
        what = f"{label(step.id)!r}" + f" of run {d.state.id!r}" * (live.id != d.state.id)
        if stands:
            raise Refused(
                f"Run {live.id!r} is going on with the receipt of {what}. Cancel it, correct that, and fork it."
            )
        raise Refused(f"Run {live.id!r} has gone on as if {what} took effect. Cancel it, then say that it did not.")
    d.about(step.id, ev.EffectCorrected, request.receipt, stands=stands, misread=was_read)
    if not stands:
        d.about(step.id, ev.EffectNotDone, source="person")
    settle(d, step.id)


def _under_way(d: Decision) -> RunState | None:
    """The run, or the nearest one above it, that has not stopped."""
    run: RunState | None = d.state
    while run and not run.open and (run.ending or run.finished):
        run = d.relative(run.answers_to) if run.answers_to else None
    return run


def _was_read(d: Decision, step: Step) -> bool:
    state = d.state
    if step.outcome != "succeeded" or step.degraded or state.superseded_by or state.erased_at:
        return False
    if step.outer or state.finished == "succeeded":
        return True
    scope = step.scope
    while scope:
        owner = state.steps[state.scopes[scope].owner]
        if owner.outcome == "succeeded" or isinstance(state.graph.by_name[owner.id.node], nodes.Loop):
            return True
        scope = owner.scope
    return any(_has_acted(run, later) for run, later in footprints.followers(state, step.id, d.relative))


def _has_acted(run: RunState, step: Step) -> bool:
    if isinstance(run.graph.by_name[step.id.node], nodes.Wait):
        return False
    return bool(step.outcome == "succeeded" or step.attempt or step.waiting or step.body or footprints.stands(step))
