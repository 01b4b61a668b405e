"""Taking back what a person has said of an effect.

A receipt that nothing has read is simply replaced. Once a run has gone on with it, the run must have stopped, and it
is then `partial` until a retry, a fork or a person has put that right. Runs that share the effect are corrected too.

The same holds for a word on whether an effect has been undone by hand. It is simply replaced while the run is still as
its compensation left it.
"""

from msgspec.structs import replace

from ledgerwork.core.errors import Refused
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs import nodes
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.status import label
from ledgerwork.core.runs.steps import validation
from ledgerwork.core.runs.steps.failure_policy import settle


def is_misreported(step: Step) -> bool:
    return step.effect is not None and step.effect.is_misreported


def misreported(state: RunState) -> list[Step]:
    return [step for step_id in sorted(state.with_flag("partial")) if is_misreported(step := state.steps[step_id])]


def tell_sharers(d: Decision, request: commands.Correct) -> None:
    effect = d.state.steps[request.step_id].effect
    assert effect
    if effect.shared and (key := d.command.others.key([effect.shared])).generation == effect.generation:
        for run_id, node, path, visit in sorted(key.holders):
            if (run_id, step_id := StepId(node, path, visit)) != (d.state.id, request.step_id):
                d.send(run_id, replace(request, step_id=step_id))


def correct(d: Decision, request: commands.Correct) -> None:
    step, stands = d.state.steps[request.step_id], request.receipt is not None
    if request.undone and not _is_built_on(d, step):
        d.about(step.id, ev.EffectCompensated, source="person")
        return
    was_read = _was_read(d, step)
    unvalidated = _gave_its_receipt(step) and not step.outer and validation.is_needed(d.state, step, request.receipt)
    # The nodes after it have been let go, and would read the new receipt before a validator had changed it.
    would_be_misread = unvalidated and step.policy.model == "validators"
    if (was_read or would_be_misread or not stands) and (live := _under_way(d)):
        what = f"{label(step.id)!r}" + f" of run {d.state.id!r}" * (live.id != d.state.id)
        if stands:
            raise Refused(
                f"Run {live.id!r} is going on with the receipt of {what}. Cancel it, correct that, and fork it."
            )
        raise Refused(f"Run {live.id!r} has gone on as if {what} took effect. Cancel it, then say that it did not.")
    d.about(step.id, ev.EffectCorrected, request.receipt, stands=stands, misread=was_read, unvalidated=unvalidated)
    if not stands:
        d.about(step.id, ev.EffectCompensated if request.undone else ev.EffectNotDone, source="person")
    settle(d, step.id)


def reinstate(d: Decision, step: Step) -> None:
    """The effect stands, although a person had said that it was undone by hand."""
    effect, has_gone_on = step.effect, not _is_as_compensation_left_it(d, step)
    assert effect
    if has_gone_on and (live := _under_way(d)):
        what = f"{label(step.id)!r}" + f" of run {d.state.id!r}" * (live.id != d.state.id)
        raise Refused(f"Run {live.id!r} is going on as if {what} had been undone. Cancel it, then say that it stands.")
    generation, is_replaced = effect.generation, False
    if effect.shared:
        key = d.command.others.key([effect.shared])
        is_replaced = key.generation != generation and key.is_in_use  # it has been performed anew under its key
        generation = generation if is_replaced else key.generation
    d.about(step.id, ev.EffectReinstated, kept=d.state.compensation.begun or is_replaced, generation=generation)
    if (has_gone_on or is_replaced) and not d.state.erased_at:
        d.about(step.id, ev.EffectPassedOver)


def _gave_its_receipt(step: Step) -> bool:
    return step.outcome == "succeeded" and not (step.degraded or step.is_passed_over)


def _is_built_on(d: Decision, step: Step) -> bool:
    is_current = step.id == d.state.current(step.id.node, step.id.path) and not footprints.is_left(d.state, step)
    return is_current and _gave_its_receipt(step) and not _is_as_compensation_left_it(d, step)


def _is_as_compensation_left_it(d: Decision, step: Step) -> bool:
    """Whether the run has failed to undo the effect, and neither it nor a run above it has been taken up since."""
    run, tried = d.state, d.state.steps.get(step.id._replace(role="compensation"))
    if not (run.compensation.begun and tried and not tried.reuse.awaited_by) or (
        run.walk.snapshots and run.walk.snapshots[-1].seq >= tried.ended_seq
    ):
        return False
    while run.family.parent and run.answers_to and (parent := d.relative(run.answers_to)):
        call = parent.steps.get(parent.current(run.family.parent.node, run.family.parent.path))
        if not (call and call.control.child == run.id and (parent.ending or parent.compensation.begun)):
            return False
        run = parent
    return True


def _under_way(d: Decision) -> RunState | None:
    """The run, or the nearest one above it, that has not stopped."""
    run: RunState | None = d.state
    while run and not run.open and (run.ending or run.finished):
        run = d.relative(run.answers_to) if run.answers_to else None
    return run


def _was_read(d: Decision, step: Step) -> bool:
    state = d.state
    if step.outcome != "succeeded" or step.degraded or state.family.superseded_by or state.erased_at:
        return False
    if step.outer or state.finished == "succeeded":
        return True
    scope = step.scope
    while scope:
        owner = state.steps[state.walk.scopes[scope].owner]
        if owner.outcome == "succeeded" or isinstance(state.node_of(owner.id), nodes.Loop):
            return True
        scope = owner.scope
    return any(_has_acted(run, later) for run, later in footprints.followers(state, step.id, d.relative))


def _has_acted(run: RunState, step: Step) -> bool:
    if isinstance(run.node_of(step.id), nodes.Wait):
        return False
    return bool(
        step.outcome == "succeeded" or step.attempt or step.waiting or step.control.body or footprints.stands(step)
    )
