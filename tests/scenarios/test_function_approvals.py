"""What a retry or a fork of a durable function must not use twice: an approval, or a signal that was refused."""

import asyncio
import re
from datetime import date, datetime, time
from uuid import UUID

import pytest
from pydantic import BaseModel, field_validator

from ledgerwork import ACCEPT, PayloadError, RunFailed
from support.waiting import PATIENCE

ONCE = ["book a", "unbook a"]
TWICE = [*ONCE, "book a", "last "]
either_way = pytest.mark.parametrize("how", ["retry", "fork"])


def fails(run):
    with pytest.raises(RunFailed):
        run.result()


def go_on(world, run, how):
    if how == "fork":
        run = run.fork("last")
    else:
        run.retry()
    world.drain()
    return run


def approve(world):
    world.drain()
    (request,) = (item for item in world.client.inbox() if item.kind == "approval")
    world.client_as("ada").run(request.run_id).approve(request.node)
    world.drain()


@either_way
@pytest.mark.parametrize("continues", [False, True])
def test_an_approval_in_a_child_is_needed_again_each_time_its_effect_is_undone(app, harness, shop, continues, how):
    """A child that has continued as new cannot ask again, so it waits for a ruling."""

    @app.durable
    async def ask(ctx, approved: bool = False):
        if not approved:
            await ctx.approval("Go?")
            if continues:
                await ctx.continue_as_new(approved=True)

    @app.durable
    async def trip(ctx):
        await ctx.call(ask)
        await ctx.step(shop.book, item="a")
        await ctx.step(shop.last)

    world = harness(app)
    run = world.client.start(trip)
    approve(world)
    for times in (1, 2):
        fails(run)
        run = go_on(world, run, how)
        assert (run.status(), shop.done) == ("waiting", ONCE * times)
        if times == 2:
            shop.broken.clear()
        if continues:
            (conflict,) = (item for item in world.client.inbox() if item.kind == "inputs_changed")
            world.client_as("ada").run(conflict.run_id).resolve("ask", ACCEPT)
        else:
            approve(world)
    run.result()
    assert shop.done == ONCE + TWICE


@pytest.fixture
def trip(app, shop):
    """It makes the calls that `plan` lists, and then books."""

    @app.durable
    async def ask(ctx):
        await ctx.approval("Go?")

    @app.durable
    async def trip(ctx, plan: list[str]):
        for place, word in enumerate(plan):
            match word:
                case "approval":
                    await ctx.approval("Go?")
                case "child":
                    await ctx.call(ask)
                case "continue":
                    await ctx.continue_as_new(plan=plan[place + 1 :])
                case _:
                    await ctx.step(getattr(shop, word), item="b")
        await ctx.step(shop.book, item="a")
        await ctx.step(shop.last)

    return trip


@either_way
@pytest.mark.parametrize("plan", ["approval continue", "child continue", "approval continue continue"])
def test_each_new_use_of_an_approval_from_an_earlier_visit_needs_a_ruling(app, harness, shop, trip, plan, how):
    world = harness(app)
    run = world.client.start(trip, {"plan": plan.split()})
    approve(world)
    for times in (1, 2):
        fails(run)
        run = go_on(world, run, how)
        run.retry()
        world.drain()
        assert (run.status(), shop.done) == ("blocked", ONCE * times)
        assert any("with no new approval" in item.reason for item in world.client.inbox())
        if times == 2:
            shop.broken.clear()
        world.client_as("ada").run(run.id).resolve("trip", ACCEPT)
    run.result()
    assert shop.done == ONCE + TWICE


def test_a_fork_that_repeats_an_effect_on_an_earlier_visits_approval_needs_a_ruling(app, harness, shop, trip):
    shop.broken.clear()
    world = harness(app)
    run = world.client.start(trip, {"plan": ["approval", "continue"]})
    approve(world)
    fork = run.fork("book", repeat=True)
    world.drain()
    assert (fork.status(), shop.done) == ("blocked", ["book a", "last "])


@either_way
@pytest.mark.parametrize("plan", ["approval mail continue", "child mail continue", "approval continue mail continue"])
def test_another_effect_after_an_approval_does_not_free_a_later_visit_from_it(app, harness, shop, trip, plan, how):
    world = harness(app)
    run = world.client.start(trip, {"plan": plan.split()})
    approve(world)
    shop.broken.clear()
    run = go_on(world, run, how)
    assert (run.status(), shop.done) == ("blocked", ["mail b", *ONCE])
    world.client_as("ada").run(run.id).resolve("trip", ACCEPT)
    run.result()
    assert shop.done == ["mail b", *TWICE]


