"""Gives a sync durable function a thread of its own, as a task of its loop.

The function's execution is advanced on that thread too, from inside the call in which the function waits. So a call
wakes one thread, and the function and its loop never run at the same time.
"""

import ast
import asyncio
import linecache
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ledgerwork.api.authoring import syntax
from ledgerwork.core.errors import UsageError
from ledgerwork.workers.execution.inner_futures import Ending

T = TypeVar("T")
# Advances or closes an execution. It yields True each time that the function has to run before it can go on.
Work = Iterator[bool]


class Wakeups:
    """Wakes functions' threads one after the other. Hundreds at once would spend their time fighting for the GIL."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[tuple[SimpleQueue[Work], Work]] = deque()  # the first has been woken

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, inbox: SimpleQueue[Work], work: Work) -> None:
        with self._lock:
            self._waiting.append((inbox, work))
            if len(self._waiting) == 1:
                inbox.put(work)

    def wait(self, inbox: SimpleQueue[Work]) -> Work:
        work = inbox.get()
        with self._lock:
            self._waiting.popleft()
            if self._waiting:
                self._waiting[0][0].put(self._waiting[0][1])
        return work


class Bridge:
    """An async function never uses `run`, so its work is done on whichever thread brings it."""

    thread: int | None = None  # set from the function's first line to its end
    is_due = False  # the function has to run
    _inbox: SimpleQueue[Work]
    _work: Work
    _function: Callable[[], Ending]
    _answer: Ending
    _message: "asyncio.Future[Awaitable[Any] | Ending]"

    def __init__(self, wakeups: Wakeups) -> None:
        self._wakeups = wakeups

    def drive(self, work: Work) -> None:
        """Pass the work to the function's thread. If there is none, do it here: this thread may then become that."""
        if self.thread:
            self._wakeups.add(self._inbox, work)
        elif next(work, False):
            self._inbox, self._work, self.is_due, self.thread = SimpleQueue(), work, False, threading.get_ident()
            ending = self._function()
            self.thread, work = None, self._work
            del self._function, self._work
            self._tell(ending)
            next(work, False)

    def begin(self, work: Generator[bool, None, T]) -> Future[T]:
        """`drive` on a new thread, which a sync function keeps."""
        ended: Future[T] = Future()
        ended.set_running_or_notify_cancel()

        def to_its_end() -> Work:
            try:
                ended.set_result((yield from work))
            except Exception as error:
                ended.set_exception(error)

        threading.Thread(target=self.drive, args=[to_its_end()], daemon=True).start()
        return ended

    async def run(self, function: Callable[[], Any]) -> Any:
        self._function = partial(copy_context().run, Ending.of, function)
        while True:
            self._message, self.is_due = asyncio.get_running_loop().create_future(), True
            if isinstance(message := await self._message, Ending):
                return message.result()
            try:
                self._answer = Ending(await message)
            except GeneratorExit:
                raise
            except BaseException as error:
                self._answer = Ending(None, error)

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        """Have the loop await this, for the function's thread."""
        self._tell(awaitable)
        while not next(self._work, False):
            self._work = self._wakeups.wait(self._inbox)
        answer, self.is_due = self._answer, False
        del self._answer
        return answer.result()

    def _tell(self, message: Awaitable[Any] | Ending) -> None:
        self._message.set_result(message)
        del self._message


def refuse_if_entrant() -> None:
    """In `ctx.first(a=ctx.sleep(1), ...)` the sleep would be over before `ctx.first` could hear of it."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ledgerwork."):
        frame = frame.f_back
    if frame.f_lineno in _lines_of_entrants(frame.f_code.co_filename):
        raise UsageError(
            "In a sync function each call waits until it has ended, so give ctx.first functions that make the calls: "
            'ctx.first(paid=lambda: ctx.wait_for("paid"), late=lambda: ctx.sleep("7d")).'
        )


@cache
def _lines_of_entrants(file: str) -> frozenset[int]:
    if (tree := syntax.parse("".join(linecache.getlines(file)))) is None:
        return frozenset()
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute))
    entrants = (each.value for call in calls if getattr(call.func, "attr", "") == "first" for each in call.keywords)
    return frozenset(entrant.lineno for entrant in entrants if isinstance(entrant, ast.Call))
