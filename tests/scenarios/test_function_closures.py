"""A plain callable that holds values of its function: a retry or a fork gives it no result that is out of date."""

import math
import threading
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import count
from operator import attrgetter

import pytest
from pydantic import BaseModel

from ledgerwork import ACCEPT, RunFailed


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


class Invoice:
    def __init__(self, text):
        self.text = text

    def __call__(self):
        return self.text


@dataclass
class Line:
    text: str

    def render(self):
        return self.text


class Private(BaseModel):
    _text: str

    def render(self):
        return self._text


def with_attribute(holder, name, text):
    setattr(holder, name, text)
    return holder


def looking_up(holder):
    return lambda: holder["text"]


HOLDERS = {
    "a default": lambda text: lambda text=text: text,
    "a keyword default": lambda text: lambda *, text=text: text,
    "a callable object": Invoice,
    "a method": lambda text: Invoice(text).__call__,
    "a dataclass's method": lambda text: Line(text).render,
    "a built-in method": lambda text: text.strip,
    "a partial's object": lambda text: partial(Invoice.__call__, Invoice(text)),
    "data beside a client": lambda text: looking_up({"text": text, "client": threading.Lock()}),
    "data beside a NaN": lambda text: looking_up({"text": text, "rate": math.nan}),
    "a private attribute": lambda text: with_attribute(Private(), "_text", text).render,
    "an attribute that is no field": lambda text: partial(attrgetter("more"), with_attribute(Line(""), "more", text)),
    "too much to compare": lambda text: looking_up({"padding": "x" * 2_000_000, "text": text}),
    "a cached function": lambda text: cache(lambda: text),
}


@pytest.mark.parametrize("how", ["retry", "fork"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_call_is_made_again_however_it_holds_a_value_that_has_changed(app, harness, shop, book, how, holder):
    @app.durable
    async def function(ctx):
        said = await ctx.with_options(timeout="1m").step("render", HOLDERS[holder](await ctx.step(book)))
        await ctx.step(shop.last)
        await ctx.sleep("1m")
        return said

    assert fail_and_go_again(harness(app), shop, function, how) == "booking-2"


@pytest.mark.parametrize("how", ["retry", "fork"])
def test_a_call_is_kept_if_what_it_holds_cannot_have_changed(app, harness, shop, book, how):
    made = []

    @app.durable
    async def function(ctx):
        client, city = threading.Lock(), "Oslo"
        before = await ctx.step(lambda: made.append("before") or bool(client))
        await ctx.step(book)
        invoice, model = Invoice(city), with_attribute(Private(), "_text", datetime.min)
        after = await ctx.step(lambda: made.append(invoice()) or bool(ctx and model and book))
        await ctx.step(shop.last)
        return [before, after]

    assert fail_and_go_again(harness(app), shop, function, how) == [True, True]
    assert made == ["before", "Oslo"]


def test_a_call_whose_message_has_had_an_effect_is_made_again_only_after_a_ruling(app, harness, shop, book):
    sent = []
    app.subscriber("booked", effect="once", name="tell")(lambda payload: sent.append(payload))

    @app.durable
    async def function(ctx):
        booking = await ctx.step(book)
        said = await ctx.step("announce", lambda: ctx.emit("booked", booking) or booking)
        await ctx.step(shop.last)
        return said

    world = harness(app)
    run = world.client.start(function)
    world.drain()
    shop.broken.clear()
    run.retry()
    world.drain()
    assert (run.status(), sent) == ("blocked", ["booking-1"])
    run.resolve("function", ACCEPT)
    assert run.result() == "booking-2"
