"""`ctx.set_state`, `run.state` and `run.wait`."""

import asyncio
import threading
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

import pytest
from pydantic import SecretStr

from ledgerwork import Context, Fail, Flake, InvalidValue, NoAnswer, ResultTimeout, Retry, RunCancelled, RunFailed
from support.waiting import PATIENCE, until


def sets(run):
    return [(event.data["name"], event.payload) for event in run.history() if event.type == "state.set"]


@pytest.mark.parametrize("style", ["async", "sync"])
def test_state_is_read_while_the_run_waits_and_after_it_has_ended(world, app, style):
    async def on_the_loop(ctx: Context):
        ctx.set_state("stage", "open")
        ctx.set_state("total", Decimal("9.90"))
        await ctx.wait_for("close")
        ctx.set_state("stage", "closed")

    def on_a_thread(ctx: Context):
        ctx.set_state("stage", "open")
        ctx.set_state("total", Decimal("9.90"))
        ctx.wait_for("close")
        ctx.set_state("stage", "closed")

    cart = app.durable(on_the_loop if style == "async" else on_a_thread, name="cart")
    run = world.serve(app).start(cart)
    assert run.state("stage", PATIENCE) == "open"
    assert run.state("total", PATIENCE) == "9.90"
    run.signal("close")
    run.result(PATIENCE)
    assert run.state("stage", 0) == "closed"
    assert run.states() == {"stage": "closed", "total": "9.90"}


def test_a_step_of_a_graph_sets_state_and_it_stays_when_the_step_fails(world, app):
    @app.step
    def pack(ctx: Context):
        ctx.set_state("when", datetime(2030, 1, 2, tzinfo=UTC))
        ctx.set_state("nothing", None)
        raise Fail("no box")

    run = world.serve(app).start(app.workflow(lambda flow: flow.step(pack), name="ship"))
    world.reaches(run, "failed")
    assert run.states() == {"nothing": None, "when": "2030-01-02T00:00:00Z"}
    assert run.state("nothing", 0) is None
    with pytest.raises(RunFailed, match="no box"):
        run.state("tracking", PATIENCE)


def test_waiting_for_state_ends_with_the_run_or_the_timeout(world, app):
    @app.durable
    async def quiet(ctx: Context):
        await ctx.wait_for("go")

    client = world.serve(app)
    first, second = client.start(quiet), client.start(quiet)
    world.reaches(first, "waiting")
    with pytest.raises(ResultTimeout, match=r"is waiting.* It has yet to set the state 'url'"):
        first.state("url", 0.01)
    first.signal("go")
    with pytest.raises(NoAnswer, match="has succeeded, and did not set the state 'url'"):
        first.state("url", PATIENCE)
    second.cancel()
    with pytest.raises(RunCancelled):
        second.state("url", PATIENCE)
    with pytest.raises(InvalidValue, match="A state's name"):
        first.state("")


def test_a_replay_never_shows_an_old_value_again(world, app):
    @app.step
    def mark(ctx: Context):
        ctx.set_state("by", "step")

    @app.durable
    async def counter(ctx: Context):
        ctx.set_state("by", "function")
        await ctx.step(mark)
        for number in range(3):
            ctx.set_state("count", number)
            await ctx.wait_for("more")

    run = world.serve(app).start(counter)
    for number in range(3):
        world.until(lambda number=number: run.states().get("count") == number)
        world.restart(app)
        run.signal("more")
    run.result(PATIENCE)
    assert sets(run) == [("by", "function"), ("by", "step"), ("count", 0), ("count", 1), ("count", 2)]


def test_a_retry_that_takes_another_path_replaces_the_value(world, app, shop):
    @app.durable
    async def order(ctx: Context):
        ctx.set_state("stage", "begun")
        try:
            await ctx.step(shop.last)
        except Fail:
            ctx.set_state("stage", "refused")
            raise
        ctx.set_state("stage", "done")

    run = world.serve(app).start(order)
    world.reaches(run, "failed")
    assert run.states() == {"stage": "refused"}
    shop.broken.clear()
    run.retry()
    run.result(PATIENCE)
    assert run.states() == {"stage": "done"}


