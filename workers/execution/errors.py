"""Turns an exception into a payload. This never fails, whatever the exception holds."""

import asyncio
import sysconfig
import traceback
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import BrokenExecutor
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGTERM
from subprocess import CalledProcessError

from ledgerwork.api import plain_calls
from ledgerwork.api.authoring import app, programs
from ledgerwork.api.context import Fail, Flake
from ledgerwork.core import payloads
from ledgerwork.core.names import shorten, well_formed

# Enough for any message that a person would read. Both ends are kept, since causes are at the end.
LONGEST_TEXT = 16_000
_MOST_MEMBERS = 4
# The exit statuses of a process that was told to stop, from Python or a shell, and what a process pool raises then.
_STOPPED = [status for number in (SIGHUP, SIGINT, SIGTERM) for status in (-number, 128 + number)]
_OF_A_POOL = (BrokenExecutor, KeyboardInterrupt)
_INTEGRATIONS = Path(app.__file__).parents[2] / "integrations"
_OUR_CODE = (str(Path(__file__).parents[1]), str(_INTEGRATIONS), app.__file__, programs.__file__, plain_calls.__file__)
LIBRARIES = ("<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def record(error: BaseException, reason: str = "error", *, with_traceback: bool = True) -> bytes:
    """A group is recorded as its members, led by the first that is not a `Fail` or a `Flake`."""
    first, *others = held = sorted(members(error), key=lambda member: isinstance(member, Fail | Flake))
    also = "".join(f"; {_said(other)}" for other in others[:_MOST_MEMBERS])
    fields = {"type": _text(lambda: type(first).__name__), "message": text_of(first) + also, "reason": reason}
    if all(isinstance(member, Fail) for member in held):
        given = {name: getattr(first, name, None) for name in ("reason", "note", "target")}
        fields |= {name: text_of(value) for name, value in given.items() if value is not None}
    if with_traceback:
        fields["traceback"] = _text(lambda: _traceback(error))
    return payloads.dump(fields)


def _said(error: BaseException) -> str:
    return f"{_text(lambda: type(error).__name__)}: {text_of(error)}"


def located(error: BaseException) -> str:
    """The error in one line, after the last line of the user's own code in its traceback."""
    frames = [(each.f_code.co_filename, line) for each, line in traceback.walk_tb(error.__traceback__)]
    own = [f"{file}:{line}: " for file, line in frames if not file.startswith((*LIBRARIES, *_OUR_CODE))]
    return "".join(own[-1:]) + _said(error)


def members(error: BaseException) -> list[BaseException]:
    """The exception itself, or all that a group holds, however deep."""
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [member for each in error.exceptions for member in members(each)]


def causes(error: BaseException | None, passed: Collection[int] = ()) -> Iterator[BaseException]:
    """An exception, those that it was raised from or while handling, and a group's members.

    An exception whose id is in `passed` is not followed as a `__context__`.
    """
    seen: set[int] = set()
    pending = [error]
    while pending:
        if (each := pending.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            pending += [each.__cause__, None if id(each.__context__) in passed else each.__context__]
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()


def may_come_from_a_stop(error: BaseException) -> bool:
    """Whether stopping a process gives such an error, in that process's tasks or in the call that has started it."""
    return any(isinstance(each, asyncio.CancelledError | SystemExit) for each in members(error)) or any(
        each.returncode in _STOPPED if isinstance(each, CalledProcessError) else isinstance(each, _OF_A_POOL)
        for each in causes(error)
    )


def _traceback(error: BaseException) -> str:
    """Starts at the user's first frame. Without one, our last frame is kept, except for an agent's verdict."""
    frames, is_verdict = error.__traceback__, isinstance(error, Fail | Flake)
    while frames and (frames.tb_next or is_verdict) and frames.tb_frame.f_code.co_filename.startswith(_OUR_CODE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def text_of(value: object) -> str:
    return _text(lambda: value)


def _text(source: Callable[[], object]) -> str:
    try:
        return well_formed(shorten(str(source()), LONGEST_TEXT))
    except BaseException as failure:
        return f"<unprintable: reading it raised {type(failure).__name__}>"
