"""Durable functions over time: retries, forks, new code, `continue_as_new`, budgets and limits."""

import asyncio
import random
import shlex
from contextlib import suppress
from types import SimpleNamespace

import pytest

from ledgerwork import ACCEPT, KEEP, REDO, App, Budget, Fail, Limit, Limits, Refused, RunCancelled, RunFailed
from support.waiting import PATIENCE, until


def fails(run):
    with pytest.raises(RunFailed) as caught:
        run.result(PATIENCE)
    return caught.value


def test_a_retry_redoes_what_was_undone_or_failed_and_keeps_the_rest(app, world, shop):
    @app.durable
    async def trip(ctx):
        await ctx.step(shop.pure, item="a")
        await ctx.step(shop.book, item=await ctx.wait_for("item"))
        await ctx.step(shop.mail, item=str(ctx.uuid())[:0])
        await asyncio.gather(ctx.step(shop.last), ctx.step(shop.last))

    run = world.serve(app).start(trip)
    run.signal("item", "b")
    fails(run)
    shop.broken.clear()
    run.retry()
    run.result(PATIENCE)
    assert shop.done == ["pure a", "book b", "mail ", "unbook b", "book b", "last ", "last "]


def test_a_retry_asks_again_for_an_approval_whose_effect_was_undone(app, harness, shop):
    @app.durable
    async def trip(ctx, effect: str):
        await ctx.approval("Go?")
        await ctx.step(getattr(shop, effect), item="a")
        await ctx.step(shop.last)

    world = harness(app)
    undone, standing = runs = [world.client.start(trip, {"effect": effect}) for effect in ("book", "mail")]
    world.drain()
    for run in runs:
        run.approve("approval")
        fails(run)
    shop.broken.clear()
    for run in runs:
        run.retry()
    world.drain()
    assert (undone.status(), standing.status()) == ("waiting", "succeeded")
    undone.approve("approval")
    undone.result()
    assert sorted(shop.done) == ["book a", "book a", "last ", "last ", "mail a", "unbook a"]


def test_a_retry_keeps_a_failure_that_the_function_went_on_from(app, harness, shop):
    @app.durable
    async def chat(ctx):
        try:
            first = await ctx.step(shop.last)
        except Fail:
            first = "sorry"
        try:
            await ctx.wait_for("more", timeout="1d")
        except TimeoutError:
            return first, await ctx.step(shop.last, rate="!")

    run = harness(app).client.start("chat")
    with pytest.raises(RunFailed):
        run.result()
    shop.broken.clear()
    run.retry()
    assert run.result("1m") == ["sorry", "!"]


def test_a_retry_asks_a_person_before_it_passes_the_functions_own_undoing(app, harness, shop):
    @app.durable
    async def by_hand(ctx):
        try:
            await ctx.step(shop.last)
        except Fail:
            await ctx.step(shop.mail, item="refund")
            raise

    world = harness(app)
    fails(run := world.client.start(by_hand))
    shop.broken.clear()
    run.retry()
    world.drain()
    assert (run.status(), shop.done) == ("blocked", ["mail refund"])
    run.resolve("by_hand", ACCEPT)
    run.result()
    assert shop.done == ["mail refund", "last "]


@pytest.mark.parametrize(
    ("ruling", "then"), [(KEEP, ["last "]), (REDO, ["unbook 1", "book 2", "last "]), (ACCEPT, ["book 2", "last "])]
)
def test_an_effect_that_would_get_other_inputs_is_a_conflict(app, harness, shop, ruling, then):
    @app.durable(on_dead_end="block")
    async def buy(ctx):
        await ctx.step(shop.book, item=await ctx.step(shop.read))
        await ctx.step(shop.last)

    world, shop.now = harness(app), 1
    run = world.client.start(buy)
    world.drain()
    shop.now, shop.broken = 2, set()
    run.retry("read")
    world.drain()
    assert [item.kind for item in world.client.inbox()] == ["inputs_changed"]
    run.resolve("buy", ruling)
    run.result()
    assert shop.done == ["book 1", *then]


