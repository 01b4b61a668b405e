"""An `App` whose steps use Django's ORM as safely as a request does."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import DEFAULT_DB_ALIAS, close_old_connections, connections

from ledgerwork.api.authoring import app
from ledgerwork.api.authoring.embedding import EmbeddedWorker, WorkerOptions
from ledgerwork.api.authoring.steps import P, Step
from ledgerwork.api.authoring.transactions import TransactionOptions
from ledgerwork.api.plain_calls import is_async
from ledgerwork.core.errors import InvalidValue
from ledgerwork.integrations.django import settings
from ledgerwork.integrations.django.transactions import database

R = TypeVar("R")


class App(app.App):
    @overload  # type: ignore[override]
    def transaction(self, using: Callable[P, R], /, **options: Unpack[TransactionOptions]) -> Step[P, R]: ...
    @overload
    def transaction(
        self, using: str = DEFAULT_DB_ALIAS, /, **options: Unpack[TransactionOptions]
    ) -> Callable[[Callable[P, R]], Step[P, R]]: ...
    def transaction(self, using: Any = DEFAULT_DB_ALIAS, /, **options: Unpack[TransactionOptions]) -> Any:
        """Declare a step that runs in `atomic` on the database of this alias, and commits exactly once."""
        if isinstance(using, str):
            return partial(self._add_atomic, using, options)
        return self._add_atomic(DEFAULT_DB_ALIAS, options, using)

    def _add_atomic(self, using: str, options: TransactionOptions, fn: Callable[..., R]) -> Step[..., R]:
        if callable(fn) and is_async(fn):
            raise InvalidValue(f"Django has no async transactions, so {fn.__name__} must be a plain `def`.")
        return self._add_transaction(fn, source=lambda deps: database(using), takes_session=False, **options)

    def worker(self, url: str | None = None, **options: Unpack[WorkerOptions]) -> EmbeddedWorker:
        options.setdefault("schema", settings.schema())
        return super().worker(url or settings.database_url(), **options)

    def invoke(self, call: Callable[[], Any], is_async: bool) -> Any:
        """A call never meets a connection that has failed, and keeps none open after it."""
        if is_async:
            return _on_own_thread(call)
        close_old_connections()
        try:
            return call()
        finally:
            _release()


async def _on_own_thread(call: Callable[[], Awaitable[Any]]) -> Any:
    """The async ORM would otherwise share one thread, and so one connection, among all steps for ever."""
    async with ThreadSensitiveContext():
        try:
            return await call()
        finally:
            await sync_to_async(_release)()


def _release() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # such a block is the caller's
            connection.close()
