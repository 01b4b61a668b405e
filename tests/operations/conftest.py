import pytest

from ledgerwork.ops.local_database import Cluster
from support.site import Site
from support.waiting import until


@pytest.fixture(scope="package")
def own_server(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("own"))
    yield cluster.start(max_connections=20)[0]
    cluster.stop("immediate")


@pytest.fixture
def own_site(own_server, tmp_path):
    """A site on a server that no other tests use meanwhile. `configure` changes a setting until the test ends."""
    site, changed = Site(own_server, "ledgerwork", tmp_path), set()

    def configure(name, value=None):
        changed.add(name)
        before = site.sql("SELECT pg_conf_load_time()")
        site.sql(f"ALTER SYSTEM SET {name} = '{value}'" if value else f"ALTER SYSTEM RESET {name}")
        site.sql("SELECT pg_reload_conf()")
        until(lambda: site.sql("SELECT pg_conf_load_time()") != before)
        site.client.close()  # so that its next session is a new one

    site.configure = configure
    site.migrate()
    yield site
    for name in list(changed):
        configure(name)
    site.close()