def test_a_retry_goes_on_with_the_same_child(app, world, shop):
    @app.durable
    async def child(ctx):
        await ctx.step(shop.mail, item="once")
        await ctx.step(shop.book, item="a")

    @app.durable
    async def parent(ctx):
        await ctx.call(child)
        await ctx.step(shop.last)

    fails(run := world.serve(app).start(parent))
    shop.broken.clear()
    run.retry()
    run.result(PATIENCE)
    assert shop.done == ["mail once", "book a", "unbook a", "book a", "last "]


def test_calling_a_failed_child_again_repeats_none_of_its_effects(app, world, shop):
    @app.durable
    async def child(ctx):
        await ctx.step(shop.mail, item="once")
        await ctx.step(shop.last)

    @app.durable
    async def parent(ctx):
        try:
            await ctx.call(child)
        except RunFailed:
            await ctx.step(shop.broken.clear)
            await ctx.call(child)

    world.serve(app).start(parent).result(PATIENCE)
    assert shop.done == ["mail once", "last "]


def test_a_fork_keeps_what_came_before_its_call_and_repeats_no_effect_unasked(app, world, shop):
    @app.durable
    async def report(ctx):
        id = ctx.uuid()
        await ctx.step(shop.mail, item=await ctx.wait_for("item"))
        read, _ = await asyncio.gather(ctx.step(shop.read), ctx.step(shop.book, item="beside"))
        return [str(id), await ctx.step(shop.pure, item=read)]

    shop.now = "old"
    run = world.serve(app).start(report)
    run.signal("item", "a")
    id, _ = run.result(PATIENCE)
    shop.now = "new"
    assert (fork := run.fork("read")).result(PATIENCE) == [id, "new"]
    assert fork.fork("pure").result(PATIENCE) == [id, "new"]
    with pytest.raises(Refused, match="would repeat effects that stand: 'book'"):
        run.fork("mail")
    assert shop.done == ["mail a", "book beside", "pure old", "pure new", "pure new"]
    run.fork("mail", repeat=True).result(PATIENCE)
    assert shop.done.count("mail a") == 2


def test_a_fork_of_a_waiting_run_takes_over_its_effects(app, world, shop):
    @app.durable
    async def order(ctx):
        await ctx.step(shop.book, item="a")
        await ctx.wait_for("go")
        await ctx.step(shop.last)

    run = world.serve(app).start(order)
    world.until(lambda: "signal" in (run.info().reason or "") and run.status() == "waiting")
    fork = run.fork("go")
    fork.signal("go")
    fails(fork)
    assert shop.done == ["book a", "unbook a"]


def test_a_cancel_ends_the_waits_and_children_and_may_undo(app, world, shop):
    @app.durable
    async def child(ctx):
        await ctx.step(shop.book, item="child")
        await ctx.sleep("1d")

    @app.durable
    async def parent(ctx):
        await ctx.step(shop.book, item="parent")
        await asyncio.gather(ctx.call(child), ctx.approval("?"))

    run = world.serve(app).start(parent)
    world.until(lambda: len(shop.done) == 2)
    run.cancel(compensate=True)
    with pytest.raises(RunCancelled):
        run.result(PATIENCE)
    assert (shop.done[2:], world.client.inbox()) == (["unbook child", "unbook parent"], [])


@pytest.fixture
def code(app, shop):
    """A function that waits between two parts. `code.before` is its first part, and can be replaced."""

    async def original(ctx):
        await ctx.step(shop.book, item="a")
        await ctx.step(shop.pure, item="b")

    async def deployed(ctx):
        await code.before(ctx)
        await ctx.wait_for("go")
        return await code.after(ctx)

    code = SimpleNamespace(before=original, original=original, after=lambda ctx: ctx.step(shop.mail, item="end"))
    app.durable(deployed)
    return code


async def _inserted(ctx, shop):
    await ctx.step(shop.mail, item="new")


async def _changed(ctx, shop):
    await ctx.step(shop.book, item=str(random.random()))


async def _swapped(ctx, shop):
    await ctx.step(shop.pure, item="b")
    await ctx.step(shop.book, item="a")


async def _removed(ctx, shop):
    await ctx.step(shop.book, item="a")


async def _broken(ctx, shop):
    raise KeyError("oops")


