import pytest

from ledgerwork import NOT_DONE, Budget, Refused, Retry, RunFailed
from support.waiting import PATIENCE


@pytest.fixture
def paying(app):
    same = app.step(lambda value: value, name="same")

    @app.workflow
    def pay(flow):
        paid = flow.wait_for("paid", timeout=flow.input).after(flow.wait_for("go"))
        return flow.step(same, value=paid)

    return app


def test_a_sleep_holds_no_slot(world, app):
    same = app.step(lambda value: value, name="same")
    app.workflow(lambda flow: flow.step(same, value="awake").after(flow.sleep(flow.input)), name="nap")
    client = world.serve(app, concurrency=1)
    info = world.reaches(client.start("nap", "1w"), "waiting")
    assert ((info.wake_at - info.created_at).days, info.reason) == (7, "'sleep' is asleep.")
    assert world.result("nap", "50ms") == "awake"
    with pytest.raises(RunFailed, match="duration='soon' is not a duration"):
        world.result("nap", "soon")


def test_an_early_signal_is_kept_a_repeat_counts_once_and_a_late_one_needs_a_person(world, paying):
    client = world.serve(paying)
    run = client.start("pay", "1h")
    assert run.info().reason == "'go' waits for the signal 'go'."
    sent = [run.signal("paid", 1, key="a"), run.signal("paid", 2, key="a"), run.signal("go"), run.signal("go")]
    assert (sent, run.result(PATIENCE)) == (["kept", "duplicate", "delivered", "late"], 1)
    assert (run.signal("paid", 3), run.signal("paid", 1, key="a")) == ("late", "duplicate")
    assert [(item.kind, item.node) for item in client.inbox()] == [("late_signal", "go"), ("late_signal", "paid")]
    assert [event.payload for event in run.history() if event.type == "signal.repeated"] == [2]
    run.resolve("go", NOT_DONE)
    assert [item.node for item in client.inbox()] == ["paid"]


def test_a_kept_signal_that_nothing_took_goes_to_the_inbox(world, paying):
    client = world.serve(paying)
    run = client.start("pay", "1h")
    assert (run.signal("paid", 1), client.inbox()) == ("kept", [])
    run.cancel()
    assert [item.kind for item in client.inbox()] == ["late_signal"]


def test_a_wait_times_out_and_a_retry_takes_the_payment_that_came_late(world, paying):
    client = world.serve(paying)
    run = client.start("pay", "50ms")
    run.signal("go")
    with pytest.raises(RunFailed, match="timeout") as failure:
        run.result(PATIENCE)
    assert (failure.value.error["reason"], run.signal("paid", 9)) == ("timeout", "late")
    run.retry()
    assert (run.result(PATIENCE), client.inbox()) == (9, [])


def test_each_round_takes_one_signal_in_the_order_of_sending(world, app):
    app.workflow(lambda flow: flow.loop(lambda _: flow.wait_for("n"), until=lambda n: n == 3), name="count")
    run = world.serve(app).start("count")
    assert [run.signal("n", n) for n in (1, 2, 3, 4)] == ["delivered"] * 3 + ["late"]
    assert [step.output for step in run.steps() if step.node == "n"] == [1, 2, 3]


def test_an_approval_expires_and_silence_never_approves(world, app):
    app.workflow(lambda flow: flow.approval("Refund?", params={"cents": 5}, timeout=flow.input), name="ask")
    client = world.serve(app)
    client.start("ask", "1h")
    assert [(item.kind, item.who) for item in client.inbox()] == [("approval", "admin")]
    with pytest.raises(RunFailed, match="nobody decided in time"):
        world.result("ask", "50ms")


def test_a_deadline_holds_though_no_worker_has_looked(world, app):
    app.workflow(lambda flow: [flow.wait_for("bid", timeout=1), flow.approval("Sell?", timeout=1)], name="auction")
    world.serve(app)
    world.outage(0)
    bid, asked = (world.client.run(world.client_as("sam").start("auction").id) for _ in range(2))
    world.outage(1.1)
    assert bid.signal("bid", 99) == "late"
    with pytest.raises(Refused):
        asked.approve("approval")


def test_a_budget_of_attempts_ends_the_run_and_retry_grants_it_anew(world, app):
    flaky = app.step(lambda ctx: 1 // (ctx.attempt > 4), name="flaky", retry=Retry(99, 0))
    app.workflow(lambda flow: flow.step(flaky), name="flow", budget=Budget(attempts=3))
    run = world.serve(app).start("flow")
    assert (world.reaches(run, "failed").reason, len(run.attempts())) == ("It has used up its budget of 3 attempts.", 3)
    run.retry()
    assert run.result(PATIENCE) == 1


def test_a_budget_of_cost_stops_a_step_that_would_go_on_spending(world, app):
    spent = []

    @app.step
    def think(ctx, turns):
        for turn in range(turns):
            ctx.spend(0.1)
            spent.append(turn)

    app.workflow(lambda flow: flow.step(think, turns=flow.input), name="flow", budget=Budget(cost=1))
    world.serve(app)
    assert world.result("flow", 10) is None
    with pytest.raises(RunFailed, match="budget of cost"):
        world.result("flow", 10**6)
    assert spent == [*range(10)] * 2


def test_a_budget_of_time_ends_a_wait_and_its_children(world, app):
    child = app.workflow(lambda flow: flow.wait_for("never"), name="child")
    app.workflow(lambda flow: [flow.call(child), flow.sleep("1w")], name="flow", budget=Budget(time="200ms"))
    client = world.serve(app)
    with pytest.raises(RunFailed, match="budget of time"):
        world.result("flow")
    assert [run.status for run in client.runs("child")] == ["cancelled"]
