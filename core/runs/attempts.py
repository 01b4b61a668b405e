"""What workers ask of a run: to start an attempt, to take one over, and to report how one ended."""

from typing import Any

from ledgerwork.core.errors import PayloadError
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.flow import RunAdmitted
from ledgerwork.core.runs import contracts, control, outcomes, sharing
from ledgerwork.core.runs.commands import Claim, Gate, KeyMoved, Report, TakeOver
from ledgerwork.core.runs.decision import Decision, own_error
from ledgerwork.core.runs.settling import confirm, differ, dispute, give_up, over_budget, schedule_ask, settle, succeed
from ledgerwork.core.runs.sharing import KeyState
from ledgerwork.core.runs.state import Attempt, Step, needs_undoing, target_of


def claim(d: Decision, request: Claim) -> None:
    """Start the attempt that the step is queued for, if it is due and still needed. Otherwise do nothing."""
    if request.key and sharing.is_outdated(request.key, d.state, d.state.steps[request.step_id]):
        key_moved(d, KeyMoved(request.step_id))
    step = d.state.steps[request.step_id]
    work = step.work
    if work is None or work.due > d.command.at:
        return
    if step.turn and step.id.role == "gate":
        d.about(step.id, RunAdmitted)
        return
    if (d.state.work_id or d.state.graph.budget) and not _has_pass(d, step, request.gate):
        return
    if work.kind == "tick":
        control.tick(d, step)
        return
    if (
        d.state.graph.has_needs
        and work.kind == "run"
        and not step.effect
        and (missing := contracts.unmet(d.state, step))
    ):
        give_up(d, step, missing)
        return
    key: dict[str, Any] | None = {}
    if work.kind == "run" and step.policy.effect:
        key = _key_to_run_under(d, step, request.key)
    elif work.kind == "compensate" and not _may_undo(d, step, request.key):
        return
    if key is not None:
        d.about(
            step.id,
            ev.AttemptStarted,
            kind=work.kind,
            number=(step.asks if work.kind == "reconcile" else step.runs) + 1,
            step=step.policy.step,
            step_version=step.policy.version,
            lease_ms=request.lease_ms,
            cause=work.cause,
            agent=step.policy.agent and work.kind == "run",
            **key,
        )


def key_moved(d: Decision, request: KeyMoved) -> None:
    d.about(request.step_id, ev.EffectCompensated, source="shared")
    settle(d, request.step_id)


def _has_pass(d: Decision, step: Step, gate: Gate | None) -> bool:
    """Whether governance and the budget let it start. Finding out, undoing and telling always may."""
    state = d.state
    assert step.work
    if step.id.role == "gate":
        assert gate
        if not _waits(d, step, gate.closed):
            d.announce(ev.RunOpened(gate.task_digest, gate.profile_digest, gate.evidence))
        return False
    if step.id.role != "step" or step.work.kind != "run":
        return True
    if gate and _waits(d, step, gate.distrusted):
        return False
    most = state.graph.budget and state.graph.budget.attempts
    if most and state.attempts_spent >= most and step.work.cause not in outcomes.FREE_CAUSES:
        over_budget(d, f"{most:,} attempts")
        return False
    return True


def _key_to_run_under(d: Decision, step: Step, shared: KeyState | None) -> dict[str, Any] | None:
    """The effect's key, as fields of the attempt. None if the step must not be called after all."""
    if step.effect and (step.effect.state == "confirmed" or step.effect.disputed):
        if not _waits_for_run(d, step, shared.undoer if shared else None):
            settle(d, step.id)  # a retried run has come back to an effect that it already had
        return None
    try:
        digest = sharing.business_key(d.state, step)
    except PayloadError as unfit:
        give_up(d, step, own_error("invalid_input", str(unfit)))
        return None
    if digest is None:
        return {"key": sharing.idempotency_key(d.state, step)}
    assert shared and shared.digest == digest
    fields: dict[str, Any] = {
        "key": sharing.derive(digest, shared.generation),
        "shared": digest,
        "generation": shared.generation,
    }
    if shared.performer == sharing.holder_of(d.state.id, step.id):
        return fields
    if _waits_for_run(d, step, shared.undoer or (None if shared.holders else shared.performer)):
        return None
    if not shared.holders:
        return fields
    has_receipt = shared.receipt is not None
    d.about(step.id, ev.EffectConfirmed, shared.receipt, source="shared", has_receipt=has_receipt, **fields)
    settle(d, step.id)
    return None


