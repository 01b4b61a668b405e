"""A retry or a fork of a function whose wait has a deadline does not pay again only to time out at once."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from ledgerwork import ACCEPT, Fail, Refused, RunFailed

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
