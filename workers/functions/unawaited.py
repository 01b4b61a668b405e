"""Notices a helper that has `ctx` and is never awaited. Python only warns, and the function would go on."""

import warnings
from contextvars import ContextVar
from types import CoroutineType
from typing import Any, Protocol


class Watcher(Protocol):
    def note_dropped_helper(self, name: str, variables: dict[str, Any]) -> None: ...


WATCHER: ContextVar[Watcher] = ContextVar("watcher")

# The interpreter looks this up by name each time. A warning would not do, since filters may hide it.
_warn = warnings._warn_unawaited_coroutine  # type: ignore[attr-defined]


def _notice(coroutine: "CoroutineType[Any, Any, Any]") -> None:
    if (watcher := WATCHER.get(None)) is not None and coroutine.cr_frame:
        watcher.note_dropped_helper(coroutine.__name__, coroutine.cr_frame.f_locals)
    _warn(coroutine)


warnings._warn_unawaited_coroutine = _notice  # type: ignore[attr-defined]
