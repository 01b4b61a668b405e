"""A call of a durable function: what is asked, the awaitable that `ctx` returns, and the future behind that."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, ContextVar
from typing import Any, NamedTuple, NoReturn, Protocol

from msgspec import Struct

from ledgerwork.api.closure_steps import ClosureStep
from ledgerwork.api.codecs import Codec
from ledgerwork.core import payloads
from ledgerwork.core.errors import UsageError
from ledgerwork.core.events.functions import Awaited
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.policy import ENGINE, Policy
from ledgerwork.core.runs.commands import PassOver, Progress, SetState, Spend
from ledgerwork.core.runs.state import Step
from ledgerwork.core.runs.state.step import Failure, Message
from ledgerwork.core.runs.steps.journal import Entry
from ledgerwork.workers.execution.inner_futures import PutOff
from ledgerwork.workers.functions.entrants import ENTRANT
from ledgerwork.workers.functions.loop import Loop

# The journal treats a child run as it does a step whose effect must not be repeated.
_CHILD = Policy(step=ENGINE, effect="once")


class Plain(Struct, eq=False):
    """A plain callable, which the function's worker calls itself."""

    call: Callable[[], Any]
    is_async: bool
    returns: Codec
    context: Context
    messages: list[Message] = []
    send: Callable[[Progress | Spend | SetState], object] | None = None  # set while it runs
    write: Callable[[str, bytes, int], object] | None = None  # the same
    stop: Callable[[], object] | None = None  # cancels its task
    is_called_off: bool = False


# The plain callable that is running in this context.
PERFORMING: ContextVar[Plain | None] = ContextVar("performing", default=None)


class Closure(NamedTuple):
    step: ClosureStep
    context: Context


class Asked(Struct, eq=False):
    """It has a `policy` if it is a step, is `awaited` if the state machine carries it out, or else is `plain`."""

    name: str
    digest: str
    payload: bytes
    result: Callable[[Step], Any]
    error: Callable[[Failure], BaseException]
    policy: Policy | None = None
    awaited: Awaited | None = None
    plain: Plain | None = None
    graphs: tuple[Graph, ...] = ()
    race: int = 0
    reads: str = ""  # for a closure step, or for a plain call: see `closures.py`
    closure: Closure | None = None

    @property
    def is_wait(self) -> bool:
        return self.awaited is not None and self.awaited.kind not in ("call", "start")

    @property
    def is_signal(self) -> bool:
        return self.awaited is not None and self.awaited.kind == "signal"

    def has_other_type(self, wait: Step) -> bool:
        """Whether this wait for a signal is on record with another schema. A fork inherits none."""
        schemas = (payloads.spell(payloads.load(each).get("schema")) for each in (self.payload, wait.inputs) if each)
        return len({*schemas}) > 1

    @property
    def journal_policy(self) -> Policy | None:
        return _CHILD if self.awaited and not self.is_wait else self.policy

    @property
    def may_have_effects(self) -> bool:
        return (policy := self.journal_policy) is not None and bool(policy.effect or policy.calls_steps)


class Value(Struct):
    """What a call that does not wait records, such as the time. The messages and the request commit with it."""

    payload: bytes = b"null"
    messages: list[Message] = []
    request: Callable[[int], PassOver | Progress | Spend] | None = None  # it takes the attempt


class Call(asyncio.Future[Step | Failure]):
    """`cancel` asks `on_cancel` whether the call may end at once. One that may have an effect goes on instead."""

    entry: Entry | None = None
    task: asyncio.Task[Any] | None = None  # that waits for it, if it may have effects
    repeats = 0  # how many failures of the same step came before this call
    put_off: PutOff | None = None  # the task's cancellation, if the call has gone on instead
    was_cancelled = False  # its record says so, and it is made again unless the function cancels it too

    def __init__(self, asked: Asked, loop: asyncio.AbstractEventLoop, on_cancel: Callable[["Call"], bool]) -> None:
        super().__init__(loop=loop)
        self.asked, self.digest, self._on_cancel = asked, asked.digest, on_cancel
        if asked.may_have_effects:
            self.task = asyncio.current_task(loop)
            if entrant := ENTRANT.get():
                entrant.note_begun(self)

    @property
    def is_cancelling(self) -> bool:
        return self.put_off is not None

    @property
    def node(self) -> str:
        assert self.entry
        return self.entry.id.node

    def cancel(self, msg: Any = None) -> bool:
        return not self.done() and (not self._on_cancel(self) or super().cancel(msg))

    def end_as_cancelled(self) -> None:
        super().cancel()


class Owner(Protocol):
    unawaited: dict[int, str]
    loop: Loop

    def note_dropped(self, name: str) -> None: ...


class Pending(Coroutine[Any, Any, Any]):
    """A call that begins when it is awaited. Unlike a coroutine, it tells its owner if that never happens."""

    __slots__ = ("_begin", "_number", "_owner", "_running", "asked")

    def __init__(
        self, owner: Owner, name: str, begin: Callable[[], Coroutine[Any, Any, Any]], asked: Asked | None = None
    ) -> None:
        self._owner, self._begin, self.asked = owner, begin, asked
        self._running: Coroutine[Any, Any, Any] | None = None
        self._number = next(owner.loop.numbers)
        owner.unawaited[id(self)] = name

    def __hash__(self) -> int:
        """`asyncio.as_completed` begins its calls in the order of a set."""
        return self._number

    def _begun(self) -> Coroutine[Any, Any, Any]:
        if self._running is None:
            del self._owner.unawaited[id(self)]
            self._running = self._begin()
        return self._running

    def __await__(self) -> Generator[Any, None, Any]:
        return self._begun().__await__()

    def send(self, value: Any, /) -> Any:
        return self._begun().send(value)

    def throw(self, *error: Any) -> Any:
        return self._begun().throw(*error)

    def close(self) -> None:
        self._begun().close()

    def __bool__(self) -> NoReturn:
        raise UsageError(never_awaited(self._owner.unawaited.get(id(self), "A call")))

    def __del__(self) -> None:
        if self._running is None:
            self._owner.note_dropped(self._owner.unawaited.pop(id(self)))


def never_awaited(call: str) -> str:
    return f"{call} was never awaited, so it was not made. Put `await` before it, or pass it to asyncio.gather."
