"""Findings about durable functions that depend on the order of commits, each staged by hand."""

import asyncio
from contextlib import suppress

import pytest

from ledgerwork.core import payloads
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.status import standing
from ledgerwork.engine.operations.fork import fork
from simulation.script import Script


@pytest.fixture
def pay(app):
    return app.step(lambda: 1, name="pay", effect="once")


def test_an_effect_outlasts_a_timeout_around_its_race(app, pay):
    @app.durable
    async def flow(ctx):
        async with asyncio.timeout(1):
            return [*await ctx.first(paid=ctx.step(pay), stopped=ctx.wait_for("stop"))]

    run = Script(app)
    run.advance()
    paying = run.start("pay")
    run.start("timer")
    run.advance()
    run.end(paying, "succeeded", b"7")
    run.advance()
    assert run.state.result.output == b'["paid",7]'


@pytest.mark.parametrize("kind", ["call", "race"])
def test_a_timeout_that_an_effect_has_outlasted_is_dropped_despite_an_older_cancellation(app, pay, kind):
    @app.durable
    async def flow(ctx):
        asyncio.current_task().cancel()  # it stays counted, as after a failed `TaskGroup` before Python 3.13
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        async with asyncio.timeout(1):
            await (ctx.step(pay) if kind == "call" else ctx.first(paid=ctx.step(pay)))
        return await ctx.wait_for("stop")

    run = Script(app)
    run.advance()
    paying = run.start("pay")
    run.start("timer")
    run.advance()
    run.end(paying, "succeeded", b"7")
    run.advance()
    run.ask(commands.Signal("stop", b"1"))
    run.advance()
    assert run.state.result.output == b"1"


@pytest.mark.parametrize("kind", ["gather", "group", "wait_for"])
def test_an_effect_that_outlasts_a_timeout_is_passed_over_if_the_timeout_still_raises(app, pay, kind):
    async def in_time(ctx):
        if kind == "wait_for":
            return await asyncio.wait_for(ctx.step(pay), 1)
        async with asyncio.timeout(1), asyncio.TaskGroup() as group:
            return group.create_task(ctx.step(pay)) if kind == "group" else await asyncio.gather(ctx.step(pay))

    @app.durable
    async def flow(ctx):
        with suppress(TimeoutError):
            return await in_time(ctx)

    run = Script(app)
    run.advance()
    paying = run.start("pay")
    run.start("timer")
    run.advance()
    run.end(paying, "succeeded", b"7")
    run.advance()
    expected = (b"7", "valid") if kind == "wait_for" else (b"null", "partial")
    assert (run.state.result.output, standing(run.state)) == expected


def test_an_effect_that_outlasts_an_inner_race_wins_the_outer_race(app, pay):
    @app.durable
    async def flow(ctx):
        inner = ctx.first(paid=ctx.step(pay), late=ctx.sleep("1h"))
        outer, (name, receipt) = await ctx.first(inner=inner, stopped=ctx.wait_for("stop"))
        return [outer, name, receipt, await ctx.wait_for("stop")]

    run = Script(app)
    run.advance()
    paying = run.start("pay")
    run.ask(commands.Signal("stop", b"1"))
    run.advance()
    run.end(paying, "succeeded", b"7")
    run.advance()
    run.advance()
    assert run.state.result.output == b'["inner","paid",7,1]'


def test_a_race_that_is_cancelled_after_a_signal_has_won_returns_the_signal(app, pay):
    @app.durable
    async def flow(ctx):
        async def slow_to_stop():
            try:
                await ctx.sleep("1h")
            finally:
                await ctx.sleep("1h")

        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await ctx.first(slow=slow_to_stop(), stopped=ctx.wait_for("stop"))
        return await ctx.wait_for("stop")

    run = Script(app)
    run.advance()
    run.ask(commands.Signal("stop", b"1"))
    run.start("timer")
    run.advance()
    run.advance()
    assert run.state.result.output == b"1"


def test_a_fork_gets_a_returned_signal_before_later_ones(app):
    @app.durable
    async def flow(ctx):
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await ctx.wait_for("go")
        await ctx.sleep("1h")

    run = Script(app)
    run.advance()
    run.start("timer")
    for payload in (b"1", b"2"):
        run.ask(commands.Signal("go", payload))
    run.advance()
    run.database.transact("forker", lambda tx: fork(tx, "r", "sleep", "f", repeat=False))
    state = run.database.run("f")
    assert [state.steps[each].delivery.message.payload for each in state.fifo("signal", "go")] == [b"1", b"2"]


def test_a_kept_function_learns_of_a_call_that_has_the_name_of_one_that_it_cancelled(app):
    def think(about):
        return about

    @app.durable
    async def flow(ctx):
        await ctx.first(thought=ctx.step(think, about=1), stopped=ctx.wait_for("stop"))
        await ctx.wait_for("go")
        return [await ctx.step(think, about=2), await ctx.wait_for("go")]

    run = Script(app)
    run.ask(commands.Signal("stop", b"1"))
    run.advance(kept := run.replay(), performs=False)
    run.advance(kept)
    run.ask(commands.Signal("go", b"1"))
    run.advance(other := run.replay())
    run.advance(other)
    run.ask(commands.Signal("go", b"3"))
    run.advance(kept)
    assert run.state.result.output == b"[2,3]"


def test_a_child_that_loses_a_race_does_not_hide_an_effect_that_it_says_has_failed(app, pay):
    child = app.workflow(lambda flow: flow.step(pay), name="child")
    app.workflow(lambda flow: flow.first(child=flow.call(child), stopped=flow.wait_for("stop")), name="flow")
    run = Script(app)
    run.run_id = child_id = run.step("child").control.child
    paying = run.start("pay")
    run.run_id = "r"
    run.ask(commands.Signal("stop", payloads.NULL))
    run.run_id = child_id
    run.end(paying, "unstorable")
    assert run.state.steps[StepId("pay")].is_passed_over
    assert standing(run.database.run("r")) == "partial"
