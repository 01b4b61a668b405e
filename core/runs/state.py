"""What is known about a run: the fold of its events. Nothing here is stored, and nothing is mutable.

The maps are persistent, so a new state shares all that it did not change with the old one. That keeps
an event's cost apart from the size of the run, and makes a rollback free: keep the old state.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from msgspec import Struct
from rpds import HashTrieMap, HashTrieSet, List

from ledgerwork.core import payloads
from ledgerwork.core.events.runs import Hold, Kind, Outcome, StepId
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.policy import Policy

EffectState = Literal["pending", "unknown", "confirmed", "not_done", "compensated", "compensation_failed"]
StepOutcome = Literal["succeeded", "failed", "cancelled", "not_reached"]
Flag = Literal["timer", "held", "parked", "partial", "disputed"]

_NO_STEPS: HashTrieSet[StepId] = HashTrieSet()


class Message(NamedTuple):
    topic: str
    payload: bytes


class Mailbox(NamedTuple):
    """A subscriber's open deliveries, by their place in line. Only the first is being tried."""

    first: int
    line: HashTrieMap[int, StepId]


class Attempt(Struct, frozen=True):
    seq: int
    step_id: StepId
    kind: Kind
    number: int
    worker: str
    cause: str
    started_at: int
    lease_ms: int
    outcome: Outcome | None = None
    ended_at: int | None = None
    error: bytes | None = None
    late_outcome: Outcome | None = None


class Work(Struct, frozen=True):
    """The attempt that a step is queued for."""

    kind: Kind
    cause: str
    due: int
    delayed: bool = False
    on_run: str | None = None  # the run that holds the business key


class Effect(Struct, frozen=True):
    key: str
    shared: str | None
    generation: int
    state: EffectState = "pending"
    doubts: int = 0  # attempts that may have had the effect, for all that we know
    has_receipt: bool = False
    receipt: bytes | None = None
    confirmed_seq: int = 0
    cleared_seq: int = 0  # where the log last says that it did not happen
    reported: int = 0  # the attempt whose late report says that it did happen
    reported_receipt: bytes | None = None
    disputed: bool = False
    undoing: bool = False
    kept_for: str | None = None


class Step(Struct, frozen=True):
    id: StepId
    policy: Policy
    since: int  # when it last changed
    work: Work | None = None
    attempt: int = 0  # the open attempt
    hold: Hold | None = None
    outcome: StepOutcome | None = None
    gated: bool = False  # it waits for earlier nodes, or for earlier deliveries
    runs: int = 0
    asks: int = 0
    last_run: int = 0
    failures: int = 0
    failed_asks: int = 0
    crashes: int = 0
    parked: bool = False
    final: bool = False  # its last failure is not to be retried
    output: bytes | None = None
    error: bytes | None = None
    ended_seq: int = 0
    degraded: bool = False
    degraded_before: frozenset[str] = frozenset()
    effect: Effect | None = None
    message: Message | None = None

    @property
    def active(self) -> bool:
        work = self.work
        return self.attempt > 0 or (work is not None and not work.delayed and work.on_run is None)

    @property
    def flags(self) -> tuple[Flag, ...]:
        """The ways in which this step bears on its run's status and standing. Most steps have none."""
        work, effect = self.work, self.effect
        waits = work is not None and (work.delayed or work.on_run is not None)
        if self.id.role == "delivery" or not (waits or self.hold or effect):
            return ()
        checks: dict[Flag, object] = {
            "timer": waits,
            "held": self.hold,
            "parked": self.hold == "parked",
            "partial": effect and effect.state in ("unknown", "compensation_failed"),
            "disputed": effect and effect.disputed,
        }
        return tuple(flag for flag, holds in checks.items() if holds)


class RunState(Struct, frozen=True):
    id: str
    graph: Graph
    seq: int = 0
    input: bytes | None = None
    created_at: int = 0
    updated_at: int = 0

    steps: HashTrieMap[StepId, Step] = HashTrieMap()
    attempts: HashTrieMap[int, Attempt] = HashTrieMap()
    visits: HashTrieMap[str, int] = HashTrieMap()  # only nodes past their first
    awaited: HashTrieMap[str, int] = HashTrieMap()  # for a join: parents that have yet to succeed
    open: int = 0  # steps and compensations that have no outcome
    active: int = 0  # those of them that are running, or could be
    attempted: bool = False
    flagged: HashTrieMap[Flag, HashTrieSet[StepId]] = HashTrieMap()

    ending: Literal["failed", "cancelled"] | None = None
    compensate: bool = False
    undoing: bool = False
    to_undo: List[StepId] = List()
    blocked: bool = False
    finished: Literal["succeeded", "failed", "cancelled"] | None = None
    finished_at: int | None = None
    output: bytes | None = None
    error: bytes | None = None
    failed_node: str | None = None

    deliveries: int = 0
    mailboxes: HashTrieMap[str, Mailbox] = HashTrieMap()  # by subscriber

    # The steps and attempts that have changed since this was last emptied, for the projections.
    changed: List[StepId | int] = List()

    def current(self, node: str) -> StepId:
        return StepId(node, "", self.visits.get(node, 1))

    def with_flag(self, flag: Flag) -> HashTrieSet[StepId]:
        return self.flagged.get(flag, _NO_STEPS)

    def value(self, node: str | None) -> Any:
        """A fresh copy of a node's output, or of the run's input."""
        encoded = self.input if node is None else self.steps[self.current(node)].output
        return payloads.decode(encoded or payloads.NULL)

    @property
    def at_dead_end(self) -> bool:
        """Stopped by a failure, and waiting for a person to retry or cancel."""
        return self.ending == "failed" and not self.compensate and not self.open

    def undoable(self) -> list[Step]:
        """The effects that compensation would undo, in the order in which their steps ended."""
        return sorted(filter(needs_undoing, self.steps.values()), key=lambda step: step.ended_seq)


def needs_undoing(step: Step) -> bool:
    effect = step.effect
    return bool(step.policy.compensate and effect and effect.state == "confirmed" and not effect.kept_for)


def target_of(compensation: StepId) -> StepId:
    return compensation._replace(role="step")
