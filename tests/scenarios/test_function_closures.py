"""A plain callable that reads its function's variables: a retry or a fork gives it no result that is out of date."""

from itertools import count

import pytest

from ledgerwork import RunFailed


@pytest.fixture
def book(app):
    numbers = count(1)
    book = app.step(lambda: f"booking-{next(numbers)}", name="reserve", effect="once")
    book.compensate(lambda: None)
    return book


def fail_and_go_again(world, shop, workflow, how):
    run = world.client.start(workflow)
    with pytest.raises(RunFailed, match="refused"):
        run.result("1m")
    world.drain()
    shop.broken.clear()
    if how == "fork":
        return run.fork("last").result("1m")
    run.retry()
    return run.result("1m")


@pytest.mark.parametrize("how", ["retry", "fork"])
@pytest.mark.parametrize("shape", ["a lambda", "a nested function", "a helper", "a sync function"])
def test_a_call_is_made_again_if_a_variable_that_it_reads_has_changed(app, harness, shop, book, how, shape):
    async def helper(ctx, booking):
        return await ctx.step(lambda: booking.upper())

    async def ordinary(ctx):
        booking = await ctx.step(book)

        def shout():
            return booking.upper()

        def label():
            return shout()

        if shape == "a helper":
            said = await helper(ctx, booking)
        else:
            said = await ctx.step(label if shape == "a nested function" else lambda: booking.upper())
        await ctx.step(shop.last)
        return [booking, said]

    def sync(ctx):
        booking = ctx.step(book)
        said = ctx.step(lambda: booking.upper())
        ctx.step(shop.last)
        return [booking, said]

    workflow = app.durable(sync if shape == "a sync function" else ordinary)
    assert fail_and_go_again(harness(app), shop, workflow, how) == ["booking-2", "BOOKING-2"]


@pytest.mark.parametrize("how", ["retry", "fork"])
def test_a_call_is_kept_if_only_a_client_or_a_value_from_outside_the_run_has_changed(app, harness, shop, book, how):
    made = []

    @app.durable
    async def function(ctx):
        client, city = object(), "Oslo"
        found = await ctx.step(lambda: made.append(city) or [bool(client), len(made)])
        await ctx.step(book)
        await ctx.step(shop.last)
        return found

    assert fail_and_go_again(harness(app), shop, function, how) == [True, 1]
    assert made == ["Oslo"]
