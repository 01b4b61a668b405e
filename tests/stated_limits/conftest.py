"""One installation serves all of a module's trials, and is audited after them."""

import uuid

import pytest

from support.site import Site


@pytest.fixture(scope="module")
def site(server_url, tmp_path_factory):
    site = Site(server_url, f"test_{uuid.uuid4().hex[:12]}", tmp_path_factory.mktemp("site"))
    site.migrate()
    yield site
    site.close()