def test_a_retry_sets_state_again_after_the_effect_that_it_performs_again(world, app, shop):
    seen = []

    @app.step(effect="once")
    def charge():
        seen.append(run.states())

    charge.compensate(lambda ctx: ctx.set_state("payment", "refunded"))
    link = app.step(lambda ctx: ctx.set_state("link", "ready"), name="link")

    @app.durable
    async def order(ctx: Context):
        await ctx.wait_for("go")
        ctx.set_state("payment", "charging")
        await ctx.step(charge)
        ctx.set_state("payment", "paid")
        ctx.set_state("link", "pending")
        await ctx.step(link)
        await ctx.step(shop.last)

    run = world.serve(app).start(order)
    run.signal("go")
    world.reaches(run, "failed")
    assert run.states() == {"payment": "refunded", "link": "ready"}
    shop.broken.clear()
    run.retry()
    run.result(PATIENCE)
    assert ([each["payment"] for each in seen], run.states()) == (
        ["charging"] * 2,
        {"payment": "paid", "link": "ready"},
    )


def test_new_code_that_sets_an_early_value_does_not_replace_a_later_one_of_a_step(world, app):
    early, link = [], app.step(lambda ctx: ctx.set_state("status", "ready"), name="link")

    @app.durable
    async def order(ctx: Context):
        for value in early:
            ctx.set_state("status", value)
        await ctx.step(link)
        while True:
            await (await ctx.receive("ping")).reply()

    run = world.serve(app).start(order)
    for early[:] in (["starting"], ["Starting..."], ["queued", "starting"], []):
        run.request("ping", timeout=PATIENCE)
        assert run.states() == {"status": "ready"}
        world.restart(app)


def test_a_function_that_runs_ahead_of_a_step_s_commit_still_sets_its_value_back(world, app):
    work = app.step(lambda ctx: ctx.set_state("status", "busy"), name="work")

    @app.durable
    async def loop(ctx: Context):
        ctx.set_state("status", "idle")
        for _ in range(3):
            await ctx.step(work)
            ctx.set_state("status", "idle")

    run = world.serve(app).start(loop)
    run.result(PATIENCE)
    assert [value for _, value in sets(run)] == ["idle", *["busy", "idle"] * 3]


@pytest.mark.parametrize("kind", ["function", "graph"])
def test_a_fork_has_the_values_of_what_it_keeps_even_if_a_later_step_had_replaced_them(world, app, kind):
    link = app.step(lambda ctx: ctx.set_state("link", "ready"), name="link")
    spoil = app.step(lambda ctx: ctx.set_state("link", "spoilt") if ctx.run_id == "old" else None, name="spoil")

    async def function(ctx: Context):
        ctx.set_state("link", "pending")
        await ctx.step(link)
        await ctx.step("title", lambda: ctx.set_state("title", "Cart"))
        await ctx.step(spoil)

    app.durable(function)
    app.workflow(lambda flow: flow.step(spoil).after(flow.step(link)), name="graph")
    run, others = world.serve(app).start(kind, id="old"), {"title": "Cart"} if kind == "function" else {}
    run.result(PATIENCE)
    for _ in range(2):
        (run := run.fork("spoil")).result(PATIENCE)
        assert run.states() == {"link": "ready"} | others


def test_a_try_that_has_timed_out_sets_and_writes_nothing(world, app):
    tries, second_has_written, first_has_ended = count(1), threading.Event(), threading.Event()

    @app.durable
    async def answer(ctx: Context):
        def generate():
            if (number := next(tries)) == 1:
                second_has_written.wait(PATIENCE)
            ctx.set_state("answer", number)
            ctx.stream("out").write(number)
            (first_has_ended if number == 1 else second_has_written).set()
            first_has_ended.wait(PATIENCE)

        await ctx.with_options(timeout="500ms", retry=Retry(max_attempts=9, backoff=0)).step(generate)

    run = world.serve(app).start(answer)
    assert 1 not in [*(chunk.value for chunk in run.stream("out", timeout=PATIENCE)), run.state("answer")]


