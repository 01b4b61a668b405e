"""Durable functions that are written with Python's ordinary habits, good and bad."""

import asyncio
from functools import partial

import pytest
from pydantic import Field

from ledgerwork import Retry, RunFailed
from support.waiting import PATIENCE, until


def quote(item, client=None):
    return len(item)


def price():
    return 100


def fee():
    return 7


CHANGES = {
    "lambdas swapped": ([lambda: price(), lambda: fee()], [lambda: fee(), lambda: price()]),
    "another partial": ([partial(quote, "tea")], [partial(quote, "cups")]),
    "another client": ([partial(quote, "tea", client=object())], [partial(quote, "tea", client=object())]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("retry", [None, Retry(max_attempts=2)])
def test_a_changed_plain_call_is_never_given_the_result_of_another(app, harness, change, retry):
    versions = [*CHANGES[change]]

    @app.durable
    async def order(ctx):
        for each in versions[0]:
            await (ctx.with_options(retry=retry) if retry else ctx).step(each)
        await ctx.wait_for("go")

    h = harness(app)
    run = h.client.start(order)
    h.drain()
    versions.pop(0)
    run.signal("go")
    h.drain()
    assert run.status() == ("succeeded" if change == "another client" else "blocked")


def test_each_run_has_its_own_defaults_and_keeps_them(app, world):
    async def chat(ctx, said: str, history: list[str] = [], most: int = Field(default=3)):  # noqa: B006
        history.append(said)
        await ctx.wait_for("go")
        return history, most

    app.durable(chat)
    client = world.serve(app)
    runs = [client.start("chat", {"said": said}) for said in ("ada", "bob")]
    world.until(lambda: all(run.status() == "waiting" for run in runs))
    chat.__defaults__[0].append("deployed")
    for run in runs:
        run.signal("go")
    assert [run.result(PATIENCE) for run in runs] == [[["ada"], 3], [["bob"], 3]]


@pytest.mark.filterwarnings("ignore:coroutine")
def test_a_helper_that_is_never_awaited_fails_the_run_before_it_pays(app, world, shop):
    @app.durable
    async def refund(ctx):
        async def need_approval():
            await ctx.approval("Refund?")

        need_approval()
        await ctx.step(shop.book, item="a")

    with pytest.raises(RunFailed, match=r"need_approval\(\) was never awaited"):
        world.serve(app).start(refund).result(PATIENCE)
    assert shop.done == []


@pytest.mark.parametrize("where", ["the function", "a task", "a sync function"])
def test_a_loop_that_catches_everything_is_ended_when_it_is_put_aside(app, harness, where):
    caught, left = [], []

    async def stubborn(ctx):
        try:
            while len(caught) < 5000:
                try:
                    await asyncio.sleep(60)
                except BaseException as error:
                    caught.append(error)
        finally:
            left.append(where)

    async def poll(ctx):
        await (asyncio.create_task(stubborn(ctx)) if where == "a task" else stubborn(ctx))

    def poll_in_a_thread(ctx):
        try:
            while len(caught) < 5000:
                try:
                    ctx.sleep(60)
                except BaseException as error:
                    caught.append(error)
        finally:
            left.append(where)

    app.durable(name="poll")(poll_in_a_thread if where == "a sync function" else poll)
    h = harness(app)
    run = h.client.start("poll")
    h.drain()
    until(lambda: left)
    assert 0 < len(caught) < 1000
    assert run.status() == "waiting"
