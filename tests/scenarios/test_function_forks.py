"""What a fork of a durable function keeps, and what happens to effects and results that cannot be handed over."""

import threading
from contextlib import suppress
from dataclasses import dataclass

import pytest

from ledgerwork import InvalidWorkflow, RunFailed
from ledgerwork.engine.operations.audit import audit
from support.waiting import PATIENCE, until


def test_a_race_between_two_effects_is_refused_before_either_happens(app, harness, shop):
    @app.durable
    async def both(ctx):
        return await ctx.first(card=ctx.step(shop.book), wallet=ctx.step(shop.mail))

    with pytest.raises(RunFailed, match=r"card= and wallet= of ctx\.first are both steps with an effect"):
        harness(app).client.start(both).result()
    assert shop.done == []
    with pytest.raises(InvalidWorkflow, match=r"card= and wallet= of flow\.first"):
        app.workflow(lambda flow: flow.first(card=flow.step(shop.book), wallet=flow.step(shop.mail)), name="graph")


@pytest.mark.parametrize("kind", ["helper", "function", "graph", "child_loses"])
def test_the_effect_of_an_entrant_that_succeeds_and_loses_is_in_the_inbox(app, site, shop, kind):
    began, release = threading.Event(), threading.Event()

    @app.step(effect="once")
    def pay():
        began.set()
        release.wait(PATIENCE)

    @app.durable
    async def child(ctx):
        await ctx.step(wait_for_pay)
        await ctx.step(shop.mail)

    def wait_for_pay():
        return began.wait(PATIENCE)

    async def helper(ctx):
        async def mail():
            await ctx.step(wait_for_pay)
            await ctx.step(shop.mail)

        return await ctx.first(paid=ctx.step(pay), mailed=mail())

    async def function(ctx):
        return await ctx.first(paid=ctx.step(pay), mailed=ctx.call(child))

    @app.durable
    async def child_loses(ctx):
        async def mail():
            await ctx.call(child)
            await ctx.sleep(0)

        return await ctx.first(paid=ctx.step(pay), mailed=mail())

    def graph(flow):
        return flow.first(paid=flow.step(pay), mailed=flow.call(child))

    app.durable(helper), app.durable(function), app.workflow(graph)
    site.worker(app)
    run = site.client.start(kind)
    until(lambda: any(event.type == "step.called_off" for event in run.history()))
    release.set()
    winner, loser = ("paid", "mail") if kind == "child_loses" else ("mailed", "pay")
    assert run.result(PATIENCE) == [winner, None]
    assert run.info().standing == "partial"
    assert [(item.kind, item.node) for item in site.client.inbox()] == [("wrong_receipt", loser)]


@pytest.mark.parametrize("kind", ["function", "start", "graph"])
def test_a_fork_performs_an_undone_effect_again_ahead_of_one_that_stands(app, harness, shop, kind):
    app.workflow(lambda flow: flow.step(shop.mail), name="mailing")

    async def function(ctx):
        await ctx.step(shop.book)
        await (ctx.start("mailing") if kind == "start" else ctx.step(shop.mail))
        await ctx.step(shop.last)

    @app.step
    def outer(ctx):
        ctx.step(shop.book)
        ctx.step(shop.mail)

    app.durable(function, name="start"), app.durable(function)
    app.workflow(lambda flow: flow.step(shop.last).after(flow.step(outer)), name="graph")
    world = harness(app)
    run = world.client.start(kind)
    for broken in ({"last "}, set()):
        with pytest.raises(RunFailed, match="refused"):
            run.result("1m")
        world.drain()
        run = run.fork("last")
        shop.broken = broken
    run.result("1m")
    assert [line.strip() for line in shop.done if line != "mail "] == ["book", "unbook"] * 2 + ["book", "last"]
    assert shop.done.count("mail ") == 1


def test_a_fork_neither_spends_nor_sleeps_again_and_passes_the_audit(app, site, shop):
    @app.durable
    async def spends(ctx):
        ctx.spend(1)
        await ctx.sleep("1ms")
        await ctx.step(shop.last)

    site.worker(app)
    run = site.client.start(spends)
    with pytest.raises(RunFailed):
        run.result(PATIENCE)
    shop.broken.clear()
    fork = run.fork("last")
    fork.result(PATIENCE)
    assert sorted(step.node for step in fork.steps()) == ["last", "sleep", "spends"]
    assert not {"inner.awaited", "inner.recorded"} & {event.type for event in fork.history()}
    assert audit(site.engine).findings == []


def test_a_result_is_refused_only_if_each_replay_defines_its_class_anew(app, harness):
    @dataclass
    class Outside:
        x: int

    @app.durable
    async def local(ctx, inside: bool):
        @dataclass
        class Inside:
            x: int

        cls = Inside if inside else Outside
        result = await ctx.step(lambda: [cls(1)])
        await ctx.sleep(1)
        return result == [cls(1)]

    client = harness(app).client
    assert client.start(local, {"inside": False}).result("1m") is True
    with pytest.raises(RunFailed, match=r"The class Inside .* is defined inside the durable function"):
        client.start(local, {"inside": True}).result("1m")


@pytest.mark.parametrize("what", ["result", "exception"])
def test_a_class_that_a_helper_defines_is_refused(app, harness, what):
    async def helper(ctx):
        @dataclass
        class Local(*([Exception] if what == "exception" else [])):
            x: int

        def call():
            if what == "exception":
                raise Local(1)
            return Local(1)

        with suppress(Local):
            await ctx.step(call)

    @app.durable
    async def function(ctx):
        await helper(ctx)

    with pytest.raises(RunFailed, match=r"The class Local .* Define it at the top level"):
        harness(app).client.start(function).result()


def test_an_exception_whose_class_only_its_callable_knows_is_caught_by_its_base(app, harness):
    def call():
        class Private(KeyError): ...

        raise Private

    @app.durable
    async def function(ctx):
        with suppress(KeyError):
            await ctx.step(call)
        return await ctx.sleep(1)

    assert harness(app).client.start(function).result() is None
