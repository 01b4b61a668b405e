"""A step that is started again from the top goes the way that it went before, or performs nothing."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from ledgerwork import ACCEPT, KEEP, REDO, Budget, Fail, InnerStepFailed, Retry
from support.waiting import PATIENCE


class RateLimitError(Exception):
    def __init__(self, provider, *, wait):
        super().__init__(f"{provider} is busy")
        self.wait, self.response = wait, SimpleNamespace(status_code=429, token="secret-token")


def start(world, app, outer, *, crashing=True):
    app.workflow(lambda flow: flow.step(outer), name="job")
    client = world.serve(app, lease="1s")
    if crashing:
        world.crash(outer)
    return client.start("job")


def failing_first(error):
    errors = [error]

    def rate():
        if errors:
            raise errors.pop()
        return 1.1

    return rate


def test_a_caught_failure_is_raised_again_as_it_was(world, app, shop):
    rate, caught = failing_first(RateLimitError("fx", wait=3)), []

    @app.step
    def payout(ctx):
        try:
            ctx.step("rate", rate)
        except RateLimitError as error:
            caught.append((str(error), error.wait, error.response.status_code))
            return ctx.step("card", shop.mail, item="card")
        return ctx.step("wire", shop.mail, item="wire")

    run = start(world, app, payout)
    assert (run.result(PATIENCE), shop.done, caught) == ("card", ["mail card"], [("fx is busy", 3, 429)] * 2)
    assert "secret-token" not in repr(run.history())


def test_a_caught_failure_is_raised_again_in_an_async_step(world, app, shop):
    rate = failing_first(ConnectionError())

    @app.step
    async def payout(ctx):
        [found] = await asyncio.gather(ctx.step("rate", rate), return_exceptions=True)
        return await ctx.step("pay", shop.mail, item=type(found).__name__)

    run = start(world, app, payout)
    assert (run.result(PATIENCE), shop.done) == ("ConnectionError", ["mail ConnectionError"])


def test_a_failure_that_ended_the_attempt_is_tried_again_with_it(world, app):
    rate = failing_first(ConnectionError())
    payout = app.step(lambda ctx: ctx.step("rate", rate), name="payout", retry=Retry(2, 0))
    assert start(world, app, payout, crashing=False).result(PATIENCE) == 1.1


def test_one_name_three_times_is_three_effects(world, app, shop):
    instalments = app.step(lambda ctx: [ctx.step("pay", shop.mail, item=5) for _ in range(3)], name="instalments")
    run = start(world, app, instalments)
    assert (run.result(PATIENCE), shop.done) == (["5"] * 3, ["mail 5"] * 3)
    assert len({effect.key for effect in run.effects()}) == 3


def test_calls_side_by_side_may_be_replayed_in_another_order(world, app, shop):
    @app.step
    async def payout(ctx):
        async def pay(item, delay):
            await asyncio.sleep(delay)
            return await ctx.step("pay", shop.mail, item=item)

        delays = (0, 0.05) if ctx.attempt == 1 else (0.05, 0)
        return list(await asyncio.gather(*map(pay, "ab", delays)))

    run = start(world, app, payout)
    assert (run.result(PATIENCE), sorted(shop.done)) == (["a", "b"], ["mail a", "mail b"])


@pytest.fixture
def changing(app, shop):
    """A step whose code is the first of `versions`. Each attempt drops that one, unless it is the last."""

    def changing(*versions):
        shop.versions = [*versions]
        return app.step(lambda ctx: (shop.versions.pop(0) if shop.versions[1:] else shop.versions[0])(ctx), name="out")

    return changing


def booking(shop, name, item):
    return lambda ctx: ctx.step(name, shop.book, item=item)


def refusing(ctx):
    raise Fail("no")


@pytest.mark.parametrize("change", ["name", "inputs", "step", "returns early", "raises", "fails"])
def test_a_replay_that_leaves_its_record_is_held_until_the_code_is_mended(world, app, shop, changing, change):
    new = {
        "name": booking(shop, "second", "ann"),
        "inputs": booking(shop, "first", "bob"),
        "step": lambda ctx: ctx.step("first", shop.mail, item="ann"),
        "returns early": lambda ctx: "nothing",
        "raises": lambda ctx: 1 / 0,
        "fails": refusing,
    }[change]
    run = start(world, app, changing(booking(shop, "first", "ann"), new))
    reason = world.asks("diverged").reason
    assert (run.status(), shop.done) == ("blocked", ["book ann"])
    assert '"first"' in reason and {"name": '"second"', "inputs": '"bob"'}.get(change, "") in reason
    shop.versions = [booking(shop, "first", "ann")]
    run.retry()
    assert (run.result(PATIENCE), shop.done, world.client.inbox()) == ("ann", ["book ann"], [])


@pytest.mark.parametrize(("ruling", "between"), [(ACCEPT, []), (REDO, ["unbook ann"])])
def test_a_person_may_take_the_new_path(world, app, shop, changing, ruling, between):
    run = start(world, app, changing(booking(shop, "first", "ann"), booking(shop, "second", "bob")))
    world.asks("diverged")
    run.resolve("out", ruling, note="Bob is right.")
    assert (run.result(PATIENCE), shop.done) == ("bob", ["book ann", *between, "book bob"])


def test_code_that_is_rolled_back_after_a_ruling_does_not_pay_the_old_way_too(world, app, shop, changing):
    old = booking(shop, "pay", "ann")
    new = booking(shop, "pay", "bob")
    run = start(world, app, outer := changing(old, new, new, old))
    world.asks("diverged")
    world.crash(outer)
    run.resolve("out", REDO)
    assert "bob" in world.asks("diverged").reason.partition("and it asks for")[0]
    assert shop.done == ["book ann", "unbook ann", "book bob"]


def test_an_effect_that_a_new_path_left_behind_is_still_compensated(world, app, shop, changing):
    run = start(world, app, changing(booking(shop, "first", "ann"), refusing))
    world.asks("diverged")
    run.resolve("out", ACCEPT)
    world.reaches(run, "failed")
    assert shop.done == ["book ann", "unbook ann"]


def test_new_code_that_no_longer_catches_a_failure_does_not_pay_the_other_way(world, app, shop, changing):
    rate = failing_first(ConnectionError())

    def catching(ctx):
        with pytest.raises(ConnectionError):
            ctx.step("rate", rate)
        return ctx.step("card", shop.book, item="card")

    def trusting(ctx):
        return ctx.step("wire", shop.book, item=ctx.step("rate", rate))

    run = start(world, app, changing(catching, trusting))
    world.asks("diverged")
    assert (run.status(), shop.done) == ("blocked", ["book card"])


def test_a_kept_call_that_is_asked_for_after_all_is_not_paid_again(world, app, shop, changing):
    def payroll(names):
        return lambda ctx: [ctx.step("pay", shop.mail, item=name) for name in names]

    run = start(world, app, changing(payroll("ab"), payroll("cba")))
    for ruling in (KEEP, ACCEPT, ACCEPT):
        world.asks("diverged")
        assert shop.done == ["mail a", "mail b"]
        run.resolve("out", ruling)
    assert (run.result(PATIENCE), shop.done) == ([*"cba"], ["mail a", "mail b", "mail c"])


def test_a_fork_does_not_pay_a_kept_call_again_either(world, app, shop, changing):
    def payroll(names):
        return lambda ctx: [ctx.step("pay", shop.mail, item=name) for name in names] and ctx.step("last", shop.last)

    outer = changing(lambda ctx: ctx.step("pay", shop.mail, item="a"), payroll("c"))
    app.workflow(lambda flow: [flow.step(outer), flow.step(shop.pure)], name="job")
    client = world.serve(app, lease="1s")
    world.crash(outer)
    run = client.start("job")
    world.asks("diverged")
    run.resolve("out", KEEP)
    world.reaches(run, "failed")
    shop.versions = [payroll("ca")]
    fork = run.fork("pure")
    assert (world.asks("diverged").run_id, [line for line in shop.done if "mail" in line]) == (fork.id, ["mail a"])


@pytest.mark.parametrize("style", ["sync", "async"])
def test_what_a_plain_function_emits_is_sent_once_though_no_replay_calls_it(world, app, style):
    heard = []
    app.subscriber("note", name="ear")(lambda payload: heard.append(payload))

    def outer(ctx):
        return ctx.step("notify", lambda: ctx.emit("note", "hello"))

    async def later(ctx):
        return await outer(ctx)

    run = start(world, app, app.step(outer if style == "sync" else later))
    run.result(PATIENCE)
    world.until(lambda: [delivery.state for delivery in run.deliveries()] == ["delivered"])
    assert heard == ["hello"]


@pytest.mark.parametrize("cut_off", ["after the function", "within it"])
def test_a_plain_function_may_make_calls_of_its_own(world, app, shop, cut_off):
    @app.step(retry=Retry(2, 0))
    def agent(ctx):
        def tool(last):
            paid = ctx.step("pay", shop.mail, item=5)
            return 1 / 0 if last and cut_off == "within it" and ctx.attempt == 1 else paid

        return [ctx.step("tool", tool, last=last) for last in (False, False, True)]

    run = start(world, app, agent, crashing=cut_off == "after the function")
    assert (run.result(PATIENCE), shop.done) == (["5"] * 3, ["mail 5"] * 3)


def test_to_make_a_call_again_whose_effect_is_in_doubt_keeps_its_key(world, app):
    keys = []

    @app.step(effect="idempotent")
    def pay(ctx):
        keys.append(ctx.idempotency_key)
        return 1 // (len(keys) > 2)

    @app.step
    def patient(ctx):
        for _ in range(5):
            with suppress(InnerStepFailed):
                return ctx.step("pay", pay)
        return None

    run = start(world, app, patient)
    assert (run.result(PATIENCE), len(keys), len(set(keys)), run.info().standing) == (1, 3, 1, "valid")


def test_a_call_in_doubt_is_made_again_within_one_attempt(world, app):
    keys = []

    @app.step(effect="idempotent", retry=Retry(2, 0))
    def pay(ctx):
        keys.append(ctx.idempotency_key)
        return 1 // (len(keys) > 2)

    @app.step
    def patient(ctx):
        with suppress(InnerStepFailed):
            return ctx.step("pay", pay)
        return ctx.step("pay", pay)

    app.workflow(lambda flow: flow.step(patient), name="job")
    assert (world.serve(app).start("job").result(PATIENCE), len(keys), len(set(keys))) == (1, 3, 1)


def test_tries_of_a_call_in_doubt_run_out_although_the_step_starts_again_between_them(world, app):
    keys = []

    @app.step(effect="idempotent", retry=Retry(2, "20ms"))
    def charge(ctx):
        keys.append(ctx.idempotency_key)
        raise ConnectionError

    @app.step
    def payout(ctx):
        for _ in range(3):
            with suppress(InnerStepFailed):
                return ctx.step("charge", charge)
        return "gave up"

    assert start(world, app, payout, crashing=False).result(PATIENCE) == "gave up"
    assert (len(keys), len(set(keys))) == (6, 1)


def test_a_call_that_was_cut_off_is_not_taken_up_once_other_code_has_paid_in_its_place(harness, app, shop):
    code = SimpleNamespace(name="old", is_down=True)

    @app.step(retry=Retry(2, "1h"))
    def pay(ctx, way):
        if code.is_down:
            raise ConnectionError
        return ctx.step(way, shop.mail, item=way)

    @app.step
    def payout(ctx):
        ctx.step(code.name, pay, way=code.name)
        raise Fail("not yet")

    app.workflow(lambda flow: flow.step(payout), name="job", budget=Budget(time="1m"))
    driver = harness(app)
    run = driver.client.start("job")
    driver.advance("2m")
    code.is_down = False
    for code.name in ("new", "old"):
        run.retry()
        driver.drain()
    assert ([item.kind for item in driver.client.inbox()], shop.done) == (["diverged"], ["mail new"])


@pytest.mark.parametrize("item", ["ann", "ann again"])
@pytest.mark.parametrize(("around", "forks"), [("step", 0), ("step", 1), ("step", 2), ("function", 0), ("function", 1)])
def test_old_code_does_not_repeat_an_undone_call_that_new_code_has_replaced(harness, app, shop, around, item, forks):
    calls = [("first", shop.book, "ann")]

    def call(ctx):
        name, step, given = calls[-1]
        return ctx.step(name, step, item=given)

    async def function(ctx):
        await call(ctx)
        await ctx.step(shop.last)

    if around == "step":
        out = app.step(call, name="out")
        app.workflow(lambda flow: flow.step(shop.last).after(flow.step(out)), name="job")
    else:
        app.durable(function, name="job")
    world = harness(app)
    run = world.client.start("job")
    world.drain()
    calls.append(("second", shop.mail, "ann"))
    run.retry()
    world.drain()
    assert shop.done == ["book ann", "unbook ann", "mail ann"]
    calls.append(("first", shop.book, item))
    if not forks:
        run.retry("out" if around == "step" else None)
    for _ in range(forks):
        run = run.fork("last")
    world.drain()
    assert (run.status(), shop.done) == ("blocked", ["book ann", "unbook ann", "mail ann"])


@pytest.mark.parametrize("forks", [False, True])
def test_old_code_does_not_repeat_an_undone_effect_within_a_call_that_new_code_has_replaced(harness, app, shop, forks):
    old = app.step(booking(shop, "book", "ann"), name="old")
    steps = [old]
    out = app.step(lambda ctx: ctx.step(steps[-1].name, steps[-1]), name="out")
    app.workflow(lambda flow: flow.step(shop.last).after(flow.step(out)), name="job")
    world = harness(app)
    run = world.client.start("job")
    world.drain()
    steps.append(shop.mail)
    run.retry()
    world.drain()
    steps.append(old)
    run = run.fork("last") if forks else run.retry("out") or run
    world.drain()
    assert (run.status(), shop.done) == ("blocked", ["book ann", "unbook ann", "mail "])
