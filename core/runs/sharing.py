"""Idempotency keys, and the one effect that runs with the same business key share.

A business key has a stream of its own, which says who is performing the effect and who needs it. A
claim reads that state, and `follow` then brings it into line with the step, in the same transaction.
"""

from __future__ import annotations

from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace
from rpds import HashTrieSet

from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.events import keys as ev
from ledgerwork.core.events.erasure import Erased
from ledgerwork.core.events.model import Event, Reference
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.graphs.expressions import evaluate
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.runs.state import RunState, Step, needs_undoing, target_of
from ledgerwork.core.runs.values import seen_from

Holder = tuple[str, str, str, int]


class KeyState(Struct, frozen=True):
    digest: str
    generation: int = 1
    performer: Holder | None = None
    holders: HashTrieSet[Holder] = HashTrieSet()
    receipt: bytes | None = None
    undoer: Holder | None = None

    def evolve(self, event: Event) -> KeyState:
        fact = event.data
        if isinstance(fact, Erased):
            return replace(self, receipt=None)
        assert isinstance(fact, ev.KeyFact)
        who = fact.holder
        if isinstance(fact, ev.KeyTaken):
            assert self.performer is None, "one run at a time performs a shared effect"
            return replace(self, performer=who)
        if isinstance(fact, ev.KeyUndoing):
            return replace(self, undoer=who)
        if isinstance(fact, ev.KeyUndone):
            return KeyState(self.digest, self.generation + 1)
        holders = self.holders.insert(who) if isinstance(fact, ev.KeyHeld) else self.holders.discard(who)
        return replace(
            self,
            performer=None if self.performer == who else self.performer,
            undoer=None if self.undoer == who else self.undoer,
            holders=holders,
            receipt=(event.payload or self.receipt) if holders else None,
        )


def holder_of(run_id: str, step_id: StepId) -> Holder:
    return (run_id, step_id.node, step_id.path, step_id.visit)


def derive(*parts: object) -> str:
    return sha256("\0".join(map(str, parts)).encode()).hexdigest()[:32]


def idempotency_key(state: RunState, step: Step) -> str:
    """The same for every attempt of the step, on every worker."""
    if step.effect:
        return step.effect.key
    if step.id.role == "compensation":
        undone = state.steps[target_of(step.id)].effect
        assert undone
        return derive("compensate", undone.key, undone.confirmed_seq)
    return derive(step.id.role, state.id, step.id.node, step.id.path, step.id.visit)


def business_key(state: RunState, step: Step) -> str | None:
    """The digest of the step's business key, if it has one. Raises `PayloadError` if it is unusable."""
    node = state.graph.by_name[step.id.node] if step.id.role == "step" and not step.outer else None
    expression = node.key if isinstance(node, StepNode) else None
    if expression is None:
        return None
    if step.effect:
        return step.effect.shared
    value = evaluate(expression, seen_from(state, step.id.path))
    if value is None or value == "":
        raise PayloadError(f"The key of {step.id.node!r} is empty, so unrelated runs would share its effect.")
    return derive("business", step.policy.step, payloads.canonical(payloads.dump(value)).decode())


def wanted_key(state: RunState, step_id: StepId) -> str | None:
    """The business key whose state a claim of this step must be given."""
    step = state.steps[step_id]
    if step_id.role == "compensation":
        undone = state.steps[target_of(step_id)].effect
        return undone.shared if undone else None
    try:
        return business_key(state, step)
    except PayloadError:
        return None  # the claim fails the step, with the reason


def follow(key: KeyState, run_id: str, step: Step, at: int, actor: str) -> list[Event]:
    """The events that make the key's stream agree with what the step's run has recorded."""
    effect, who = step.effect, holder_of(run_id, step.id)
    assert effect
    holds = who in key.holders
    kind: type[ev.KeyFact] | None = None
    if effect.generation != key.generation:
        return []
    if effect.state == "compensated":
        kind = ev.KeyUndone if holds else None
    elif effect.undoing:
        kind = ev.KeyUndoing if key.undoer is None else None
    elif effect.state == "confirmed" and effect.kept_for != "shared":
        news = not holds or key.undoer == who or (key.receipt is None and effect.has_receipt)
        kind = ev.KeyHeld if news else None
    elif effect.state in ("pending", "unknown") and _keeps_others_out(step):
        kind = ev.KeyTaken if key.performer is None and not key.holders else None
    elif holds or key.performer == who:
        kind = ev.KeyReleased
    if kind is None:
        return []
    receipt = effect.receipt if kind is ev.KeyHeld and key.receipt is None else None
    return [Event(kind(who), at, actor, receipt, (Reference("for", RUN + run_id),))]


def is_outdated(key: KeyState, state: RunState, step: Step) -> bool:
    """Whether another run has undone the effect since this one gave up on it, and this one has yet to record that."""
    effect = step.effect
    if not effect or effect.generation == key.generation or effect.state not in ("unknown", "confirmed"):
        return False
    return not (step.attempt or effect.disputed or effect.kept_for or (state.undoing and needs_undoing(step)))


def _keeps_others_out(step: Step) -> bool:
    """An idempotent effect that its run has given up on is safe for another to try under the same key."""
    return step.policy.effect == "once" or bool(step.attempt or step.work or not step.outcome)
