"""The event loop of one durable function. It has no I/O and no clock, so the same results lead to the same calls.

Its timers are durable. So `asyncio.sleep`, `asyncio.timeout` and `asyncio.wait_for` work across crashes.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import Context, copy_context
from itertools import count
from types import FrameType
from typing import Any, NoReturn

from msgspec import Struct

from ledgerwork.core.errors import UsageError
from ledgerwork.workers.functions.entrants import ENTRANT, Entrant

# Ordinary code comes to rest within a few rounds. Only a task that spins on `asyncio.sleep(0)` gets this far.
_MOST_ROUNDS = 100_000
_END_SLEEP = asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]
# These raise once they have cancelled their tasks, even if a task then returns a result.
_DISCARDING = ("_GatheringFuture.cancel", "TaskGroup._abort")


# For a library that gives its sync callbacks to an executor: with this one, they are the function's own lines.
INLINE = Executor()


def _no_io(self: object, *args: object, **options: object) -> NoReturn:
    raise UsageError(
        "A durable function cannot do I/O or use threads itself, since a replay would repeat that. "
        "Move it into a function, and call that with ctx.step. An AI agent needs LedgerworkDurability or "
        "LedgerworkRunner instead, and its MCP servers are connected in the app's lifespan."
    )


class _Task(asyncio.Task[Any]):
    """`TaskGroup` and `asyncio.wait` keep tasks in sets, whose order must not depend on addresses in memory."""

    number = 0  # none yet while asyncio adds it to its set of all the process's tasks, where numbers would collide
    ended = 0  # orders the tasks that have ended
    entrant: Entrant[Any] | None = None
    is_discarded = False

    def __hash__(self) -> int:
        return self.number or super().__hash__()

    def cancel(self, msg: Any = None) -> bool:
        self.is_discarded |= not self.done() and sys._getframe(1).f_code.co_qualname in _DISCARDING
        return super().cancel(msg)


class _Callback(Struct, eq=False):
    """In place of `asyncio.Handle`, which costs several times as much."""

    function: Callable[..., object]
    arguments: tuple[Any, ...]
    context: Context
    is_cancelled: bool = False

    def cancel(self) -> None:
        self.is_cancelled = True

    def cancelled(self) -> bool:
        return self.is_cancelled


class Loop(asyncio.AbstractEventLoop):
    """`timer` begins a durable timer of some seconds, and returns the future that ends with it.

    `discard` is told of each task that has returned although it was cancelled, if its result will reach nobody.
    """

    def __init__(
        self, timer: Callable[[float], asyncio.Future[Any]], discard: Callable[[Entrant[Any]], object]
    ) -> None:
        self._timer, self._discard = timer, discard
        self._ready: list[_Callback] = []
        self.thread: int | None = None  # on which it is running
        self._timers: dict[int, asyncio.Future[Any]] = {}  # by the id of the handle
        self._time = 0.0  # it advances only when a timer fires
        self.last_timeout: asyncio.Future[Any] | None = None  # the latest timer to fire, other than a sleep's
        self.tasks: dict[asyncio.Task[Any], None] = {}  # those that are unfinished, or have failed
        self.numbers = count(1)  # for the hashes of tasks and calls

    def run_until_idle(self, rounds: int = _MOST_ROUNDS) -> bool:
        """False if it was still busy after that many rounds."""
        if not self._ready:
            return True
        outer = asyncio._get_running_loop()  # a finaliser may run this in the midst of another loop
        asyncio._set_running_loop(self)
        self.thread = threading.get_ident()
        try:
            while self._ready and (rounds := rounds - 1):
                ready, self._ready = self._ready, []
                for each in ready:
                    try:
                        if not each.is_cancelled:
                            each.context.run(each.function, *each.arguments)
                    except BaseException:  # a task has taken it as its own, and a plain callback's is ignored
                        continue
        finally:
            asyncio._set_running_loop(outer)
            self.thread = None
        return not self._ready

    def unseen_failures(self) -> list[BaseException]:
        """The exceptions of tasks that nothing has awaited or asked."""
        unseen = (task.exception() for task in self.tasks if task.done() and task._log_traceback)
        return [error for error in unseen if error]

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(
        self, coro: Any, *, name: Any = None, context: Context | None = None, **_: Any
    ) -> asyncio.Task[Any]:
        if _is_for_a_finaliser(sys._getframe(1)):
            coro.close()
            (dropped := self.create_future()).cancel()
            return dropped  # type: ignore[return-value]
        entrant = None
        if context is None:
            (context := copy_context()).run(ENTRANT.set, entrant := Entrant(ENTRANT.get()))
        task = _Task(coro, loop=self, name=name, context=context)
        task.number, task.entrant = next(self.numbers), entrant
        self.tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: _Task) -> None:
        task.ended = next(self.numbers)
        if task.is_discarded and task.entrant and not task.cancelled():
            self._discard(task.entrant)
        if not task._log_traceback:
            del self.tasks[task]

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> _Callback:  # type: ignore[override]
        self._ready.append(handle := _Callback(callback, args, copy_context() if context is None else context))
        return handle

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self._time + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> asyncio.TimerHandle:  # type: ignore[override]
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def fire(timer: asyncio.Future[Any]) -> None:
            if self._timers.pop(id(handle), None):
                self._time = max(self._time, when)
                if callback is not _END_SLEEP:
                    self.last_timeout = timer
                self.call_soon(_run_timer, handle)

        if when <= self._time:
            self.call_soon(_run_timer, handle)
        else:
            self._timers[id(handle)] = timer = self._timer(when - self._time)
            timer.add_done_callback(fire)
        return handle

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.pop(id(handle), None):
            timer.cancel()

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        if executor is not INLINE:
            _no_io(self)
        ended = self.create_future()
        try:
            ended.set_result(func(*args))
        except Exception as error:
            ended.set_exception(error)
        return ended

    def time(self) -> float:
        return self._time

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """A function that is put aside leaves tasks unfinished, which is no fault. `unseen_failures` has the rest."""


def _is_for_a_finaliser(frame: FrameType | None) -> bool:
    """An HTTP client that is collected closes itself on whichever loop is running. That is no task of the function."""
    while frame and frame.f_globals.get("__name__", "").startswith("asyncio."):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "__del__"


def _run_timer(handle: asyncio.TimerHandle) -> None:
    if not handle.cancelled():
        handle._run()


# Everything else that a loop offers needs sockets, processes or threads.
for _name in vars(asyncio.AbstractEventLoop).keys() - vars(Loop).keys():
    if not _name.startswith("_"):
        setattr(Loop, _name, _no_io)
