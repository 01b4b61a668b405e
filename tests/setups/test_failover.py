"""With a synchronous standby, a failover loses no acknowledged start and repeats no "once" effect."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ledgerwork import Client, NotFound
from ledgerwork.core.events.chain import Record
from ledgerwork.ops.doctor import examine
from ledgerwork.store import log
from ledgerwork.store.connections.session import ConnectionLost
from ledgerwork.workers.runtime.registration import register
from setups.servers import Pair, sql
from setups.shop import APP, app, charges, check_each_was_charged_once, customers, more
from support.provider import Provider
from support.stage import Stage
from support.waiting import PATIENCE, until

# Each makes a commit visible on the primary although the standby does not have it.
interruptions = pytest.mark.parametrize("how", ["pg_terminate_backend", "pg_cancel_backend", "restart"])


@pytest.fixture
def pair(servers):
    return Pair(servers, synchronous=True)


@pytest.fixture
def site(servers, pair):
    site = servers.site(pair.url)
    register(site.engine, app, take_back=True)
    return site


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def waiting_commits(pair):
    query = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%COMMIT'"
    return {pid for (pid,) in sql(pair.primary_url, query)}


def interrupt_the_commit(pair, how):
    [pid] = until(lambda: waiting_commits(pair), "a commit to wait for the standby")
    if how == "restart":
        pair.restart_primary()
    else:
        sql(pair.primary_url, f"SELECT {how}({pid})")
    return pid


@pytest.mark.parametrize("with_a_worker", [False, True], ids=["the primary dies", "and a worker with it"])
def test_a_failover_under_load(site, pair, with_a_worker, record_property):
    workers = [site.spawn(APP, "--lease", "3s") for _ in range(2)]
    with customers(pair.url, site.schema) as acknowledged:
        more(acknowledged, 200)
        if with_a_worker:
            open_charges = "SELECT 1 FROM attempts WHERE outcome IS NULL AND node = 'charge' AND worker = 'process-0'"
            until(lambda: site.sql(open_charges))
            workers[0].kill()
        pair.fail_over()
        more(acknowledged, 200)
    check_each_was_charged_once(site, acknowledged)
    assert workers[1].poll() is None
    [(reconciled,)] = site.sql("SELECT count(*) FROM attempts WHERE kind = 'reconcile'")
    record_property("about", f"{len(acknowledged)} starts, {reconciled} charges reconciled")


@interruptions
def test_a_start_is_not_acknowledged_on_the_primarys_word_alone(site, pair, pool, how):
    pair.cut_off_standby()
    starting = pool.submit(site.client.start, "order", "x")
    first = interrupt_the_commit(pair, how)
    until(lambda: starting.done() or waiting_commits(pair) - {first}, "the lookup to wait too")
    assert (site.sql("SELECT count(*) FROM runs"), starting.done()) == ([(1,)], False)
    pair.fail_over()
    assert site.sql("SELECT id FROM runs WHERE id = %s", starting.result(PATIENCE).id) == site.sql(
        "SELECT id FROM runs"
    )
    assert starting.result().status() == "queued"


def test_nor_is_a_start_that_finds_its_run_there_already(site, pair, pool):
    pair.cut_off_standby()
    with site.connect(autocommit=False) as connection:
        connection.execute("SET LOCAL synchronous_commit = local")  # as an interrupted commit leaves it
        site.client.start("order", "x", id="x", connection=connection)
    again = pool.submit(site.client.start, "order", "x", id="x")
    until(lambda: again.done() or waiting_commits(pair))
    assert not again.done()
    pair.fail_over()
    assert again.result(PATIENCE).status() == "queued"


@interruptions
def test_an_effect_does_not_begin_on_the_primarys_word_alone(site, pair, how):
    stage = Stage(site.folder)
    site.spawn(APP, "--lease", "20s")
    run = site.client.start("order", "held")
    until(stage.notes)
    pair.cut_off_standby()
    stage.open("reserve")
    first = interrupt_the_commit(pair, how)
    until(lambda: charges(site) or waiting_commits(pair) - {first}, "the lookup to wait too")
    assert (site.sql("SELECT state FROM effects"), charges(site)) == ([("pending",)], {})
    pair.fail_over()
    assert (run.result(PATIENCE), charges(site)) == ("held", {"held": 1})


def test_a_standby_never_says_whether_a_commit_has_landed(site, pair):
    witness = Record("run/x", 1, 0, "", 1, "", "", "", None, None, None, b"")
    until(lambda: sql(pair.standby_url, "SELECT to_regclass('ledgerwork.events')")[0][0])
    with (
        Client(pair.standby_url) as client,
        client._engine.database.session() as session,
        pytest.raises(ConnectionLost, match="during recovery"),
    ):
        log.has_landed(session, 1, witness)


def standby_check(url):
    with Client(url) as client:
        return next(check for check in examine(lambda: client._engine.database) if check.name == "standby")


def test_doctor_knows_a_standby_from_a_primary_that_has_one(site, pair):
    assert standby_check(pair.url).status == "ok"
    assert "This server is a standby" in standby_check(pair.standby_url).detail


def test_an_asynchronous_standby_can_lose_a_start_and_the_worker_that_ran_it_notices(servers):
    pair = Pair(servers, synchronous=False)
    site = servers.site(pair.url)
    site.spawn(APP)
    assert standby_check(pair.url).status == "note"
    [(written,)] = sql(pair.primary_url, "SELECT pg_current_wal_lsn()")
    until(lambda: sql(pair.standby_url, "SELECT pg_last_wal_replay_lsn() >= %s", written)[0][0])
    pair.cut_off_standby()
    site.client.start("order", "x", id="x").result(PATIENCE)
    pair.fail_over()
    with pytest.raises(NotFound):
        site.client.run("x")
    until(lambda: site.sql("SELECT 1 FROM events WHERE type = 'database.loss_noticed'"))
    assert site.cli("restored").returncode == 0
    site.client.start("order", "x", id="x").result(PATIENCE)
    first, second = Provider(site.folder).charges()
    assert first["key"] == second["key"]
