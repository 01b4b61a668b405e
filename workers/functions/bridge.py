"""Runs a sync durable function on a thread, as a task of its loop. Only one of the two runs at any time."""

import ast
import linecache
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

from ledgerwork.core.errors import UsageError
from ledgerwork.workers.execution.inner_futures import Ending

Spawn = Callable[[Callable[[], object]], object]


class Bridge:
    def __init__(self, spawn: Spawn) -> None:
        self._spawn = spawn
        self._to_loop: SimpleQueue[Awaitable[Any] | Ending] = SimpleQueue()
        self._to_thread: SimpleQueue[Ending] = SimpleQueue()
        self.thread: int | None = None

    async def run(self, function: Callable[[], Any]) -> Any:
        # If the system has no thread to spare, the call waits for a free one. That is no failure of the function's.
        with suppress(RuntimeError):
            self._spawn(partial(copy_context().run, self._serve, function))
        while not isinstance(message := self._to_loop.get(), Ending):
            try:
                self._to_thread.put(Ending(await message))
            except GeneratorExit:
                raise
            except BaseException as error:
                self._to_thread.put(Ending(None, error))
        return message.result()

    def _serve(self, function: Callable[[], Any]) -> None:
        self.thread = threading.get_ident()
        ending = Ending.of(function)
        self.thread = None
        self._to_loop.put(ending)

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        """Have the loop await this, for the function's thread."""
        self._to_loop.put(awaitable)
        return self._to_thread.get().result()


def refuse_if_entrant() -> None:
    """In `ctx.first(a=ctx.sleep(1), ...)` the sleep would be over before `ctx.first` could hear of it."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ledgerwork."):
        frame = frame.f_back
    if frame.f_lineno in _lines_of_entrants(frame.f_code.co_filename):
        raise UsageError(
            "In a sync function each call waits until it has ended, so give ctx.first functions that make the calls: "
            'ctx.first(paid=lambda: ctx.wait_for("paid"), late=lambda: ctx.sleep("7d")).'
        )


@cache
def _lines_of_entrants(file: str) -> frozenset[int]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # the file has been edited since it was imported
        return frozenset()
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute))
    entrants = (each.value for call in calls if getattr(call.func, "attr", "") == "first" for each in call.keywords)
    return frozenset(entrant.lineno for entrant in entrants if isinstance(entrant, ast.Call))
