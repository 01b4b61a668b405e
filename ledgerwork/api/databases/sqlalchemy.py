"""A transactional step's transaction on a SQLAlchemy engine, sync or async."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, SingletonThreadPool, StaticPool, TextClause, event, text
from sqlalchemy.orm import Session, SessionTransaction

from ledgerwork.core.errors import InvalidValue, UsageError
from ledgerwork.store.connections.session import Rows
from ledgerwork.store.transactions import Guard, is_idle

T = TypeVar("T")


class SqlAlchemyDatabase:
    def __init__(self, engine: Any) -> None:
        self._engine, self.is_async = engine, not isinstance(engine, Engine)
        self.identity: object = engine.sync_engine if self.is_async else engine
        if engine.dialect.name not in ("postgresql", "sqlite"):
            raise InvalidValue(f"A transactional step's database is PostgreSQL or SQLite, not {engine.dialect.name}.")
        if isinstance(engine.pool, SingletonThreadPool):
            raise InvalidValue(
                "A transactional step's engine has a connection for each thread, so an in-memory SQLite database "
                "would be empty on the step's thread. Use a file, as in sqlite:///shop.db, with the default pool."
            )
        self.shares_connection = isinstance(engine.pool, StaticPool)

    def transaction(self) -> "_Transaction":
        return _Transaction(self._engine, is_async=self.is_async)


class _StepSession(Session):
    owner: "_Transaction"

    def close(self) -> None:
        if guard := self.owner.guard:
            raise guard.refuse("close its session")
        super().close()

    reset = invalidate = close

    def connection(self, *args: Any, **kwargs: Any) -> Connection:
        """From here the step could reach the driver, whose statements we do not see."""
        connection = super().connection(*args, **kwargs)
        self.owner.before("")
        return connection


@event.listens_for(_StepSession, "after_begin")
def _began(session: _StepSession, transaction: SessionTransaction, connection: Connection) -> None:
    if not transaction.nested:
        session.owner.began()


@event.listens_for(_StepSession, "before_commit")
def _committing(session: _StepSession) -> None:
    if (guard := session.owner.guard) and not session.in_nested_transaction():
        raise guard.refuse("commit its session")


class _Transaction:
    """The session begins when it is first used, so that the step can still choose its isolation level."""

    guard: Guard | None = None
    is_lost = False
    _connection: Connection | None = None

    def __init__(self, engine: Any, *, is_async: bool) -> None:
        self.is_postgres = engine.dialect.name == "postgresql"
        self._engine: Engine = engine.sync_engine if is_async else engine
        self._awaited: Any = None
        if is_async:
            from sqlalchemy.ext.asyncio import AsyncSession  # it needs greenlet

            self._awaited = AsyncSession(engine, sync_session_class=_StepSession, expire_on_commit=False)
        self._session: _StepSession = self._awaited.sync_session if is_async else _StepSession(expire_on_commit=False)
        self._session.owner, self.session = self, self._awaited or self._session

    async def run(self, act: Callable[[], T]) -> T:
        result: T = await self._awaited.run_sync(lambda _: act()) if self._awaited else act()
        return result

    def begin(self, guard: Guard | None) -> None:
        self._session.bind = self._connection = self._engine.connect()
        self.guard = guard
        if guard:
            event.listen(self._connection, "before_cursor_execute", lambda *given: self.before(given[2]))
            event.listen(self._connection, "rollback", lambda _: guard.rolled_back())
            self._authorize(guard.authorize)

    def _authorize(self, authorizer: Callable[..., int] | None) -> None:
        if self._connection and not (self.is_postgres or self._connection.invalidated):
            adapted: Any = self._connection.connection.dbapi_connection
            if self._awaited:
                adapted.run_async(lambda driver: driver.set_authorizer(authorizer))
            else:
                adapted.set_authorizer(authorizer)

    def began(self) -> None:
        assert self._connection
        if getattr(self._connection.connection.dbapi_connection, "autocommit", False) is True:
            raise UsageError("The engine of a transactional step must not have the isolation level AUTOCOMMIT.")
        # SQLite's drivers begin only at the first write, which would leave earlier reads and savepoints outside.
        if not self.is_postgres and is_idle(self.driver):
            self._connection.exec_driver_sql("BEGIN IMMEDIATE")
        if self.guard:
            self.guard.began(_Direct(self._connection, self.is_postgres))

    @property
    def driver(self) -> Any:
        return self._connection and self._connection.connection.driver_connection

    def before(self, statement: str) -> None:
        if self.guard and self._connection:
            self.guard.before(_Direct(self._connection, self.is_postgres), statement)

    def execute(self, sql: str, **parameters: object) -> Rows:
        return _Direct(Session.connection(self._session), self.is_postgres).execute(sql, **parameters)

    def flush(self) -> None:
        self._session.flush()

    def commit(self) -> None:
        self.guard = None
        self._authorize(None)
        self._session.commit()

    async def close(self) -> None:
        self.guard, closing = None, self.run(self._close)
        await (asyncio.shield(closing) if self._awaited else closing)

    def _close(self) -> None:
        if (connection := self._connection) is None:
            return
        self.is_lost = connection.invalidated
        try:
            self._authorize(None)
            self._session.close()
            if not connection.invalidated:  # after a failed commit, SQLAlchemy trusts that the transaction is over
                connection.connection.rollback()
        except Exception:
            connection.invalidate()
        with suppress(Exception):
            connection.close()


class _Direct:
    def __init__(self, connection: Connection, is_postgres: bool) -> None:
        self._connection, self.is_postgres = connection, is_postgres

    @property
    def driver(self) -> Any:
        return self._connection.connection.driver_connection

    def execute(self, sql: str, **parameters: object) -> Rows:
        if not parameters:  # some of these differ for each attempt, and would fill SQLAlchemy's cache
            result = self._connection.exec_driver_sql(sql)
        else:
            result = self._connection.execute(_statement(sql), parameters)
        return result.all() if result.returns_rows else ()


@lru_cache(maxsize=64)
def _statement(sql: str) -> TextClause:
    return text(re.sub(r"%\((\w+)\)s", r":\1", sql))