def test_state_outlives_continue_as_new_and_a_fork_has_what_it_keeps(world, app):
    @app.step
    def note(ctx: Context, name: str):
        ctx.set_state(name, ctx.run_id)

    @app.durable
    async def life(ctx: Context, visit: int = 1):
        ctx.set_state(f"visit-{visit}", True)
        if visit == 1:
            await ctx.continue_as_new(visit=2)
        await ctx.step("kept", note, name="kept")
        await ctx.step("again", note, name="again")

    run = world.serve(app).start(life, id="old")
    run.result(PATIENCE)
    fork = run.fork("again", id="new")
    fork.result(PATIENCE)
    assert run.states() == {"visit-1": True, "visit-2": True, "kept": "old", "again": "old"}
    assert fork.states() == {"visit-1": True, "visit-2": True, "kept": "old", "again": "new"}


def test_a_plain_callable_sets_state_and_a_secret_stays_masked_in_the_history(world, app):
    @app.durable
    async def login(ctx: Context):
        await ctx.step(lambda: ctx.set_state("key", SecretStr("hunter2")))

    run = world.serve(app).start(login)
    run.result(PATIENCE)
    assert run.state("key", 0).get_secret_value() == "hunter2"
    assert "hunter2" not in repr(run.history())


def test_a_value_that_cannot_be_stored_fails_at_its_line(world, app):
    @app.durable
    async def odd(ctx: Context):
        ctx.set_state("lock", object())

    with pytest.raises(RunFailed, match=r"value .*object"):
        world.serve(app).start(odd).result(PATIENCE)


def test_wait_returns_for_a_blocked_run_and_for_every_ending(world, app, shop):
    @app.step(effect="once")
    def pay():
        raise TimeoutError

    app.workflow(lambda flow: flow.step(pay), name="unsure")
    app.workflow(lambda flow: flow.step(shop.last), name="bad")
    app.workflow(lambda flow: flow.step(shop.pure), name="good")
    app.workflow(lambda flow: flow.wait_for("never"), name="slow")
    client = world.serve(app)
    blocked = client.start("unsure").wait(PATIENCE)
    assert blocked == "blocked"
    assert "pay" in blocked.reason
    assert [client.start(name).wait(PATIENCE) for name in ("bad", "good")] == ["failed", "succeeded"]
    with pytest.raises(ResultTimeout):
        client.start("slow").wait(0.05)


def test_a_step_under_a_unit_test_shows_what_it_set_and_wrote():
    ctx = Context()
    ctx.set_state("stage", "open")
    ctx.stream("log").write("one")
    assert (ctx.states, ctx.chunks) == ({"stage": "open"}, {"log": ["one"]})


@pytest.mark.parametrize("inner", ["app step", "nested plain call"])
def test_a_step_s_replay_does_not_replace_what_its_inner_step_has_set(world, app, shop, inner):
    flakes = [Flake("busy")]
    ship = app.step(lambda ctx: ctx.set_state("stage", "shipped"), name="ship")

    @app.step
    def deliver(ctx: Context):
        ctx.set_state("stage", "packing")
        ctx.set_state("note", "none")
        if inner == "app step":
            ctx.step(ship)
        else:
            ctx.step("ship", lambda: ctx.step("label", lambda: ctx.set_state("stage", "shipped")))
        ctx.step("weigh", lambda: 1)
        if flakes:
            raise flakes.pop()
        try:
            ctx.step(shop.last)
        except Fail:
            ctx.set_state("note", "refused")
            raise

    app.workflow(lambda flow: flow.step(deliver), name="flow")
    run = world.serve(app).start("flow")
    world.reaches(run, "failed")
    assert run.states() == {"stage": "shipped", "note": "refused"}
    shop.broken.clear()
    run.retry()
    run.result(PATIENCE)
    assert run.states() == {"stage": "shipped", "note": "none"}
    assert sets(run).count(("stage", "packing")) == 1


