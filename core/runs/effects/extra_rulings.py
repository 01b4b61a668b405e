"""The part of `resolve` that concerns extra effects, which `extras.py` explains."""

from ledgerwork.core.errors import Refused
from ledgerwork.core.events import runs as ev
from ledgerwork.core.runs import incidents
from ledgerwork.core.runs.commands import Resolve
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.effects import extras
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.status import label
from ledgerwork.core.runs.steps.failure_policy import differ, settle


def is_asked_about(state: RunState, step: Step) -> bool:
    return incidents.of_step(state, step) == incidents.IncidentKind.EXTRA_EFFECT


def may_have_happened_twice(step: Step) -> bool:
    if not ((effect := step.effect) and effect.disputed) or effect.state in ("pending", "unknown"):
        return False
    is_of_another_call = effect.reported and effect.performed and effect.performed.attempt != effect.reported
    return bool(effect.open_extras or is_of_another_call)


def may_have_had(receipt: bytes | None, step: Step) -> bool:
    """Whether the receipt can be that of an extra effect. A reconciler's word holds unless the step was called anew."""
    if not (receipt and (effect := step.effect)) or (effect.performed and not differ(receipt, effect.receipt)):
        return False
    if known := extras.with_receipt(effect, receipt):
        return known.outcome is not None
    call = extras.unexplained_call(step)
    is_open_to_doubt = any(d.attempt == call and (d.source == "person" or call < step.last_run) for d in effect.denials)
    return is_open_to_doubt and step.policy.effect == "once"


def is_of_an_extra(d: Decision, step: Step, receipt: bytes) -> bool:
    """Whether the receipt is of an effect that the step cannot go by, since other runs go by another."""
    effect = step.effect
    assert effect
    is_bound = not effect.is_own or (effect.shared and effect.state == "compensated")
    return bool(is_bound and extras.with_receipt(effect, receipt)) or extras.comes_too_late(d, step, receipt)


def add(d: Decision, step: Step, request: Resolve) -> None:
    assert step.effect and request.receipt
    if step.effect.reported and not differ(request.receipt, step.effect.reported_receipt):
        extras.add_report(d, step, step.effect.reported, request.receipt)
    extras.add_statement(d, d.about(step.id, ev.EffectResolved, request.note, stands=True), request.receipt)


def choose(d: Decision, step: Step, receipt: bytes | None) -> None:
    """Of the effects in dispute, the step is to go by the one with this receipt. With None, all have been undone."""
    effect, undoing = step.effect, d.state.steps.get(step.id._replace(role="compensation"))
    assert effect
    if chosen := extras.with_receipt(effect, receipt):
        if undoing and undoing.active:
            raise Refused(f"Run {d.state.id!r} is undoing {label(step.id)!r}. Wait until that has ended.")
        d.about(step.id, ev.EffectSetAside, in_favour_of=chosen.number)
    elif receipt is None and effect.open_extras:
        if effect.state == "confirmed" and effect.is_reported and not effect.by_hand:
            d.about(step.id, ev.EffectSetAside)
        extras.settle_all(d, step.id, "undone")


def accept_both(d: Decision, step: Step, note: bytes | None) -> None:
    assert step.effect
    if not step.effect.open_extras:
        extras.add_report(d, step, step.effect.reported, step.effect.reported_receipt)
    d.about(step.id, ev.EffectResolved, note, stands=True)
    extras.settle_all(d, step.id, "stands")
    settle(d, step.id)
