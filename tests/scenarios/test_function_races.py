"""Concurrency in durable functions, and `first` in both kinds of workflow."""

import asyncio
import threading
from contextlib import suppress

import pytest

from ledgerwork import Fail, InvalidWorkflow, Refused, RunFailed
from support.waiting import PATIENCE, until


def statuses(run):
    return {step.node: step.status for step in run.steps()}


@pytest.fixture(params=["function", "graph"])
def either(request, app):
    """Declares "paid or cancelled", and then a second wait for `cancelled`."""

    async def function(ctx):
        await ctx.wait_for("open")
        won = await ctx.first(paid=ctx.wait_for("paid"), cancelled=ctx.wait_for("cancelled"), late=ctx.sleep("1h"))
        return [won, await ctx.wait_for("cancelled" if won[0] != "cancelled" else "paid")]

    def graph(flow):
        opened = flow.wait_for("open")
        name, value = flow.first(
            paid=flow.wait_for("paid"), cancelled=flow.wait_for("cancelled"), late=flow.sleep("1h")
        ).after(opened)
        later = flow.branch(name, {"cancelled": lambda: flow.wait_for("paid")}, lambda: flow.wait_for("cancelled"))
        return [[name, value], later]

    declare = app.durable if request.param == "function" else app.workflow
    declare(function if request.param == "function" else graph, name="order")
    return "order"


@pytest.mark.parametrize("order", [("paid", "cancelled"), ("cancelled", "paid")])
@pytest.mark.parametrize("early", [True, False])
def test_the_signal_that_was_sent_first_wins_and_the_other_stays_for_a_later_wait(app, harness, either, order, early):
    world = harness(app)
    run = world.client.start(either)
    if not early:
        run.signal("open")
        world.drain()
    for name in order:
        run.signal(name, name.upper())
    run.signal("open") if early else None
    assert run.result("1m") == [[order[0], order[0].upper()], order[1].upper()]
    assert statuses(run)["sleep"] == "cancelled"


def test_a_timer_that_was_due_wins_although_no_worker_had_recorded_it(app, harness, either):
    world = harness(app)
    run = world.client.start(either)
    run.signal("open")
    world.drain()
    world.outage("2h")
    run.signal("cancelled", 1)
    assert run.result("1m") == [["late", None], 1]


@pytest.mark.parametrize("kind", ["function", "graph"])
def test_an_approval_that_loses_is_withdrawn(app, world, kind):
    async def function(ctx):
        return await ctx.first(approved=ctx.approval("Ship?"), cancelled=ctx.wait_for("cancel"))

    def graph(flow):
        return flow.first(approved=flow.approval("Ship?"), cancelled=flow.wait_for("cancel"))

    app.durable(function), app.workflow(graph)
    run = world.serve(app).start(kind)
    world.grant("admin", "ada")
    world.asks("approval")
    run.signal("cancel", "why")
    with pytest.raises(Refused, match="withdrawn"):
        world.client_as("ada").run(run.id).approve("approval")
    assert run.result(PATIENCE) == ["cancelled", "why"]
    assert not world.client.inbox()


@pytest.mark.parametrize("kind", ["function", "graph", "timeout"])
def test_an_effect_that_is_under_way_cannot_lose_and_the_signal_is_kept(app, site, kind):
    began, release = threading.Event(), threading.Event()

    @app.step(effect="once")
    def pay():
        began.set()
        release.wait(PATIENCE)
        return "receipt"

    async def function(ctx):
        return [await ctx.first(paid=ctx.step(pay), stopped=ctx.wait_for("stop")), await ctx.wait_for("stop")]

    async def timeout(ctx):
        async with asyncio.timeout(0.05):
            receipt = await ctx.step(pay)
        return [["paid", receipt], await ctx.wait_for("stop")]

    def graph(flow):
        won = flow.first(paid=flow.step(pay), stopped=flow.wait_for("stop"))
        return [won, flow.wait_for("stop").after(won)]

    app.durable(function), app.durable(timeout), app.workflow(graph)
    site.worker(app)
    run = site.client.start(kind)
    assert began.wait(PATIENCE)
    run.signal("stop", "please")
    until(lambda: any(event.type == "step.called_off" for event in run.history()))
    release.set()
    assert run.result(PATIENCE) == [["paid", "receipt"], "please"]


@pytest.mark.parametrize("plain", [True, False])
def test_a_slow_call_without_an_effect_is_cancelled_when_it_loses(app, site, plain):
    began, cancelled = threading.Event(), threading.Event()

    async def think():
        began.set()
        try:
            await asyncio.sleep(PATIENCE)
        finally:
            cancelled.set()

    slow = think if plain else app.step(think)

    @app.durable
    async def race(ctx):
        return await ctx.first(thought=ctx.step(slow), stopped=ctx.wait_for("stop"))

    site.worker(app)
    run = site.client.start("race")
    assert began.wait(PATIENCE)
    run.signal("stop")
    assert run.result(PATIENCE) == ["stopped", None]
    assert cancelled.wait(PATIENCE)


