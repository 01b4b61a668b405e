"""SIGTERM: claim nothing, drain, and hand over the rest."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from support import launcher
from support.fleet import let_pass, outcomes
from support.waiting import PATIENCE, until

APP = "support.apps.faults:app"


def test_a_draining_worker_keeps_its_leases_and_claims_nothing(site, client, stage):
    leaving = site.spawn(APP, "--lease", "1500ms", "--grace", "1m", "--poll", "50ms", name="leaving")
    run = client.start("gated", "go")
    until(stage.notes)
    leaving.send_signal(signal.SIGTERM)
    let_pass(site, 1)
    later = client.start("quick")
    staying = site.spawn(APP, "--poll", "50ms", name="staying")
    let_pass(site, 1.5)
    stage.open("go")
    assert leaving.wait(PATIENCE) == 0
    assert (run.result(PATIENCE), later.result(PATIENCE)) == (leaving.pid, staying.pid)
    assert [(a.worker, a.outcome) for a in run.attempts()] == [("leaving", "succeeded"), ("staying", "succeeded")]
    assert site.sql("SELECT name FROM workers") == [("staying",)]


def test_a_handover_waits_for_no_lease_and_uses_up_neither_retries_nor_crashes(site, client, load):
    run = client.start(load.held, 1)
    for handovers in range(4):
        worker = site.worker(load.app, lease="1h", max_crashes=1)
        until(lambda: len(load.calls) > handovers)  # noqa: B023
        site.stop(worker)
    load.gate.set()
    site.worker(load.app, max_crashes=1)
    assert run.result(PATIENCE) == 1
    assert outcomes(run) == [("hold", "released")] * 4 + [("hold", "succeeded")]


def test_a_second_signal_ends_the_grace_period(site, client, stage):
    worker = site.spawn(APP, "--grace", "1h")
    run = client.start("gated", "never")
    until(stage.notes)
    worker.send_signal(signal.SIGTERM)
    worker.send_signal(signal.SIGINT)
    assert (worker.wait(PATIENCE), outcomes(run)) == (0, [("wait", "released")])


def test_a_thread_that_a_step_left_behind_does_not_keep_the_worker_alive(site, client, stage):
    worker = site.spawn(APP, "--grace", "0s")
    run = client.start("offloading", "never")
    until(stage.notes)
    worker.send_signal(signal.SIGTERM)
    assert (worker.wait(PATIENCE / 2), outcomes(run)) == (0, [("offload", "released")])


def test_a_charge_that_is_handed_over_is_reconciled_and_not_repeated(site, client, stage, provider):
    worker = site.spawn(APP, "--grace", "0s", "--lease", "1s")
    stage.open("charge")
    run = client.start("order", 5)
    until(provider.charges)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0
    site.spawn(APP)
    assert [run.result(PATIENCE)] == provider.charges()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a signal be aimed at another process's thread.")
@pytest.mark.parametrize(
    ("command", "ready"),
    [(["worker", APP, "--poll", "1h"], "is ready"), (["metrics", "--port", "0"], "metrics are at")],
)
def test_sigterm_is_heard_whichever_thread_the_system_gives_it_to(site, command, ready):
    site.migrate()
    log = site.folder / "command.log"
    with log.open("w") as output:
        process = launcher.Process(command, env=site.environment(), cwd=site.folder, stdout=output, stderr=output)
    try:
        until(lambda: ready in log.read_text())
        time.sleep(0.5)  # so that the main thread has most likely begun to wait
        threads = Path(f"/proc/{process.pid}/task")
        other = until(lambda: max({int(each.name) for each in threads.iterdir()} - {process.pid}, default=0))
        os.kill(other, signal.SIGTERM)
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
