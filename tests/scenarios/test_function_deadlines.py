"""A retry or a fork of a function whose wait has a deadline does not pay again only to time out at once."""

from datetime import UTC, datetime, timedelta

import pytest

from ledgerwork import Refused, RunFailed

ONCE = ["book a", "unbook a"]


@pytest.fixture
def timed_out(app, harness, shop):
    """Starts a run that books, and then waits in vain. `between` is what it does once it has read the time."""

    @app.durable
    async def order(ctx, between: str):
        deadline = ctx.now() + timedelta(hours=1)
        if between == "effect":
            await ctx.step(shop.mail)
        elif between == "wait":
            await ctx.sleep("1m")
        elif between == "constant":
            deadline = datetime(2000, 1, 1, tzinfo=UTC)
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
    [("effect", "order", "paid"), ("wait", "order", "paid"), ("wait", "parent", "order")],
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
    run = timed_out("constant")
    run.retry()
    fails(run)
    with pytest.raises(Refused, match="has passed"):
        run.retry()
