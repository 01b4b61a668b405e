import pytest
from server.shop import app as shop

from ledgerwork.workers.runtime.registration import register


@pytest.fixture
def registered(web, site):
    register(site.engine, shop, take_back=True)


@pytest.fixture
def working(web, site):
    return site.worker(shop)


@pytest.fixture
def api(web):
    """`api(identity, role)(method, path, body, expect)` checks the status, and gives the JSON."""

    def caller(identity="ada", role="operator", **terms):
        http = web.http(identity, role, **terms)

        def call(method, path, body=None, expect=None, **params):
            answer = http.request(method, f"/api/v1{path}", json=body, params=params)
            assert answer.status_code in ([expect] if expect else [200, 201]), answer.text
            return answer.json()

        call.http = http
        return call

    return caller
