"""Starts worker processes, replaces those that die, and stops them, for `worker --processes` and `dev --reload`.

A child is this process's own command line, run again in a new interpreter. It finds a link to its parent in the
environment (see `parent_process`), and so runs a worker. The parent never imports the app, so children share none of
its connections or threads, and each reads the code that is on disk.

Children stay in the parent's process group, so a terminal's Ctrl-C and Ctrl-Z reach them too. The parent passes a stop
on through the link and not as a signal, so a child that has both does not count two.
"""

import logging
import math
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import wait
from contextlib import AbstractContextManager
from functools import cached_property

from ledgerwork.ops import os_signals
from ledgerwork.ops.process_link import LINK_VARIABLE, Link, Topic

log = logging.getLogger("ledgerwork.worker")

_POLL_SECONDS = 0.05
# The pause before a replacement doubles from the first to the longest. A child that outlives the longest resets it.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30.0
# How long to wait for a dead child's last messages. The socket stays open if a process that it forked still has it.
_LAST_MESSAGES_SECONDS = 1.0
_INTERRUPTED = {status for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) for status in (128 + n, -n)}


class Child:
    """`pause` is how long its start was put off, because the child before it had died."""

    def __init__(self, number: int, environment: dict[str, str], pause: float) -> None:
        self.number, self.pause, self.started_at = number, pause, time.monotonic()
        self.replace_at: float | None = None
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, *sys.orig_argv[1:]],
                env=environment | {LINK_VARIABLE: f"{number}:{theirs.fileno()}"},
                pass_fds=[theirs.fileno()],
            )
        self.link = Link(ours.detach())

    def has_said(self, topic: Topic) -> bool:
        return self.link[topic].done()

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    @property
    def could_not_start(self) -> bool:
        """Whether it ended over a mistake, which it has printed. A crash in its very first step is no such mistake."""
        return (
            not self.is_alive
            and Topic.READY not in self._said
            and (Topic.RUNNING not in self._said or Topic.FAILED in self._said)
        )

    @property
    def stopped_cleanly(self) -> bool:
        """A stop signal does no harm to one that is still importing the app, or that has already saved its results."""
        if self.process.poll() not in _INTERRUPTED:
            return self.process.returncode == 0
        return self.could_not_start or (Topic.STOPPED in self._said and self.link[Topic.STOPPED].result())

    @cached_property
    def _said(self) -> set[Topic]:
        """All that it said, once it has ended."""
        wait([self.link[Topic.CLOSED]], _LAST_MESSAGES_SECONDS)
        return set(filter(self.has_said, Topic))


class ProcessManager:
    """For the main thread only, but for reading `children`. With `passes_sighup`, an app may handle that signal."""

    def __init__(self, *, passes_sighup: bool = False) -> None:
        self._children: dict[int, Child] = {}
        self._environment = dict(os.environ)
        self._passes_sighup, self._app_handles_sighup = passes_sighup, False
        self._stops = 0

    @property
    def children(self) -> list[Child]:
        """The latest child of each number, alive or not."""
        return [*self._children.values()]

    @property
    def stopping(self) -> bool:
        return self._stops > 0

    def handling_signals(self) -> AbstractContextManager[None]:
        return os_signals.handling(self._on_signal)

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGHUP and self._passes_sighup and self._app_handles_sighup:
            for child in self.children:
                if child.has_said(Topic.READY):
                    child.process.send_signal(number)
        else:
            self._stops += 1

    def start(self, number: int, pause: float = 0.0) -> None:
        self._children[number] = Child(number, self._environment, pause)

    def wait(self) -> bool:
        """Sleep for a moment. False once a signal has asked us to stop."""
        time.sleep(_POLL_SECONDS)
        for child in self.children:
            if child.has_said(Topic.RUNNING):
                self._app_handles_sighup = child.link[Topic.RUNNING].result()
        return not self.stopping

    def replace_if_dead(self, child: Child) -> None:
        """Call it again and again: the replacement starts once its pause is over."""
        if child.is_alive:
            return
        now = time.monotonic()
        if child.replace_at is None:
            last = 0.0 if now - child.started_at > _LONGEST_PAUSE_SECONDS else child.pause
            child.pause = min(max(2 * last, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            child.replace_at = now + child.pause
            status = child.process.returncode
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            log.error("Worker process %s %s. Another starts in %g s.", child.number, how, child.pause)
        elif now >= child.replace_at:
            self.start(child.number, child.pause)

    def drain(self, patience_seconds: float = math.inf) -> None:
        """Stop every child, and wait until all have ended. A second signal ends their grace period."""
        kill_at, hurried = time.monotonic() + patience_seconds, False
        for child in self.children:
            child.link.tell(Topic.STOP)
        while alive := [child for child in self.children if child.is_alive]:
            if self._stops > 1 and not hurried:
                hurried = True
                for child in alive:
                    child.link.tell(Topic.END_GRACE)
            for child in alive if time.monotonic() > kill_at else ():
                log.error("Worker process %s has not stopped in %g s, and is killed.", child.number, patience_seconds)
                child.process.kill()
                child.process.wait()
            time.sleep(_POLL_SECONDS)
