"""Noticing a step that blocks the event loop, which every async step of a worker shares."""

import asyncio
import logging
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from types import FrameType

from ledgerwork.core.runs.status import label
from ledgerwork.workers.execution.errors import LIBRARIES
from ledgerwork.workers.runtime.jobs import Job
from ledgerwork.workers.telemetry.logs import CURRENT, about_job

log = logging.getLogger("ledgerwork.worker")

_LOOK_SECONDS = 0.25


class LoopWatch:
    """After `patience` seconds without a response, calls `on_stuck` at each check, and once more on recovery.

    Time is counted in checks, so a pause of the whole process does not count.
    """

    def __init__(self, patience: float, on_stuck: Callable[[], object]) -> None:
        self._patience, self._on_stuck = patience, on_stuck
        self._responded, self._stopped = threading.Event(), threading.Event()
        self.blocked_seconds = 0.0
        self.blocker: Job | None = None

    @property
    def is_stuck(self) -> bool:
        return self.blocked_seconds >= self._patience

    def start(self, loop: asyncio.AbstractEventLoop, thread: int) -> None:
        self._loop, self._thread = loop, thread
        threading.Thread(target=self._run, name="ledgerwork-loop-watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._responded.clear()
            with suppress(RuntimeError):  # the worker has stopped, and its loop is closed
                self._loop.call_soon_threadsafe(self._responded.set)
            self._wait_for_loop()
            was_stuck, self.blocked_seconds, self.blocker = self.is_stuck, 0.0, None
            if was_stuck:
                self._on_stuck()

    def _wait_for_loop(self) -> None:
        named = None
        while not (self._stopped.wait(_LOOK_SECONDS) or self._responded.is_set()):
            self.blocked_seconds += _LOOK_SECONDS
            top = sys._current_frames().get(self._thread)
            stack = list(traceback.walk_stack(top)) if top else []
            before, self.blocker = self.blocker, self._running(stack)
            if (job := self.blocker) and job is before and job is not named:  # seen only once, it may not be blocking
                named = job
                _warn(job, stack)
            if self.is_stuck:
                self._on_stuck()

    def _running(self, stack: list[tuple[FrameType, int]]) -> Job | None:
        """The job whose code the loop is running, in the step's own task or in a task or callback that it made."""
        for frame, _ in reversed(stack):
            if frame.f_code is asyncio.Handle._run.__code__:
                context: Context = frame.f_locals["self"]._context
                return context.get(CURRENT)
        task = asyncio.current_task(self._loop)  # a loop that is not Python's own, such as uvloop
        if task and sys.version_info >= (3, 12):
            return task.get_context().get(CURRENT)
        jobs = (frame.f_locals.get("job") for frame, _ in reversed(stack))
        return next((job for job in jobs if isinstance(job, Job)), None)


def _warn(job: Job, stack: list[tuple[FrameType, int]]) -> None:
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in stack]
    log.warning(
        "Run %r: %r is blocking the event loop at %s, so no other async step can run. "
        "Make it a plain `def`, or pass the call to `asyncio.to_thread`.",
        job.state.id,
        label(job.step.id),
        next((place for place in places if not place.startswith(LIBRARIES)), places[0] if places else "?"),
        extra=about_job(job),
    )
