"""A user's table of stock, in whichever database an engine reaches."""

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from ledgerwork.store.connections.settings import find_address

TAKE = sa.text("UPDATE stock SET units = units - :units RETURNING units")
GIVE_BACK = sa.text("UPDATE stock SET units = units + :units")
UNITS = sa.text("SELECT units FROM stock")


def engine_for(url, schema, driver="psycopg", **options):
    """The driver is "psycopg", "psycopg2", "psycopg_async" or "asyncpg". `stock` is found in the schema."""
    given = find_address(url).parameters
    if driver == "asyncpg":
        names = {"dbname": "database", "host": "host", "port": "port", "user": "user", "password": "password"}
        given = {names[name]: value for name, value in given.items() if name in names}
        given["server_settings"] = {"search_path": schema}
    elif schema:
        given["options"] = f"-c search_path={schema}"
    make = sa.create_engine if driver in ("psycopg", "psycopg2") else create_async_engine
    return make(f"postgresql+{driver}://", connect_args=given, **options)


def fill(engine, units=10):
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE stock (units int CHECK (units >= 0))")
        connection.execute(sa.text("INSERT INTO stock VALUES (:units)"), {"units": units})


def units_in(engine):
    with engine.connect() as connection:
        return connection.scalar(UNITS)
