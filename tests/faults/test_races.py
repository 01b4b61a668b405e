"""Two parties reach for one run."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledgerwork import Client
from support.fleet import outcomes, results
from support.waiting import PATIENCE, reaches, until


def test_cancel_against_completion_has_one_ending_and_cancel_says_which(site, client, app):
    starts = [threading.Barrier(2) for _ in range(40)]

    @app.step
    def finish(n: int):
        starts[n].wait(PATIENCE)

    def cancel(n):
        starts[n].wait(PATIENCE)
        if n % 4 == 0:
            reaches(runs[n], "succeeded")
        return bool(runs[n].cancel())

    app.workflow(lambda flow: flow.step(finish, n=flow.input), name="racing")
    site.worker(app)
    runs = client.start_many("racing", range(40))
    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(cancel, range(40)))
    for run, cancelled in zip(runs, won, strict=True):
        reaches(run, "succeeded", "cancelled")
        endings = [e.type for e in run.history() if e.type in ("run.succeeded", "run.cancelled", "run.failed")]
        assert endings == ["run.cancelled" if cancelled else "run.succeeded"]


def test_a_step_that_finishes_while_its_lease_is_expired_stays_finished(site, client, load):
    site.worker(load.app, lease="1h", concurrency=1)
    run = client.start("held", 1)
    load.begun(run)
    with site.connect(autocommit=False) as holder:
        holder.execute("SELECT FROM run_states FOR UPDATE")
        site.sql("UPDATE queue SET due_at = now() - interval '1 s'")
        site.worker(load.app, poll="10ms")
        load.gate.set()
        assert client.start("quick", 2).result(PATIENCE) == 2
    # The result and the takeover now race for the run's lock. Either may win, and only one does.
    assert run.result(PATIENCE) == 1
    assert outcomes(run) in ([("hold", "succeeded")], [("hold", "lost"), ("hold", "succeeded")])
    assert [event.type for event in run.history()].count("step.succeeded") == 1


def test_a_stale_expired_lease_cannot_reopen_a_finished_step(site, client, load):
    site.worker(load.app, poll="50ms")
    run = client.start("held", 1)
    load.begun(run)
    site.sql("CREATE TABLE scanned AS TABLE queue; UPDATE scanned SET due_at = now() - interval '1 s'")
    load.gate.set()
    assert run.result(PATIENCE) == 1
    history = run.history()
    site.sql("INSERT INTO queue TABLE scanned")
    until(lambda: not site.sql("TABLE queue"))
    assert (run.history(), load.calls) == (history, [run.id])


@pytest.mark.parametrize("ids", [["one"], [f"run-{n}" for n in range(8)]], ids=["one id", "many ids"])
def test_twenty_identical_starts_at_once_make_one_run(site, load, ids):
    together, client = threading.Barrier(20), Client(site.url, schema=site.schema, pool_size=20)

    def start(n):
        order = 1 if n % 2 else -1
        together.wait(PATIENCE)
        return client.start_many(load.quick, [dict([("a", 1), ("b", 2)][::order])] * len(ids), ids[::order])

    with client, ThreadPoolExecutor(20) as pool:
        assert [sorted(run.id for run in runs) for runs in pool.map(start, range(20))] == [ids] * 20
    assert site.sql("SELECT id, seq FROM run_states ORDER BY id") == [(run_id, 1) for run_id in ids]


def test_eight_workers_with_shared_keys_never_deadlock_and_perform_each_effect_once(site, client, app, caplog):
    performed = []

    @app.step(effect="once")
    def book(seat: int):
        performed.append(seat)
        return seat

    @app.workflow
    def pair(flow):
        return [flow.step(book, seat=flow.input[n]).key(flow.input[n]) for n in range(2)]

    for _ in range(8):
        site.worker(app, concurrency=5, lease="30s", poll="100ms")
    inputs = [[n % 13, (n * 7 + 1) % 13] for n in range(100)]
    assert results(client.start_many("pair", inputs)) == inputs
    assert sorted(performed) == list(range(13))
    assert "deadlock" not in caplog.text
