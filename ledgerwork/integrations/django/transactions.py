"""A transactional step's transaction as Django's `atomic` block."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, TypeVar

from django.db import connections, transaction

from ledgerwork.core.errors import InvalidValue
from ledgerwork.integrations.django.settings import check_alias
from ledgerwork.store.connections.session import Rows
from ledgerwork.store.transactions import Guard

T = TypeVar("T")


class _Database:
    is_async = False

    def __init__(self, using: str) -> None:
        self._using, self.identity = using, self

    def transaction(self) -> "_Transaction":
        return _Transaction(self._using)


def database(using: str) -> _Database:
    connection = connections[check_alias(using)]
    if connection.vendor not in ("postgresql", "sqlite"):
        raise InvalidValue(f"A transactional step's database is PostgreSQL or SQLite, not {connection.display_name}.")
    return _database(using, str(connection.settings_dict["NAME"]))


@cache
def _database(using: str, name: str) -> _Database:
    """A test run has another `name` under the same alias."""
    return _Database(using)


class _RollBack(Exception):
    pass


class _Transaction:
    session = None
    is_lost = False

    def __init__(self, using: str) -> None:
        self._connection, self._block = connections[using], ExitStack()
        self.is_postgres = self._connection.vendor == "postgresql"
        self._guarding = ExitStack()

    async def run(self, act: Callable[[], T]) -> T:
        return act()

    def begin(self, guard: Guard | None) -> None:
        self._block.enter_context(transaction.atomic(self._connection.alias, durable=True))
        if guard:
            guard.began(self)

            def before(execute: Callable[..., Any], sql: object, *rest: Any) -> Any:
                guard.before(self, sql if isinstance(sql, str) else "")
                return execute(sql, *rest)

            self._guarding.enter_context(self._connection.execute_wrapper(before))

    def execute(self, sql: str, **parameters: Any) -> Rows:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            rows: Rows = cursor.fetchall() if cursor.description else ()
        return rows

    def flush(self) -> None:
        """Django writes at once."""

    def commit(self) -> None:
        self._guarding.close()
        self._block.close()

    async def close(self) -> None:
        self._guarding.close()
        with suppress(Exception), self._block:
            raise _RollBack
        connection = self._connection
        if connection.connection is None or (connection.errors_occurred and not connection.is_usable()):
            self.is_lost = True
            with suppress(Exception):
                connection.close()