def test_a_child_that_loses_is_cancelled_and_undone(app, world, shop):
    @app.durable
    async def child(ctx):
        await ctx.step(shop.book, item="a")
        await ctx.wait_for("never")

    @app.durable
    async def parent(ctx):
        return (await ctx.first(done=ctx.call(child), stopped=ctx.wait_for("stop")))[0], shop.done[:]

    run = world.serve(app).start("parent")
    world.until(lambda: shop.done)
    run.signal("stop")
    assert run.result(PATIENCE) == ["stopped", ["book a", "unbook a"]]


@pytest.fixture
def child(app, shop):
    """Nothing can undo its mail. It ends when `shop.now` is set, and until then waits to be called off."""

    @app.durable
    async def child(ctx):
        await ctx.step(shop.mail, item="a")
        await ctx.step(shop.book, item="a")
        while not await ctx.step(shop.read):
            await ctx.sleep("20ms")
        return "done"

    return child


async def by_race(ctx, child):
    return (await ctx.first(done=ctx.call(child), stopped=ctx.wait_for("stop")))[1]


async def by_timeout(ctx, child):
    async def expire():
        await ctx.wait_for("stop")
        timeout.reschedule(asyncio.get_running_loop().time())

    expiring = asyncio.create_task(expire())
    try:
        async with asyncio.timeout(None) as timeout:
            return await ctx.call(child)
    except TimeoutError:
        return None
    finally:
        expiring.cancel()


async def by_cancel(ctx, child):
    """It returns while the child is still being undone."""
    tasks = [asyncio.create_task(ctx.call(child)), asyncio.create_task(ctx.wait_for("stop"))]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    pending.pop().cancel()
    return done.pop().result()


@pytest.fixture(params=[by_race, by_timeout, by_cancel])
def third_try(request, app, world, shop, child):
    """Starts a run that calls its child off twice, gets its result at the third try, and goes on to `last`."""

    @app.durable
    async def parent(ctx):
        results = []
        while "done" not in results:
            results.append(await request.param(ctx, child))
        await ctx.step(shop.last)
        return results

    def start():
        run = world.serve(app).start(parent)
        for tries in (1, 2):
            world.until(lambda tries=tries: shop.done.count("book a") == tries)
            run.signal("stop")
        world.until(lambda: shop.done.count("book a") == 3)
        shop.now = True
        return run

    return start


THREE_TRIES = ["mail a", "book a", "unbook a", "book a", "unbook a", "book a"]


def test_calling_a_child_again_that_was_called_off_repeats_no_effect_that_stands_even_in_a_fork(third_try, shop):
    shop.broken.clear()
    run = third_try()
    assert run.result(PATIENCE) == run.fork("last").result(PATIENCE) == [None, None, "done"]
    assert shop.done == [*THREE_TRIES, "last ", "last "]


def test_a_retry_goes_on_with_the_child_that_was_called_off_and_called_again(third_try, world, shop):
    world.reaches(run := third_try(), "failed")
    shop.broken.clear()
    run.retry()
    assert run.result(PATIENCE) == [None, None, "done"]
    assert shop.done == [*THREE_TRIES, "unbook a", "book a", "last "]


def test_a_retry_gives_the_last_of_several_timeouts_its_time_again_with_the_same_child(app, harness, shop, child):
    @app.durable
    async def parent(ctx):
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.call(child), 0.1)
        return [await asyncio.wait_for(ctx.call(child), 0.1), await ctx.sleep("1h")]

    run = harness(app).client.start(parent)
    with pytest.raises(RunFailed, match="TimeoutError"):
        run.result()
    shop.now = True
    run.retry()
    assert (run.result(), shop.done) == (["done", None], THREE_TRIES)


def test_a_retry_blocks_before_it_makes_a_cancelled_call_whose_second_try_has_had_its_effect(app, harness, shop):
    @app.durable(on_dead_end="block")
    async def flow(ctx):
        await ctx.first(stopped=ctx.wait_for("stop"), mailed=ctx.step(shop.mail, item="a"))
        await ctx.step(shop.mail, item="a")
        await ctx.step(shop.last)

    world = harness(app)
    run = world.client.start(flow)
    run.signal("stop")
    world.drain()
    assert shop.done == ["mail a"]
    run.retry("stop")
    world.drain()
    assert ([item.kind for item in world.client.inbox()], shop.done) == (["diverged"], ["mail a"])


def test_tasks_replay_in_the_order_on_record(app, world):
    orders = []

    @app.durable
    async def gather(ctx):
        order = []

        async def one(name):
            order.append(await ctx.wait_for(name))
            order.append(await ctx.step(str.upper, name))

        async with asyncio.TaskGroup() as group:
            group.create_task(one("a"))
            group.create_task(asyncio.wait([asyncio.ensure_future(asyncio.gather(one("b"), one("c")))]))
        orders.append(order)
        await ctx.sleep("10ms")
        return order

    run = world.serve(app).start(gather)
    for name in "cab":
        run.signal(name, name)
        world.until(lambda name=name: any(step.output == name.upper() for step in run.steps()))
    assert run.result(PATIENCE) == ["c", "C", "a", "A", "b", "B"]
    assert orders == [["c", "C", "a", "A", "b", "B"]] * 2


