"""A retry or a fork of a function whose wait has a deadline does not pay again only to time out at once."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from ledgerwork import ACCEPT, Fail, Refused, RunFailed, WaitTimeout

ONCE = ["book a", "unbook a"]


@pytest.fixture
def timed_out(app, harness, shop):
    """Starts a run that books, and then waits in vain. `between` is what it does once it has read the time."""
    first_deadline = {}

    @app.durable
    async def order(ctx, between: str):
        deadline = ctx.now() + timedelta(hours=1)
        if between == "effect":
            await ctx.step(shop.mail)
        elif between == "wait":
            await ctx.sleep("1m")
        elif between == "constant":
            deadline = datetime(2000, 1, 1, tzinfo=UTC)
        elif between == "coincidence":
            deadline = first_deadline.setdefault("at", deadline)
        await ctx.step(shop.book, item="a")
        await ctx.wait_for("paid", timeout=deadline)

    @app.durable
    async def parent(ctx, between: str):
        await ctx.call(order, between=between)

    def start(between="", workflow="order"):
        start.world = harness(app)
        fails(run := start.world.client.start(workflow, {"between": between}))
        return run

    return start


def fails(run):
    with pytest.raises(RunFailed, match="did not come in time"):
        run.result()


@pytest.mark.parametrize("how", ["retry", "fork"])
def test_a_deadline_that_was_counted_from_now_is_counted_again(timed_out, shop, how):
    run = timed_out()
    run = run.fork("paid") if how == "fork" else run.retry() or run
    timed_out.world.advance("59m")
    run.signal("paid")
    run.result()
    assert shop.done == [*ONCE, "book a"]


@pytest.mark.parametrize(
    ("between", "workflow", "call"),
    [
        ("constant", "order", "paid"),
        ("effect", "order", "paid"),
        ("wait", "order", "paid"),
        ("wait", "parent", "order"),
    ],
)
def test_a_deadline_that_cannot_move_refuses_a_retry_unless_that_names_the_call(
    timed_out, shop, between, workflow, call
):
    run = timed_out(between, workflow)
    for again in (run.retry, lambda: run.fork(call)):
        with pytest.raises(Refused, match=f"the deadline of '{call}' has passed"):
            again()
    run.retry(call)
    fails(run)
    assert [line for line in shop.done if "book" in line] == ONCE * 2


def test_a_deadline_that_has_not_moved_with_the_time_refuses_the_next_retry(timed_out):
    run = timed_out("coincidence")
    run.retry()
    fails(run)
    with pytest.raises(Refused, match="has passed"):
        run.retry()


@pytest.mark.parametrize("timer", ["a duration", "a deadline", "asyncio.sleep", "asyncio.timeout"])
def test_a_retry_runs_a_race_again_that_a_sleep_has_just_won(app, harness, shop, timer):
    async def in_time(ctx):
        if timer == "asyncio.timeout":
            try:
                return await asyncio.wait_for(ctx.wait_for("paid"), 3600)
            except TimeoutError:
                return None
        until = ctx.now() + timedelta(hours=1) if timer == "a deadline" else "1h"
        late = asyncio.sleep(3600) if timer == "asyncio.sleep" else ctx.sleep(until)
        return (await ctx.first(paid=ctx.wait_for("paid"), late=late))[1]

    @app.durable
    async def order(ctx):
        await ctx.step(shop.book, item="a")
        if not await in_time(ctx):
            raise Fail("It did not come in time.")

    world = harness(app)
    fails(run := world.client.start(order))
    run.retry()
    world.advance("59m")
    run.signal("paid", True)
    run.result()
    assert shop.done == [*ONCE, "book a"]


def test_a_race_against_a_deadline_that_cannot_move_refuses_a_retry(app, harness, shop):
    @app.durable
    async def order(ctx):
        await ctx.step(shop.book, item="a")
        await ctx.first(paid=ctx.wait_for("paid"), late=ctx.sleep(datetime(2000, 1, 1, tzinfo=UTC)))
        raise Fail("It did not come in time.")

    fails(run := harness(app).client.start(order))
    with pytest.raises(Refused, match="the deadline of 'sleep' has passed"):
        run.retry()


def test_a_deadline_that_has_passed_since_another_call_failed_refuses_a_retry(app, harness, shop):
    async def ship(ctx):
        await ctx.sleep("1m")
        await ctx.step(shop.last)

    @app.durable
    async def order(ctx):
        deadline = ctx.now() + timedelta(hours=1)
        await ctx.step(shop.book, item="a")
        return await ctx.first(shipped=ship(ctx), late=ctx.sleep(deadline))

    world = harness(app)
    run = world.client.start(order)
    world.advance("10m")
    run.retry()
    world.advance("2h")
    with pytest.raises(Refused, match="the deadline of 'sleep_2' has passed"):
        run.retry()
    run.retry("sleep_2")
    assert run.result() == ("late", None)


def go_again(world, shop, workflow, how):
    run = world.client.start(workflow)
    world.advance("2h")
    run.signal("stop")
    with pytest.raises(RunFailed, match="refused"):
        run.result()
    shop.broken.clear()
    run = run.fork("last") if how == "fork" else run.retry() or run
    world.drain()
    return run


@pytest.mark.parametrize("how", ["retry", "fork"])
@pytest.mark.parametrize("where", ["a step", "a child"])
def test_a_timeout_around_an_undone_effect_gets_its_whole_time_again(app, harness, shop, how, where):
    child = app.workflow(lambda flow: flow.step(shop.book, item="a"), name="child")

    @app.durable
    async def order(ctx):
        with suppress(TimeoutError):
            async with asyncio.timeout(3600):
                await (ctx.call(child) if where == "a child" else ctx.step(shop.book, item="a"))
                await ctx.wait_for("note")
        await ctx.wait_for("stop")
        await ctx.step(shop.last)

    go_again(harness(app), shop, order, how).result()
    assert shop.done == [*ONCE, "book a", "last "]


@pytest.mark.parametrize("how", ["retry", "fork"])
def test_a_kept_signal_does_not_call_off_an_undone_effect_unless_a_person_accepts_that(app, harness, shop, how):
    async def bill(ctx):
        await ctx.step(shop.book, item="a")
        await ctx.wait_for("never")

    @app.durable
    async def order(ctx):
        billing = asyncio.create_task(bill(ctx))
        await ctx.wait_for("stop")
        billing.cancel()
        await ctx.step(shop.last)

    run = go_again(harness(app), shop, order, how)
    assert (run.status(), shop.done) == ("blocked", ONCE)
    assert "would call off 'book' before that could be made again" in run.status().reason
    run.resolve("order", ACCEPT)
    run.result()
    assert shop.done == [*ONCE, "last "]


@pytest.fixture
def gave_up(app, harness, shop):
    """Starts a run that books, waits in vain in one of these ways, makes the call `then`, and raises."""

    async def caught(ctx):
        with suppress(WaitTimeout):
            return await ctx.wait_for("paid", timeout="1h")

    async def rounds(ctx):
        for _ in range(4):
            with suppress(WaitTimeout):
                return await ctx.wait_for("paid", timeout="15m")
        return None

    async def asyncio_timeout(ctx):
        with suppress(TimeoutError):
            return await asyncio.wait_for(ctx.wait_for("paid"), 3600)

    async def asyncio_wait(ctx):
        return (await asyncio.wait([asyncio.create_task(ctx.wait_for("paid"))], timeout=3600))[0]

    async def race(ctx):
        return (await ctx.first(paid=ctx.wait_for("paid"), late=ctx.sleep("1h")))[1]

    async def counted_polls(ctx):
        for _ in range(5):
            if await ctx.step(shop.read):
                return True
            await ctx.sleep("15m")
        return False

    async def clock(ctx, deadline):
        while not await ctx.step("read", lambda: shop.now):
            if ctx.now() > deadline:
                return False
            await ctx.sleep("15m")
        return True

    async def answer(ctx):
        return await ctx.wait_for("paid")

    ways = {
        each.__name__: each for each in (caught, rounds, asyncio_timeout, asyncio_wait, race, counted_polls, answer)
    }

    @app.durable
    async def wait(ctx, way: str, then: str, error: str, books: bool = False):
        deadline = ctx.now() + timedelta(hours=1)
        if books:
            await ctx.step(shop.book, item="a")
        if not await (clock(ctx, deadline) if way == "clock" else ways[way](ctx)) and not start.is_mended:
            if then:
                await ctx.step(getattr(shop, then))
            raise (Fail if error == "Fail" else RuntimeError)("It did not come in time.")

    @app.durable
    async def parent(ctx, way: str, then: str, error: str):
        await ctx.step(shop.book, item="a")
        await ctx.call(wait, way=way, then=then, error=error)

    def start(way, then="", error="Fail", *, in_child=False):
        start.world, input = harness(app), {"way": way, "then": then, "error": error}
        run = start.world.client.start(*((parent, input) if in_child else (wait, input | {"books": True})))
        if way == "answer":
            run.signal("paid", False)
        fails(run)
        return run

    start.is_mended = False
    return start


def is_paid_late(run, world, shop):
    world.advance("50m")
    shop.now = True
    run.signal("paid", True)
    run.result()
    assert [line for line in shop.done if "book" in line][-3:] == [*ONCE, "book a"]


@pytest.mark.parametrize("way", ["caught", "rounds", "asyncio_timeout", "asyncio_wait", "race", "counted_polls"])
@pytest.mark.parametrize(
    ("then", "error", "in_child"), [("", "Fail", False), ("pure", "other", False), ("pure", "Fail", True)]
)
def test_a_retry_waits_again_for_what_the_function_gave_up_on(gave_up, shop, way, then, error, in_child):
    run = gave_up(way, then, error, in_child=in_child)
    run.retry()
    fails(run)
    run.retry()
    if in_child:
        [run_of_wait] = gave_up.world.client.runs(workflow="wait")
        run.signal = gave_up.world.client.run(run_of_wait.id).signal
    is_paid_late(run, gave_up.world, shop)


@pytest.mark.parametrize("then", ["", "pure"])
def test_a_function_that_polled_the_clock_is_retried_only_by_naming_its_sleep(gave_up, shop, then):
    run = gave_up("clock", then)
    for again in (run.retry, lambda: run.fork("sleep_5")):
        with pytest.raises(Refused, match=r"it polled ctx.now\(\) around 'sleep_5'"):
            again()
    run.retry("sleep_5")
    is_paid_late(run, gave_up.world, shop)


def test_a_function_that_failed_on_an_answer_is_retried_only_by_asking_again(gave_up, shop):
    run = gave_up("answer", "pure")
    with pytest.raises(Refused, match="it gave up after 'paid', whose result is kept"):
        run.retry()
    run.retry("paid")
    is_paid_late(run, gave_up.world, shop)


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("way", ["caught", "asyncio_wait", "clock"])
def test_a_timeout_that_an_effect_has_answered_refuses_a_retry(gave_up, shop, way, in_child):
    run = gave_up(way, "mail", "other", in_child=in_child)
    with pytest.raises(Refused, match="whose result is kept"):
        run.retry()
    assert shop.done == ["book a", "mail ", "unbook a"]


@pytest.mark.parametrize("way", ["caught", "clock", "answer"])
def test_naming_the_function_retries_new_code_with_the_timeouts_that_it_had(gave_up, shop, way):
    run = gave_up(way)
    gave_up.is_mended = True
    run.retry("wait")
    run.result()
    assert shop.done == [*ONCE, "book a"]
