import shutil
import uuid

import pytest

from support.apps.payouts import app
from support.bundles import Bundle, asking, paid, write
from support.logins import new_key, with_keys
from support.site import Site
from support.waiting import PATIENCE


@pytest.fixture(scope="session")
def samples(server_url, tmp_path_factory):
    """Two bundles of the same runs, by whether they have values. Fay has a key, and Gil has none."""
    site = Site(server_url, f"test_{uuid.uuid4().hex[:12]}", tmp_path_factory.mktemp("bundles"))
    key = new_key("fay-1")
    site.migrate()
    site.client.set_profile(with_keys(site.client.profile(), fay=key))
    for identity in ("fay", "gil"):
        site.client.grant(identity, "finance")
    site.worker(app)
    paid(site, "signed", to="Ashgrove", signer=key)
    paid(site, "unsigned", "refund", to="Birchall", by="gil")
    asking(site, "waiting", "refund", to="Cedarman")
    site.client.start("batch", {"all": ["a", "b"]}, id="batch").result(PATIENCE)
    site.client.revoke("gil", "finance")
    written = {values: write(site, values).folder for values in (True, False)}
    site.close()
    return written


@pytest.fixture
def copy(samples, tmp_path):
    """Makes a bundle that the test may damage."""

    def make(values=True):
        shutil.rmtree(tmp_path / "bundle", ignore_errors=True)
        return Bundle(shutil.copytree(samples[values], tmp_path / "bundle"))

    return make


@pytest.fixture
def bundle(copy):
    return copy()
