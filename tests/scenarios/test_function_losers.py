"""What the loser of a race, or a call that is called off, leaves standing must reach a person, or not be repeated."""

import asyncio

import pytest

from ledgerwork import ACCEPT, NOT_DONE, RunFailed
from support.waiting import PATIENCE


def listed(client):
    return sorted((item.kind, item.node) for item in client.inbox())


def stop(world, workflow, when):
    run = world.client.start(workflow)
    world.until(when)
    run.signal("stop")
    return run


@pytest.mark.parametrize("answer", [ACCEPT, NOT_DONE])
def test_a_helper_that_has_paid_and_then_loses_is_in_the_inbox_and_can_be_settled(app, world, shop, answer):
    @app.durable
    async def order(ctx):
        async def buy():
            await ctx.step(shop.book, item="a")
            await ctx.wait_for("shipped")

        winner, _ = await ctx.first(bought=buy(), stopped=ctx.wait_for("stop"))
        await ctx.wait_for("end")
        return winner

    world.serve(app)
    run = stop(world, order, lambda: any("shipped" in (each.reason or "") for each in world.client.runs()))
    item = world.asks("wrong_receipt")
    assert (item.node, run.info().standing) == ("book", "partial")
    assert "lost a race" in item.reason
    run.resolve("book", answer)
    run.signal("end")
    assert (run.result(PATIENCE), run.info().standing, shop.done) == ("stopped", "valid", ["book a"])


@pytest.mark.parametrize(
    ("cleanup", "broken", "left"), [("mail", "", []), ("mail", "mail refund", ["book"]), ("read", "", ["book"])]
)
def test_a_helper_may_answer_its_cancellation_with_an_effect(app, harness, shop, cleanup, broken, left):
    @app.durable
    async def order(ctx):
        async def buy():
            await ctx.step(shop.book, item="a")
            try:
                await ctx.wait_for("shipped")
            except asyncio.CancelledError:
                await (ctx.step(shop.mail, item="refund") if cleanup == "mail" else ctx.step(shop.read))
                raise

        return (await ctx.first(bought=buy(), late=ctx.sleep("1h")))[0]

    shop.broken.add(broken)
    client = harness(app).client
    run = client.start(order)
    assert (run.result(), run.info().standing) == ("late", "partial" if left else "valid")
    assert [item.node for item in client.inbox()] == left
    assert shop.done == ["book a"] + ([] if left else ["mail refund"])


@pytest.mark.parametrize("how", ["retry", "fork"])
def test_a_retry_or_a_fork_repeats_no_effect_of_a_loser_and_lists_it_again(app, harness, shop, how):
    @app.durable(on_dead_end="block")
    async def order(ctx):
        async def buy():
            await ctx.step(shop.book, item="a")
            await ctx.step(shop.mail, item="a")
            await ctx.wait_for("shipped")

        winner, _ = await ctx.first(bought=buy(), late=ctx.sleep("1h"))
        return await ctx.step(shop.last, rate=winner)

    world = harness(app)
    run = world.client.start(order)
    world.advance("2h")
    shop.broken.clear()
    run = run.fork("last") if how == "fork" else run.retry() or run
    assert (run.result(), shop.done) == ("late", ["book a", "mail a", "last "])
    assert listed(world.client) == [("wrong_receipt", "book"), ("wrong_receipt", "mail")]


def test_what_a_failed_child_of_a_loser_has_left_is_in_the_inbox(app, harness, shop):
    child = app.workflow(lambda flow: flow.fail("no").after(flow.step(shop.mail)), name="child")

    @app.durable
    async def order(ctx):
        async def buy():
            try:
                await ctx.call(child)
            finally:
                await ctx.wait_for("shipped")

        await ctx.first(bought=buy(), late=ctx.sleep("1h"))

    client = harness(app).client
    client.start(order).result()
    assert listed(client) == [("wrong_receipt", "mail")]


def test_a_run_that_a_loser_has_started_is_in_the_inbox(app, world):
    other = app.workflow(lambda flow: flow.wait_for("never"), name="other")

    @app.durable
    async def order(ctx):
        async def begin():
            await ctx.start(other)
            await ctx.wait_for("shipped")

        await ctx.first(begun=begin(), stopped=ctx.wait_for("stop"))

    client = world.serve(app)
    run = stop(world, order, lambda: client.runs(workflow="other"))
    run.result(PATIENCE)
    assert client.runs(workflow="other")[0].id in world.asks("wrong_receipt").reason
    assert run.info().standing == "partial"
    run.resolve("other", ACCEPT)
    assert (run.info().standing, client.inbox()) == ("valid", [])