@pytest.mark.parametrize("new", [_inserted, _changed, _swapped, _removed, _broken])
def test_new_code_that_diverges_blocks_the_run_and_performs_nothing(world, app, shop, code, new):
    run = world.serve(app).start("deployed")
    world.until(lambda: "signal" in (run.info().reason or "") and run.status() == "waiting")
    code.before = lambda ctx: new(ctx, shop)
    run.signal("go")
    assert "has left its recorded path" in world.asks("diverged").reason
    assert (run.status(), shop.done) == ("blocked", ["book a", "pure b"])
    code.before = code.original
    run.retry()
    assert run.result(PATIENCE) == "end"


def test_a_person_may_accept_a_new_path(harness, app, shop, code):
    world = harness(app)
    run = world.client.start("deployed")
    world.drain()

    async def longer(ctx):
        await _inserted(ctx, shop)
        await code.original(ctx)

    code.before = longer
    run.signal("go")
    world.drain()
    run.resolve("deployed", ACCEPT)
    run.result("1m")
    assert shop.done == ["book a", "pure b", "mail new", "mail end"]


def test_a_patch_holds_only_for_runs_that_have_not_passed_it(world, app, shop, code):
    client = world.serve(app)
    old = client.start("deployed")
    world.until(lambda: "signal" in (old.info().reason or "") and old.status() == "waiting")

    async def before(ctx):
        ctx.now()
        if ctx.patched("notice"):
            await _inserted(ctx, shop)
        await code.original(ctx)

    async def after(ctx):
        await ctx.sleep("10ms")
        return [ctx.patched("notice"), ctx.patched("later")]

    code.before, code.after = before, after
    for run, patches in ((old, [False, True]), (client.start("deployed"), [True, True])):
        run.signal("go")
        assert run.result(PATIENCE) == patches
    assert shop.done.count("mail new") == 1


@pytest.fixture
def account(app, shop):
    @app.durable
    async def account(ctx, seen: tuple[str, ...] = ()):
        spare = asyncio.create_task(ctx.wait_for("other"))
        for _ in range(2):
            if (item := await ctx.wait_for("item")) is None:
                spare.cancel()
                return seen
            seen = (*seen, await ctx.step(shop.book, item=item))
            if item == "bad":
                await ctx.step(shop.last)
        return await ctx.continue_as_new(seen=seen)

    return account


def test_continuing_as_new_keeps_the_id_and_every_signal(app, world, shop, account):
    run = world.serve(app).start(account)
    for item in [*"aabcdefg", None]:
        run.signal("item", item)
    assert run.result(PATIENCE) == tuple("aabcdefg")
    assert len({effect.key for effect in run.effects()}) == 8
    assert [step.visit for step in run.steps() if step.node == "account"] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("again", ["retry", "fork"])
def test_what_came_before_continuing_is_final(app, world, shop, account, again):
    run = world.serve(app).start(account)
    for item in ["a", "b", "c", "bad", None]:
        run.signal("item", item)
    fails(run)
    assert shop.done[4:] == ["unbook bad", "unbook c"]
    assert [effect.kept_for for effect in run.effects()] == ["continued", "continued", None, None]
    shop.broken.clear()
    run = run.fork("last") if again == "fork" else (run.retry() or run)
    assert run.result(PATIENCE) == ("a", "b", "c", "bad")
    assert shop.done[6:] == ["book c", "book bad", "last "]


def test_too_long_a_history_blocks_the_run_and_undoes_nothing(harness):
    app, undone = App(limits=Limits(calls=5)), []
    book = app.step(lambda: 1, name="book")
    book.compensate(lambda: undone.append(1))

    @app.durable
    async def endless(ctx):
        while True:
            await ctx.step(book)

    world = harness(app)
    run = world.client.start(endless)
    world.drain()
    assert (run.status(), len(run.effects()), undone) == ("blocked", 5, [])
    assert "ctx.continue_as_new" in run.info().reason


def test_crashes_do_not_add_up_while_the_function_gets_further(app, harness):
    @app.durable
    async def long(ctx):
        for _ in range(6):
            await ctx.wait_for("tick")

    world = harness(app)
    run = world.client.start(long)
    for _ in range(6):
        world.crash(long, "before")
        world.crash(long, "before")
        run.signal("tick")
        world.drain()
    assert run.status() == "succeeded"
    for _ in range(3):
        world.crash(long, "before")
    stuck = world.client.start(long)
    world.drain()
    assert stuck.info().standing == "quarantined"


