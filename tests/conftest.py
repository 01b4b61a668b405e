import os
import uuid

import pytest

from ledgerwork import App
from support.schemas import Spare
from support.server import server
from support.site import Site


@pytest.fixture(scope="session", autouse=True)
def own_environment():
    """No test may find the developer's own database, limits or Slack."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("LEDGERWORK_", "SLACK_"))]:
            if not name.startswith("LEDGERWORK_TEST_"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def server_url(tmp_path_factory):
    with server(tmp_path_factory.mktemp("postgres")) as url:
        yield url


@pytest.fixture(scope="session")
def spare(server_url):
    spare = Spare()
    yield spare
    spare.drop(Site(server_url, "none", None))


@pytest.fixture
def site(server_url, spare, tmp_path, request):
    """A schema with empty tables, or for a test marked `fresh`, none yet. It ends with an audit of the laws."""
    site, fresh = Site(server_url, f"test_{uuid.uuid4().hex[:12]}", tmp_path), request.node.get_closest_marker("fresh")
    if not fresh:
        spare.lend(site)
    yield site
    site.close(None if fresh else spare)


@pytest.fixture
def client(site):
    return site.client


@pytest.fixture
def app():
    return App()


@pytest.fixture
def web(site):
    from support.web import Web  # only the server's tests pay for FastAPI

    web = Web(site)
    yield web
    web.close()
