"""A retry or a fork of a function whose wait has a deadline does not pay again only to time out at once."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from ledgerwork import Fail, Refused, RunFailed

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
