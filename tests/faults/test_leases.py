"""A lease is kept by a worker that lives, and taken from one that does not."""

import asyncio
import signal
import threading

import pytest

from ledgerwork import App
from support.apps import faults
from support.fleet import kill, let_pass, outcomes, results
from support.waiting import PATIENCE, reaches, until

APP = "support.apps.faults:app"


def test_an_async_step_that_blocks_its_loop_for_three_leases_has_one_attempt(site, client, app):
    @app.step
    async def block():
        let_pass(site, 4.5)
        await asyncio.sleep(0)

    app.workflow(lambda flow: flow.step(block), name="blocking")
    for _ in range(2):
        site.worker(app, lease="1500ms", poll="50ms")
    run = client.start("blocking")
    reaches(run, "succeeded")
    assert outcomes(run) == [("block", "succeeded")]


def test_a_step_of_five_leases_survives_a_failed_heartbeat(site, client, proxy, load, caplog):
    site.worker(load.app, proxy.url, lease="1200ms")
    run = client.start("held", 1)
    load.begun(run)
    site.worker(load.app, lease="1200ms", poll="50ms")
    proxy.cut()
    let_pass(site, 6)
    load.gate.set()
    assert (run.result(PATIENCE), outcomes(run)) == (1, [("hold", "succeeded")])
    assert "A heartbeat failed" in caplog.text


def test_a_frozen_worker_that_wakes_changes_no_outcome_and_starts_nothing(site, client, stage):
    site.migrate()
    runs = client.start_many(faults.hogging, range(4))
    frozen = site.spawn(APP, "--lease", "1s")
    until(stage.notes)
    frozen.send_signal(signal.SIGSTOP)
    heir = site.spawn(APP, "--lease", "2s")
    assert results(runs) == [heir.pid] * 4
    stage.open("hog")
    frozen.send_signal(signal.SIGCONT)

    late = "SELECT late_outcome FROM attempts WHERE outcome = 'lost' AND late_outcome IS NOT NULL ORDER BY 1"
    until(lambda: len(site.sql(late)) == 4)
    assert site.sql(late) == [("not_started",)] * 3 + [("succeeded",)]
    assert sorted(note[-1] for note in stage.notes()) == ["1", "2", "2", "2", "2"]
    assert results(runs) == [heir.pid] * 4
    assert {run.info().standing for run in runs} == {"valid"}


def test_a_worker_frozen_inside_a_transaction_does_not_keep_its_runs_locked(site, client, proxy, stage):
    site.spawn(APP, "--lease", "1s", url=proxy.url)
    run = client.start("gated", "go")
    until(stage.notes)
    thaw = threading.Event()
    proxy.at_commit(delivered=False, then=lambda: (proxy.stall(), thaw.wait(PATIENCE)))
    stage.open("go")
    assert proxy.stalled.wait(PATIENCE)
    heir = site.spawn(APP, "--lease", "2s")
    assert run.result(PATIENCE) == heir.pid
    thaw.set()
    proxy.heal()
    until(lambda: run.attempts()[0].late_outcome == "succeeded")
    assert stage.notes().count(f"{run.id} note") == 1


def test_a_worker_that_restarts_under_its_old_name_takes_over_its_old_steps(site, client, stage):
    first = site.spawn(APP, "--lease", "1s", "--concurrency", "1", name="same")
    run = client.start("gated", "go")
    until(stage.notes)
    rest = client.start_many("quick", range(3))
    kill(first)
    stage.open("go")
    second = site.spawn(APP, "--lease", "2s", name="same")
    # The step has one attempt by its policy, so this was also a death on its last.
    assert results([run, *rest]) == [second.pid] * 4
    assert [(a.worker, a.cause, a.outcome) for a in run.attempts()[:2]] == [
        ("same", "start", "lost"),
        ("same", "takeover", "succeeded"),
    ]


def test_an_expired_lease_waits_for_a_worker_that_has_the_step_and_the_run_says_so(site, client, stage, load):
    first = site.spawn(APP, "--lease", "1s")
    run = client.start("gated", "go")
    until(stage.notes)
    kill(first)
    site.worker(load.app, poll="50ms")
    assert until(lambda: run.info().reason) == "No live worker has step wait@1 on the queue 'default'."
    assert client.start(load.quick, 1).result(PATIENCE) == 1
    assert outcomes(run) == [("wait", None)]
    stage.open("go")
    assert site.spawn(APP).pid == run.result(PATIENCE)


def test_a_queued_run_says_which_step_no_live_worker_has(site, client, load):
    site.worker(App())
    run = client.start(load.quick, 1)
    assert run.info().reason == "No live worker has step echo@1 on the queue 'default'."
    site.worker(load.app)
    assert (run.result(PATIENCE), run.info().reason) == (1, None)


@pytest.mark.parametrize("skew", [3600, -3600])
def test_a_clock_an_hour_off_takes_no_live_lease_and_fires_no_timer_early(site, client, stage, skew):
    flags = ("--concurrency", "1", "--poll", "50ms")
    right = site.spawn(APP, *flags)
    running = client.start("gated", "go")
    until(stage.notes)
    wrong = site.spawn(APP, *flags, env={"CLOCK_SKEW_SECONDS": str(skew)})
    napping = client.start("napping")
    reaches(napping, "waiting")
    assert results(client.start_many("quick", range(3))) == [wrong.pid] * 3
    assert site.sql("SELECT wake_at - now() BETWEEN '25 min' AND '30 min' FROM runs WHERE id = %s", napping.id)[0][0]
    stage.open("go")
    assert (running.result(PATIENCE), outcomes(napping)) == (right.pid, [("flaky", "failed")])


def test_a_step_that_kills_workers_is_run_alone_then_parked_and_its_company_finishes(site, client, stage):
    site.migrate()
    bystanders = client.start_many(faults.bystanding, range(3))
    killer = client.start(faults.crashing, 3)
    for _ in range(3):
        assert site.spawn(APP, "--lease", "1s", wait=False).wait(PATIENCE) == -signal.SIGKILL
    survivor = site.spawn(APP, "--lease", "2s")

    assert reaches(killer, "blocked").standing == "quarantined"
    assert outcomes(killer) == [("crash", "lost")] * 3
    assert results(bystanders) == [3] * 3
    last = killer.attempts()[-1]
    company = "SELECT count(*) FROM attempts WHERE worker = %s AND outcome = 'lost'"
    assert site.sql(company, last.worker) == [(1,)]
    assert [(item.kind, item.run_id) for item in client.inbox()] == [("parked", killer.id)]

    stage.open("fixed")
    killer.retry()
    assert (killer.result(PATIENCE), killer.info().standing, client.inbox()) == ("survived", "valid", [])
    assert survivor.poll() is None
