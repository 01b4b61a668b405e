"""The database is locked, away or silent."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledgerwork import Client, DatabaseUnavailable, Retry
from ledgerwork.ops.local_database import Cluster
from support.fleet import let_pass, outcomes, results, waiters
from support.site import Site
from support.waiting import PATIENCE, until

APP = "support.apps.faults:app"


@pytest.mark.parametrize("table", ["events", "queue", "attempts", "workers"])
def test_a_table_locked_for_several_leases_costs_no_result_lease_or_connection(site, client, load, table):
    for _ in range(2):
        site.worker(load.app, lease="1500ms", poll="100ms")
    runs = client.start_many("held", range(5))
    load.begun(*runs)
    with site.connect(autocommit=False) as holder:
        holder.execute(f"LOCK TABLE {table}")
        let_pass(site, 4)
        assert waiters(site) <= 4  # each worker's coordinator and heartbeat
    assert client.start("quick", "after").result(PATIENCE) == "after"
    let_pass(site, 1)
    load.gate.set()
    assert results(runs) == list(range(5))
    assert [outcomes(run) for run in runs] == [[("hold", "succeeded")]] * 5


def test_results_wait_out_a_locked_log_and_the_worker_says_so(site, client, load, caplog):
    site.worker(load.app)
    runs = client.start_many("held", range(10))
    load.begun(*runs)
    with site.connect(autocommit=False) as holder:
        holder.execute("LOCK TABLE events IN SHARE MODE")
        load.gate.set()
        until(lambda: "lock timeout" in caplog.text)
    assert results(runs) == list(range(10))
    assert len(load.calls) == 10


def test_a_client_waits_out_a_lock(site, client, load):
    with ThreadPoolExecutor() as pool, site.connect(autocommit=False) as holder:
        holder.execute("LOCK TABLE events IN SHARE MODE")
        starting = pool.submit(client.start, load.quick, 1)
        until(lambda: waiters(site))
    assert starting.result().status() == "queued"


def test_a_client_gives_up_on_a_lock_and_has_written_nothing(site, client, load, impatient):
    with site.connect(autocommit=False) as holder:
        holder.execute("LOCK TABLE events IN SHARE MODE")
        with pytest.raises(DatabaseUnavailable, match=r"is busy: .*lock timeout"):
            client.start(load.quick, 1)
    assert site.sql("SELECT count(*) FROM events") == [(0,)]


def test_a_client_waits_out_an_absence(site, proxy, load):
    client = Client(proxy.url, schema=site.schema)
    client.start(load.quick, 1)
    proxy.refuse()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(client.start, load.quick, 2)
        until(lambda: proxy.refused >= 3)
        proxy.heal()
    assert starting.result().status() == "queued"
    assert len(client.runs()) == 2


def test_a_client_gives_up_on_an_absence_and_works_again_after_it(site, proxy, load, impatient):
    client = Client(proxy.url, schema=site.schema)
    run = client.start(load.quick, 1)
    proxy.refuse()
    for call in (lambda: client.start(load.quick, 2), run.status, run.cancel, run.result):
        with pytest.raises(DatabaseUnavailable, match=f"Cannot connect to the database at .*:{proxy.port}/"):
            call()
    proxy.heal()
    site.worker(load.app)
    assert (run.result(PATIENCE), len(client.runs())) == (1, 1)


def test_after_postgres_crashes_the_same_worker_saves_claims_fires_and_delivers(tmp_path, app, impatient, caplog):
    begun, gate, delivered = [], threading.Event(), []

    @app.step(retry=Retry(2, "200ms"))
    def send(ctx):
        begun.append(ctx.run_id)
        gate.wait(PATIENCE)
        assert ctx.attempt == 2
        ctx.emit("sent", ctx.run_id)

    @app.subscriber("sent")
    def receive(payload):
        delivered.append(payload)

    app.workflow(lambda flow: flow.step(send), name="mail")
    cluster = Cluster(tmp_path / "postgres")
    site = Site(cluster.start()[0], "ledgerwork", tmp_path)
    try:
        site.worker(app, concurrency=1, lease="1s")
        runs = site.client.start_many("mail", [1, 2], ["a", "b"])
        until(lambda: begun)
        cluster.stop("immediate", for_good=False)
        gate.set()
        with pytest.raises(DatabaseUnavailable):
            runs[0].status()
        until(lambda: "results are kept" in caplog.text)
        time.sleep(4)  # longer than this worker waits for a connection or for a statement
        cluster.start()
        until(lambda: sorted(delivered) == ["a", "b"])
        assert [outcomes(run)[:2] for run in runs] == [[("send", "failed"), ("send", "succeeded")]] * 2
        site.close()
    finally:
        cluster.stop("immediate")


def test_an_outage_longer_than_a_lease_loses_no_lease_to_another_worker(site, client, proxy, load):
    for _ in range(2):
        site.worker(load.app, proxy.url, lease="2s", poll="50ms")
    run = client.start("held", 1)
    load.begun(run)
    proxy.refuse()
    let_pass(site, 2.5)
    proxy.heal()
    assert client.start("quick", 2).result(PATIENCE) == 2
    let_pass(site, 1.5)
    load.gate.set()
    assert (run.result(PATIENCE), outcomes(run)) == (1, [("hold", "succeeded")])


def test_a_step_times_out_while_the_database_is_away(site, client, proxy, app):
    told = threading.Event()

    @app.step(timeout="1s")
    def slow(ctx):
        proxy.refuse()
        until(lambda: ctx.cancelled)
        told.set()

    app.workflow(lambda flow: flow.step(slow), name="slow")
    site.worker(app, proxy.url, poll="50ms")
    run = client.start("slow")
    assert told.wait(PATIENCE / 2)
    proxy.heal()
    until(lambda: outcomes(run) == [("slow", "timed_out")])


def test_a_worker_told_to_stop_during_an_outage_claims_nothing_after_it(site, client, proxy, load):
    worker = site.worker(load.app, proxy.url, grace="1m", poll="50ms", listen=False)
    running = client.start("held", 1)
    load.begun(running)
    proxy.refuse()
    until(lambda: proxy.refused >= 5)
    waiting = client.start("quick", 2)
    worker.stop()
    proxy.heal()
    load.gate.set()
    assert running.result(PATIENCE) == 1
    assert waiting.attempts() == []


def test_a_result_is_saved_although_every_connection_was_cut_while_its_step_ran(site, client, proxy, load):
    site.worker(load.app, proxy.url)
    run = client.start("held", 1)
    load.begun(run)
    proxy.cut()
    load.gate.set()
    assert (run.result(PATIENCE), load.calls) == (1, [run.id])


def test_a_takeover_of_50_steps_finishes_although_connections_are_cut(site, client, proxy, stage):
    victim = site.spawn(APP, "--lease", "1s")
    runs = client.start_many("gated", ["go"] * 50)
    until(lambda: len(stage.notes()) == 50)
    victim.kill()
    victim.wait()
    stage.open("go")

    def again():
        proxy.cut()
        if cuts:
            proxy.at_commit(delivered=cuts.pop(), then=again)

    cuts = [True, False, True]
    proxy.at_commit(delivered=False, then=again)
    heir = site.spawn(APP, "--lease", "2s", url=proxy.url)
    assert (results(runs), cuts) == ([heir.pid] * 50, [])
    assert site.sql("SELECT count(*) FROM attempts WHERE outcome = 'lost'") == [(50,)]


def test_a_worker_notices_a_stalled_connection_and_goes_on_afterwards(site, client, proxy, load, caplog):
    site.worker(load.app, proxy.url, lease="1s")
    run = client.start("held", 1)
    load.begun(run)
    proxy.stall()
    load.gate.set()
    until(lambda: "did not answer within 0.5 s" in caplog.text and "results are kept" in caplog.text)
    proxy.heal()
    assert (run.result(PATIENCE), load.calls) == (1, [run.id])


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "with a result in hand"])
def test_sigterm_ends_a_stalled_worker_however_long_its_lease(site, client, proxy, stage, busy):
    worker = site.spawn(APP, "--lease", "1h", "--grace", "0s", "--poll", "50ms", url=proxy.url)
    if busy:
        client.start("gated", "go")
        until(stage.notes)
    proxy.stall()
    stage.open("go")
    assert proxy.stalled.wait(PATIENCE)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE / 2) == int(busy)
    assert ("1 attempts not on record" in worker.log.read_text()) == busy
    proxy.close()


def test_a_worker_that_finds_no_database_exits_with_one_line(site, proxy):
    proxy.refuse()
    worker = site.spawn(APP, url=proxy.url, wait=False)
    assert worker.wait(PATIENCE) == 1
    assert "Cannot connect to the database" in worker.log.read_text()
    assert "Traceback" not in worker.log.read_text()