def test_a_function_s_retry_and_fork_have_the_values_from_within_a_step_that_they_keep(world, app, shop):
    ship = app.step(lambda ctx: ctx.set_state("stage", "shipped"), name="ship")
    deliver = app.step(lambda ctx: ctx.step(ship), name="deliver")

    @app.durable
    async def order(ctx: Context):
        ctx.set_state("stage", "new")
        await ctx.step(deliver)
        await ctx.step(shop.last)

    run = world.serve(app).start(order)
    world.reaches(run, "failed")
    shop.broken.clear()
    run.retry()
    for _ in range(3):
        run.result(PATIENCE)
        assert run.states() == {"stage": "shipped"}
        run = run.fork("last")


def test_a_fork_of_a_fork_has_the_values_of_a_map_and_of_a_failure_that_was_handled(world, app, shop):
    mark = app.step(lambda ctx, item: ctx.set_state(f"item-{item}", True), name="mark")

    @app.step
    def refuse(ctx: Context):
        ctx.set_state("refused", True)
        raise Fail("no")

    @app.durable
    async def handled(ctx: Context):
        with suppress(Fail):
            await ctx.step(refuse)
        await ctx.step(shop.last)

    app.workflow(lambda flow: flow.step(shop.last).after(flow.map(mark, over=[1, 2])), name="items")
    shop.broken.clear()
    client = world.serve(app)
    for workflow, expected in {"items": {"item-1": True, "item-2": True}, "handled": {"refused": True}}.items():
        run = client.start(workflow)
        for _ in range(3):
            run.result(PATIENCE)
            assert run.states() == expected
            run = run.fork("last")


def test_a_retry_and_forks_go_back_to_the_values_with_which_the_function_continued_as_new(world, app, shop):
    @app.step
    def risky(ctx: Context):
        if shop.broken or ctx.run_id == "spoilt":
            ctx.set_state("replaced", "by a step")
        if shop.broken:
            raise Fail("no")

    @app.durable
    async def life(ctx: Context, visit: int = 1):
        if visit == 1:
            ctx.set_state("replaced", "first")
            ctx.set_state("left", "first")
            await ctx.continue_as_new(visit=2)
        await ctx.step(risky)

    run, first = world.serve(app).start(life), {"replaced": "first", "left": "first"}
    world.reaches(run, "failed")
    shop.broken.clear()
    run.retry()
    run.result(PATIENCE)
    assert run.states() == first
    for name, changed in {"spoilt": {"replaced": "by a step"}, "second": {}, "third": {}}.items():
        (run := run.fork("risky", id=name)).result(PATIENCE)
        assert run.states() == first | changed


def test_a_step_s_next_attempt_sets_the_values_that_differ_ahead_of_its_recorded_calls(world, app):
    @app.step(retry=Retry(max_attempts=2, backoff=0))
    def send(ctx: Context):
        ctx.set_state("error", None)
        ctx.set_state("link", f"link-{ctx.attempt}")
        ctx.set_state("same", 1)
        ctx.step("prepare", lambda: ctx.set_state("stage", "prepared"))
        if ctx.attempt == 1:
            ctx.set_state("error", "down")
            ctx.set_state("stage", "given up")
            raise ConnectionError

    run = world.serve(app).start(app.workflow(lambda flow: flow.step(send), name="flow"))
    run.result(PATIENCE)
    assert run.states() == {"error": None, "link": "link-2", "same": 1, "stage": "prepared"}
    assert sets(run).count(("same", 1)) == 1


