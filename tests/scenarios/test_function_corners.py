"""Where the features of durable functions meet. The simulator and close reading have found each of these."""

import asyncio
from contextlib import suppress

import pytest

from ledgerwork import Budget, Fail, InvalidWorkflow, Limit, RunFailed


def fails(run):
    with pytest.raises(RunFailed):
        run.result()


@pytest.fixture
def wrapped(app, shop):
    """A step that mails its item, and then fails while `last` is broken."""

    @app.step
    def wrapped(ctx, item):
        ctx.step(shop.pure, item=item)
        ctx.step(shop.mail, item=item)
        return ctx.step(shop.last)

    return wrapped


@pytest.mark.parametrize("second", ["a", "b"])
def test_a_steps_inner_steps_are_made_anew_after_continuing_as_new(app, harness, shop, wrapped, second):
    @app.durable
    async def monthly(ctx, items: list[str]):
        await ctx.step(wrapped, item=items[0])
        if items[1:]:
            await ctx.continue_as_new(items=items[1:])

    shop.broken.clear()
    harness(app).client.start(monthly, {"items": ["a", second]}).result()
    assert shop.done == ["pure a", "mail a", "last ", f"pure {second}", f"mail {second}", "last "]


def test_a_message_is_sent_again_after_continuing_as_new(app, harness):
    heard = []
    app.subscriber("news", name="ear")(lambda payload: heard.append(payload))

    @app.step
    def announce(ctx):
        ctx.emit("news", "same")

    @app.durable
    async def monthly(ctx, left: int):
        await ctx.step(announce)
        if left:
            await ctx.continue_as_new(left=left - 1)

    world = harness(app)
    world.client.start(monthly, {"left": 1}).result()
    world.drain()
    assert heard == ["same", "same"]


def test_a_function_under_a_limit_can_be_forked(app, harness, shop):
    @app.durable(limit=Limit(1))
    async def trip(ctx):
        await ctx.step(shop.mail, item="a")
        await ctx.step(shop.last)

    fails(run := harness(app).client.start(trip))
    shop.broken.clear()
    run.fork("last").result()
    assert shop.done == ["mail a", "last "]


def test_a_retry_gives_an_asyncio_timeout_that_escaped_its_time_again(app, harness):
    @app.durable
    async def patient(ctx):
        await asyncio.sleep(60)
        async with asyncio.timeout(3600):
            return await ctx.wait_for("go")

    fails(run := harness(app).client.start(patient))
    run.retry()
    run.signal("go", 1)
    assert run.result("1s") == 1


def test_tasks_are_cancelled_in_the_same_order_in_every_replay(app, harness, shop):
    orders = set()

    @app.durable
    async def many(ctx):
        async def wait(number):
            try:
                await ctx.wait_for("never")
            finally:
                order.append(number)

        order = []
        with suppress(TimeoutError):
            async with asyncio.timeout(1), asyncio.TaskGroup() as group:
                for number in range(8):
                    group.create_task(wait(number))
        orders.add(tuple(order))
        for _ in range(5):
            await ctx.sleep(1)

    harness(app).client.start(many).result()
    assert len(orders) == 1


def test_a_retry_repeats_no_effect_of_a_call_that_fails_again_and_is_repeated(app, harness, shop, wrapped):
    @app.durable
    async def twice(ctx):
        with suppress(Fail):
            return await ctx.step(wrapped, item="a")
        return await ctx.step(wrapped, item="a")

    shop.broken.add("pure a")
    fails(run := harness(app).client.start(twice))
    shop.broken.remove("pure a")
    run.retry()
    fails(run)
    assert shop.done == ["pure a", "mail a"]


def test_a_call_that_was_undone_is_made_again_without_its_old_failures(app, harness, shop):
    caught = []

    @app.durable
    async def child(ctx):
        await ctx.step(shop.book, item="a")
        await ctx.step(shop.pure, item="a")

    @app.durable
    async def parent(ctx):
        try:
            await ctx.call(child)
        except RunFailed:
            caught.append(1)
            shop.broken.discard("pure a")
            await ctx.call(child)
        await ctx.step(shop.last)

    shop.broken.add("pure a")
    fails(run := harness(app).client.start(parent))
    shop.broken.clear()
    caught.clear()
    run.retry()
    run.result()
    assert not caught


def test_a_fork_keeps_a_childs_failure_that_the_function_went_on_from(app, harness, shop):
    @app.durable
    async def wire(ctx):
        await ctx.step(shop.mail, item="wire")

    @app.durable
    async def pay(ctx):
        try:
            await ctx.call(wire)
        except RunFailed:
            await ctx.step(shop.mail, item="card")
        await ctx.step(shop.last)

    shop.broken.add("mail wire")
    fails(run := harness(app).client.start(pay))
    shop.broken.clear()
    run.fork("last").result()
    assert shop.done == ["mail card", "last "]


def test_a_budget_stops_a_child_that_its_failed_parent_has_left_to_finish(app, harness, shop):
    @app.durable
    async def child(ctx):
        await ctx.sleep("1m")
        for number in range(10):
            await ctx.step(shop.pure, item=str(number))

    @app.durable(budget=Budget(attempts=3))
    async def parent(ctx):
        await asyncio.gather(ctx.call(child), ctx.step(shop.last))

    fails(harness(app).client.start(parent))
    assert shop.done == ["pure 0", "pure 1"]


def test_an_edge_cannot_lead_back_to_a_part_of_a_race(app, shop):
    def flow(flow):
        asked = flow.step(shop.pure)
        won = flow.first(answer=flow.wait_for("answer").after(asked), late=flow.sleep("1h"))
        return flow.step(shop.last).after(won).on_failure(to=asked)

    with pytest.raises(InvalidWorkflow, match="would run a race again without its entrant 'sleep'"):
        app.workflow(flow).graph  # noqa: B018
