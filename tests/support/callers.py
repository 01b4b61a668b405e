"""The kinds of connection that a caller may lend to a client."""

from contextlib import asynccontextmanager, contextmanager

import psycopg
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from ledgerwork.store.connections.settings import find_address

KINDS = ["psycopg", "connection", "session"]


def parameters(site):
    return find_address(site.url).parameters


@contextmanager
def sync_connection(site, kind):
    if kind == "psycopg":
        with psycopg.connect(**parameters(site), row_factory=dict_row) as connection:
            yield connection
        return
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", connect_args=parameters(site), poolclass=sqlalchemy.NullPool
    )
    with Session(engine) if kind == "session" else engine.connect() as connection:
        yield connection


@asynccontextmanager
async def async_connection(site, kind):
    if kind == "psycopg":
        async with await psycopg.AsyncConnection.connect(**parameters(site)) as connection:
            yield connection
        return
    engine = create_async_engine("postgresql+psycopg://", connect_args=parameters(site), poolclass=sqlalchemy.NullPool)
    async with AsyncSession(engine) if kind == "session" else engine.connect() as connection:
        yield connection
