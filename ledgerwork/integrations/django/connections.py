"""Django's connections around a step, which has no request whose start and end would look after them.

Each thread has its own connections, and a worker has many threads. So a step closes those that it has used, whatever
`CONN_MAX_AGE` says, and the next one starts afresh. With Django's pool, closing gives a connection back.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

T = TypeVar("T")

_is_in_step = ContextVar("ledgerwork_is_in_step", default=False)
# By alias, the connections of a `TestCase`. Steps use them in place of their own, to be inside its transactions.
lent: dict[str, BaseDatabaseWrapper] = {}


def call_sync(call: Callable[[], Any]) -> Any:
    _release()  # code that is no step may have used this thread
    _use_lent()
    try:
        with _in_step():
            result = call()
    finally:
        _release()
    # An async function behind a sync decorator has yet to run.
    return call_async(lambda: result) if inspect.iscoroutine(result) else result


async def call_async(call: Callable[[], Awaitable[T]]) -> T:
    """The async ORM would otherwise share one thread, and so one connection, among all steps for ever."""
    async with ThreadSensitiveContext():
        try:
            if lent:
                await sync_to_async(_use_lent)()
            with _in_step():
                return await call()
        finally:
            await sync_to_async(_release)()


@contextmanager
def _in_step() -> Iterator[None]:
    token = _is_in_step.set(True)
    try:
        yield
    finally:
        _is_in_step.reset(token)


def _use_lent() -> None:
    for alias, connection in lent.items():
        connections[alias] = connection


def _release() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # such a block is the caller's, as in a `TestCase`
            with suppress(Error):  # the step's own outcome is what counts
                connection.close()


@receiver(connection_created)
def _check_pooled(connection: Any, **_: object) -> None:
    """Without `CONN_HEALTH_CHECKS`, the pool hands out connections that were cut while they lay in it."""
    is_unchecked = _is_in_step.get() and not connection.settings_dict["CONN_HEALTH_CHECKS"]
    if is_unchecked and (pool := getattr(connection, "pool", None)) and not connection.is_usable():
        connection.close()
        pool.check()  # the others have most likely gone the same way
        connection.connect()