@pytest.mark.parametrize("kind", ["function", "graph"])
def test_a_budget_counts_the_attempts_of_children(app, world, shop, kind):
    @app.durable
    async def child(ctx, item: int):
        for letter in "ab":
            await ctx.step(shop.pure, item=f"{item}{letter}")

    async def function(ctx):
        await asyncio.gather(*(ctx.call(child, item=item) for item in range(4)))

    app.durable(function, budget=Budget(attempts=5))
    app.workflow(lambda flow: flow.map(child, over=range(4)), name="graph", budget=Budget(attempts=5))
    run = world.serve(app).start(kind)
    assert fails(run).error["reason"] == "budget"
    assert len(shop.done) <= 5
    run.retry()
    run.result(PATIENCE)
    assert len(set(shop.done)) == 8


def test_limits_hold_for_a_function_and_for_its_steps(app, world):
    order = []
    note = app.step(lambda who: order.append(who), name="note", limit=Limit(1, per="who"))

    @app.durable(limit=Limit(1, per="customer"))
    async def serial(ctx, customer: str, who: int):
        await ctx.step(note, who=who)
        await ctx.sleep("10ms")
        await ctx.step(note, who=who)

    for run in world.serve(app).start_many(serial, [{"customer": "c", "who": who} for who in range(3)]):
        run.result(PATIENCE)
    assert order == [0, 0, 1, 1, 2, 2]


def test_a_growing_history_is_stored_once_and_arrives_whole(app, site):
    chance, given = random.Random(1), []
    said = [chance.randbytes(1000).hex() + 'é"' for _ in range(40)]

    @app.step
    def answer(turn: int, history: list[str]) -> str:
        given.append(history)
        return said[2 * turn + 1]

    @app.durable
    async def chat(ctx):
        history = []
        for turn in range(20):
            history.append(await ctx.wait_for("say"))
            history.append(await ctx.step(answer, turn=turn, history=history))

    site.worker(app)
    run = site.client.start(chat, subject="ada")
    for text in said[::2]:
        run.signal("say", text)
    run.result(PATIENCE)
    assert given == [said[: 2 * turn + 1] for turn in range(20)]
    [(size,)] = site.sql("SELECT sum(length(payload::text)) FROM events WHERE type = 'inner.queued'")
    assert size < 20_000  # whole, they would take 800,000
    assert site.client.erase("ada").erased == [run.id]


def test_a_long_function_is_not_replayed_after_each_wait_even_by_two_workers(app, site):
    began = []

    @app.durable
    async def counter(ctx):
        began.append(1)
        return sum([await ctx.wait_for("n") for _ in range(100)])

    site.worker(app), site.worker(app)
    run = site.client.start(counter)
    for n in range(100):
        until(lambda: run.status() == "waiting")
        run.signal("n", n)
    assert run.result(PATIENCE) == sum(range(100))
    assert len(began) <= 36


def test_a_paused_workflow_makes_no_more_calls(app, site):
    calls = []

    @app.durable
    async def busy(ctx):
        while await ctx.step(lambda: calls.append(1) or "stop" not in calls):
            pass

    site.worker(app)
    run = site.client.start(busy)
    until(lambda: calls)
    site.client.pause(workflow="busy")
    until(lambda: any(attempt.outcome in ("released", "suspended") for attempt in run.attempts()))
    calls.append("stop")
    assert all(attempt.outcome for attempt in run.attempts())
    site.client.resume(workflow="busy")
    run.result(PATIENCE)


def test_the_inboxs_command_cannot_approve_the_next_visit_too(app, harness, shop):
    @app.durable
    async def monthly(ctx):
        await ctx.approval("Pay?", params=5)
        await ctx.step(shop.book, item="a")
        await ctx.continue_as_new()

    h = harness(app)
    run = h.client.start(monthly)
    h.drain()
    *_, name, _, digest = shlex.split(h.client.inbox()[0].reason.split("`")[1])
    for _ in range(2):
        with suppress(Refused):
            run.approve(name, digest=digest)
        h.drain()
    assert shop.done == ["book a"]
