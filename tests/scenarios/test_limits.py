"""Limits, priorities and pauses mean the same on the harness and on Postgres."""

import pytest

from ledgerwork import Context, Limit, NotFound, Retry
from support.fleet import results
from support.waiting import PATIENCE


def test_each_key_is_served_in_order_even_across_retries(world, app):
    calls = []

    @app.step(limit=Limit(1, per="entry.account"), retry=Retry(2, "100ms"))
    def post(ctx: Context, entry):
        calls.append((entry["account"], entry["n"]))
        if entry["n"] == 1 and ctx.attempt == 1:
            raise RuntimeError("busy")

    app.workflow(lambda flow: flow.step(post, entry=flow.input), name="posting")
    entries = [{"account": account, "n": n} for n in range(4) for account in ("a", "b")]
    results(world.serve(app).start_many("posting", entries, ids=[f"run-{99 - i}" for i in range(8)]))
    for account in "ab":
        assert [n for key, n in calls if key == account] == [0, 1, 1, 2, 3]


def test_a_step_in_backoff_gives_its_slot_to_others(world, app):
    @app.step(limit=Limit(1), retry=Retry(2, "1h"))
    def fetch(n):
        return 1 // n

    app.workflow(lambda flow: flow.step(fetch, n=flow.input), name="fetching")
    failing, other = world.serve(app).start_many("fetching", [0, 1])
    assert other.result(PATIENCE) == 1
    assert "will be tried again" in failing.info().reason


def test_a_run_holds_its_workflows_slot_until_it_finishes(world, app):
    app.workflow(lambda flow: flow.wait_for("go"), name="sync", limit=Limit(1, per="tenant"))
    client = world.serve(app)
    first, second, third, other = client.start_many("sync", [{"tenant": t} for t in (7, "7", 7, "b")])
    for run in (first, other):
        world.until(lambda run=run: "signal" in run.info().reason)
    for run in (second, third):
        assert (run.info().status, run.steps()) == ("waiting", [])
        assert run.info().reason == "It waits for its turn under its workflow's limit of 1 at a time for each tenant."
    assert third.signal("go", "early") == "kept"
    assert second.cancel()
    assert second.info().status == "cancelled"
    first.cancel()
    assert third.result(PATIENCE) == "early"


def test_a_retried_run_waits_for_a_slot_again(world, app):
    @app.step
    def divide(ctx: Context, n):
        return 1 // (n + ctx.attempt - 1)

    app.workflow(
        lambda flow: flow.wait_for("go").after(flow.step(divide, n=flow.input)), name="one", limit=Limit(1, rate=99)
    )
    failed, holder = world.serve(app).start_many("one", [0, 1])
    world.reaches(failed, "failed")
    world.until(lambda: "signal" in (holder.info().reason or ""))
    failed.retry()
    assert failed.signal("go", 1) == "kept"
    assert "waits for its turn" in failed.info().reason
    holder.signal("go", 2)
    assert results([failed, holder]) == [1, 2]


def test_the_items_and_children_of_a_map_get_their_permits_in_order(world, app):
    seen = []
    note = app.step(lambda item: seen.append(item), name="note", limit=Limit(1))
    plain = app.step(lambda item: seen.append(item), name="plain")
    child = app.workflow(lambda flow: flow.step(plain, item=flow.input["item"]), name="child", limit=Limit(1))
    app.workflow(lambda flow: flow.map(child, over=range(12, 24)).after(flow.map(note, over=range(12))), name="all")
    world.serve(app)
    world.result("all")
    assert seen == list(range(24))


def test_no_period_has_more_starts_than_the_rate(world, app):
    @app.step(limit=Limit(rate=3, every="200ms", name="provider"), retry=Retry(2, 0))
    def flaky(ctx: Context):
        return 1 // (ctx.attempt - 1)

    steady = app.step(lambda: 1, name="steady", limit=Limit(rate=3, every="200ms", name="provider"))
    app.workflow(lambda flow: [flow.step(flaky), flow.step(steady)], name="calling")
    client = world.serve(app)
    runs = client.start_many("calling", range(4))
    assert results(runs) == [[1, 1]] * 4
    starts = sorted(attempt.started_at for run in runs for attempt in run.attempts())
    assert len(starts) == 12
    assert min((later - first).total_seconds() for first, later in zip(starts, starts[3:], strict=False)) >= 0.2


