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
    waiting, is_put_off = asyncio.wrap_future(future), False
    while not waiting.done():
        try:
            await asyncio.shield(waiting)
        except asyncio.CancelledError:
            if may_leave():
                raise
            is_put_off = True
    if is_put_off and (task := asyncio.current_task()):
        task.get_loop().call_soon(cancel_again, task)
    return waiting.result()


def cancel_again(task: asyncio.Task[Any]) -> None:
    if task.cancelling() and not task.done():
        task.uncancel()  # it is the same request
        task.cancel()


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
