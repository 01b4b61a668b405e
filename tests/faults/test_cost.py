"""Working costs what is due, whatever else the tables hold."""

import gc

import pytest

from ledgerwork import Retry
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.transaction import Transaction
from ledgerwork.ops.doctor import examine
from ledgerwork.projections.write.rows import PARTS
from ledgerwork.workers.runtime.jobs import Job
from support.fleet import let_pass, results
from support.waiting import until

SLEEPERS = 1500
TABLES = ["events", "run_states", "step_states", "attempt_states", "queue"]


def rows_read(site, workers):
    """For each table, the rows and index entries read so far. A backend reports its counts as it exits."""
    for worker in workers:
        site.stop(worker)
    site.client.close()
    site.sql("SELECT pg_stat_force_next_flush()")  # or what the test itself has read would be counted later
    others = "SELECT 1 FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND application_name = 'ledgerwork'"
    until(lambda: not site.sql(f"{others} AND (strpos(query, %s) > 0 OR query ~ '(COMMIT|ROLLBACK)$')", site.schema))
    query = """
        SELECT relname, seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid)
        FROM pg_stat_user_tables t WHERE schemaname = %s AND relname = ANY(%s)"""
    return dict(site.sql(query, site.schema, TABLES))


@pytest.mark.parametrize("analysed", [False, True], ids=["without statistics", "with statistics"])
@pytest.mark.fresh
def test_claims_batches_and_heartbeats_read_no_sleeping_rows(site, client, load, analysed):
    @load.app.step(retry=Retry(2, "1h"))
    def nap():
        raise RuntimeError

    load.app.workflow(lambda flow: flow.step(nap), name="nap")
    for table in TABLES:
        site.sql(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    worker = site.worker(load.app, lease="30s")
    client.start_many("nap", range(SLEEPERS))
    until(lambda: site.sql("SELECT count(*) FROM runs WHERE status = 'waiting'") == [(SLEEPERS,)])
    site.sql(f"VACUUM {'ANALYZE' if analysed else ''} {', '.join(TABLES)}")
    before = rows_read(site, [worker])

    worker = site.worker(load.app, lease="1s", poll="100ms")
    runs = client.start_many("held", range(10))
    load.begun(*runs)
    let_pass(site, 1)
    load.gate.set()
    assert results(runs) == list(range(10))
    read = {table: rows - before[table] for table, rows in rows_read(site, [worker]).items()}
    assert read["queue"] and max(read.values()) < SLEEPERS, read


@pytest.mark.fresh
def test_a_queue_that_was_analysed_while_nearly_empty_is_still_read_by_key(site, client, load):
    for table in TABLES:
        site.sql(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    worker = site.worker(load.app)
    results(client.start_many("quick", range(300)))
    site.stop(worker)
    client.start("quick", 0)
    site.sql(f"VACUUM ANALYZE {', '.join(TABLES)}")
    before = rows_read(site, [])["queue"]
    runs = client.start_many("quick", range(1000))
    worker = site.worker(load.app, concurrency=10)
    assert results(runs) == list(range(1000))
    assert rows_read(site, [worker])["queue"] - before < 15 * len(runs)


@pytest.mark.fresh
def test_one_huge_run_does_not_make_each_small_one_cost_as_much_to_read(site, client, load):
    one = load.app.step(lambda item: 1, name="one")
    load.app.workflow(lambda flow: flow.map(one, over=flow.input), name="huge")
    worker = site.worker(load.app)
    results([client.start("huge", [0] * 2500), *client.start_many("quick", range(100))])
    site.sql(f"ANALYZE {', '.join(TABLES)}")
    before = rows_read(site, [worker])
    assert audit(site.engine).ok
    assert len(site.sql("TABLE steps")) >= len(site.sql("TABLE attempts")) == 2600
    site.disconnect()
    read = {table: rows - before[table] for table, rows in rows_read(site, []).items()}
    assert max(read.values()) < 15 * 2600, read


def test_no_table_of_runs_parts_leaves_the_planner_to_guess_how_many_runs_it_has(site):
    told = "SELECT attrelid::regclass::text FROM pg_attribute WHERE attoptions::text ~ 'n_distinct' AND attnum > 0"
    assert {"events", *(part.table for part in PARTS)} <= {name for (name,) in site.sql(told)}


@pytest.mark.fresh
def test_claims_go_on_while_an_old_snapshot_holds_back_vacuum_and_doctor_names_it(site, client, load):
    site.worker(load.app)
    with site.connect() as old:
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM queue")
        for _ in range(4):
            assert client.start_many("quick", range(500))[-1].result(100) == 499
        until(lambda: not site.sql("TABLE queue"))
        assert old.execute("SELECT count(*) FROM runs").fetchone() == (0,)
        problems = [check for check in examine(lambda: site.engine.database, 0, 3600) if check.status == "problem"]
        assert [check for check in problems if f"pid {old.info.backend_pid} " in check.detail], problems
    assert len(set(load.calls)) == len(load.calls) == 2000


@pytest.mark.parametrize("is_async", [False, True])
def test_a_finished_runs_values_are_freed_without_the_garbage_collector(site, client, app, is_async):
    def holders():
        return sum(type(each) in (Job, Transaction) for each in gc.get_objects())

    async def echo(ctx):
        return ctx.run_id

    step = app.step(echo if is_async else lambda ctx: ctx.run_id, name="echo")
    app.workflow(lambda flow: flow.step(step), name="echo")
    site.worker(app)
    gc.collect()
    gc.disable()
    try:
        before = holders()
        for _ in range(30):
            results([client.start("echo")])
        assert holders() - before < 10  # an idle thread still has its last call
    finally:
        gc.enable()
