"""Findings about durable functions that depend on the order of commits, each staged by hand."""

import asyncio
import gc
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from ledgerwork import Budget, Refused, RunFailed
from ledgerwork.core import payloads
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import DEADLINE
from ledgerwork.core.runs.status import standing
from ledgerwork.engine.operations.fork import fork
from simulation.script import Script


@pytest.fixture
def pay(app):
    return app.step(lambda: 1, name="pay", effect="once")


def pay_after_the_timer(app):
    run = Script(app)
    run.advance()
    paying = run.start("pay")
    run.start("timer")
    run.advance()
    run.end(paying, "succeeded", b"7")
    run.advance()
    return run


def test_an_effect_outlasts_a_timeout_around_its_race(app, pay):
    @app.durable
    async def flow(ctx):
        async with asyncio.timeout(1):
            return [*await ctx.first(paid=ctx.step(pay), stopped=ctx.wait_for("stop"))]

    run = pay_after_the_timer(app)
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

    run = pay_after_the_timer(app)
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

    run = pay_after_the_timer(app)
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


def test_a_replay_takes_this_epochs_record_of_a_plain_call_whose_place_a_cancelled_one_had_taken(app):
    numbers, checks = count(), iter([False, True])

    def think(about):
        return next(numbers)

    def check():
        assert next(checks)

    @app.durable
    async def flow(ctx):
        await ctx.first(thought=ctx.step(think, "a"), late=ctx.sleep("1h"))
        thought = await ctx.step(think, "b")
        await ctx.step(check)
        return [thought, await ctx.wait_for("stop")]

    run = Script(app)
    run.advance(performs=False)
    run.start("sleep")
    for _ in range(3):
        run.advance()
    run.ask(commands.Retry("sleep"))
    run.advance(kept := run.replay(), performs=False)
    run.start("sleep", visit=2)
    run.advance(kept)
    run.advance()
    run.advance()
    run.ask(commands.Signal("stop", b"7"))
    run.advance()
    assert run.state.result.output == b"[1,7]"


class Receipt(BaseModel):
    id: int


def refuse_its_receipt(run, attempt, *place):
    """The run is cancelled while a step has its effect, and the step's model then refuses what it has returned."""
    run.ask(commands.Cancel(compensate=True))
    run.end(attempt, "succeeded", b'{"id":"x"}')
    run.end(run.start(*place, role="validation"), "invalid")


def test_nobody_can_say_that_an_effect_never_happened_while_it_is_being_undone(app):
    @app.step(effect="once")
    def pay() -> Receipt: ...

    pay.compensate(lambda: None)
    app.workflow(lambda flow: flow.step(pay), name="flow")
    run = Script(app)
    refuse_its_receipt(run, run.start("pay"), "pay")
    run.start("pay", role="compensation")
    with pytest.raises(Refused, match="is undoing 'pay'"):
        run.ask(commands.Resolve("pay", None))


def test_an_inner_effect_that_failed_in_a_cancelled_run_is_passed_over_when_a_fork_goes_on_from_that(app):
    @app.step(effect="once")
    def pay() -> Receipt: ...

    outer = app.step(lambda ctx: ctx.step(pay), name="outer")
    app.workflow(lambda flow: (flow.step(outer), flow.sleep("1h"))[0], name="flow")
    run = Script(app)
    inner = run.queue_inner(attempt := run.start("outer"), SimpleNamespace(name="pay", policy=pay.full_policy))
    paying = run.start(*inner)
    run.ask(commands.Cancel(compensate=True))
    run.lose(attempt)
    refuse_its_receipt(run, paying, *inner[:2])
    assert not run.step(*inner).is_passed_over
    run.database.transact("forker", lambda tx: fork(tx, "r", "sleep", "f", repeat=False))
    run.run_id = "f"
    run.end(run.start("outer"), "succeeded")
    assert run.step(*inner).is_passed_over


def test_an_effect_of_an_earlier_epoch_is_passed_over_when_its_child_loses_the_race_at_once(app, pay):
    child = app.workflow(lambda flow: flow.wait_for("go").after(flow.step(pay)), name="child")
    quick = app.step(lambda: 1, name="quick")
    app.workflow(lambda flow: flow.first(slow=flow.call(child), quick=flow.step(quick)), name="flow")
    run = Script(app)
    run.run_id = child_id = run.step("child").control.child
    run.end(run.start("pay"), "succeeded")
    run.run_id = "r"
    attempt = run.start("quick")
    run.run_id = child_id
    run.ask(commands.Cancel(compensate=True))
    run.run_id = "r"
    run.end(attempt, "succeeded")
    run.ask(commands.Retry(None))
    assert (run.state.finished, standing(run.state)) == ("succeeded", "partial")


def test_a_function_keeps_its_loop_when_a_collection_closes_another_function_on_its_thread(app):
    others = []

    @app.durable
    async def flow(ctx):
        if not others:
            await ctx.wait_for("never")
        others.clear()
        gc.collect()
        return await asyncio.create_task(asyncio.sleep(0, "done"))

    other = Script(app)
    other.advance()
    others.append(other)
    del other
    run = Script(app)
    run.advance()
    assert run.state.result.output == b'"done"'


