"""A whole database, for a program that keeps tables of its own beside ours."""

import uuid
from contextlib import contextmanager
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from support.site import Site


@contextmanager
def site_in_own_database(server_url, folder):
    """Its schema is "ledgerwork", and has no tables yet."""
    name = f"own_{uuid.uuid4().hex[:12]}"
    url = "postgresql://?" + urlencode(conninfo_to_dict(server_url) | {"dbname": name}, quote_via=quote)
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            site = Site(url, "ledgerwork", folder)
            try:
                yield site
            finally:
                site.close()
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")
