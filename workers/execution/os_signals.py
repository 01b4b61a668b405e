"""Default signal handling for a process that a step forks.

A fork inherits the worker's handlers, so SIGTERM would not end it, and the sender would wait for ever, as
`multiprocessing.Pool` does at the end of its block. An `exec` resets the handlers by itself.
"""

import os
import signal
import threading
from collections.abc import Iterable
from functools import cache

# For each thread that is in the middle of a fork, the signals that it had blocked before.
_masks: dict[int, Iterable[int]] = {}


@cache
def reset_signals_in_forks() -> None:
    """Applies to all later forks, except from the main thread, which runs no step."""
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_reset)


def _hold() -> None:
    """A signal that reached the child before its handlers were reset would be lost."""
    if (thread := threading.get_ident()) != threading.main_thread().ident:
        _masks[thread] = signal.pthread_sigmask(signal.SIG_BLOCK, _handled())


def _release() -> None:
    if (mask := _masks.pop(threading.get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reset() -> None:
    if threading.get_ident() in _masks:
        signal.set_wakeup_fd(-1)
        for number in _handled():
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
    _masks.clear()


def _handled() -> list[int]:
    return [number for number in signal.valid_signals() if callable(signal.getsignal(number))]