def with_an_incident_in_each_visit(app):
    """The first visit has gone on without a payment that happened. Nobody knows about that of the second."""
    pay = app.step(lambda: 1, name="pay", effect="idempotent")

    @app.durable
    async def flow(ctx):
        with suppress(Exception):
            await ctx.step(pay)
        await ctx.continue_as_new()

    run = Script(app)
    for visit in (1, 2):
        run.advance()
        run.end(run.start("pay", visit=visit), "failed")
        if visit == 1:
            run.advance()
            run.ask(commands.Resolve("pay", b"7"))
    assert [kind for kind, _ in run.inbox] == ["unknown_effect", "wrong_receipt"]
    return run


@pytest.mark.parametrize("receipt", [b"7", None])
def test_what_may_be_meant_for_one_visit_does_not_settle_another(app, receipt):
    run = with_an_incident_in_each_visit(app)
    with pytest.raises(Refused, match=r"2 effects to resolve. Name one, such as 'pay \(visit 1\)'"):
        run.ask(commands.Resolve("pay", receipt))
    run.ask(commands.Resolve("pay (visit 2)", b"8"))
    assert [run.step("pay", visit=visit).effect.receipt for visit in (1, 2)] == [b"7", b"8"]


def test_the_command_in_a_refusal_names_the_visit_as_the_inbox_does(app, pay):
    @app.durable
    async def flow(ctx):
        await ctx.step(pay)

    run = Script(app)
    run.advance()
    run.lose(run.start("pay"))
    with pytest.raises(Refused, match=r"`ledgerwork resolve r 'pay \(visit 1\)'`"):
        run.ask(commands.Retry(None))


def after_a_redo_that_could_not_undo(app, *, in_child=False):
    price = app.step(lambda: 1, name="price")
    pay = app.step(lambda amount: 1, name="pay", effect="once")
    pay.compensate(lambda: None)

    @app.durable
    async def child(ctx, amount):
        await ctx.step(pay, amount=amount)

    @app.durable(on_dead_end="block")
    async def flow(ctx):
        amount = await ctx.step(price)
        await (ctx.call(child, amount=amount) if in_child else ctx.step(pay, amount=amount))
        raise ValueError

    run = Script(app)
    run.advance()
    run.end(run.start("price"), "succeeded", b"100")
    run.advance()
    payer = run.run_id = run.step("child").control.child if in_child else "r"
    if in_child:
        run.advance()
    run.end(run.start("pay"), "succeeded", b"7")
    if in_child:
        run.advance()
    run.run_id = "r"
    run.advance()
    run.ask(commands.Retry("price"))
    run.advance()
    run.end(run.start("price", visit=2), "succeeded", b"200")
    run.advance()
    run.ask(commands.Rule("flow", "redo"))
    run.run_id = payer
    run.end(run.start("pay", role="compensation"), "verdict")
    run.run_id = "r"
    return run


@pytest.mark.parametrize("in_child", [False, True])
def test_a_function_does_not_go_on_while_the_effect_that_it_is_to_redo_stands(app, in_child):
    run = after_a_redo_that_could_not_undo(app, in_child=in_child)
    for _ in range(2):
        assert run.step("flow").hold
        assert [kind for kind, _ in run.inbox] == ["compensation_failed", run.step("flow").hold]
        run.ask(commands.Retry(None))
    with pytest.raises(Refused, match="First settle the effect of 'pay'"):
        run.ask(commands.Rule("flow", "accept"))


@pytest.mark.parametrize("how", ["compensator", "by hand"])
def test_a_redo_goes_on_once_the_effect_is_undone_after_all(app, how):
    run = after_a_redo_that_could_not_undo(app)
    if how == "by hand":
        run.ask(commands.Resolve("pay", None))
    else:
        run.ask(commands.Retry("pay"))
        run.ask(commands.Retry(None))
        with pytest.raises(Refused, match="is being undone"):
            run.ask(commands.Rule("flow", "keep"))
        run.end(run.start("pay", role="compensation"), "succeeded")
    run.advance()
    assert (run.inbox, run.step("pay", visit=2).inputs) == ([], b'{"amount":200}')


@pytest.mark.parametrize(("ruling", "pays_again"), [("keep", False), ("accept", True)])
def test_an_effect_that_is_left_to_stand_after_a_redo_needs_another_ruling(app, ruling, pays_again):
    run = after_a_redo_that_could_not_undo(app)
    run.ask(commands.Resolve("pay", b"7"))
    assert [kind for kind, _ in run.inbox] == ["inputs_changed"]
    run.ask(commands.Rule("flow", ruling))
    run.advance()
    assert (StepId("pay_2") in run.state.steps, run.state.ending) == (pays_again, None if pays_again else "failed")


def test_an_effect_is_passed_over_if_its_child_cannot_be_retried_and_the_parent_goes_on(app, pay):
    child = app.workflow(lambda flow: flow.step(pay), name="child")

    @app.durable(budget=Budget(time="1h"))
    async def flow(ctx):
        with suppress(RunFailed):
            await ctx.call(child)

    run = Script(app)
    run.advance()
    run.run_id = child_id = run.step("child").control.child
    paying = run.start("pay")
    run.run_id = "r"
    run.start(*DEADLINE)
    run.run_id = child_id
    run.end(paying, "unstorable")
    run.run_id = "r"
    run.ask(commands.Retry(None))
    run.advance()
    run.advance()
    assert (run.state.finished, standing(run.state)) == ("succeeded", "partial")
    assert [kind for kind, _ in run.inbox] == ["wrong_receipt"]
