"""Performs the plain callables that a durable function gives to `ctx.step`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from ledgerwork.api.context import DIRECT_CALLS
from ledgerwork.core.runs.commands import InnerStep
from ledgerwork.workers.execution import stored_exceptions
from ledgerwork.workers.execution.inner_futures import Ending
from ledgerwork.workers.execution.inner_values import Values
from ledgerwork.workers.functions.bridge import Spawn
from ledgerwork.workers.functions.calls import PERFORMING, Plain


class Runners(NamedTuple):
    """Where a worker runs users' code. Both take the caller's context. Without `pauses`, no backoff is waited for."""

    spawn: Spawn
    run_async: Callable[[Coroutine[Any, Any, None]], object]
    pauses: bool = True


def outcome(plain: Plain, request: InnerStep, values: Values, ending: Ending) -> InnerStep:
    """The request that records how the call ended."""
    try:
        result = values.plain_result(plain.returns, ending.result(), request.name)
    except BaseException as error:
        stored = stored_exceptions.store(error, values.given.stored, values.limits, stored_exceptions.Timing(0, None))
        return replace(request, payload=stored, failed=True)
    return replace(request, payload=result, messages=tuple(plain.messages))


def enter(plain: Plain) -> None:
    """Prepare the call's context."""
    plain.context.run(PERFORMING.set, plain)
    plain.context.run(DIRECT_CALLS.set, "harmless")


def perform(plain: Plain, runners: Runners, done: Callable[[Ending], object]) -> None:
    """`done` is called once, on some other thread."""

    def call() -> None:
        ending = Ending.of(plain.call)
        if inspect.isawaitable(ending.value):  # an async function behind a sync decorator
            runners.run_async(call_async(lambda: ending.value))
        else:
            done(ending)

    async def call_async(begin: Callable[[], Awaitable[Any]]) -> None:
        task = asyncio.current_task()
        assert task
        plain.stop = partial(_cancel, task)
        try:
            ending = Ending(None if plain.is_called_off else await begin())
        except BaseException as error:
            ending = Ending(None, error)
        plain.stop = None
        done(ending)

    enter(plain)
    if plain.is_async:
        plain.context.run(runners.run_async, call_async(plain.call))
    else:
        runners.spawn(partial(plain.context.run, call))


def _cancel(task: asyncio.Task[Any]) -> None:
    if not (loop := task.get_loop()).is_closed():
        loop.call_soon_threadsafe(task.cancel)
