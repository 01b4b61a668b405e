"""Handles stop signals so that `finally` blocks can clean up. For the main thread only."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import NoReturn


class Interrupted(BaseException):
    """Ctrl-C, SIGTERM or a closed terminal."""

    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


def interrupt(number: int) -> NoReturn:
    raise Interrupted(number)


@dataclass(frozen=True)
class _Handler:
    stop: Callable[[int], object]
    of_app: Callable[[int, FrameType | None], object] | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # An app that handles SIGHUP has given it a meaning of its own, such as to reopen its logs.
        stops = number != signal.SIGHUP or not self.of_app
        if stops:
            self.stop(number)
        try:
            if self.of_app:
                self.of_app(number, frame)
        except (SystemExit, KeyboardInterrupt, Interrupted):  # the app wants to exit, and `stop` does that cleanly
            if not stops:
                self.stop(number)
        except Exception:
            logging.getLogger("ledgerwork").exception("The app's handler of %s failed.", signal.Signals(number).name)


def app_handles(number: int) -> bool:
    """Whether the signal's present handler is one that the app has set."""
    found = signal.getsignal(number)
    return callable(found) and not isinstance(found, _Handler) and found is not signal.default_int_handler


@contextmanager
def handling(handler: Callable[[int], object], *, shared: bool = False) -> Iterator[None]:
    """Within the block, each request to stop calls `handler` with the signal's number.

    If `shared`, a handler that the app has set is called too.
    """
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # it is ignored under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.getsignal(number) for number in numbers}
    for number, previous in before.items():
        is_apps = shared and app_handles(number)
        signal.signal(number, _Handler(handler, previous if is_apps and callable(previous) else None))
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)  # None is one that C code had set


@contextmanager
def deferred() -> Iterator[None]:
    """A request to stop waits for the block to end, so that nothing is left half started or half removed."""
    caught: list[int] = []
    with handling(caught.append):
        yield
    if caught:
        signal.raise_signal(caught[0])