def test_an_inner_step_keeps_to_its_limit_and_suspends_its_caller_only_if_it_must_wait(world, app):
    ask = app.step(lambda n: n, name="ask", limit=Limit(rate=2, every="1s"))

    @app.step
    def agent(ctx: Context):
        return [ctx.step(f"turn-{n}", ask, n=n) for n in range(3)]

    app.workflow(lambda flow: flow.step(agent), name="talk")
    run = world.serve(app).start("talk")
    assert run.result(PATIENCE) == [0, 1, 2]
    starts = {attempt.path: attempt.started_at for attempt in run.attempts()}
    assert (starts["turn-2"] - starts["turn-0"]).total_seconds() >= 1
    assert [attempt.outcome for attempt in run.attempts() if not attempt.path].count("suspended") <= 1


def test_a_step_that_waits_for_a_business_key_leaves_the_slot_to_its_performer(world, app):
    @app.step(effect="idempotent", limit=Limit(1), retry=Retry(2, "200ms"))
    def charge(ctx: Context):
        return 1 // (ctx.attempt - 1)

    app.workflow(lambda flow: flow.step(charge).key("order-1"), name="paying")
    runs = world.serve(app).start_many("paying", range(3))
    assert results(runs) == [1, 1, 1]
    assert sum(len(run.attempts()) for run in runs) == 2


@pytest.mark.parametrize("limit", [None, Limit(1)], ids=["in the queue", "under a limit"])
def test_a_higher_priority_goes_first_and_children_inherit_it(world, app, limit):
    seen = []
    note = app.step(lambda n: seen.append(n), name="note", limit=limit)
    child = app.workflow(lambda flow: flow.step(note, n=flow.input["n"]), name="child")
    app.workflow(lambda flow: flow.call(child, n=flow.input), name="parent")
    client = world.serve(app, concurrency=1)
    client.pause(workflow="child")
    client.pause(queue="default")
    client.resume(workflow="child")
    runs = [client.start("parent", n, priority=n) for n in (0, -5, 3, 1000, 2)]
    client.resume(queue="default")
    results(runs)
    if limit:  # the step that was granted a permit while the queue stood still keeps its slot
        seen.pop(0)
    assert seen == sorted(seen, reverse=True)


@pytest.mark.parametrize("target", [{"queue": "mail"}, {"workflow": "mailing"}], ids=["queue", "workflow"])
def test_a_pause_stops_only_its_own_steps_and_is_on_record(world, app, target):
    send = app.step(lambda: "sent", name="send", queue="mail")
    other = app.step(lambda: "done", name="other")
    app.workflow(lambda flow: flow.step(send), name="mailing")
    app.workflow(lambda flow: flow.step(other), name="rest")
    client = world.serve(app)
    ((kind, name),) = target.items()
    assert [client.pause(**target, note="An incident"), client.pause(**target)] == [True, False]
    run = client.start("mailing")
    assert world.result("rest") == "done"
    assert run.attempts() == []
    assert [(p.kind, p.name, p.paused_by, p.note) for p in client.pauses()] == [(kind, name, "tester", "An incident")]
    assert [client.resume(**target), client.resume(**target)] == [True, False]
    assert (run.result(PATIENCE), client.pauses()) == ("sent", [])
    with pytest.raises(NotFound, match=f"Did you mean '{name}'"):
        client.pause(**{kind: name + "x"})


def test_a_paused_workflow_leaves_a_shared_limit_to_the_others(world, app):
    seen = []
    shared = app.step(lambda n: seen.append(n), name="shared", limit=Limit(1))
    for name in ("paused", "live"):
        app.workflow(lambda flow: flow.step(shared, n=flow.input), name=name)
    client = world.serve(app)
    client.pause(workflow="paused")
    held = client.start_many("paused", range(5))
    world.result("live", "live")
    client.resume(workflow="paused")
    results(held)
    assert seen == ["live", 0, 1, 2, 3, 4]
