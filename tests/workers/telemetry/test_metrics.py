"""A worker counts what is on record, once, and its health checks tell an outage from a fault of its own."""

import threading
import time
from contextlib import closing

from prometheus_client import CollectorRegistry

from ledgerwork import Retry
from ledgerwork.workers.telemetry import health
from support.fleet import Workload, results
from support.prometheus import get, parse, samples, served_at
from support.proxy import Proxy
from support.stage import Stage
from support.waiting import PATIENCE, reaches, until


def counts(registry, *names):
    return {key: value for key, value in samples(registry).items() if key[0].removeprefix("worker_") in names}


def test_attempts_and_endings_are_counted_by_outcome(site, client, app):
    registry, gate = CollectorRegistry(), threading.Event()
    divide = app.step(lambda by: 1 / by, name="divide", retry=Retry(2, 0))
    slow = app.step(lambda: gate.wait(PATIENCE), name="slow", timeout="10ms")
    app.subscriber("run.succeeded", name="mail")(lambda message: None)
    app.workflow(lambda flow: flow.step(divide, by=flow.input), name="divide")
    app.workflow(lambda flow: flow.step(slow), name="slow")
    worker = site.worker(app, metrics=registry)
    for run in [*client.start_many("divide", [0, 1, 2]), late := client.start("slow")]:
        reaches(run, "succeeded", "failed")
    assert samples(registry)["worker_abandoned_steps",] == 1
    gate.set()
    until(lambda: late.attempts()[0].late_outcome and not site.sql("SELECT 1 FROM queue"))
    site.stop(worker)
    assert counts(registry, "attempts_total", "runs_ended_total", "late_reports_total", "attempt_seconds_count") == {
        ("worker_attempts_total", "run", "failed", "divide"): 2,
        ("worker_attempts_total", "run", "succeeded", "divide"): 2,
        ("worker_attempts_total", "run", "succeeded", "mail"): 2,
        ("worker_attempts_total", "run", "timed_out", "slow"): 1,
        ("worker_attempt_seconds_count", "divide"): 4,
        ("worker_attempt_seconds_count", "mail"): 2,
        ("worker_attempt_seconds_count", "slow"): 1,
        ("worker_late_reports_total",): 1,
        ("worker_runs_ended_total", "failed", "divide"): 1,
        ("worker_runs_ended_total", "failed", "slow"): 1,
        ("worker_runs_ended_total", "succeeded", "divide"): 2,
    }


def test_an_outage_makes_a_worker_unready_but_not_dead_and_its_results_count_once(site, client):
    registry, load = CollectorRegistry(), Workload()
    with closing(Proxy(site.url)) as proxy:
        worker = site.worker(load.app, proxy.url, metrics=registry, lease="1s")
        load.begun(run := client.start("held", 1))
        proxy.at_commit(delivered=False, then=proxy.refuse)
        load.gate.set()
        assert proxy.struck.wait(PATIENCE)
        until(lambda: worker.health.why_unready() == "Its heartbeats do not reach the database.")
        now = time.monotonic()
        until(lambda: worker.health.seen_at > now, "a sign of life during the outage")
        assert (worker.health.why_dead(), samples(registry)["worker_unsaved_reports",]) == (None, 1)
        proxy.heal()
        assert results([run]) == [1]
        until(lambda: worker.health.why_unready() is None)
        site.stop(worker)
    assert counts(registry, "attempts_total") == {("worker_attempts_total", "run", "succeeded", "hold"): 1}
    assert samples(registry)["worker_failed_commits_total",] >= 1


def test_a_worker_is_dead_when_only_a_restart_helps(site, client, app, monkeypatch):
    gate = threading.Event()
    stuck = app.step(lambda: gate.wait(PATIENCE), name="stuck", timeout="10ms")
    app.workflow(lambda flow: flow.step(stuck), name="stuck")
    worker = site.worker(app, poll="10ms", lease="1s")
    monkeypatch.setattr(health, "MOST_ABANDONED", 1)
    reaches(client.start("stuck"), "failed")
    assert "1 steps have timed out and not returned" in worker.health.why_dead()

    monkeypatch.setattr(worker._heartbeat, "_thread", ended := threading.Thread())
    ended.start()
    ended.join()
    assert worker.health.why_dead() == "Its heartbeat has died."

    monkeypatch.setattr(worker.health, "_longest_batch", 0.05)
    monkeypatch.setattr(worker._slots, "expire", lambda now: gate.wait(PATIENCE))
    until(lambda: worker.health.why_dead().startswith("Its coordinator has begun no batch"))
    gate.set()


def test_the_command_serves_metrics_and_health_and_counts_a_lease_that_was_lost(site, client):
    stage, victim = Stage(site.folder), site.spawn("support.apps.faults:app", "--lease", "1s")
    run = client.start("gated", "go")
    until(stage.notes)
    victim.kill()
    heir = site.spawn("support.apps.faults:app", "--metrics-port", "0", "--grace", "1m")
    url = served_at(heir.log)
    until(lambda: len(stage.notes()) == 2, "the takeover")
    found = parse(get(f"{url}/metrics")[1])
    assert [found[f"worker_{name}",] for name in ("leases_lost_total", "running_steps", "slots")] == [1, 1, 100]
    assert [get(url + path)[0] for path in ("/healthz", "/readyz?x", "/")] == [200, 200, 404]

    heir.terminate()
    until(lambda: get(f"{url}/readyz") == (503, "It is stopping.\n"))
    assert get(f"{url}/healthz") == (200, "ok\n")
    stage.open("go")
    assert (heir.wait(PATIENCE), run.attempts()[1].outcome) == (0, "succeeded")
