import uuid
from urllib.parse import quote, urlencode

import pytest

from ledgerwork.store.connections.settings import find_address
from support import stock


class Depot:
    """Ten units of stock, in a schema of the user's own."""

    def __init__(self, url):
        self.url, self.schema = url, f"depot_{uuid.uuid4().hex[:12]}"
        self.engine = self.engine_for("psycopg")
        self.sql(f"CREATE SCHEMA {self.schema}")
        stock.fill(self.engine)

    def engine_for(self, driver, **options):
        return stock.engine_for(self.url, self.schema, driver, **options)

    def sql(self, statement):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    @property
    def units(self):
        return stock.units_in(self.engine)


@pytest.fixture
def depot(site):
    """In the database that has Ledgerwork's tables."""
    depot = Depot(site.url)
    yield depot
    site.kill_processes()
    depot.sql(f"DROP SCHEMA {depot.schema} CASCADE")
    depot.engine.dispose()


@pytest.fixture
def far_depot(site):
    """In another database."""
    site.sql(f"CREATE DATABASE {(name := f'far_{uuid.uuid4().hex[:12]}')}")
    depot = Depot("postgresql://?" + urlencode(find_address(site.url).parameters | {"dbname": name}, quote_via=quote))
    yield depot
    depot.engine.dispose()
    site.sql(f"DROP DATABASE {name} WITH (FORCE)")
