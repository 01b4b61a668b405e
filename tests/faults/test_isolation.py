"""A fault in one run does not affect the others."""

import asyncio
import threading

import pytest

from ledgerwork import NewerStream, Retry
from ledgerwork.core.events import chain
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.projections.write.rows import PARTS
from support.fleet import let_pass, outcomes, results
from support.waiting import PATIENCE, until


@pytest.mark.parametrize("table", ["runs", "steps", "attempts", "queue"])
@pytest.mark.parametrize("locked", [1, 30])
def test_locked_rows_of_running_steps_hold_up_no_other_run(site, client, load, table, locked):
    site.worker(load.app)
    stuck = client.start_many("held", range(locked))
    load.begun(*stuck)
    with site.connect(autocommit=False) as holder:
        holder.execute(f"SELECT FROM {table} FOR UPDATE")
        others = client.start_many("held", range(10))
        load.begun(*others)
        load.gate.set()
        assert results(others) == list(range(10))
        assert [client.start("quick", n).result(PATIENCE) for n in range(10)] == list(range(10))
        assert {run.status() for run in stuck} == {"running"}
    assert results(stuck) == list(range(locked))
    assert len(load.calls) == locked + 20


@pytest.mark.parametrize("table", ["runs", "steps", "queue"])
def test_locked_rows_at_the_head_of_the_queue_hold_up_no_other_run(site, client, load, table):
    stuck = client.start_many(load.quick, range(30))
    with site.connect(autocommit=False) as holder:
        holder.execute(f"SELECT FROM {table} FOR UPDATE")
        others = client.start_many(load.quick, range(10))
        site.worker(load.app, concurrency=10)
        assert results(others) == list(range(10))
        assert len(load.calls) == 10
    assert results(stuck) == list(range(30))


def test_refused_writes_hold_up_no_other_run_and_are_kept_until_they_are_taken(site, client, load, caplog):
    site.worker(load.app)
    site.sql("ALTER TABLE run_states ADD CONSTRAINT picky CHECK (output <> '\"bad\"')")
    refused, others = client.start_many("held", ["bad"] * 10), client.start_many("held", range(10))
    load.begun(*refused, *others)
    load.gate.set()
    assert results(others) == list(range(10))
    until(lambda: 'violates check constraint "picky"' in caplog.text)
    site.sql("ALTER TABLE run_states DROP CONSTRAINT picky")
    assert (results(refused), len(load.calls)) == (["bad"] * 10, 20)


def append_from_the_future(site, run):
    """What a later release would write: a well-chained event of a type that this one lacks."""
    stream, seq, previous = site.sql("SELECT 'run/' || id, seq + 1, hash FROM run_states WHERE id = %s", run.id)[0]
    link = chain._link(previous, b"", (stream, seq, 0, "run.teleported", 1, "future", "[]", "{}"))
    with site.connect(autocommit=False) as connection:
        connection.execute(
            "INSERT INTO events (stream, seq, at, type, version, actor, refs, data, hash)"
            " VALUES (%s, %s, 'epoch', 'run.teleported', 1, 'future', '[]', '{}', %s)",
            (stream, seq, link),
        )
        connection.execute("UPDATE run_states SET seq = %s, hash = %s WHERE id = %s", (seq, link, run.id))
    site.audited = False


def test_a_stream_from_a_later_release_is_left_alone(site, client, load):
    newer = client.start_many(load.quick, range(3))
    for run in newer:
        append_from_the_future(site, run)
    before = site.tables(), site.sql("SELECT * FROM queue ORDER BY run_id")
    assert sorted(rebuild(site.engine).newer) == sorted(run.id for run in newer)
    assert (site.tables(), site.sql("SELECT * FROM queue ORDER BY run_id")) == before
    site.worker(load.app, concurrency=1)
    other = client.start("quick", "other")
    assert (other.result(PATIENCE), load.calls) == ("other", [other.id])
    with pytest.raises(NewerStream, match="Upgrade Ledgerwork"):
        newer[0].cancel()
    assert {(len(run.history()), run.info().standing) for run in newer} == {(2, "valid")}


def test_a_worker_gives_up_the_lease_of_a_run_that_it_no_longer_understands(site, client, load):
    site.worker(load.app, lease="1s")
    run = client.start("held", 1)
    load.begun(run)
    append_from_the_future(site, run)
    load.gate.set()
    until(lambda: site.sql("SELECT due_at < now() - interval '1 s' FROM queue")[0][0], "the lease to lapse")
    assert outcomes(run) == [("hold", None)]


def test_a_step_runs_after_its_attempt_has_committed_and_with_no_lock_held(site, client, app):
    @app.step
    def look(ctx):
        with site.connect(autocommit=False) as connection:
            connection.execute("SET LOCAL lock_timeout = '20s'")
            connection.execute("LOCK TABLE events, run_states, queue, attempt_states")
            return connection.execute("SELECT count(*) FROM attempts").fetchone()[0]

    @app.workflow
    def twice(flow):
        first = flow.step(look)
        return [first, flow.step(look).after(first)]

    site.worker(app)
    assert client.start("twice").result(PATIENCE) == [1, 2]


@pytest.mark.parametrize(
    ("settle", "kind", "tries"), [("0s", "sync", 1), ("50ms", "sync", 1), ("50ms", "async", 1), ("50ms", "sync", 2)]
)
def test_a_reconciler_is_not_asked_while_our_own_thread_is_in_the_call(site, client, app, settle, kind, tries):
    gate, seen = threading.Event(), []

    def call(ctx):
        if ctx.attempt == 1:
            gate.wait(PATIENCE)
            seen.append("call ended")
        raise ConnectionError

    async def offload(ctx):
        await asyncio.to_thread(call, ctx)

    policy = {"effect": "once" if tries == 1 else "idempotent", "retry": Retry(tries, "10ms"), "timeout": "500ms"}
    charge = app.step(call if kind == "sync" else offload, name="charge", **policy)

    @charge.reconcile(settle=settle)
    def find():
        seen.append("asked")
        return "receipt"

    app.workflow(lambda flow: flow.step(charge), name="order")
    for _ in range(2):
        site.worker(app, lease="1500ms", poll="50ms")
    run = client.start("order")
    until(lambda: ("charge", "timed_out") in outcomes(run))
    let_pass(site, 3)
    gate.set()
    assert (run.result(PATIENCE), seen) == ("receipt", ["call ended", "asked"])


@pytest.mark.parametrize("emptying", ["TRUNCATE {}", "DELETE FROM {}"])
def test_tables_can_be_emptied_and_rebuilt_while_workers_run(site, client, app, emptying):
    calls, gate = [], threading.Semaphore(0)

    @app.step
    def add(ctx, n):
        gate.acquire(timeout=PATIENCE)
        calls.append((ctx.run_id, ctx.node))
        return n + 1

    @app.workflow
    def count(flow):
        n = flow.input
        for _ in range(5):
            n = flow.step(add, n=n)
        return n

    for _ in range(2):
        site.worker(app, concurrency=10, poll="100ms")
    runs = client.start_many("count", range(60))
    for done in (75, 150, 225):
        gate.release(75)
        until(lambda: len(calls) > done - 60)  # noqa: B023
        for table in ("run_states", *(part.table for part in PARTS)):
            site.sql(emptying.format(table))
        assert rebuild(site.engine).quarantined == []
    gate.release(75)
    assert results(runs) == list(range(5, 65))
    assert len(calls) == len(set(calls)) == 300
    assert audit(site.engine).findings == []
