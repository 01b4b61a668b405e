"""Installations in schemas of other names share a database, and touch nothing outside their own."""

from setups.servers import sql
from setups.shop import APP
from support.waiting import PATIENCE

OBJECTS = """SELECT DISTINCT nspname FROM pg_namespace n
    WHERE nspname !~ '^pg_|^information_schema$'
      AND (EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid)
        OR EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid))"""


def test_schemas_of_awkward_names_side_by_side(servers):
    url, names = servers.cluster().start()[0], ["Shop-EU", "order", "x" * 63]
    # The application's own tables come first on the path, under names that we use too.
    sql(url, "CREATE TABLE events (id int); CREATE TABLE queue (id int); CREATE TABLE alembic_version (id int)")
    sites = [servers.site(url, name) for name in names]
    for site in sites:
        site.spawn(APP)
        assert site.client.start("order", site.schema, id="same", subject="ada").result(PATIENCE) == site.schema
    for site in sites:
        assert site.sql("SELECT output FROM runs") == [(site.schema,)]
        for command in (["doctor"], ["metrics"], ["db-role", "worker"], ["erase", "--subject", "ada"], ["audit"]):
            done = site.cli(*command)
            assert done.returncode == 0, done.stdout + done.stderr
    assert {name for (name,) in sql(url, OBJECTS)} == {"public", *names}
    assert sql(url, "SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace") == [(3,)]
    assert sql(url, "TABLE events UNION TABLE queue UNION TABLE alembic_version") == []
