"""How a step waits for its inner steps under asyncio: none hangs, and a replay sees what the first attempt saw."""

import asyncio
import heapq
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import count
from typing import Any, NamedTuple, TypeVar

from ledgerwork.api.context import is_on_loop

T = TypeVar("T")

# Event loop iterations between two recorded answers: enough for the first to pass through some layers of `gather`,
# `wait` or `as_completed`, and for its task to make its next call.
_ITERATIONS_BETWEEN = 12


class Order:
    """Hands recorded answers to a step's tasks in the order in which they first came, so the same one wins a race."""

    def __init__(self) -> None:
        self._waiting: list[tuple[tuple[int, int], int, asyncio.Future[None]]] = []
        self._arrivals = count()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    async def wait(self, position: tuple[int, int]) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._advance, _ITERATIONS_BETWEEN)
        heapq.heappush(self._waiting, (position, next(self._arrivals), released := loop.create_future()))
        await released

    def _advance(self, left: int) -> None:
        if not left and not (released := heapq.heappop(self._waiting)[2]).done():
            released.set_result(None)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._advance, left - 1 if left else _ITERATIONS_BETWEEN)


async def answer(future: Future[T], may_leave: Callable[[], bool]) -> T:
    """Await `future`. Unless `may_leave()`, a cancellation is put off until the task's next wait.

    If the task has left its `asyncio.timeout` block by then, the cancellation is dropped.
    """
    waiting, put_off = asyncio.wrap_future(future), None
    while not waiting.done():
        try:
            await asyncio.shield(waiting)
        except asyncio.CancelledError:
            if may_leave():
                raise
            put_off = put_off or PutOff(asyncio.current_task())
    if put_off:
        put_off.deliver_soon()
    return waiting.result()


class PutOff:
    """The cancellation that a task has just been asked for. It reaches the task's next wait, unless it is withdrawn."""

    def __init__(self, task: asyncio.Task[Any] | None) -> None:
        assert task
        # Earlier requests may still be counted, as in a `finally` block, or after a `TaskGroup` has failed.
        self._task, self._requests = task, max(task.cancelling(), 1)

    def deliver_soon(self) -> None:
        self._task.get_loop().call_soon(self._deliver)

    def _deliver(self) -> None:
        if self._task.cancelling() >= self._requests and not self._task.done():
            self._task.uncancel()  # it is the same request
            self._task.cancel()


def end_quietly() -> None:
    """Keep asyncio from logging the exception that is about to end this task, if nothing awaits it."""
    if is_on_loop() and (task := asyncio.current_task()):
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())


async def take_cancellation() -> None:
    """Deliver a cancellation that `answer` put off."""
    if (task := asyncio.current_task()) and task.cancelling():
        await asyncio.sleep(0)


class Ending(NamedTuple):
    """Carries a result out of a thread. A future would hang on `StopIteration`, and alter some other exceptions."""

    value: Any
    error: BaseException | None = None

    @staticmethod
    def of(call: Callable[[], Any]) -> "Ending":
        try:
            return Ending(call())
        except BaseException as error:
            return Ending(None, error)

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def run_to_end(awaitable: Awaitable[Any]) -> Any:
    """Await from a sync step, on another thread if this one already runs a loop."""

    async def wait() -> Any:
        return await awaitable

    if not is_on_loop():
        return asyncio.run(wait())
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, Ending.of, lambda: asyncio.run(wait())).result().result()


async def call_in_thread(call: Callable[[], Any]) -> Any:
    return (await asyncio.to_thread(Ending.of, call)).result()
