"""A transactional step's transaction as Django's `atomic` block."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, TypeVar

from django.db import connections, transaction

from ledgerwork.core.errors import InvalidValue, UsageError
from ledgerwork.integrations.django.connections import lent
from ledgerwork.integrations.django.settings import check_alias
from ledgerwork.store.connections.session import Rows
from ledgerwork.store.transactions import Guard

T = TypeVar("T")
log = logging.getLogger("ledgerwork.worker")


class _Database:
    is_async = shares_connection = False

    def __init__(self, using: str) -> None:
        self._using, self.identity = using, self

    def transaction(self) -> "_Transaction":
        return _Transaction(self._using)


def database(using: str) -> _Database:
    connection = connections[check_alias(using)]
    if connection.vendor not in ("postgresql", "sqlite"):
        raise InvalidValue(f"A transactional step's database is PostgreSQL or SQLite, not {connection.display_name}.")
    if using in lent:  # a `TestCase` rolls our table back too, so no worker may remember it
        return _Database(using)
    return _database(using, str(connection.settings_dict["NAME"]))


@cache
def _database(using: str, name: str) -> _Database:
    """A test run has another `name` under the same alias."""
    return _Database(using)


class _RollBack(Exception):
    pass


class _Transaction:
    session = None
    driver: Any = None
    is_lost = _has_committed = False

    def __init__(self, using: str) -> None:
        self._connection, self._block = connections[using], ExitStack()
        self.is_postgres = self._connection.vendor == "postgresql"
        self._guarding = ExitStack()

    async def run(self, act: Callable[[], T]) -> T:
        return act()

    def begin(self, guard: Guard | None) -> None:
        self._block.enter_context(transaction.atomic(self._connection.alias, durable=True))
        self.driver = self._connection.connection
        if guard:
            self._connection.on_commit(self._note_commit)  # before any hook of the step's
            guard.began(self)

            def before(execute: Callable[..., Any], sql: object, *rest: Any) -> Any:
                guard.before(self, sql if isinstance(sql, str) else "")
                return execute(sql, *rest)

            self._guarding.enter_context(self._connection.execute_wrapper(before))
            if not self.is_postgres:
                self.driver.set_authorizer(guard.authorize)
                self._guarding.callback(self.driver.set_authorizer, None)

    def execute(self, sql: str, **parameters: Any) -> Rows:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            rows: Rows = cursor.fetchall() if cursor.description else ()
        return rows

    def flush(self) -> None:
        """Django writes at once. But it would leave a block that is marked for rollback without a word."""
        if self._connection.needs_rollback and not self._connection.closed_in_transaction:
            raise UsageError(
                "The step has returned, but its transaction is marked for rollback, so nothing that it wrote is kept. "
                "To go on after a database error, put the query in an `atomic` block of its own, and catch the error "
                "outside that. To roll back, raise an error such as Fail, and do not call set_rollback."
            )

    def commit(self) -> None:
        self._guarding.close()
        try:
            self._block.close()
        except Exception:
            if not self._has_committed:
                raise
            log.exception("An on_commit hook has failed. Its step has committed, and its later hooks are not called.")

    def _note_commit(self) -> None:
        self._has_committed = True

    async def close(self) -> None:
        with suppress(Exception):
            self._guarding.close()
        with suppress(Exception), self._block:
            raise _RollBack
        self.is_lost = bool(getattr(self.driver, "closed", False))  # Django may have connected anew by now
