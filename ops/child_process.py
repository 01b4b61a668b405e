"""Calls a function in a forked process, so that users' code which hangs or crashes cannot end the caller.

A thread would not do: it cannot be stopped, and may hold the interpreter lock.
"""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Generic, TypeVar

A = TypeVar("A")
R = TypeVar("R")


class Died(Exception):
    """The process ended during a call. `status` is its exit status, or minus the signal that ended it."""

    def __init__(self, status: int | None) -> None:
        self.status, self.timed_out = status, status == -signal.SIGALRM


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Within the child: the kernel ends the process if the block takes longer."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class ChildProcess(Generic[A, R]):
    """One process serves call after call, and another takes its place if it dies. What it prints is dropped."""

    def __init__(self, function: Callable[[A], R]) -> None:
        self._function = function
        self._running: tuple[BaseProcess, Connection] | None = None

    def call(self, argument: A) -> R:
        """Raises `Died`."""
        process, pipe = self._running = self._running or self._start()
        try:
            pipe.send(argument)
            result: R = pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise Died(process.exitcode) from None
        return result

    def _start(self) -> tuple[BaseProcess, Connection]:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs, ours), daemon=True)
        with theirs:
            process.start()
        return process, ours

    def _serve(self, pipe: Connection, callers_end: Connection) -> None:
        callers_end.close()
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        with suppress(EOFError):
            while True:
                pipe.send(self._function(pipe.recv()))

    def close(self) -> None:
        if self._running:
            (process, pipe), self._running = self._running, None
            process.kill()
            process.join()
            pipe.close()