@either_way
def test_an_approval_of_the_latest_visit_is_asked_again_with_no_ruling(app, harness, shop, trip, how):
    world = harness(app)
    run = world.client.start(trip, {"plan": ["approval", "continue", "approval"]})
    approve(world)
    approve(world)
    shop.broken.clear()
    run = go_on(world, run, how)
    assert shop.done == ONCE
    approve(world)
    run.result()
    assert shop.done == TWICE


class Payment(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def is_positive(cls, cents):
        if cents < 0:
            raise ValueError("negative")
        return cents


def test_a_retry_waits_again_if_a_validator_refused_the_signal(app, harness, shop):
    @app.durable(signals={"paid": Payment})
    async def order(ctx):
        await ctx.step(shop.book, item="a")
        return (await ctx.wait_for("paid")).cents

    world = harness(app)
    run = world.client.start(order)
    run.signal("paid", {"cents": -1})
    with pytest.raises(RunFailed, match="negative"):
        run.result()
    assert go_on(world, run, "retry").status() == "waiting"
    run.signal("paid", {"cents": 1})
    assert run.result() == 1
    assert shop.done == [*ONCE, "book a"]


class Times(BaseModel):
    at: datetime = datetime.min
    on: date = date.min
    by: time = time.min
    id: UUID | None = None


@pytest.mark.parametrize("field", Times.model_fields)
def test_a_signal_with_a_text_that_is_no_time_or_id_is_refused(app, harness, field):
    @app.durable(signals={"paid": Times})
    async def order(ctx):
        return (await ctx.wait_for("paid")).at.hour

    run = harness(app).client.start(order)
    with pytest.raises(PayloadError, match=rf"payload\.{field}: 'yesterday' is not"):
        run.signal("paid", {field: "yesterday"})
    run.signal("paid", {"at": "2030-01-02 03:04", "on": "2030-01-02", "by": "03:04", "id": "f" * 32})
    assert run.result() == 3


def test_a_signal_that_only_the_old_type_fits_blocks_the_run_and_undoes_nothing(app, harness, shop):
    deployed = [int]

    @app.durable
    async def order(ctx):
        await ctx.step(shop.book, item="a")
        return await ctx.wait_for("paid", type=deployed[-1])

    world = harness(app)
    run = world.client.start(order)
    world.drain()
    deployed.append(Payment)
    run.signal("paid", 5)
    world.drain()
    assert (run.status(), shop.done) == ("blocked", ["book a"])
    assert "cannot read that result any more" in run.status().reason
    deployed.append(Payment | int)
    assert go_on(world, run, "retry").result() == 5


def test_the_first_of_two_unreadable_results_blocks_the_run_too(app, harness, shop):
    deployed = [int]

    @app.durable
    async def order(ctx):
        await ctx.step(shop.book, item="a")
        waits = (ctx.wait_for(name, type=deployed[-1]) for name in ("paid", "tipped"))
        raise (await asyncio.gather(*waits, return_exceptions=True))[0]

    world = harness(app)
    run = world.client.start(order)
    world.drain()
    deployed.append(Payment)
    run.signal("paid", 5)
    run.signal("tipped", 1)
    world.drain()
    assert (run.status(), shop.done) == ("blocked", ["book a"])


def test_a_divergence_names_an_approvals_role(app, harness):
    roles = ["approver"]

    @app.durable
    async def order(ctx):
        await ctx.approval("Go?", role=roles[-1])

    world = harness(app)
    run = world.client.start(order)
    world.drain()
    roles.append("finance")
    approve(world)
    assert re.search('"role":"approver".*"role":"finance"', run.status().reason)


def test_an_early_signal_that_does_not_fit_its_declared_type_is_refused(app, world):
    @app.durable(signals={"paid": Payment})
    async def order(ctx):
        await ctx.wait_for("open")
        return (await ctx.wait_for("paid")).cents

    run = world.serve(app).start(order)
    with pytest.raises(PayloadError, match=r"payload\.cents: 'x' is not of type 'integer'"):
        run.signal("paid", {"cents": "x"}, key="k")
    assert run.signal("paid", {"cents": 1}, key="k") == "kept"
    run.signal("open")
    assert (run.result(PATIENCE), world.client.inbox()) == (1, [])
