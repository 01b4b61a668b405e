"""`run.request` and `ctx.receive`, declared signals, and `signal_with_start`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, field_validator

from ledgerwork import (
    Context,
    Fail,
    IdConflict,
    InvalidWorkflow,
    NoAnswer,
    NotFound,
    PayloadError,
    Refused,
    ResultTimeout,
    RunFailed,
    WaitTimeout,
)
from support.waiting import PATIENCE


class Deposit(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def is_even(cls, cents):
        if cents % 2:
            raise ValueError("we have no odd coins")
        return cents


@pytest.fixture
def account(app):
    @app.durable(signals={"deposit": Deposit})
    async def account(ctx: Context, balance: int = 0):
        for _ in range(2):
            request = await ctx.receive("deposit", type=Deposit)
            balance += request.payload.cents
            await request.reply({"balance": balance})
        await ctx.continue_as_new(balance=balance)

    return account


def test_each_request_gets_its_own_reply_across_restarts_and_visits(world, app, account):
    run = world.serve(app).start(account)
    for total in (2, 4, 6, 8, 10):
        assert run.request("deposit", {"cents": 2}, timeout=PATIENCE) == {"balance": total}
        if total == 6:
            world.restart(app)


def test_a_request_sent_twice_under_its_key_counts_once_and_gets_the_same_reply(world, app, account):
    run = world.serve(app).start(account)
    replies = [run.request("deposit", {"cents": 2}, key, PATIENCE) for key in "aabca"]
    assert [reply["balance"] for reply in replies] == [2, 2, 4, 6, 2]
    with pytest.raises(IdConflict, match="under this key with another payload"):
        run.request("deposit", {"cents": 4}, "a", PATIENCE)
    run.signal("deposit", {"cents": 2}, "plain")
    with pytest.raises(IdConflict, match="as a signal, which gets no reply"):
        run.request("deposit", {"cents": 2}, "plain", PATIENCE)


def test_concurrent_requests_are_never_given_each_others_replies(site, app):
    @app.durable
    def echo(ctx: Context):
        for _ in range(30):
            request = ctx.receive("say")
            request.reply(request.payload)

    site.worker(app)
    run = site.client.start(echo)
    with ThreadPoolExecutor(10) as threads:
        assert [*threads.map(lambda n: run.request("say", n, timeout=PATIENCE), range(30))] == [*range(30)]


def test_a_request_that_does_not_fit_is_refused_and_the_function_goes_on(world, app, account):
    run = world.serve(app).start(account)
    with pytest.raises(PayloadError, match="does not have the type"):
        run.request("deposit", {"cents": "many"}, timeout=PATIENCE)
    assert not [event for event in run.history() if event.type == "signal.received"]
    with pytest.raises(PayloadError, match="no odd coins"):
        run.request("deposit", {"cents": 3}, timeout=PATIENCE)
    world.restart(app)
    assert run.request("deposit", {"cents": 2}, timeout=PATIENCE) == {"balance": 2}


def test_a_request_that_comes_before_a_wait_of_another_type_is_refused_when_that_begins(world, app):
    @app.durable
    async def add(ctx: Context):
        await ctx.wait_for("open")
        await (request := await ctx.receive("add", type=int)).reply(request.payload)

    run = world.serve(app).start(add)
    for key, payload in (("bad", "two"), ("good", 2)):
        with pytest.raises(ResultTimeout):
            run.request("add", payload, key, 0)
    run.signal("open")
    with pytest.raises(PayloadError, match="does not have the type"):
        run.request("add", "two", "bad", PATIENCE)
    assert (run.request("add", 2, "good", PATIENCE), run.wait(PATIENCE), world.client.inbox()) == (2, "succeeded", [])


def test_a_request_that_a_function_holds_when_it_continues_as_new_ends_at_once(world, app):
    @app.durable
    async def forgetful(ctx: Context):
        await ctx.receive("ask")
        await ctx.continue_as_new()

    with pytest.raises(NoAnswer, match="has continued as new, and did not answer the request 'ask'"):
        world.serve(app).start(forgetful).request("ask", timeout=PATIENCE)


def test_a_request_that_times_out_stays_and_its_key_fetches_the_reply_even_after_the_end(world, app):
    @app.durable
    async def late(ctx: Context):
        await ctx.wait_for("open")
        await (await ctx.receive("ask")).reply("yes")

    run = world.serve(app).start(late)
    with pytest.raises(ResultTimeout, match="It has yet to answer the request 'ask'"):
        run.request("ask", key="k", timeout=0.05)
    run.signal("open")
    run.result(PATIENCE)
    assert run.request("ask", key="k", timeout=0) == "yes"
    with pytest.raises(Refused, match="is succeeded, so 'ask' was not sent"):
        run.request("ask", key="other")


@pytest.mark.parametrize(("ending", "error"), [("return", NoAnswer), ("raise", RunFailed), ("twice", None)])
def test_a_request_that_nobody_answers_ends_with_its_run(world, app, ending, error):
    @app.durable
    async def rude(ctx: Context):
        request = await ctx.receive("ask")
        if ending == "raise":
            raise Fail("go away")
        if ending == "twice":
            await request.reply(1)
            await request.reply(2)

    run = world.serve(app).start(rude)
    if error:
        with pytest.raises(error):
            run.request("ask", timeout=PATIENCE)
    else:
        assert run.request("ask", timeout=PATIENCE) == 1
        with pytest.raises(RunFailed, match="has only one reply"):
            run.result(PATIENCE)


def test_a_plain_signal_can_be_received_and_a_receive_can_time_out(world, app):
    @app.durable
    async def listen(ctx: Context):
        request = await ctx.receive("ask")
        await request.reply("to nobody")
        try:
            await ctx.receive("ask", "10ms")
        except WaitTimeout:
            return request.payload

    run = world.serve(app).start(listen)
    run.signal("ask", 7)
    assert run.result(PATIENCE) == 7


def test_a_request_that_loses_a_race_is_answered_by_a_later_receive(world, app):
    @app.durable
    async def racer(ctx: Context):
        await ctx.wait_for("go")
        answered = []
        for _ in range(2):
            name, request = await ctx.first(left=ctx.receive("left"), right=ctx.receive("right"))
            answered.append(name)
            await request.reply(f"{name} {request.payload}")
        return sorted(answered)

    run = world.serve(app).start(racer)
    for name in ("left", "right"):
        with pytest.raises(ResultTimeout):
            run.request(name, 1, "k", 0)
    run.signal("go")
    assert [run.request(name, 1, "k", PATIENCE) for name in ("left", "right")] == ["left 1", "right 1"]
    assert run.result(PATIENCE) == ["left", "right"]


@pytest.mark.parametrize("way", ["retry", "fork"])
def test_a_request_whose_run_failed_is_answered_when_its_work_goes_on(world, app, shop, way):
    @app.durable
    async def order(ctx: Context):
        request = await ctx.receive("place")
        await request.reply(await ctx.step(shop.last) + "placed")

    run = world.serve(app).start(order)
    with pytest.raises(RunFailed, match="refused"):
        run.request("place", key="k", timeout=PATIENCE)
    shop.broken.clear()
    run = run.fork("last") if way == "fork" else run.retry() or run
    assert run.request("place", key="k", timeout=PATIENCE) == "placed"


def test_a_graph_cannot_reply_and_refuses_signals_that_are_not_of_the_declared_type(world, app):
    paid = app.workflow(lambda flow: flow.wait_for("deposit"), name="paid", signals={"deposit": Deposit})
    run = world.serve(app).start(paid)
    with pytest.raises(Refused, match="cannot reply"):
        run.request("deposit", {"cents": 2})
    with pytest.raises(PayloadError, match=r"does not have the type.*cents"):
        run.signal("deposit", {"euros": 2})
    assert not [event for event in run.history() if event.type == "signal.received"]
    run.signal("deposit", {"cents": 2})
    assert run.result(PATIENCE) == {"cents": 2}


def test_a_graph_that_declares_a_signal_which_it_never_waits_for_is_invalid(app):
    with pytest.raises(InvalidWorkflow, match=r"never waits for.*'deposit'"):
        app.workflow(lambda flow: flow.wait_for("deposit"), name="paid", signals={"deposti": int}).graph  # noqa: B018


def test_signal_with_start_starts_once_and_signals_each_time(world, app):
    @app.durable(signals={"add": int})
    async def total(ctx: Context, base: int):
        return base + await ctx.wait_for("add") + await ctx.wait_for("add")

    client = world.serve(app)

    def add(payload, key, base=100, id="sum"):
        return client.signal_with_start(total, {"base": base}, id=id, signal="add", payload=payload, key=key)

    with pytest.raises(PayloadError):
        add("one", "a")
    with pytest.raises(NotFound):
        client.run("sum")
    add(1, "a")
    add(1, "a")
    with pytest.raises(IdConflict):
        add(50, "b", base=7)
    assert add(2, "c").result(PATIENCE) == 103
    assert add(2, "c").result(0) == 103
    with pytest.raises(Refused, match="is succeeded"):
        add(3, "d")


def test_racing_signals_with_start_make_one_run_and_lose_no_signal(site, app):
    @app.durable
    async def collect(ctx: Context):
        return sorted([await ctx.wait_for("item") for _ in range(8)])

    site.worker(app)
    with ThreadPoolExecutor(8) as threads:
        send = site.client.signal_with_start
        runs = [*threads.map(lambda n: send("collect", id="box", signal="item", payload=n), range(8))]
    assert runs[0].result(PATIENCE) == [*range(8)]


def test_signal_with_start_rolls_back_with_the_callers_transaction(site, app, account):
    site.worker(app)
    with site.connect(autocommit=False) as connection:
        site.client.signal_with_start(account, id="a", signal="deposit", payload={"cents": 2}, connection=connection)
        connection.rollback()
        assert site.client.runs() == []
        site.client.signal_with_start(account, id="a", signal="deposit", payload={"cents": 4}, connection=connection)
    assert site.client.run("a").request("deposit", {"cents": 2}, timeout=PATIENCE) == {"balance": 6}
    assert site.cli("show", "a").stdout.count(" taken ") == 2


@pytest.mark.parametrize("old", ["failed", "succeeded"])
def test_a_fork_refuses_the_key_of_a_request_that_it_does_not_hold(world, app, shop, old):
    @app.durable
    async def order(ctx: Context):
        await ctx.step("price", lambda: 1)
        request = await ctx.receive("pay")
        await request.reply(request.payload)
        await ctx.step(shop.last)

    if old == "succeeded":
        shop.broken.clear()
    run = world.serve(app).start(order, id="old")
    assert run.request("pay", 10, "k", PATIENCE) == 10
    world.reaches(run, old)
    fork = run.fork("price")
    with pytest.raises(IdConflict, match=r"fork of 'old'.* does not hold.*another key"):
        fork.request("pay", 10, "k", PATIENCE)
    assert (run.request("pay", 10, "k", PATIENCE), fork.request("pay", 11, "other", PATIENCE)) == (10, 11)


@pytest.mark.parametrize("name", ["taken", "unused"])
def test_a_fork_answers_the_requests_that_it_holds_and_refuses_another_payload(world, app, shop, name):
    @app.durable
    async def order(ctx: Context):
        taken = await ctx.receive("taken")
        await ctx.step(shop.last)
        for request in (taken, await ctx.receive("unused")):
            await request.reply(request.payload)

    run = world.serve(app).start(order)
    for each in ("unused", "taken"):
        with pytest.raises((ResultTimeout, RunFailed)):
            run.request(each, each, "k", 0)
    world.reaches(run, "failed")
    shop.broken.clear()
    fork = run.fork("last")
    assert fork.request(name, name, "k", PATIENCE) == name
    with pytest.raises(IdConflict, match="another payload"):
        fork.request(name, "other", "k", PATIENCE)
