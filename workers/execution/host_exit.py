"""Noticing that the program whose loop runs an embedded worker's steps is exiting, so that those steps do not fail.

Such a program cancels every task, as `asyncio.run` does at its end. Or its signal handler raises, in whichever code
happens to be running.
"""

import asyncio
import logging
import signal
import threading
import traceback
from collections.abc import Callable, Sized
from typing import NoReturn

from ledgerwork.api.plain_calls import called

log = logging.getLogger("ledgerwork.worker")

# Steps that follow each other this closely share a sentinel.
_LINGER_SECONDS = 0.05


class HostExit:
    """`on_exit` is called before the failure of any step that the exit has interrupted is reported."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, thread: int, steps: Sized, on_exit: Callable[[], object]
    ) -> None:
        self._loop, self._thread, self._steps, self._on_exit = loop, thread, steps, on_exit
        self._has_new_steps = self._has_noticed = False
        # Only a program that cancels every task cancels this one. It ends after the steps, in case all are awaited.
        self.sentinel: asyncio.Task[object] | None = None

    def step_begins(self) -> None:
        """Call it before the step's task is among the `steps`."""
        self._has_new_steps = True
        is_watching = self.sentinel and not (self.sentinel.done() or self.sentinel.cancelling())
        if not (self._steps or is_watching):
            self.sentinel = self._loop.create_task(self._outlast_steps(), name="ledgerwork-sentinel")

    async def _outlast_steps(self) -> None:
        while self._steps or self._has_new_steps:
            self._has_new_steps = False
            await asyncio.sleep(_LINGER_SECONDS)

    def notice(self, error: BaseException) -> None:
        """Look at an error that a call has raised. If it is the program's own, it is raised again on the loop."""
        if self._has_noticed or threading.get_ident() != self._thread:
            return
        if not (self.sentinel and self.sentinel.cancelling()):
            if not _is_from_a_signal(error):
                return
            self._loop.call_soon(_raise, error)
        self._has_noticed = True
        log.warning("The program is exiting or has cancelled all its tasks, so its worker stops and hands steps over.")
        self._on_exit()


def _is_from_a_signal(error: BaseException) -> bool:
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread()
    handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
    codes = {getattr(called(handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _raise(error: BaseException) -> NoReturn:
    raise error
