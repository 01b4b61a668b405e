"""What is known about a run: the fold of its events. Nothing here is stored, and nothing is mutable.

The maps are persistent, so a new state shares all that it did not change with the old one. That keeps
an event's cost apart from the size of the run, and makes a rollback free: keep the old state.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec import field
from rpds import HashTrieMap, HashTrieSet, List

from ledgerwork.core.events.agent_sessions import SessionEnded, SessionOpened
from ledgerwork.core.events.conflicts import ConflictKind, Ruling
from ledgerwork.core.events.model import Value
from ledgerwork.core.events.recovery import Gap
from ledgerwork.core.events.runs import Hold, Kind, Outcome, Parent, Source, StepId
from ledgerwork.core.events.schedules import Slot
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.policy import ENGINE, Policy
from ledgerwork.core.runs.containers import Fifo, growing
from ledgerwork.core.runs.notices import Inbound, Notices
from ledgerwork.core.runs.routes import Routes

EffectState = Literal["pending", "unknown", "confirmed", "not_done", "compensated", "compensation_failed"]
StepOutcome = Literal["succeeded", "failed", "cancelled", "skipped", "not_reached"]
Flag = Literal["waiting", "limited", "held", "parked", "partial", "disputed"]

_NO_STEPS: HashTrieSet[StepId] = HashTrieSet()
# The roles of the steps that a run waits for, and that bear on its status.
COUNTED = ("step", "compensation", "gate", "check", "hook", "validation")
GATE = StepId("(gate)", role="gate")
DEADLINE = StepId("(deadline)", role="deadline")
ADMISSION = "(limit)"  # the gate of a workflow's limit, whose visit is the pass that it lets in

# An item or round: its map or loop, and its path.
ScopeId = tuple[str, str]


class Message(NamedTuple):
    topic: str
    payload: bytes


class Session(Value, frozen=True):
    """One run of an agent's program."""

    opened: SessionOpened
    id: str | None = None
    ended: SessionEnded | None = None
    report: bytes | None = None


class Attempt(Value, frozen=True):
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
    ended_seq: int = 0  # if its step's success ended it
    error: bytes | None = None
    late_outcome: Outcome | None = None
    wait_ms: int = 0
    rated: str | None = None  # the line whose rate it counts against
    session: Session | None = None


class Work(Value, frozen=True):
    """The attempt that a step is queued for."""

    kind: Kind
    cause: str
    due: int
    delayed: bool = False
    kept_by: str | None = None  # what keeps it from starting although it is due


class LimitPlace(Value, frozen=True):
    """A step's place under a limit: its line, and when and by which event it joined."""

    line: str
    since: int
    seq: int


class Effect(Value, frozen=True):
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
    kept_for: str | None = None  # "origin": it stays with the run that this one was forked from
    source: Source | None = None  # of the word that it happened, or did not
    undo_receipt: bytes | None = None
    undo_tried: bool = False  # while it was unknown
    misread: bool = False  # the run has gone on with a receipt that was corrected since
    passed_over: bool = False  # it stands, and the run has gone on as if it did not
    by_hand: bool = False  # a person has said whether it has been undone
    unvalidated: bool = False  # its receipt was corrected after its step had succeeded, so no model has seen it
    refused: bool = False  # its receipt does not fit its model

    @property
    def is_own(self) -> bool:
        """Whether this run has performed it, and has not joined or inherited it."""
        return self.source not in ("shared", "fork")

    @property
    def is_reported(self) -> bool:
        """Whether it is known from the step's own code, and not from a person or another run."""
        return self.is_own and self.source != "person"

    @property
    def is_misreported(self) -> bool:
        return self.misread or self.passed_over

    @property
    def may_stand(self) -> bool:
        """Whether it has happened, or may have, and is still this run's to build on."""
        return self.state not in ("not_done", "compensated") and self.kept_for not in ("shared", "fork")


class Body(Value, frozen=True):
    """How far a map or loop has got."""

    count: int  # the items, or the rounds so far
    items: tuple[bytes, ...] = ()  # or the carry of the current round
    concurrency: int = 1
    next: int = 0
    open: HashTrieSet[int] = HashTrieSet()
    replaced: frozenset[int] = frozenset()
    stopped: bool = False
    failed: StepId | None = None
    degraded: frozenset[str] = frozenset()
    paths: tuple[int, ...] = ()  # the number in each item's path, unless all have that of their position

    def path(self, owner: StepId, index: int) -> str:
        return join(owner.path, self.paths[index] if self.paths else index)