@pytest.mark.parametrize("setter", ["call", "function"])
@pytest.mark.parametrize("first", ["retry", "fork"])
def test_a_kept_call_does_not_bring_back_a_value_that_was_replaced_while_it_ran(site, app, shop, setter, first):
    @app.durable
    async def upload(ctx: Context):
        async def slow():
            ctx.set_state("stage", "older")
            while not may_end.is_set():
                await asyncio.sleep(0.01)

        task = asyncio.ensure_future(ctx.step(slow))
        await ctx.wait_for("go")
        if setter == "call":
            await ctx.step("scan", lambda: ctx.set_state("stage", "newer"))
        else:
            ctx.set_state("stage", "newer")
        await task
        await ctx.step(shop.last)

    may_end = threading.Event()
    with app.worker(site.url, schema=site.schema):
        run = site.client.start(upload)
        assert run.state("stage", PATIENCE) == "older"
        run.signal("go")
        until(lambda: run.state("stage") == "newer", "the newer value")
        may_end.set()
        assert run.wait(PATIENCE) == "failed"
        shop.broken.clear()
        run = run.fork("last") if first == "fork" else run.retry() or run
        for _ in range(3):
            run.result(PATIENCE)
            assert run.states() == {"stage": "newer"}
            run = run.fork("last")


@pytest.mark.parametrize("later", ["first", "second"])
def test_a_step_s_replay_keeps_the_order_of_values_from_calls_that_overlapped(world, app, shop, later):
    @app.step
    async def both(ctx: Context):
        earlier_has_set = asyncio.Event()

        async def mark(call):
            await (earlier_has_set.wait() if call == later else asyncio.sleep(0))
            ctx.set_state("by", call)
            earlier_has_set.set()

        await asyncio.gather(ctx.step(mark, call="first"), ctx.step(mark, call="second"))
        if not flakes:
            flakes.append(Flake("busy"))
            raise flakes[0]
        await ctx.step(shop.last)

    flakes = []
    run = world.serve(app).start(app.workflow(lambda flow: flow.step(both), name="flow"))
    world.reaches(run, "failed")
    assert run.states() == {"by": later}
    shop.broken.clear()
    run.retry()
    run.result(PATIENCE)
    assert run.states() == {"by": later}


@pytest.mark.parametrize("later", ["first", "second"])
def test_forks_keep_the_order_of_values_from_a_step_s_calls_that_overlapped(world, app, shop, later):
    pay, made = app.step(lambda: 1, name="pay", effect="once"), []

    @app.step
    async def both(ctx: Context):
        earlier_has_ended = asyncio.Event()

        async def mark(call):
            await (earlier_has_ended.wait() if call == later else asyncio.sleep(0))
            made.append(call)
            ctx.set_state("by", call)

        async def ask(call):
            await ctx.step(mark, call=call)
            earlier_has_ended.set()

        await asyncio.gather(ask("first"), ask("second"))
        await ctx.step(pay)
        await ctx.step(shop.last)

    @app.workflow
    def flow(flow):
        flow.step(shop.pure).named("aside")
        flow.step(both)

    run = world.serve(app).start(flow)
    for _ in range(3):
        world.reaches(run, "failed")
        assert (run.states(), len(made)) == ({"by": later}, 2)
        run = run.fork("aside")


def test_a_recorded_call_s_value_replaces_one_that_the_same_attempt_has_set_again(world, app):
    @app.step(retry=Retry(max_attempts=2, backoff=0))
    async def both(ctx: Context):
        async def check():
            if ctx.attempt == 1:
                await is_ready.wait()
                raise ConnectionError

        async def prepare():
            await ctx.step("prepare", lambda: ctx.set_state("stage", "ready"))
            is_ready.set()

        is_ready = asyncio.Event()
        ctx.set_state("stage", "pending")
        await asyncio.gather(ctx.step(check), prepare())

    run = world.serve(app).start(app.workflow(lambda flow: flow.step(both), name="flow"))
    run.result(PATIENCE)
    assert run.states() == {"stage": "ready"}
