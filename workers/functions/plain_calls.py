"""Performs the plain callables that a durable function gives to `ctx.step`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from ledgerwork.api.context import DIRECT_CALLS, RUNNING
from ledgerwork.core import payloads
from ledgerwork.core.runs.commands import InnerStep
from ledgerwork.workers.execution import stored_exceptions
from ledgerwork.workers.execution.inner_futures import Ending
from ledgerwork.workers.execution.inner_values import Values
from ledgerwork.workers.functions.calls import PERFORMING, Plain

Spawn = Callable[[Callable[[], object]], object]
Done = Callable[[Ending], object]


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
        raised = values.plain_error(error, request.name)
        stored = stored_exceptions.store(raised, values.given.stored, values.limits, stored_exceptions.Timing(0, None))
        return replace(request, payload=stored, failed=True)
    return replace(request, payload=result, messages=tuple(plain.messages))


def perform(plain: Plain, runners: Runners, spawn: Spawn, done: Done) -> None:
    """A sync call goes to `spawn`. `done` is called once, on the thread of the call."""
    context = plain.context.copy()  # the original must not refer back, or only a garbage collection would free both
    context.run(PERFORMING.set, plain)
    context.run(DIRECT_CALLS.set, "harmless")
    context.run(RUNNING.set, None)
    if plain.is_async:
        context.run(runners.run_async, _call_async(plain, plain.call, done))
    else:
        spawn(partial(context.run, _call, plain, runners, done))


def _call(plain: Plain, runners: Runners, done: Done) -> None:
    ending = Ending.of(plain.call)
    # An async function behind a sync decorator. The first test spares most results the slower one.
    if type(ending.value) not in payloads.JSON_TYPES and inspect.isawaitable(ending.value):
        runners.run_async(_call_async(plain, lambda: ending.value, done))
    else:
        done(ending)


async def _call_async(plain: Plain, begin: Callable[[], Awaitable[Any]], done: Done) -> None:
    task = asyncio.current_task()
    assert task
    plain.stop = partial(_cancel, task)
    try:
        ending = Ending(None if plain.is_called_off else await begin())
    except BaseException as error:
        ending = Ending(None, error)
    plain.stop = None
    done(ending)


def _cancel(task: asyncio.Task[Any]) -> None:
    if not (loop := task.get_loop()).is_closed():
        loop.call_soon_threadsafe(task.cancel)