class Scope(Value, frozen=True):
    """One item of a map, or one round of a loop."""

    owner: StepId
    index: int
    item: bytes  # or the carry
    open: HashTrieSet[StepId] = HashTrieSet()
    halted: bool = False
    failed: StepId | None = None
    reads: int = 0  # the last pass that changed what it reads from outside
    begun: int = 0  # what steps did here before this pass was for another item altogether


class Request(Value, frozen=True):
    """What an approval asks for, and who has answered."""

    digest: str
    role: str
    shown: bytes | None
    approved: bool | None = None
    decided_by: str | None = None


class InnerCall(Value, frozen=True):
    """The `ctx.step` call behind an inner step."""

    name: str | None  # None: it was recorded under revision 1 of the rules, and its path has the name
    digest: str
    seq: int
    concurrent: bool = False
    tries: int = 1  # how often its step has made it since that last failed or was retried
    again: bool = False  # its failure has ended an attempt
    optional: bool = False  # a replay need not ask for it
    made_with: str | None = None  # its own digest, if a person has let it answer another call
    kept: bool = False  # a person has ruled that no edge is to have it performed again


class Conflict(Value, frozen=True):
    """Why a step waits for a person's ruling. Once there is one, `steps` are those that are still to be undone."""

    kind: ConflictKind
    steps: tuple[StepId, ...]
    sides: bytes | None
    digest: str | None = None
    ruling: Ruling | None = None


class Step(Value, frozen=True):
    id: StepId
    policy: Policy
    since: int  # when it last changed
    scope: ScopeId | None = None
    work: Work | None = None
    attempt: int = 0  # the open attempt
    hold: Hold | None = None
    turn: LimitPlace | None = None
    outcome: StepOutcome | None = None
    fifo_place: int | None = None  # its place among the deliveries, signals or waits of its name
    waiting: bool = False  # for a signal, a timer, a decision, a child or its validation

    runs: int = 0
    asks: int = 0
    last_run: int = 0
    last_ask: int = 0
    calls_out: int = 0  # attempts that timed out and have not answered
    failures: int = 0
    flakes: int = 0
    failed_seq: int = 0
    failed_asks: int = 0
    reopened_seq: int = 0  # where a person last gave it another go
    lost: tuple[int, ...] = ()  # the attempts that count as crashes: they were taken over, and have not answered
    slowest_answer: int = 0  # the longest that one which was taken over took to answer, in microseconds
    parked: bool = False
    final: bool = False  # its last failure is not to be retried

    output: bytes | None = None
    error: bytes | None = None
    ended_seq: int = 0
    degraded: bool = False
    degraded_before: frozenset[str] = frozenset()
    effect: Effect | None = None
    routed_to: str | None = None  # it failed, and the run went on along a forward edge to this node

    # A retry or a backward edge is a new pass through the graph, which meets the steps of the passes before it.
    epoch: int = 0  # the last pass that reached it
    made: int = 0  # the last pass that changed its output
    reads: int = 0  # for a map or loop: the last pass that changed what it reads
    undone: bool = False  # its child run, or one of its inner steps, has been compensated
    inherited: bool = False  # its result comes from the run that this one was forked from
    stands: bool = False  # and has an effect behind it
    stale: bool = False  # and what it reads had changed there; this counts until a pass reaches it
    pinned: bytes | None = None  # what it had read there, where this run holds something else
    conflict: Conflict | None = None
    left_in: int = 0  # the pass in which a person ruled that its effect is left as it is
    rounds: int = 0  # for a loop: how many a person has told it to keep
    skips: bool = False  # for a check: its node is about to be skipped
    awaited_by: StepId | None = None  # for a compensation: the step whose ruling asked for it
    sent: tuple[Message, ...] = ()  # by it, or by the earlier visit that it repeats
    held_messages: tuple[Message, ...] = ()  # for a validation: what its step sends if it succeeds
    messages_missing: bool = False

    message: Message | None = None  # of a delivery or a signal
    emitted_at: int = 0
    late: bool = False  # a signal that no wait can take
    arms: tuple[int, ...] = ()
    body: Body | None = None
    request: Request | None = None
    child: str | None = None
    outer: StepId | None = None  # for an inner step: the step that called it
    inputs: bytes | None = None  # of an inner step or a validation; for a map, the list that it was told to keep
    called_with: bytes | None = None  # the inputs of its last attempt, which a later call may since have replaced
    call: InnerCall | None = None
    inners: int = 0  # its inner steps that are open
    sessions: tuple[int, ...] = ()  # for an agent: its attempts that had one

    @property
    def crashes(self) -> int:
        return len(self.lost)

    @property
    def is_control(self) -> bool:
        return self.policy.step == ENGINE

    @property
    def is_once_only(self) -> bool:
        """Whether not even a failure edge may have its effect performed again."""
        return self.policy.is_once_only or (self.call is not None and self.call.kept)

    @property
    def is_passed_over(self) -> bool:
        return self.effect is not None and self.effect.passed_over

    @property
    def goes_on_from_receipt(self) -> bool:
        """Whether a retry or a fork is to make its result anew from its effect's receipt."""
        return self.effect is not None and (self.effect.passed_over or self.effect.unvalidated)

    @property
    def is_borrowed(self) -> bool:
        """For a call: whether its child stays with the run that this one was forked from, and so cannot be recalled."""
        return self.inherited and not self.policy.compensate

    @property
    def awaits_permit(self) -> bool:
        """Whether it may start only once its limit has called it. A reconciler is asked regardless."""
        return self.turn is not None and self.work is not None and self.work.kind != "reconcile"

    @property
    def active(self) -> bool:
        work = self.work
        if work is None or work.delayed or work.kept_by is not None:
            return self.attempt > 0
        return self.turn is None or not self.awaits_permit

    @property
    def flags(self) -> tuple[Flag, ...]:
        """The ways in which this step bears on its run's status and standing. Most steps have none."""
        work, effect = self.work, self.effect
        waits = self.waiting or (work is not None and (work.delayed or work.kept_by is not None))
        if not (waits or self.hold or effect):
            return ("limited",) if self.turn and self.awaits_permit else ()
        checks: dict[Flag, object] = {
            "waiting": waits,
            "limited": self.awaits_permit and not waits,
            "held": self.hold,
            "parked": self.hold == "parked",
            "partial": effect and (effect.state in ("unknown", "compensation_failed") or effect.is_misreported),
            "disputed": effect and effect.disputed,
        }
        return tuple(flag for flag, holds in checks.items() if holds)