def _may_undo(d: Decision, step: Step, shared: KeyState | None) -> bool:
    target = target_of(step.id)
    effect, me = d.state.steps[target].effect, sharing.holder_of(d.state.id, step.id)
    assert effect
    if not needs_undoing(d.state.steps[target]):
        pass  # a person has since found that there is nothing to undo
    elif shared is None or effect.state != "confirmed":
        return True
    elif shared.generation != effect.generation:
        d.about(target, ev.EffectCompensated, source="shared")
    elif _waits_for_run(d, step, shared.performer or (None if shared.undoer == me else shared.undoer)):
        return False
    elif shared.undoer == me or not shared.holders.discard(me):
        return True
    else:
        d.about(target, ev.EffectKept, source="shared")
    d.about(step.id, ev.StepCancelled)
    return False


def _waits_for_run(d: Decision, step: Step, holder: sharing.Holder | None) -> bool:
    reason = holder and f"{step.id.node!r} waits for run {holder[0]!r}, which has the same business key."
    return _waits(d, step, reason or None)


def _waits(d: Decision, step: Step, reason: str | None) -> bool:
    """The reason is recorded once, however often the step is looked at."""
    assert step.work
    if reason and step.work.kept_by != reason:
        d.about(step.id, ev.StepWaiting, reason=reason)
    return reason is not None


def take_over(d: Decision, request: TakeOver) -> None:
    attempt = d.state.attempts[request.attempt]
    if attempt.outcome is None:
        parks = d.state.steps[attempt.step_id].crashes + 1 >= request.max_crashes
        d.about(attempt.step_id, ev.AttemptEnded, of=attempt.seq, outcome="lost", parks=parks)
        settle(d, attempt.step_id)


def report(d: Decision, request: Report) -> None:
    """The attempt's seq is the fence: only the open attempt can give its step an outcome."""
    attempt = d.state.attempts[request.attempt]
    if attempt.outcome is None:
        _report_in_time(d, attempt, request)
    elif outcomes.awaits_answer(attempt) and request.outcome not in outcomes.UNANSWERED:
        _report_late(d, attempt, request)


def _report_in_time(d: Decision, attempt: Attempt, request: Report) -> None:
    step, outcome = d.state.steps[attempt.step_id], request.outcome
    value = request.payload if outcome == "succeeded" else None
    asked = attempt.kind == "reconcile"
    if step.effect and outcome in outcomes.RETURNED:
        step = _confirm_or_dispute(d, step, value, "reconciler" if asked else "attempt", attempt)
    if outcome == "succeeded" and not asked:
        succeed(d, step, value, request.messages)
        return
    error = None if value else request.payload
    step = d.about(step.id, ev.AttemptEnded, error, of=attempt.seq, outcome=outcome, wait_ms=request.wait_ms)
    if step.effect and outcome == "not_done":
        if step.effect.state == "unknown":
            step = d.about(step.id, ev.EffectNotDone, of=attempt.seq, source="reconciler")
        assert step.effect
        if step.effect.reported or step.effect.state != "not_done":
            dispute(d, step, step.effect.reported or attempt.seq)
    settle(d, step.id, request.messages)


def _confirm_or_dispute(d: Decision, step: Step, receipt: bytes | None, source: ev.Source, by: Attempt) -> Step:
    """A person may have settled the effect while its reconciler was still being asked."""
    assert step.effect
    if step.effect.state in ("pending", "unknown"):
        return confirm(d, step.id, receipt, source, by.seq)
    contradicts = step.effect.state == "not_done" or differ(receipt, step.effect.receipt)
    return dispute(d, step, by.seq) if contradicts else step


def _report_late(d: Decision, attempt: Attempt, request: Report) -> None:
    """A late report never overwrites an outcome. It settles what is open, or disputes what is not."""
    before, outcome = d.state.steps[attempt.step_id].effect, request.outcome
    step = d.about(
        attempt.step_id, ev.LateReport, request.payload, of=attempt.seq, attempt=attempt.seq, outcome=outcome
    )
    effect = step.effect
    if effect is None or before is None:
        return
    in_doubt = effect.state in ("pending", "unknown")
    if outcome in outcomes.RETURNED:
        receipt = effect.reported_receipt
        if attempt.seq < effect.cleared_seq or differ(receipt, effect.receipt or before.reported_receipt):
            dispute(d, step, attempt.seq)
        elif in_doubt and not step.attempt and attempt.seq >= step.last_run:
            confirm(d, step.id, receipt, "late_report", attempt.seq)
    elif outcomes.clears_doubt(attempt, outcome, effect):
        if effect.confirmed_seq and not in_doubt and step.runs == 1 and not effect.shared:
            dispute(d, step, attempt.seq)  # the only attempt says that it did nothing
    elif attempt.kind == "run" and step.work and step.work.kind == "reconcile":
        schedule_ask(d, step)  # the call has only just ended, so the settling delay starts again
    settle(d, step.id, request.messages if outcome == "succeeded" else ())
