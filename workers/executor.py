"""Running calls: sync steps on threads, async ones on one event loop. No transaction is open meanwhile."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any

from ledgerwork.core.runs.commands import Report
from ledgerwork.workers.calls import Call
from ledgerwork.workers.jobs import Finished


class Executor:
    """Threads cannot be killed, so one that has timed out is left to finish, and another takes its place.

    They are daemons, unlike those of the standard pool, so that such a thread never keeps a worker alive.
    """

    def __init__(self, finished: Callable[[Finished], object]) -> None:
        self._finished = finished
        self._calls: SimpleQueue[Call | None] = SimpleQueue()
        self._threads = 0
        self._on_threads: set[Call] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        threading.Thread(target=_run_loop, args=(loop,), name="ledgerwork-async", daemon=True).start()
        return loop

    def submit(self, call: Call) -> None:
        call.job.post = self._finished
        if call.function and call.function.is_async:
            self._loop.call_soon_threadsafe(self._begin_on_loop, call)
            return
        self._on_threads.add(call)
        self._calls.put(call)
        if len(self._on_threads) > self._threads:
            self._threads += 1
            threading.Thread(target=self._serve, name=f"ledgerwork-step-{self._threads}", daemon=True).start()

    def close(self) -> None:
        for _ in range(self._threads):
            self._calls.put(None)
        if "_loop" in vars(self):
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self) -> None:
        while call := self._calls.get():
            answer = call.begin()
            if inspect.isawaitable(answer):  # an async function behind a sync decorator
                answer = asyncio.run(_awaited(call, answer))
            self._on_threads.discard(call)
            self._finish(call, answer)

    def _begin_on_loop(self, call: Call) -> None:
        task = self._loop.create_task(self._run_async(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run_async(self, call: Call) -> None:
        answer = call.begin()
        self._finish(call, await _awaited(call, answer) if inspect.isawaitable(answer) else answer)

    def _finish(self, call: Call, answer: Any) -> None:
        report = answer if isinstance(answer, Report) else call.returned(answer)
        call.job.in_call = False
        self._finished((call.job, report))


async def _awaited(call: Call, awaitable: Awaitable[Any]) -> Any:
    task, job = asyncio.current_task(), call.job
    assert task
    job.interrupt = partial(_cancel, task)
    if job.cancelled or job.abandoned:
        job.stop(tell=False)
    try:
        return await awaitable
    except BaseException as error:
        return call.raised(error)
    finally:
        job.interrupt = None


def _cancel(task: asyncio.Task[Any]) -> None:
    with suppress(RuntimeError):  # its loop has closed, so it has ended by itself
        task.get_loop().call_soon_threadsafe(task.cancel)


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that a step has spawned can raise these, and asyncio lets them out of the loop.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
            loop.close()
            return
