"""Being asked to stop, in a way that lets `finally` blocks clean up. For the main thread only."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn


class Interrupted(BaseException):
    """Ctrl-C, SIGTERM or a closed terminal."""

    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


def interrupt(number: int) -> NoReturn:
    raise Interrupted(number)


@contextmanager
def handling(handler: Callable[[int], object]) -> Iterator[None]:
    """Within the block, each request to stop calls `handler` with the signal's number."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # it is ignored under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda caught, _: handler(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def deferred() -> Iterator[None]:
    """A request to stop waits for the block to end, so that nothing is left half started or half removed."""
    caught: list[int] = []
    with handling(caught.append):
        yield
    if caught:
        signal.raise_signal(caught[0])
