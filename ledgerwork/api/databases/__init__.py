"""What a worker needs of the database that a transactional step uses. SQLAlchemy and Django each provide it."""

import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ledgerwork.core.errors import InvalidValue
from ledgerwork.store.transactions import Connection, Guard

T = TypeVar("T")


class Transaction(Connection, Protocol):
    """Only `run` and `close` may wait for an async database. Call the other methods within `run`."""

    session: object

    async def run(self, act: Callable[[], T]) -> T: ...
    def begin(self, guard: Guard | None) -> None: ...
    def flush(self) -> None: ...
    def commit(self) -> None: ...
    async def close(self) -> None:
        """Roll back unless it has committed, and give the connection back. It never raises."""

    @property
    def is_lost(self) -> bool:
        """Whether the connection had failed by the time that it was closed."""


class Database(Protocol):
    is_async: bool
    shares_connection: bool  # all its users get the same connection, so only one step may run at a time
    identity: object  # the same for the same database, and can be referred to weakly

    def transaction(self) -> Transaction: ...


def of_engine(engine: Any) -> Database:
    if not is_engine(engine):
        kind = type(engine).__name__
        raise InvalidValue(f"A transactional step needs a SQLAlchemy Engine or AsyncEngine, and was given a {kind}.")
    from ledgerwork.api.databases.sqlalchemy import SqlAlchemyDatabase  # the user has loaded SQLAlchemy

    return SqlAlchemyDatabase(engine)


def is_engine(value: object) -> bool:
    homes = {"sqlalchemy": "Engine", "sqlalchemy.ext.asyncio": "AsyncEngine"}
    return any(home in sys.modules and isinstance(value, getattr(sys.modules[home], n)) for home, n in homes.items())
