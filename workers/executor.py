"""Running calls: sync steps on threads, async ones on one event loop. No transaction is open meanwhile.

Every call ends in exactly one report, whatever it raises and whatever it does to the loop.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent import futures
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from ledgerwork.core.runs.commands import Report
from ledgerwork.workers.calls import Call
from ledgerwork.workers.jobs import Finished
from ledgerwork.workers.threads import OFFLOADED, Threads


class Executor:
    def __init__(self, finished: Callable[[Finished], object]) -> None:
        self._finished = finished
        self._threads = Threads()
        self._tasks: dict[asyncio.Task[Any], bool] = {}  # whether each has reached its first line
        self._closing = False

    def start(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(self._threads)
        threading.Thread(target=self._run_loop, name="ledgerwork-async", daemon=True).start()

    def submit(self, call: Call, scope: Context) -> None:
        """`scope` is the call's own, so what one step sets in a context variable never reaches another."""
        call.job.post = self._finished
        if call.function and call.function.is_async:
            scope.run(self._on_loop, self._begin_task, call)
        else:
            self._threads.run(partial(scope.run, self._run_sync, call))

    def close(self) -> None:
        self._closing = True
        self._on_loop(self._loop.stop)
        self._threads.shutdown()

    def _run_sync(self, call: Call) -> None:
        answer = call.begin()
        if inspect.isawaitable(answer):  # an async function behind a sync decorator
            self._on_loop(self._begin_task, call, answer)
        else:
            self._finish(call, answer)

    def _begin_task(self, call: Call, begun: Awaitable[Any] | None = None) -> None:
        task = self._loop.create_task(self._run_async(call, begun))
        self._tasks[task] = False
        task.add_done_callback(partial(self._task_ended, call, begun))

    def _task_ended(self, call: Call, begun: Awaitable[Any] | None, task: asyncio.Task[Any]) -> None:
        if not self._tasks.pop(task):  # another step has cancelled it
            self._begin_task(call, begun)

    async def _run_async(self, call: Call, begun: Awaitable[Any] | None) -> None:
        job, task = call.job, asyncio.current_task()
        assert task
        self._tasks[task] = True
        OFFLOADED.set(offloaded := set[futures.Future[Any]]())
        answer = call.begin() if begun is None else begun
        if inspect.isawaitable(answer):
            job.task, job.interrupt = task, partial(self._on_loop, task.cancel)
            if job.cancelled or job.abandoned:
                job.stop(tell=False)
            try:
                answer = await answer
            except BaseException as error:
                answer = call.raised(error)
            job.interrupt = None
        if offloaded and job.step.effect and isinstance(answer, Report):
            # Cancelling a task does not stop its threads, and they may yet have the effect.
            self._threads.run(partial(self._finish_after, offloaded.copy(), call, answer))
        else:
            self._finish(call, answer)

    def _finish_after(self, offloaded: set[futures.Future[Any]], call: Call, report: Report) -> None:
        futures.wait(offloaded)
        self._finish(call, report)

    def _finish(self, call: Call, answer: Any) -> None:
        report = answer if isinstance(answer, Report) else call.returned(answer)
        call.job.in_call = False
        self._finished((call.job, report))

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # the worker has stopped, and its loop is closed
            self._loop.call_soon_threadsafe(function, *arguments)

    def _run_loop(self) -> None:
        while not self._closing:
            # A task that a step has spawned can raise these, and asyncio lets them out of the loop.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.close()
