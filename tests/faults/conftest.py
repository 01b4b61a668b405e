import pytest

from ledgerwork.store.connections import database
from support.fleet import Workload
from support.provider import Provider
from support.proxy import Proxy


@pytest.fixture
def proxy(site):
    proxy = Proxy(site.url)
    yield proxy
    proxy.close()


@pytest.fixture
def provider(site):
    return Provider(site.folder)


@pytest.fixture
def load(site):
    site.migrate()
    load = Workload()
    yield load
    load.gate.set()


@pytest.fixture
def impatient(monkeypatch):
    """Clients give up after half a second."""
    monkeypatch.setattr(database, "PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(database, "FIRST_PATIENCE_SECONDS", 0.5)