def test_a_wait_that_asyncio_cancels_gives_back_the_signal_that_it_took(app, harness):
    @app.durable
    async def either(ctx):
        tasks = [asyncio.create_task(ctx.wait_for(name)) for name in "ab"]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        pending.pop().cancel()
        return [done.pop().result(), await ctx.wait_for("b"), await ctx.wait_for("b")]

    world = harness(app)
    run = world.client.start(either)
    world.drain()
    for name, value in (("a", 1), ("b", 2), ("b", 3)):
        run.signal(name, value)
    assert run.result("1m") == [1, 2, 3]


def test_the_timers_of_asyncio_are_durable(app, harness):
    @app.durable
    async def patient(ctx):
        began = ctx.now()
        await asyncio.sleep(86_400)
        try:
            async with asyncio.timeout(3600):
                while True:
                    await ctx.sleep("25m")
        except TimeoutError:
            return (ctx.now() - began).total_seconds()

    assert harness(app).client.start(patient).result() == 90_000


def test_a_wide_gather_keeps_to_the_workers_slots(app, site):
    lock, running, most = threading.Lock(), [0], [0]

    @app.step
    async def one(n: int) -> int:
        with lock:
            running[0] += 1
            most[0] = max(most[0], running[0])
        await asyncio.sleep(0.001)
        with lock:
            running[0] -= 1
        return n

    @app.durable
    async def wide(ctx):
        return sum(await asyncio.gather(*(ctx.step(one, n=n) for n in range(1100))))

    site.worker(app, concurrency=20)
    assert site.client.start(wide).result(PATIENCE) == sum(range(1100))
    assert 1 < most[0] <= 20


def test_a_function_needs_only_one_slot_for_itself_its_steps_and_its_children(app, site):
    one = app.step(lambda: 1, name="one")

    @app.durable
    async def count(ctx, depth: int):
        below = [ctx.call("count", depth=depth - 1)] if depth else []
        return sum(await asyncio.gather(ctx.step(one), ctx.step(one), *below))

    site.worker(app, concurrency=1)
    assert site.client.start(count, {"depth": 2}).result(PATIENCE) == 6


def test_a_failure_in_a_task_group_calls_off_the_other_tasks(app, world, shop):
    @app.durable
    async def group(ctx):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(ctx.approval("?"))
            tasks.create_task(ctx.step(shop.last))

    run = world.serve(app).start(group)
    assert world.reaches(run, "failed").failed_node == "last"
    assert (statuses(run)["approval"], world.client.inbox()) == ("cancelled", [])


@pytest.mark.parametrize("kind", ["function", "graph"])
def test_a_retry_and_a_fork_keep_the_winner(app, harness, shop, kind):
    async def function(ctx):
        won = await ctx.first(late=ctx.wait_for("late"), paid=ctx.wait_for("paid"))
        return [won, await ctx.step(shop.last, rate=won[0])]

    def graph(flow):
        won = flow.first(late=flow.wait_for("late"), paid=flow.wait_for("paid"))
        return [won, flow.step(shop.last, rate=won[0])]

    app.durable(function), app.workflow(graph)
    run = harness(app).client.start(kind)
    run.signal("paid", 1)
    with pytest.raises(RunFailed):
        run.result()
    run.signal("late")
    shop.broken.clear()
    run.retry()
    assert run.result() == run.fork("last").result("1m") == [["paid", 1], "paid"]


def test_the_failure_of_the_first_entrant_to_end_is_raised(app, harness):
    def refuse():
        raise Fail("no")

    step = app.step(refuse)

    @app.durable
    async def race(ctx):
        try:
            await ctx.first(tried=ctx.step(step), late=ctx.sleep("1d"))
        except Fail as error:
            return error.reason

    assert harness(app).client.start(race).result("1m") == "no"


def test_flow_first_refuses_what_cannot_enter_a_race(app):
    for entrants in (lambda flow: {}, lambda flow: {"a": 1}, lambda flow: dict.fromkeys("ab", flow.sleep(1))):
        with pytest.raises(InvalidWorkflow, match=r"flow\.first"):
            app.workflow(lambda flow, entrants=entrants: flow.first(**entrants(flow)))


def test_a_set_of_tasks_has_the_same_order_in_a_replay(app, harness, shop):
    @app.durable
    async def each(ctx):
        done, _ = await asyncio.wait([asyncio.create_task(ctx.step(lambda item: item, item)) for item in "abcdefgh"])
        for task in done:
            await ctx.step(shop.book, item=task.result())
            await ctx.sleep(1)
        return len(done)

    assert harness(app).client.start(each).result() == 8


def test_a_thread_is_refused_since_each_replay_would_repeat_its_work(app, harness):
    called = []

    @app.durable
    async def offloads(ctx):
        await asyncio.to_thread(called.append, 1)

    with pytest.raises(RunFailed, match=r"call that with ctx\.step"):
        harness(app).client.start(offloads).result()
    assert called == []
