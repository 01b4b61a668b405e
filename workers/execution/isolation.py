"""Keeps what one call leaves in its context, or on its thread, from reaching the next call.

A new thread per call would make a quick step cost a third more. Few calls leave anything, so we check instead. Python
has no public way to list a thread's `threading.local` objects. We test two private ways on a probe, and if neither
works, every call counts as having left something.
"""

import ctypes
import decimal
import gc
import os
import signal
import sys
import threading
import weakref
from asyncio import _get_running_loop, _set_running_loop
from collections.abc import Callable, Iterable
from contextvars import Context, copy_context
from functools import partial
from itertools import count
from typing import Any, NamedTuple

# The public function only adds a conversion to enums, which doubles the cost.
from _signal import pthread_sigmask  # type: ignore[import-not-found]  # isort: skip
import time
from contextlib import suppress

_BLOCK = int(signal.SIG_BLOCK)
# On Linux each thread has its own.
_niceness = partial(os.getpriority, os.PRIO_PROCESS, 0)
_processors: Callable[[], object] = partial(os.sched_getaffinity, 0) if sys.platform == "linux" else tuple

# Reading a thread-local counts as using it. Async libraries read these all the time, and leave nothing in them.
_READ_BY_EVERY_CALL = (("sniffio", "thread_local"), ("anyio._core._eventloop", "threadlocals"))

# The next collection waits this many times as long as the last took, which bounds their cost.
_PAUSE_MULTIPLE = 20
# It does not wait if this many more files and sockets are open, which bounds the connections that pile up.
_MOST_NEW_FILES = 8


class Contexts:
    """Each call starts with the context variables as they were when this was made, and so as the app set them up."""

    def __init__(self) -> None:
        self._first = copy_context()
        # The decimal context is changed in place, so to copy its variable is not enough.
        self._decimals = [(key, each.copy()) for key, each in self._first.items() if isinstance(each, decimal.Context)]

    def new(self) -> Context:
        context = self._first.copy()
        for key, each in self._decimals:
            context.run(key.set, each.copy())
        return context


class ThreadState:
    """A snapshot of the current thread's state, for that thread's use. It first sets the signal mask to `blocked`."""

    def __init__(self, blocked: Iterable[int]) -> None:
        _set_running_loop(_get_running_loop())  # its first use leaves a key, which would count as a change
        self._blocked, self._locals = blocked, _locals_by_sentinel() or _locals_by_key() or _Locals(count().__next__)
        self._trace, self._profile, self._hooks = sys.gettrace(), sys.getprofile(), sys.get_asyncgen_hooks()
        self._attributes = vars(threading.current_thread())
        self._first_attributes = self._attributes.copy()
        self._reset()

    def has_changed(self) -> bool:
        return self._look() != self._seen or self._attributes != self._first_attributes

    def restore(self) -> None:
        """Some changes cannot be undone, such as a raised niceness."""
        has_locals = self._locals.used() != self._seen[0]
        self._reset()
        if has_locals:
            collect_soon()

    def _reset(self) -> None:
        self._locals.clear()
        for module, name in _READ_BY_EVERY_CALL:
            getattr(getattr(sys.modules.get(module), name, None), "__dict__", None)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
        if (sys.gettrace(), sys.getprofile()) != (self._trace, self._profile):
            sys.settrace(self._trace)
            sys.setprofile(self._profile)
        sys.set_asyncgen_hooks(*self._hooks)
        for name in self._attributes.keys() - self._first_attributes.keys():
            del self._attributes[name]
        self._attributes.update(self._first_attributes)
        self._seen: tuple[object, ...] = self._look()

    def _look(self) -> tuple[object, ...]:
        return (
            self._locals.used(),
            pthread_sigmask(_BLOCK, ()),
            _get_running_loop(),
            sys.gettrace(),
            sys.getprofile(),
            sys.get_asyncgen_hooks(),
            _niceness(),
            _processors(),
        )


def blocked_signals() -> Iterable[int]:
    return signal.pthread_sigmask(signal.SIG_BLOCK, ())


class _Locals(NamedTuple):
    """This thread's part of every `threading.local`. `used` goes up when it first uses one."""

    used: Callable[[], int]
    clear: Callable[[], object] = tuple


def _locals_by_sentinel() -> _Locals | None:
    """From Python 3.13, a local has a weak reference to each thread's sentinel, whose callback drops their values."""
    probe = threading.local()
    watchers = [each for part in gc.get_referents(probe) if isinstance(part, set) for each in part]
    if len(watchers) != 1 or not isinstance(watchers[0], weakref.ref):
        return None
    sentinel = watchers.pop()()

    def clear() -> None:
        for watcher in weakref.getweakrefs(sentinel):
            if watcher.__callback__:
                watcher.__callback__(watcher)

    return _if_it_works(_Locals(partial(weakref.getweakrefcount, sentinel), clear))


def _locals_by_key() -> _Locals | None:
    """Before 3.13, each local has a key in the thread state's dictionary."""
    if sys.implementation.name != "cpython":
        return None
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_GetDict", ctypes.pythonapi))()
    state: dict[Any, Any] = ctypes.cast(address, ctypes.py_object).value
    repr([state])  # the first `repr` of a container adds a key too

    def clear() -> None:
        for key in list(state):
            if isinstance(key, str) and key.startswith(("thread.local.", "_thread._local.")):
                state.pop(key, None)

    return _if_it_works(_Locals(state.__len__, clear))


def _if_it_works(found: _Locals) -> _Locals | None:
    before, probe = found.used(), threading.local()
    probe.mark = True
    is_counted = found.used() > before
    found.clear()
    return found if is_counted and not hasattr(probe, "mark") else None


class _Collector:
    """Runs a garbage collection after the values that steps left in thread-locals have been dropped.

    Django's connection and SQLAlchemy's session are in reference cycles, so each holds a connection to the user's
    database until a full collection, which a worker seldom runs otherwise.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._not_before, self._files = 0.0, 0
        self._timer: threading.Timer | None = None

    def request(self) -> None:
        if _open_files() >= self._files + _MOST_NEW_FILES:
            self._collect()
            return
        with self._lock, suppress(RuntimeError):  # the system has no thread to spare
            if self._timer is None:
                timer = threading.Timer(self._not_before - time.monotonic(), self._collect_late)
                timer.daemon = True
                timer.start()
                self._timer = timer

    def _collect_late(self) -> None:
        with self._lock:
            self._timer = None
        self._collect()

    def _collect(self) -> None:
        began = time.monotonic()
        gc.collect()
        ended = time.monotonic()
        self._not_before, self._files = ended + _PAUSE_MULTIPLE * (ended - began), _open_files()


def _open_files() -> int:
    with suppress(OSError):
        return len(os.listdir("/dev/fd"))  # noqa: PTH208
    return 0


collect_soon = _Collector().request
