"""The talk with Postgres breaks off in the middle of a statement, or the server is not as most are."""

import signal
import threading
import time
from contextlib import ExitStack
from datetime import timedelta

import pytest

from ledgerwork import Client, DatabaseUnavailable
from ledgerwork.store.connections.database import Database
from ledgerwork.store.connections.session import Hot
from ledgerwork.store.connections.settings import find_address
from support.fleet import outcomes, results
from support.proxy import Proxy
from support.waiting import PATIENCE

WORDS = "cut here"
# More than the sockets between the server and the proxy hold.
LARGE = WORDS + "." * 3_000_000
UNREAD = "COPY (SELECT repeat('.', 200000) FROM generate_series(1, 100)) TO STDOUT"


@pytest.mark.parametrize("direction", ["sending", "receiving"])
def test_a_worker_cut_off_in_the_middle_of_a_statement_does_not_keep_its_runs_locked(
    site, client, proxy, app, caplog, direction
):
    """Postgres takes such a backend for active, so none of its timeouts applies."""

    @app.step
    def speak():
        return WORDS

    app.workflow(lambda flow: flow.step(speak), name="speech")
    site.worker(app, proxy.url, lease="1s", poll="50ms")
    proxy.stall_at(WORDS.encode())
    run = client.start("speech", LARGE if direction == "receiving" else None)
    assert proxy.stalled.wait(PATIENCE)
    with site.connect() as stranger, stranger.cursor().copy(UNREAD) as unread:
        site.worker(app, lease="2s", poll="50ms", name="heir")
        assert (run.result(PATIENCE), run.attempts()[-1].worker) == (WORDS, "heir")
        assert sum(1 for _ in unread) == 100, "a backend that is stuck just so, but is not ours, is left alone"
    assert "broke off in the middle of a statement" in caplog.text
    proxy.close()


@pytest.mark.parametrize("delivered", [False, True])
def test_a_commit_that_the_server_dies_of_is_looked_up_whatever_the_error(site, proxy, load, delivered):
    proxy.at_commit(delivered=delivered, panic="53100")
    run = Client(proxy.url, schema=site.schema).start(load.held, 1)
    assert proxy.struck.is_set()
    site.worker(load.app, proxy.url, lease="1h")
    load.begun(run)
    proxy.at_commit(delivered=delivered, panic="58030")
    load.gate.set()
    assert (run.result(PATIENCE), site.client.start("quick", 2).result(PATIENCE)) == (1, 2)
    assert [(a.outcome, a.late_outcome) for a in run.attempts()] == [("succeeded", None)]


@pytest.mark.parametrize("receiver", [threading.main_thread, threading.current_thread])
def test_a_call_that_a_signal_interrupts_ends_at_once_and_leaves_the_client_usable(site, proxy, load, receiver):
    """The system may give a signal to any thread. Then no system call of the main thread is interrupted."""

    def interrupt():
        proxy.stalled.wait(PATIENCE)
        time.sleep(0.2)  # so that the caller has most likely begun to wait
        signal.pthread_kill(receiver().ident, signal.SIGUSR1)

    client = Client(proxy.url, schema=site.schema, pool_size=1)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    proxy.stall_at(WORDS.encode())
    watcher = threading.Timer(PATIENCE / 2, proxy.heal)
    watcher.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            client.start_many(load.quick, [LARGE] * 2)
        assert watcher.is_alive(), "it went on waiting for the database"
    finally:
        watcher.cancel()
        signal.signal(signal.SIGUSR1, before)
    proxy.heal()
    assert [client.start(load.quick, 1).id] == [run.id for run in client.runs()]


def is_ended_by_a_signal_to_another_thread(wait, release):
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    released = threading.Event()
    watcher = threading.Timer(PATIENCE / 2, lambda: (released.set(), release()))
    watcher.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)).start()
            wait()
    finally:
        watcher.cancel()
        signal.signal(signal.SIGUSR1, before)
    return not released.is_set()


def test_a_signal_ends_the_wait_for_a_result(client, load):
    run = client.start(load.quick, 1)
    assert is_ended_by_a_signal_to_another_thread(run.result, run.cancel)
    assert run.info().status != "cancelled"


def test_a_signal_ends_the_wait_for_a_free_connection(site):
    database = Database(find_address(site.url), 1)
    with ExitStack() as holder:
        holder.enter_context(database.session())
        assert is_ended_by_a_signal_to_another_thread(lambda: database.read(lambda _: None), holder.close)
    assert database.read(lambda session: session.execute("SELECT 1")) == [(1,)]


def test_a_worker_and_a_client_outlive_a_migration_that_changes_a_columns_type(site, client, load):
    """Postgres refuses a prepared statement whose result would change its type."""
    site.worker(load.app, lease="1h")
    for n in range(3):
        assert client.start("quick", n).result(PATIENCE) == n
    [(view,)] = site.sql("SELECT pg_get_viewdef('all_runs')")
    site.sql(
        "DROP FUNCTION runs_as_of; DROP VIEW approvals, runs, all_runs CASCADE;"
        f"ALTER TABLE run_states ALTER seq TYPE bigint; CREATE VIEW all_runs AS {view}"
    )
    run = client.start("quick", 3)
    assert (run.result(PATIENCE), outcomes(run)) == (3, [("echo", "succeeded")])


def test_the_servers_way_of_writing_dates_and_bytes_changes_nothing(site, proxy, load):
    settings = "DateStyle=German IntervalStyle=sql_standard TimeZone=Asia/Kathmandu bytea_output=escape"
    url = f"{proxy.url}&options=" + "".join(f"-c{each.replace('=', '%3D')}%20" for each in settings.split())
    client = Client(url, schema=site.schema)
    site.worker(load.app, url)
    (run,) = runs = client.start_many("quick", [1])
    assert results(runs) == [1]
    assert (run.info(), run.history()) == (site.client.run(run.id).info(), site.client.run(run.id).history())
    assert len(client.runs(since=timedelta(hours=1))) == len(client.workers()) == 1
    for command in ("doctor", "queues", "audit"):
        assert site.cli(command, env=site.environment(url)).stderr.count("Traceback") == 0


def test_one_host_that_refuses_us_is_no_verdict_while_another_is_away(site, proxy, impatient):
    """The primary is restarting, say, and the standby has yet to get our database."""
    proxy.refuse()
    other = Proxy(site.url)
    try:
        for ports in ((proxy.port, other.port), (other.port, proxy.port)):
            hosts = f"&host=127.0.0.1,127.0.0.1&port={ports[0]},{ports[1]}&dbname=absent"
            refused = proxy.refused
            with pytest.raises(DatabaseUnavailable, match='database "absent" does not exist'):
                Client(proxy.url + hosts).runs()
            assert proxy.refused > refused + 1, "it was not tried again"
    finally:
        other.close()


def test_a_connection_does_not_keep_the_statements_that_it_needed_once(site, load, monkeypatch):
    monkeypatch.setattr("ledgerwork.store.connections.database._SECONDS_A_PLAN", 0)
    database = Database(find_address(site.url), 1)
    for n in range(250):
        with database.session() as session:
            session.begin(1000, 60_000)
            assert session.execute(Hot(f"SELECT {n}")) == [(n,)]
            session.commit()
    ((kept,),) = database.read(lambda session: session.execute("SELECT count(*) FROM pg_prepared_statements"))
    assert 0 < kept < 100
