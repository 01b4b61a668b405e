"""A dump that is taken under load restores to a log that passes the audit, and its runs go on."""

from functools import partial

import pytest

from ledgerwork.engine.operations.audit import audit
from ledgerwork.ops.doctor import examine
from ledgerwork.ops.local_database import find_programs
from setups.servers import as_role, run, sql
from setups.shop import APP, charges, customers, more
from setups.signatures import approve_with_signatures, set_up_signatures
from support.stage import Stage
from support.waiting import PATIENCE, until

AWKWARD = {"nul": "\0", "big": 2**256, "float": 1.0, "text": "é\U0001f600\\\t\r\n"}


@pytest.mark.parametrize("form", ["custom", "plain"])
def test_dump_and_restore(servers, form):
    programs, dump = find_programs(), servers.folder / "dump"
    old, stage = servers.site(servers.cluster("old").start()[0]), Stage(servers.folder)
    old.migrate()
    worker = old.spawn(APP, "--lease", "2s")
    set_up_signatures(old)
    approve_with_signatures(old, partial(as_role, old.url), "before")
    old.client.work("task").create("Survive a restore")
    old.client.start("waiting", AWKWARD, id="waiting")
    old.client.start("order", "held", id="held")
    old.client.start("order", "erased", subject="ada").result(PATIENCE)
    until(lambda: stage.notes() and old.client.erase("ada").erased)
    with customers(old.url, old.schema) as acknowledged:
        more(acknowledged, 50)
        before, heads = list(acknowledged), {}
        assert audit(old.engine, save=heads.__setitem__).ok
        run(programs / "pg_dump", "--schema", old.schema, "--format", form, "--file", dump, old.url)
        more(acknowledged, 50)
    worker.kill()

    url = servers.cluster("new").start()[0]
    sql(url, "ALTER DATABASE postgres SET timezone = 'Asia/Kathmandu'")
    sql(url, "CREATE ROLE worker LOGIN; CREATE ROLE server LOGIN")  # a dump has their rights, but not the roles
    if form == "custom":
        run(programs / "pg_restore", "--exit-on-error", "--no-owner", "--dbname", url, dump)
    else:
        run(programs / "psql", "--set", "ON_ERROR_STOP=1", "--file", dump, url)
    new = servers.site(url)
    assert audit(new.engine, against=heads.items()).findings == []
    assert {run.id for run in before} <= {run.id for run in new.client.runs()}
    checks = {check.name: check.status for check in examine(lambda: new.engine.database)}
    assert (checks["guard"], checks["acts"]) == ("ok", "ok")

    assert new.cli("restored", "--nothing-lost").returncode == 0  # of the runs that go on below
    stage.open("reserve")
    new.spawn(APP, "--lease", "2s")
    new.client.run("waiting").signal("go", AWKWARD)
    assert new.client.start("waiting", AWKWARD, id="waiting").result(PATIENCE) == AWKWARD
    assert (new.client.run("held").result(PATIENCE), charges(new)["held"]) == ("held", 1)
    approve_with_signatures(new, partial(as_role, url), "after")
