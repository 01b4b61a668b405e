"""Events of a run whose record has a gap: events that the log has lost, or a decision that it lacks."""

from ledgerwork.core.events.model import Fact, Value
from ledgerwork.core.events.runs import StepFact


class Gap(Value, frozen=True):
    """Where a run may have lost events: before `seq`. It is `open` until all that they may have held is known."""

    seq: int
    at: int
    since: int
    other_input: bool = False
    open: bool = True
    looked_into: bool = False  # a person has closed it
    left: tuple[str, ...] = ()


class DatabaseRestored(Fact, frozen=True):
    """The actor says that the database has lost its last commits. Its stream folds to the time of the last one."""

    type = "database.restored"


class LossNoticed(Fact, frozen=True):
    """The actor has made a commit that the log no longer has. One of its events was `seq` of `stream`."""

    type = "database.loss_noticed"
    stream: str
    seq: int


class DatabaseVouchedFor(Fact, frozen=True):
    """The actor says that the log, in this home, has lost nothing but what `database.restored` has accounted for."""

    type = "database.vouched_for"
    home: str


class GapOpened(Fact, frozen=True):
    """The run may have gone on from here, in events that are lost. `since` is the instant at which that was found.

    With `other_input`, its parent may have called a run with another input in its place.
    """

    type = "run.gap_opened"
    since: int
    other_input: bool = False


class GapNarrowed(Fact, frozen=True):
    """The run has stopped, and only these nodes are unaccounted for. With none, it is under way again."""

    type = "run.gap_narrowed"
    left: tuple[str, ...] = ()


class GapClosed(Fact, frozen=True):
    """Nothing more was done in the lost events. If a person says so, the payload is their note."""

    type = "run.gap_closed"
    by_person: bool = False


class AttemptPresumed(StepFact, frozen=True):
    """The step's last attempt was never called. It stands for any that the log has lost.

    Without `findable`, no reconciler could find what such an attempt did, so only a person can settle it.
    """

    type = "attempt.presumed"
    findable: bool = True


class EffectRekeyed(StepFact, frozen=True):
    """The lost events may have used this step's key for other inputs or another message, so it gets a new one."""

    type = "effect.rekeyed"
    key: str


class DecisionMissing(StepFact, frozen=True):
    """The governance object that this approval points to is not in the log."""

    type = "approval.decision_missing"


class DecisionFound(StepFact, frozen=True):
    type = "approval.decision_found"


class DecisionExcused(StepFact, frozen=True):
    """The actor has looked into the missing decision. The payload is their note."""

    type = "approval.decision_excused"
