"""Ends the code of a function that is being dropped, and catches every cancellation with a bare `except` in a loop.

Its thread or task would otherwise never end. A trace function is the one way to raise inside the handler itself.
"""

import asyncio
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any


def frames_of_thread() -> Iterator[FrameType]:
    """The user's frames on this thread, down to the one that a `Bridge` has called."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_qualname != "Bridge.drive":
        yield frame
        frame = frame.f_back


def frames_of_task(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        yield frame
        awaited = awaited.cr_await


def raise_at_next_line(frames: Iterable[FrameType]) -> None:
    """It holds for one line on this thread, in whichever of the user's frames goes on first."""
    for frame in frames:
        if not frame.f_globals.get("__name__", "").startswith(("ledgerwork.", "asyncio.")):
            frame.f_trace = _raise
    sys.settrace(lambda *_: None)


def _raise(frame: FrameType, event: str, argument: object) -> Any:
    if event == "line":
        raise asyncio.CancelledError
    return _raise
