import pytest

from ledgerwork import Client


@pytest.fixture(autouse=True)
def tables(site):
    site.migrate()


@pytest.fixture
def person(site):
    """A client for an identity, which the admin gives these roles."""
    clients = []

    def make(identity, *roles):
        for role in roles:
            site.client.grant(identity, role)
        clients.append(Client(site.url, identity, schema=site.schema))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


@pytest.fixture
def eve(person):
    return person("eve", "executor")