class RunState(Value, frozen=True):
    id: str
    graph: Graph
    seq: int = 0
    rules: int = 1  # the revision that replay goes by, so that a history always means what it meant when written
    upgraded_seq: int = 0  # where it went over to today's rules, if it began under others
    installation: str = ""
    input: bytes | None = None
    started_by: str = ""
    askers: tuple[str, ...] = ()  # who started the runs that it was forked from
    parent: Parent | None = None
    adopted_by: str | None = None  # the fork of its parent that it answers to
    fork_of: str | None = None
    forks: HashTrieMap[str, str] = HashTrieMap()  # the node that each was forked at
    superseded_by: str | None = None  # the fork that has taken its work over
    work_id: str | None = None
    work_cancelled: str | None = None  # the state of that work, if the run was cancelled with it
    priority: int = 0
    place: int = 0
    limited: bool = False  # some step of it has joined a line
    admission: StepId | None = None  # the gate by which it holds a slot of its workflow's limit
    trace: str | None = None
    trace_state: str | None = None
    slot: Slot | None = None
    subject: bytes | None = None
    erased_at: int | None = None
    gap: Gap | None = None
    created_at: int = 0
    updated_at: int = 0

    steps: HashTrieMap[StepId, Step] = field(default_factory=growing)
    attempts: HashTrieMap[int, Attempt] = field(default_factory=growing)
    scopes: HashTrieMap[ScopeId, Scope] = HashTrieMap()
    widths: HashTrieMap[ScopeId, int] = HashTrieMap()  # for a map or loop: one more than its highest path's number
    calls: HashTrieMap[tuple[str, str], HashTrieSet[str]] = HashTrieMap()  # by node and path: its inner steps' paths
    visits: HashTrieMap[tuple[str, str], int] = HashTrieMap()  # by node and path, for those past their first
    awaited: HashTrieMap[tuple[str, str], int] = HashTrieMap()  # for a join: parents that have yet to end
    open: int = 0  # counted steps that have no outcome
    active: int = 0  # those of them that are running, or could be
    attempted: bool = False
    has_inner_steps: bool = False
    unsettled_children: HashTrieSet[str] = HashTrieSet()
    flagged: HashTrieMap[Flag, HashTrieSet[StepId]] = HashTrieMap()

    epoch: int = 0
    passes: tuple[RunState, ...] = ()  # as each retry or backward edge found it
    forced: str | None = None  # the node that the last retry named
    routes: Routes = Routes()
    attempts_spent: int = 0
    cost_spent: int = 0
    cost_before: int = 0  # spent before the last retry, which renewed the budget
    progress: HashTrieSet[str] = HashTrieSet()

    ending: Literal["failed", "cancelled"] | None = None
    ending_at: int = 0
    over_budget: bool = False
    compensate: bool = False
    undoing: bool = False
    undo_awaited: bool = False  # by the parent
    to_undo: List[StepId] = List()
    blocked: bool = False
    finished: Literal["succeeded", "failed", "cancelled"] | None = None
    finished_at: int | None = None
    output: bytes | None = None
    error: bytes | None = None
    failed_node: str | None = None

    deliveries: int = 0
    # By role and name: a subscriber's open deliveries, a signal's kept payloads, and the steps that wait for it.
    lines: HashTrieMap[tuple[str, str], Fifo] = HashTrieMap()
    signal_keys: HashTrieMap[str, StepId] = HashTrieMap()
    following: Notices | None = None
    inbound: Inbound | None = None

    # The steps and attempts that have changed since this was last emptied, newest first.
    changed: List[StepId | int] = List()

    def current(self, node: str, path: str = "") -> StepId:
        return StepId(node, path, self.visits.get((node, path), 1) if self.epoch or self.has_inner_steps else 1)

    @property
    def answers_to(self) -> str | None:
        """The run that may retry or undo this one, and is told how it ends."""
        return self.adopted_by or (self.parent.run if self.parent else None)

    def inner_steps(self, outer: StepId) -> list[Step]:
        """The latest visit of each call that any visit of the step has made, oldest first."""
        paths = self.calls.get((outer.node, outer.path), ())
        steps = (self.steps[self.current(outer.node, path)] for path in paths)
        return sorted(steps, key=lambda step: step.call.seq if step.call else 0)

    def as_read_by(self, step: Step) -> RunState:
        """The state in which the step last had its inputs. A retry may have changed them since."""
        seq = step.last_run or step.ended_seq
        return next((earlier for earlier in self.passes if 0 < seq <= earlier.seq), self)

    def around(self, step: Step) -> list[StepId]:
        """For an inner step: the step that called it, the one that called that, and so on."""
        return [step.outer, *self.around(self.steps[step.outer])] if step.outer else []

    def with_flag(self, flag: Flag) -> HashTrieSet[StepId]:
        return self.flagged.get(flag, _NO_STEPS)

    def line(self, role: str, name: str) -> Fifo:
        return self.lines.get((role, name), Fifo())

    def named(self, role: str) -> list[str]:
        """The subscribers, or the signals, that this run has had."""
        return sorted(name for kind, name in self.lines if kind == role)

    def halts(self, step: Step) -> bool:
        """Whether nothing new may start where this step stands."""
        if step.id.role not in ("step", "gate", "check"):
            # That of a remote step may have no Python worker to take it.
            return step.id.role == "validation" and self.is_abandoned and step.policy.queue == ENGINE
        if self.ending is not None or (step.scope is not None and self.scopes[step.scope].halted):
            return True
        return self.epoch > 0 and self.is_superseded(step)

    def is_superseded(self, step: Step) -> bool:
        """Whether an edge has sent its node round again, so that nothing may build on what this step gives."""
        is_of_node = step.id.role in ("step", "check")
        return is_of_node and step.epoch < self.routes.redo.get(self.graph.outermost(step.id.node), 0)

    @property
    def is_abandoned(self) -> bool:
        """Cancelled without compensation. That acts on no effect, so it need not wait to learn about one."""
        return self.ending == "cancelled" and not self.compensate

    @property
    def at_dead_end(self) -> bool:
        """Stopped by a failure, and waiting for a person to retry or cancel."""
        return self.ending == "failed" and not (self.compensate or self.open or self.routes.escalated)

    def undoable(self) -> list[Step]:
        """What compensation would undo, in the order in which the steps ended."""
        return sorted(filter(needs_undoing, self.steps.values()), key=lambda step: (step.ended_seq, step.id))


def needs_undoing(step: Step) -> bool:
    effect = step.effect
    if not step.policy.compensate:
        return False
    if effect is None:
        return bool(step.child and not step.undone)
    opted_in = step.degraded and step.policy.undoes_fallback and effect.state in ("unknown", "not_done")
    opted_in = opted_in and not effect.undo_tried
    return (effect.state == "confirmed" or opted_in) and not effect.kept_for


def is_spent(step: Step) -> bool:
    """The run no longer has what this step did: it was undone, or left to the other runs that share it."""
    effect = step.effect
    return step.undone if effect is None else effect.state == "compensated" or effect.kept_for == "shared"


def target_of(helper: StepId) -> StepId:
    """The step that a compensation, a check, a hook or a validation is about."""
    return helper if helper.role == "step" else helper._replace(role="step")


def join(path: str, part: object) -> str:
    return f"{path}/{part}" if path else str(part)
