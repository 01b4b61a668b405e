"""An `App` whose steps use Django's ORM as safely as a request does."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from django.db import DEFAULT_DB_ALIAS

from ledgerwork.api.authoring import app
from ledgerwork.api.authoring.embedding import EmbeddedWorker, WorkerOptions
from ledgerwork.api.authoring.steps import P, Step
from ledgerwork.api.authoring.transactions import TransactionOptions
from ledgerwork.api.plain_calls import is_async
from ledgerwork.core.errors import InvalidValue
from ledgerwork.integrations.django import connections, settings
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
        return connections.call_async(call) if is_async else connections.call_sync(call)
