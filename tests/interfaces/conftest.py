"""The app that the tests of HTTP and MCP run. The command line's tests override both fixtures with another app."""

import pytest

from ledgerwork.workers.runtime.registration import register
from support.apps.http_shop import app as shop


@pytest.fixture
def registered(web, site):
    register(site.engine, shop, take_back=True)


@pytest.fixture
def working(web, site):
    return site.worker(shop)
