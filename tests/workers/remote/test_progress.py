"""A remote step's stages and cost."""

import pytest
from pydantic import SecretStr

from ledgerwork import Budget, Retry, RunFailed
from ledgerwork.projections.read import details
from ledgerwork.workers.runtime.registration import register

HELD = {"state": "held", "over_budget": False}


@pytest.fixture
def told(site):
    def read():
        report = site.engine.read(lambda session: details.report(session, "r"))
        return [(each.stage, each.fact) for each in report.progress], report.cost

    return read


def test_a_repeated_report_and_a_late_total_count_once_and_a_stage_may_recur(start, remote, told):
    run, one = start(Budget(cost=0.3)), remote()
    task = one.claim()
    first = {"stage": "reading", "fact": {"a": 2**70, "$lw": "secret"}, "total_cost": 0.1}
    for fields in (first, first, {"total_cost": 0.3}, {"stage": "writing", "total_cost": 0.2}, first):
        assert one.say("progress", task, **fields) == HELD
    assert told() == ([("reading", first["fact"]), ("writing", None), ("reading", first["fact"])], 0.3)
    assert (one.report("complete", task, output=1), run.result(0)) == ("in_time", 1)


def test_each_attempt_counts_from_nothing(start, remote, told):
    start(retry=Retry(max_attempts=2, backoff=0))
    one = remote()
    for verb in ("fail", "complete"):
        one.say("progress", task := one.claim(), stage="reading", total_cost=2)
        one.report(verb, task)
    assert told() == ([("reading", None)], 4)


def test_the_budget_ends_a_step_without_an_effect_whatever_its_worker_does_next(start, remote, told):
    run, one = start(Budget(cost=1), retry=Retry(max_attempts=5, backoff=0)), remote()
    task = one.claim()
    for _ in range(2):
        assert one.say("progress", task, total_cost=1.000001) == {"state": "cancelled", "over_budget": True}
    with pytest.raises(RunFailed, match="budget of cost"):
        run.result(0)
    assert one.say("heartbeat", task) == {"state": "cancelled", "renewed": False}
    assert (one.report("complete", task, output=1), run.status(), one.look()) == ("late", "failed", [])

    run.retry()
    assert one.say("progress", task := one.claim(), total_cost=1) == HELD
    assert (one.report("complete", task, output=2), run.result(0), told()[1]) == ("in_time", 2, 2.000001)


def test_a_step_with_an_effect_is_told_of_the_budget_and_left_to_finish(start, remote):
    run, one = start(Budget(cost=1), effect="once", compensate=True), remote()
    task = one.claim()
    assert one.say("progress", task, total_cost=2) == {"state": "held", "over_budget": True}
    assert one.report("complete", task, output="receipt") == "in_time"
    undo = one.claim()
    assert (undo["kind"], one.say("progress", undo, total_cost=1)["state"]) == ("compensate", "held")
    one.report("complete", undo)
    assert (run.status(), [effect.state for effect in run.effects()]) == ("failed", ["compensated"])


def test_what_a_frozen_worker_spent_counts_and_ends_no_other_attempt(start, remote, told):
    run, one, two = start(Budget(cost=3)), remote(), remote("two")
    frozen = one.claim(lease_ms=100)
    heir = two.claim(lease_ms=1000)
    assert two.say("progress", heir, total_cost=2) == HELD
    for _ in range(2):
        assert one.say("progress", frozen, stage="woke", total_cost=2) == {"state": "lost", "over_budget": True}
    assert (told(), [attempt.outcome for attempt in run.attempts()]) == (([("woke", None)], 4), ["lost", None])
    assert two.say("progress", heir, total_cost=2.5)["state"] == "cancelled"


def test_a_report_learns_of_a_cancel_and_brings_nothing_back_to_an_erased_run(start, remote, site):
    run, one = start(subject="customer-7"), remote()
    task = one.claim()
    run.cancel()
    assert one.say("progress", task, stage="Wilhelmina")["state"] == "cancelled"
    one.report("fail", task)
    assert site.client.erase("customer-7").erased == ["r"]
    assert one.say("progress", task, stage="Wilhelmina again", total_cost=1)["state"] == "reported"
    assert site.sql("SELECT 1 FROM events WHERE payload::text LIKE '%%Wilhelmina%%'") == []


def test_a_stage_quotes_no_secret(web, site, app, remote, told):
    job = app.remote("job", queue="q")
    app.workflow(name="w")(lambda flow: flow.step(job, password=flow.input))
    register(site.engine, app, take_back=True)
    site.client.start("w", SecretStr("zebrafinch"), id="r")
    one = remote()
    one.say("progress", one.claim(), stage="Signing in", fact={"as": "ann:zebrafinch"})
    assert told()[0] == [("Signing in", {"as": "ann:**********"})]


def test_a_bad_report_or_another_workers_records_nothing(start, remote, told):
    start()
    one = remote()
    task = one.claim()
    costs = [{"stage": "a", "total_cost": cost} for cost in (-1, 1e12, "1", True)]
    for fields in ({}, {"fact": 1, "total_cost": 1}, {"stage": ""}, {"stage": 1}, {"cost": 1}, *costs):
        one.say("progress", task, 422, **fields)
    remote("two").say("progress", task, 404, stage="a", total_cost=1)
    assert told() == ([], 0)
