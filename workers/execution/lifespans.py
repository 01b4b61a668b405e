"""Entering an app's lifespan. It ends normally however its block does, so its last lines always run."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
)
from contextvars import Context, copy_context
from typing import Any, NamedTuple, TypeVar

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.lifespan import Manager, manager_of
from ledgerwork.core.errors import LedgerworkError
from ledgerwork.store.connections.interrupts import wait_interruptibly
from ledgerwork.workers.execution import errors

T = TypeVar("T")
log = logging.getLogger("ledgerwork.worker")

# A stopping worker gives up on a loop that does nothing for this long.
_RESPONSE_SECONDS = 5.0


class Entered(NamedTuple):
    deps: Any
    context: Context  # the context variables as the lifespan has left them


@asynccontextmanager
async def entered_here(app: App) -> AsyncIterator[Entered]:
    """In the caller's task."""
    async with _entered(manager_of(app.lifespan, app)) as found:
        yield found


@asynccontextmanager
async def _entered(manager: Manager) -> AsyncIterator[Entered]:
    stack = AsyncExitStack()
    if isinstance(manager, AbstractAsyncContextManager):
        deps = await stack.enter_async_context(manager)
    else:
        deps = stack.enter_context(manager)
    try:
        yield Entered(deps, copy_context())
    finally:
        await stack.aclose()


@contextmanager
def entered(app: App, loop: asyncio.AbstractEventLoop, on_lost: Callable[[], object]) -> Iterator[Entered]:
    """A sync lifespan is entered on this thread, and an async one on the loop, which runs on another.

    `on_lost` is called if that ends before the block does, as when a task of its task group fails.
    """
    manager = manager_of(app.lifespan, app)
    if isinstance(manager, nullcontext) or not isinstance(manager, AbstractAsyncContextManager):
        with closing(ExitStack()) as stack:
            yield Entered(stack.enter_context(manager), copy_context())
        return
    began, is_over, ended = Future[Entered](), Future[None](), Future[None]()

    async def hold() -> None:  # one task enters and leaves, as task groups and cancel scopes require
        try:
            async with _entered(manager) as found:
                began.set_result(found)
                try:
                    await asyncio.shield(asyncio.wrap_future(is_over))
                except asyncio.CancelledError:
                    on_lost()
                    raise LedgerworkError("The task that holds the app's lifespan was cancelled.") from None
        except BaseException as error:
            (ended if began.done() else began).set_exception(error)
        else:
            ended.set_result(None)

    holder = asyncio.run_coroutine_threadsafe(hold(), loop)
    try:
        found = _result(began)
    except BaseException:
        holder.cancel()
        raise
    try:
        yield found
    finally:
        is_over.set_result(None)
        if _responds(loop):
            _result(ended)
        else:
            log.error("A step blocks the event loop, so the app's lifespan cannot end.")


def _responds(loop: asyncio.AbstractEventLoop) -> bool:
    loop.call_soon_threadsafe((responded := threading.Event()).set)
    return responded.wait(_RESPONSE_SECONDS)


@contextmanager
def entered_by_command(
    app: App, loop: asyncio.AbstractEventLoop, on_lost: Callable[[], object] = lambda: None
) -> Iterator[Entered]:
    """`entered`, with the lifespan's errors as ours, for a command to print."""
    stack = ExitStack()
    with _explained("start"):
        found = stack.enter_context(entered(app, loop, on_lost))
    try:
        yield found
    finally:
        with _explained("end"):
            stack.close()


@contextmanager
def _explained(when: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise LedgerworkError(f"The app's lifespan failed at its {when}. {errors.located(error)}") from error


def _result(future: Future[T]) -> T:
    wait_interruptibly(lambda seconds: wait([future], seconds).done)
    return future.result()
