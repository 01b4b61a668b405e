"""Events of a run's stream.

A node's step, a compensation and a delivery are all steps, told apart by `role`, and share the
`attempt.*`, `step.*` and `effect.*` events. An attempt is named by the seq of its `attempt.started`.
"""

from typing import Literal, NamedTuple

from ledgerwork.core.events.model import Fact
from ledgerwork.core.graphs.policy import Policy

Role = Literal["step", "compensation", "delivery"]
Kind = Literal["run", "reconcile", "compensate"]
Hold = Literal["unknown", "disputed", "parked"]
Source = Literal["attempt", "reconciler", "late_report", "person", "shared"]

Outcome = Literal[
    "succeeded",  # it returned; for a reconciler, it found the receipt
    "not_done",  # the reconciler found that the effect did not happen
    "unstorable",  # it returned a value that cannot be stored
    "failed",  # it raised
    "aborted",  # it raised an error of ours that another attempt would only raise again
    "verdict",  # it raised Fail
    "invalid",  # its inputs did not fit, so it was never called
    "not_started",  # its lease ran out, or its run was cancelled, before it was called
    "timed_out",  # we stopped waiting
    "cancelled",  # it was interrupted because its run was cancelled
    "released",  # its worker shut down and handed it over
    "lost",  # its lease expired
]


class StepId(NamedTuple):
    """Names a step within its run. For a delivery: the subscriber, and the delivery's number."""

    node: str
    path: str = ""
    visit: int = 1
    role: Role = "step"


class RunStarted(Fact, frozen=True):
    """The payload is the input. `graph` is the digest of the graph that the run is pinned to."""

    type = "run.started"
    workflow: str
    graph: str


class DeadEndReached(Fact, frozen=True):
    """A failure has nowhere to go: nothing new starts. With no node, the payload is the error."""

    type = "run.dead_end"
    node: str | None = None


class CancelRequested(Fact, frozen=True):
    type = "run.cancel_requested"
    compensate: bool = False


class RunCompensating(Fact, frozen=True):
    type = "run.compensating"


class RunBlocked(Fact, frozen=True):
    type = "run.blocked"


class RunResumed(Fact, frozen=True):
    type = "run.resumed"


class RunRetried(Fact, frozen=True):
    """A person reopened the run. It follows one `step.reopened` for each step that is to run again."""

    type = "run.retried"


class RunSucceeded(Fact, frozen=True):
    """The payload is the output."""

    type = "run.succeeded"


class RunFailed(Fact, frozen=True):
    type = "run.failed"


class RunCancelled(Fact, frozen=True):
    type = "run.cancelled"


class MessageEmitted(Fact, frozen=True):
    """The payload is the message. Its recipients are fixed here, so a rebuild sends nothing anew."""

    type = "message.emitted"
    topic: str
    recipients: tuple[Policy, ...] = ()


class StepFact(Fact, frozen=True, kw_only=True):
    """The base of every event about one step."""

    node: str
    path: str = ""
    visit: int = 1
    role: Role = "step"

    @property
    def step_id(self) -> StepId:
        return StepId(self.node, self.path, self.visit, self.role)


class Keyed(StepFact, frozen=True, kw_only=True):
    """An event that can open a step's effect. `shared` is the digest of a business key."""

    key: str | None = None
    shared: str | None = None
    generation: int = 1


class AttemptStarted(Keyed, frozen=True):
    """Committed before the attempt runs. The event's actor is the worker."""

    type = "attempt.started"
    kind: Kind
    number: int
    step: str
    step_version: str
    lease_ms: int
    cause: str


class AttemptEnded(StepFact, frozen=True):
    """The attempt is over, and its step is not. The payload is the error, if there is one."""

    type = "attempt.ended"
    outcome: Outcome
    parks: bool = False


class LateReport(StepFact, frozen=True):
    """An attempt that we had given up on has answered. The payload is its value or its error."""

    type = "attempt.reported_late"
    attempt: int
    outcome: Outcome


class StepScheduled(StepFact, frozen=True):
    """A durable timer: an attempt of this kind may start once the delay has passed."""

    type = "step.scheduled"
    kind: Kind
    cause: str
    delay_ms: int = 0


class StepWaiting(StepFact, frozen=True):
    """Another run is performing, or undoing, the effect behind this step's business key."""

    type = "step.waiting"
    on_run: str


class StepHeld(StepFact, frozen=True):
    """The step goes no further until a person acts."""

    type = "step.held"
    why: Hold


class StepReopened(StepFact, frozen=True):
    """A person gave the step fresh counts of attempts and crashes, or a new visit."""

    type = "step.reopened"


class StepSucceeded(StepFact, frozen=True):
    """The payload is the output. It also ends the step's open attempt, if there is one."""

    type = "step.succeeded"
    degraded: bool = False


class StepFailed(StepFact, frozen=True):
    """The payload is the error, unless the last attempt has recorded it already."""

    type = "step.failed"


class StepCancelled(StepFact, frozen=True):
    type = "step.cancelled"


class EffectConfirmed(Keyed, frozen=True):
    """The effect happened. The payload is its receipt, unless that could not be stored."""

    type = "effect.confirmed"
    source: Source
    has_receipt: bool = True


class EffectUnknown(StepFact, frozen=True):
    type = "effect.unknown"


class EffectNotDone(StepFact, frozen=True):
    type = "effect.not_done"
    source: Source


class EffectDisputed(StepFact, frozen=True):
    """A late report contradicts the record. Both stay, and only a person chooses."""

    type = "effect.disputed"


class EffectResolved(StepFact, frozen=True):
    """The event's actor says whether the effect stands. The payload is their note."""

    type = "effect.resolved"
    stands: bool


class EffectKept(StepFact, frozen=True):
    """This run will not undo the effect: other runs need it, or a person has said that it stays."""

    type = "effect.kept"
    source: Source


class EffectCompensated(StepFact, frozen=True):
    type = "effect.compensated"
    source: Source


class EffectCompensationFailed(StepFact, frozen=True):
    type = "effect.compensation_failed"
