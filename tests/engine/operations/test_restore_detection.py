"""Workers start nothing in a database that they can tell has been restored, until a person has had a word."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest

from ledgerwork import NOT_DONE
from ledgerwork.ops.doctor import examine
from ledgerwork.ops.local_database import Cluster, find_programs
from support.site import Site
from support.waiting import PATIENCE, until


@pytest.fixture
def paid(app):
    paid = {}

    @app.step(effect="once")
    def pay(ctx):
        paid[ctx.idempotency_key] = paid.get(ctx.idempotency_key, 0) + 1
        return "ch_1"

    pay.reconcile(settle=0)(lambda ctx: "ch_1" if ctx.idempotency_key in paid else NOT_DONE)
    app.workflow(lambda flow: flow.step(pay).after(flow.wait_for("go")), name="order")
    return paid


def verdict(site):
    return {check.name: check.status for check in examine(lambda: site.engine.database)}["restore"]


def is_held_back(site, run, caplog):
    """Whether a worker has looked at the queue since the run had a step due, and has left that there."""
    until(lambda: "No step is started" in caplog.text)
    return (run.attempts(), verdict(site)) == ([], "problem")


@pytest.mark.parametrize("lost", [True, False], ids=["commits were lost", "it was moved whole"])
def test_a_restored_dump_waits_for_a_person(site, client, app, paid, caplog, lost):
    worker = site.worker(app)
    run = client.start("order")
    site.stop(worker)
    run.signal("go")
    options = ["--schema", site.schema, "--no-owner", site.url]
    dump = subprocess.check_output([find_programs() / "pg_dump", *options])
    if lost:
        worker = site.worker(app)
        run.result(PATIENCE)
        site.stop(worker)
    site.sql(f'DROP SCHEMA "{site.schema}" CASCADE')
    subprocess.run([find_programs() / "psql", "-q", "--set", "ON_ERROR_STOP=1", site.url], input=dump, check=True)
    site.worker(app)
    assert is_held_back(site, run, caplog)
    assert site.cli("restored", *([] if lost else ["--nothing-lost"])).returncode == 0
    assert (run.result(PATIENCE), [*paid.values()], verdict(site)) == ("ch_1", [1], "ok")
    assert ("run.gap_opened" in [event.type for event in run.history()]) == lost


def test_a_worker_that_finds_its_own_commit_gone_stops_the_fleet_and_one_that_does_not_goes_on(
    app, paid, caplog, tmp_path
):
    with ExitStack() as stack:
        cluster, data = Cluster(tmp_path / "postgres"), tmp_path / "postgres" / "data"
        stack.callback(cluster.stop, "immediate")
        site = Site(cluster.start(fsync="off")[0], "ledgerwork", tmp_path)
        stack.callback(site.close)
        site.worker(app)
        (first := site.client.start("order")).signal("go")
        first.result(PATIENCE)
        run = site.client.start("order")

        cluster.stop(for_good=False)
        subprocess.run(["cp", "-a", data, tmp_path / "backup"], check=True)
        cluster.start(fsync="off")
        run.signal("go")
        assert (run.result(PATIENCE), verdict(site)) == ("ch_1", "ok")

        cluster.stop("immediate", for_good=False)
        shutil.rmtree(data)
        (tmp_path / "backup").rename(data)
        cluster.start(fsync="off")
        until(lambda: verdict(site) == "problem")
        run.signal("go")
        site.worker(app)
        assert is_held_back(site, run, caplog)
        assert site.cli("restored").returncode == 0
        assert (run.result(PATIENCE), [*paid.values()]) == ("ch_1", [1, 1])


@pytest.mark.parametrize("only", [[], ["--data-only"]], ids=["a whole dump", "data only"])
def test_a_dump_that_is_loaded_into_a_migrated_schema_is_noticed_and_brings_its_keys(
    site, client, app, paid, caplog, only
):
    [pay] = (step for step in app.handlers().values() if step.name == "pay")
    app.workflow(lambda flow: flow.step(pay).key("invoice-1").after(flow.wait_for("go")), name="keyed")
    site.stop(site.worker(app))
    run = client.start("keyed")
    run.signal("go")
    dump = subprocess.check_output([find_programs() / "pg_dump", *only, "--schema", site.schema, site.url])
    worker = site.worker(app)
    run.result(PATIENCE)
    site.stop(worker)
    installation = site.cli("installation").stdout
    site.sql(f'DROP SCHEMA "{site.schema}" CASCADE')
    assert site.cli("migrate").returncode == 0 and site.cli("installation").stdout != installation
    subprocess.run([find_programs() / "psql", "-q", site.url], input=dump, capture_output=True, check=True)
    assert site.cli("installation").stdout == installation
    site.worker(app)
    assert is_held_back(site, run, caplog)
    assert site.cli("restored").returncode == 0
    assert (run.result(PATIENCE), [*paid.values()], verdict(site)) == ("ch_1", [1], "ok")
