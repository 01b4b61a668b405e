"""Events of a run's control flow: maps, loops, waits, signals, approvals, children and inner steps."""

from ledgerwork.core.events.functions import Awaited
from ledgerwork.core.events.model import Fact
from ledgerwork.core.events.runs import StepFact, StepId
from ledgerwork.core.graphs.policy import Policy


class MapOpened(StepFact, frozen=True):
    """The payload is the list.

    An item's path ends in its position, unless `paths` has a number for each: after a retry, an item keeps the path
    that it had. `replaced` are the positions whose path was another item's.
    """

    type = "map.opened"
    count: int
    concurrency: int
    replaced: tuple[int, ...] = ()
    paths: tuple[int, ...] = ()


class RoundOpened(StepFact, frozen=True):
    """The payload is the round's carry."""

    type = "loop.round_opened"
    index: int


class WaitBegan(StepFact, frozen=True):
    type = "wait.began"
    delay_ms: int | None = None


class SignalReceived(Fact, frozen=True):
    """The payload is the signal's. `key` is a digest. A late one is kept too, for a retry to find.

    If its sender waits for a reply, `request` is the id by which that reply is found.
    """

    type = "signal.received"
    name: str
    key: str | None = None
    late: bool = False
    request: str | None = None


class SignalRepeated(Fact, frozen=True):
    """A key was sent again with another payload, which is kept here but ignored."""

    type = "signal.repeated"
    name: str
    key: str


class SignalClosed(StepFact, frozen=True):
    """A wait has taken the signal, or a person has dealt with it. Then the payload is their note."""

    type = "signal.closed"
    by_person: bool = False


class ApprovalRequested(StepFact, frozen=True):
    """The payload is `{title, params}`, and `digest` is that of the params."""

    type = "approval.requested"
    digest: str
    needs_role: str
    delay_ms: int | None = None


class ApprovalDecided(StepFact, frozen=True):
    """The event's actor decided. The payload is their note."""

    type = "approval.decided"
    approved: bool
    digest: str


class DecisionRefused(StepFact, frozen=True):
    """A decision that changed nothing. The payload is its author's note."""

    type = "approval.refused"
    approved: bool
    reason: str


class ChildCalled(StepFact, frozen=True):
    """The child is started, or (for a compensation) asked to undo its effects."""

    type = "child.called"
    child: str


class ChildStandingChanged(Fact, frozen=True):
    """A child has ended with something unknown, disputed or not undone, or that has since been settled."""

    type = "child.standing_changed"
    child: str
    settled: bool


class UndoRequested(Fact, frozen=True):
    """The run's parent is being compensated, and waits for `run.undone`."""

    type = "run.undo_requested"


class RunUndone(Fact, frozen=True):
    type = "run.undone"


class Inner(StepFact, frozen=True, kw_only=True):
    """About a step that `ctx.step` made. `attempt` is the one that called it, and `digest` is of its inputs.

    `name` is the one that the call gave. `concurrent`: it came from a task or thread that the step had started.
    The calls of a durable function that have the same `race` are the entrants of one `ctx.first`. `reads` is the
    digest of the values that a plain callable holds besides its inputs, such as those in its closure.
    """

    attempt: int
    digest: str
    name: str | None = None
    concurrent: bool = False
    race: int = 0
    reads: str = ""


class InnerRecorded(Inner, frozen=True):
    """A plain function has returned. The payload is its result. It `stands` if its messages have effects."""

    type = "inner.recorded"
    stands: bool = False


class InnerFailed(Inner, frozen=True):
    """A plain function has raised, and its step has gone on. The payload is the error, with all that rebuilds it."""

    type = "inner.failed"


class InnerReleased(StepFact, frozen=True):
    """The step's next replay makes the calls in `again` once more, and need not ask for those in `optional`.

    The child runs of the calls in `vacant` have left no effect that stands. With `unapproved`, a function has used
    up an approval that it cannot ask for again, so its next effect waits for a ruling.
    """

    type = "inner.released"
    again: tuple[StepId, ...] = ()
    optional: tuple[StepId, ...] = ()
    vacant: tuple[StepId, ...] = ()
    unapproved: bool = False


class InnerQueued(Inner, frozen=True):
    """One of the app's steps is to run. The payload is its inputs, which later calls may refer to if `large`."""

    type = "inner.queued"
    policy: Policy
    large: bool = False


class InnerAwaited(Inner, frozen=True):
    """A durable function waits, or calls a workflow. The payload is the call's arguments."""

    type = "inner.awaited"
    awaited: Awaited


class ProgressMade(Fact, frozen=True):
    """The payload is `{stage, fact}`, and `digest` identifies a repeat."""

    type = "run.progress"
    node: str
    digest: str
    path: str = ""
    attempt: int = 0
    by: str = ""  # the plain callable that has reported it


class ProgressRepeated(Fact, frozen=True):
    """An attempt has reached a stage that has been sent already. It is the latest stage, but is not sent again."""

    type = "run.progress_repeated"
    node: str
    digest: str
    path: str
    attempt: int
    by: str = ""


class CostSpent(Fact, frozen=True):
    """In millionths of the user's unit. `attempt` is set if that attempt reports totals, and this is the increase."""

    type = "run.spent"
    node: str
    cost: int
    attempt: int = 0
