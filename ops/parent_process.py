"""A worker's side of the link to the process manager that started it. See `process_manager`."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ledgerwork.ops import os_signals
from ledgerwork.ops.metrics import processes
from ledgerwork.ops.process_link import LINK_VARIABLE, Link, Topic
from ledgerwork.workers.worker import Worker

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.02


class Parent:
    """`number` is this process's among its siblings, from 1. If the parent dies, this process is killed with it."""

    def __init__(self, number: int, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.number, self.link = number, Link(descriptor)
        self._worker: Worker | None = None
        self._stopping = False
        if sys.platform == "linux":  # the kernel does it even while a step holds the interpreter lock
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        self.link[Topic.CLOSED].add_done_callback(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        self.link[Topic.STOP].add_done_callback(lambda _: self._raise_sigterm())
        self.link[Topic.END_GRACE].add_done_callback(lambda _: self._end_grace())

    @contextmanager
    def reporting_on(self, worker: Worker) -> Iterator[Callable[[], None]]:
        """Run the worker within the block. It gives what a stop signal should call."""
        self._worker, health = worker, worker.health
        self.link.answers |= {
            Topic.WHY_DEAD: health.why_dead,
            Topic.WHY_UNREADY: health.why_unready,
            Topic.METRICS: processes.snapshot,
        }

        def announce() -> None:
            while health.why_unready():
                if health.stopping:
                    return
                time.sleep(_POLL_SECONDS)
            self.link.tell(Topic.READY)

        self.link.tell(Topic.RUNNING, os_signals.app_handles(signal.SIGHUP))
        threading.Thread(target=announce, name="ledgerwork-link", daemon=True).start()
        try:
            yield self._stop_once
        except BaseException:
            self.link.tell(Topic.FAILED)
            raise

    def report_stop(self, clean: bool) -> None:
        self.link.tell(Topic.STOPPED, clean)

    def _stop_once(self) -> None:
        """A terminal or a service manager may signal the parent and us, so only the parent counts signals."""
        if self._worker and not self._stopping:
            self._stopping = True
            self._worker.stop()

    def _raise_sigterm(self) -> None:
        """A real signal interrupts an import, and also reaches a handler that the app has set."""
        if not self._stopping:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _end_grace(self) -> None:
        if self._worker is None:
            os._exit(128 + signal.SIGTERM)
        self._stop_once()
        self._worker.stop()


def find_parent() -> Parent | None:
    """None unless a process manager started this process. Call it once, before the app is imported."""
    found = os.environ.pop(LINK_VARIABLE, None)  # so that a command which a step runs does not take it for its own
    return Parent(*map(int, found.split(":"))) if found else None