@pytest.mark.parametrize("kind", ["function", "graph"])
def test_an_effect_that_a_called_off_child_cannot_undo_is_in_the_inbox(app, world, shop, kind):
    @app.durable
    async def child(ctx):
        await ctx.step(shop.mail, item="a")
        await ctx.step(shop.book, item="a")
        await ctx.wait_for("never")

    async def function(ctx):
        async def call():
            await ctx.call(child)

        return await ctx.first(done=call(), stopped=ctx.wait_for("stop"))

    def graph(flow):
        return flow.first(done=flow.call(child), stopped=flow.wait_for("stop"))

    app.durable(function), app.workflow(graph)
    client = world.serve(app)
    run = stop(world, kind, lambda: "book a" in shop.done)
    assert (run.result(PATIENCE), run.info().standing) == (["stopped", None], "partial")
    client.run(world.asks("wrong_receipt").run_id).resolve("mail", ACCEPT)
    assert (run.info().standing, shop.done) == ("valid", ["mail a", "book a", "unbook a"])
    if kind == "function":  # a fork asks before it calls the child anew
        world.reaches(fork := run.fork("stop"), "blocked")
        assert shop.done.count("mail a") == 1
        fork.resolve("function", ACCEPT)
        world.until(lambda: shop.done.count("mail a") == 2)


@pytest.mark.parametrize("kind", ["function", "graph"])
def test_calling_that_child_again_takes_its_effect_out_of_the_inbox(app, harness, shop, kind):
    async def function(ctx):
        await ctx.step(shop.mail, item="a")
        await ctx.sleep("1h")

    def graph(flow):
        return flow.sleep("1h").after(flow.step(shop.mail, item="a"))

    @app.durable
    async def parent(ctx):
        for patience in ("1m", "1m", "2h"):
            await ctx.first(done=ctx.call(kind), late=ctx.sleep(patience))

    app.durable(function), app.workflow(graph)
    client = harness(app).client
    (run := client.start(parent)).result()
    assert (shop.done, run.info().standing, client.inbox()) == (["mail a"], "valid", [])


def test_that_childs_effect_does_not_answer_for_inputs_that_have_changed_since(app, harness, shop):
    numbers = iter("12")
    reserve = app.step(lambda: next(numbers), name="reserve")
    reserve.compensate(lambda: None)
    label = app.step(lambda item: shop.done.append(item) or item, name="label", effect="once", repeatable=True)

    @app.workflow
    def child(flow):
        labelled = flow.step(label, item=flow.step(reserve))
        flow.wait_for("go").after(labelled)
        return labelled

    @app.durable
    async def parent(ctx):
        await ctx.first(done=ctx.call(child), late=ctx.sleep("1h"))
        return await ctx.call(child)

    world = harness(app)
    world.client.start(parent)
    world.advance("2h")
    assert [(item.kind, item.node) for item in world.client.inbox()] == [("inputs_changed", "label")]
    assert shop.done == ["1"]


def test_a_call_gets_the_result_of_an_identical_one_that_could_not_be_called_off(app, harness, shop):
    child = app.workflow(lambda flow: flow.wait_for("go").after(flow.step(shop.mail, item="a")), name="child")

    @app.durable
    async def parent(ctx):
        task = asyncio.create_task(ctx.call(child))
        await ctx.wait_for("stop")
        task.cancel()
        return [await ctx.call(child), await ctx.sleep("1h")]

    world = harness(app)
    run = world.client.start(parent)
    world.drain()
    run.signal("stop")
    world.client.run(world.client.runs(workflow="child")[0].id).signal("go", "done")
    world.drain()
    assert shop.done == ["mail a"]
    assert run.result() == ["done", None]


@pytest.mark.parametrize("entrant", ["gather", "nested gather", "task", "running task", "task in a task"])
def test_the_effects_of_tasks_that_lose_are_passed_over(app, harness, shop, entrant):
    async def buy(ctx):
        await ctx.step(shop.mail)
        await ctx.wait_for("shipped")

    async def spawn(ctx):
        await asyncio.create_task(buy(ctx))

    @app.durable
    async def order(ctx):
        bought = asyncio.create_task(spawn(ctx) if entrant == "task in a task" else buy(ctx))
        if "gather" in entrant:
            bought = asyncio.gather(asyncio.gather(bought) if "nested" in entrant else bought, ctx.wait_for("never"))
        if entrant == "running task":
            await ctx.sleep("1m")
        return (await ctx.first(bought=bought, late=ctx.sleep("1h")))[0]

    client = harness(app).client
    run = client.start(order)
    assert (run.result(), run.info().standing) == ("late", "partial")
    assert [(item.kind, item.node) for item in client.inbox()] == [("wrong_receipt", "mail")]


@pytest.mark.parametrize("mistake", ["two calls", "a use of the result", "a wrapped result"])
def test_a_sync_functions_entrant_must_be_one_call(app, harness, shop, mistake):
    @app.durable
    def order(ctx):
        entrant = {
            "two calls": lambda: [ctx.step(shop.mail), ctx.wait_for("paid")][1],
            "a use of the result": lambda: ctx.wait_for("paid")["cents"],
            "a wrapped result": lambda: [ctx.wait_for("paid")],
        }
        ctx.first(late=lambda: ctx.sleep("1h"), paid=entrant[mistake])

    with pytest.raises(RunFailed, match=r"paid= of ctx\.first must make one call of ctx and return it unchanged"):
        harness(app).client.start(order).result()
    assert shop.done == []


def test_among_tasks_that_have_ended_the_earliest_wins(app, harness):
    @app.durable
    async def flow(ctx):
        slow, quick = asyncio.create_task(ctx.sleep("2m")), asyncio.create_task(ctx.sleep("1m"))
        await ctx.sleep("3m")
        return (await ctx.first(slow=slow, quick=quick))[0]

    assert harness(app).client.start(flow).result() == "quick"
