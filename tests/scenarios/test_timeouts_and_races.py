"""A step may time out its inner steps or race them. A replay takes the same way, and no effect is left behind."""

import asyncio
import functools
from contextlib import suppress

import pytest

from ledgerwork import ACCEPT, Retry
from ledgerwork.workers.execution import inner_steps
from support.fleet import serve


async def by_timeout(call, timeout=0.05):
    async with asyncio.timeout(timeout):
        return await call


async def by_race(call):
    slow = asyncio.ensure_future(call)
    await asyncio.wait([slow], timeout=0.05)
    slow.cancel()
    await asyncio.wait([slow])
    raise TimeoutError


@pytest.mark.parametrize("bounded", [by_timeout, by_race, functools.partial(asyncio.wait_for, timeout=0.05)])
def test_a_call_that_its_step_has_cancelled_is_cancelled_again_and_not_made(world, app, shop, bounded):
    begun = []

    async def quote():
        begun.append("quote")
        await asyncio.sleep(60 if len(begun) == 1 else 0)

    async def pay(ctx):
        try:
            return await bounded(ctx.step("quote", quote))
        except TimeoutError:
            receipt = await ctx.step("list price", shop.mail, item="list price")
        assert ctx.attempt > 1
        return receipt

    run = serve(world, app, pay, retry=Retry(2, 0))
    assert (run.result(30), begun, shop.done) == ("list price", ["quote"], ["mail list price"])


def test_a_cancelled_call_is_made_if_its_cancelling_ended_the_attempt(world, app):
    async def pay(ctx):
        try:
            async with asyncio.timeout(0.05 if ctx.attempt == 1 else None):
                return await ctx.step("quote", lambda: asyncio.sleep(60 if ctx.attempt == 1 else 0, "quoted"))
        except TimeoutError:
            await ctx.step("note", lambda: None)
            raise

    assert serve(world, app, pay, retry=Retry(2, 0)).result(30) == "quoted"


def test_a_cancelled_call_that_nothing_cancels_again_does_not_hang(world, app, monkeypatch):
    monkeypatch.setattr(inner_steps, "GRACE_SECONDS", 0.05)

    async def pay(ctx):
        call = ctx.step("quote", lambda: asyncio.sleep(60))
        with suppress(TimeoutError):
            await (by_timeout(call) if ctx.attempt == 1 else call)
        await ctx.step("go on", lambda: None)
        raise ConnectionError

    serve(world, app, pay, retry=Retry(2, 0))
    assert "go on" in world.asks("diverged").reason


@pytest.fixture
def slow(app, shop):
    @app.step(effect="once")
    async def slow(item):
        await asyncio.sleep(0.2)
        shop.done.append(item)
        return item

    return slow


async def by_gather(call, timeout=0.05):
    return (await by_timeout(asyncio.gather(call), timeout))[0]


async def by_group(call, timeout=0.05):
    async with asyncio.timeout(timeout), asyncio.TaskGroup() as group:
        task = group.create_task(call)
    return task.result()


async def by_walking_away(call, timeout=0.05):
    task = asyncio.ensure_future(call)
    await asyncio.wait([task], timeout=timeout)
    if task.cancel():
        raise TimeoutError
    return task.result()


BOUNDS = [by_timeout, by_gather, by_group, by_walking_away, asyncio.wait_for]


@pytest.mark.parametrize("bounded", BOUNDS)
def test_a_timeout_waits_for_an_effect_so_neither_another_try_nor_a_backup_pays_too(world, app, shop, slow, bounded):
    async def pay(ctx):
        for _ in range(2):
            with suppress(TimeoutError):
                receipt = await bounded(ctx.step("card", slow, item="card"), 0.05 if ctx.attempt == 1 else 30)
                break
        else:
            receipt = await ctx.step("wire", shop.mail, item="wire")
        await asyncio.sleep(0.01)
        assert ctx.attempt > 1
        return receipt

    run = serve(world, app, pay, retry=Retry(2, 0))
    assert (run.result(30), shop.done, run.info().standing) == ("card", ["card"], "valid")


@pytest.mark.parametrize("bounded", BOUNDS)
def test_nor_does_the_step_say_that_nothing_was_paid(world, app, slow, bounded):
    async def pay(ctx):
        with suppress(TimeoutError):
            return await bounded(ctx.step("card", slow, item="card"), 0.05 if ctx.attempt == 1 else 30)
        return "not paid"

    assert serve(world, app, pay).result(30) == "card"


@pytest.mark.parametrize("then", ["pays", "returns", "fails"])
def test_a_step_that_cancels_an_effect_whatever_its_answer_may_only_fail(world, app, shop, slow, then):
    async def pay(ctx):
        task = asyncio.ensure_future(ctx.step("card", slow, item="card"))
        await asyncio.sleep(0)
        task.cancel()
        if then == "fails":
            await asyncio.wait([task])
            raise ConnectionError
        return await ctx.step("wire", shop.mail, item="wire") if then == "pays" else "not paid"

    run = serve(world, app, pay)
    if then == "fails":
        assert "ConnectionError" in world.reaches(run, "failed").reason
    else:
        assert "card" in world.asks("diverged").reason and shop.done == ["card"]
        run.resolve("pay", ACCEPT)
        assert run.result(30) == ("wire" if then == "pays" else "not paid")


@pytest.mark.parametrize("bounded", [by_timeout, by_walking_away])
def test_an_app_step_with_no_effect_times_out_and_does_so_again_in_a_replay(world, app, shop, bounded):
    asked = []

    @app.step
    async def quote():
        asked.append("quote")
        await asyncio.sleep(0.3)
        return "quoted"

    async def pay(ctx):
        try:
            price = await bounded(ctx.step("quote", quote))
        except TimeoutError:
            price = "list price"
        receipt = await ctx.step("mail", shop.mail, item=price)
        await asyncio.sleep(0.4)
        assert ctx.attempt > 1
        return receipt

    run = serve(world, app, pay, retry=Retry(2, 0))
    assert (run.result(30), asked, shop.done) == ("list price", ["quote"], ["mail list price"])


async def first_of_as_completed(calls):
    tasks = [*map(asyncio.ensure_future, calls)]
    winner = await next(iter(asyncio.as_completed(tasks)))
    await asyncio.wait(tasks)
    return winner


async def first_of_wait(calls):
    done, rest = await asyncio.wait(map(asyncio.ensure_future, calls), return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait(rest)
    return done.pop().result()


@pytest.mark.parametrize("first", [first_of_as_completed, first_of_wait])
@pytest.mark.parametrize("fails", [[], ["fast"], ["fast", "slow"]])
def test_the_call_that_won_a_race_wins_it_in_a_replay(world, app, first, fails):
    winners, won = [], asyncio.Event()

    async def ask(who):
        if who == "slow":
            await won.wait()
            await asyncio.sleep(0.01)
        if who in fails:
            raise LookupError(who)
        return who

    async def pay(ctx):
        calls = [asyncio.ensure_future(ctx.step("ask", ask, who=who)) for who in ("slow", "fast")]
        calls[1].add_done_callback(lambda _: won.set())
        try:
            winners.append(await first(calls))
        except LookupError as error:
            winners.append(str(error))
        await asyncio.gather(*calls, return_exceptions=True)
        await ctx.step("go on", lambda: None)
        assert ctx.attempt > 1

    world.reaches(serve(world, app, pay, retry=Retry(2, 0)), "succeeded")
    assert winners == ["fast", "fast"]
