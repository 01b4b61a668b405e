"""What a compensator reads, and what a retry keeps, when the values around a step have moved on."""

from types import SimpleNamespace

import pytest

from ledgerwork import Budget, Fail, Retry
from support.waiting import PATIENCE


@pytest.fixture
def shop(app):
    """`read` gives `now`. Each other step logs its item, unless that line is among the `broken`."""
    shop = SimpleNamespace(now=None, done=[], broken={"last "})

    def act(name, **options):
        def step(item="", rate=""):
            if f"{name} {item}" in shop.broken:
                raise Fail("refused")
            shop.done.append(f"{name} {item}")
            return f"{item}{rate}"

        return app.step(step, name=name, **options)

    shop.read = app.step(lambda: shop.now, name="read")
    shop.book, shop.mail, shop.pure, shop.last = act("book"), act("mail", effect="once"), act("pure"), act("last")
    shop.book.compensate(lambda item: shop.done.append(f"unbook {item}"))
    return shop


def blocked(world, app, shop, build, now):
    """A run of what `build` makes of `read`, which has got as far as its broken last step."""

    @app.workflow(on_dead_end="block")
    def job(flow):
        result = build(flow, flow.step(shop.read))
        flow.step(shop.last).after(result)
        return result

    shop.now = now
    run = world.serve(app).start("job")
    world.reaches(run, "blocked")
    return run


def read_again(world, shop, run, now):
    shop.now = now
    run.retry("read")
    world.reaches(run, "blocked")


def finish(shop, run):
    shop.broken.clear()
    run.retry()
    return run.result(PATIENCE)


def test_each_round_is_compensated_with_its_own_carry(world, app, shop):
    def rounds(flow):
        def body(carry):
            return flow.step(shop.book, item=carry, rate="x")

        return flow.step(shop.last).after(flow.loop(body, carry="a", until=lambda output: output == "axxx"))

    app.workflow(rounds)
    world.reaches(world.serve(app).start("rounds"), "failed")
    assert shop.done == ["book a", "book ax", "book axx", "unbook axx", "unbook ax", "unbook a"]


def test_a_compensator_gets_the_inputs_that_the_effect_had(world, app, shop):
    run = blocked(world, app, shop, lambda flow, now: flow.step(shop.book, item=now), "a")
    read_again(world, shop, run, "b")
    run.cancel(compensate=True)
    world.reaches(run, "cancelled")
    assert shop.done == ["book a", "unbook a"]


def test_an_item_that_has_left_the_list_is_compensated_as_itself(world, app, shop):
    run = blocked(world, app, shop, lambda flow, now: flow.map(shop.book, over=now).each(concurrency=1), ["a", "b"])
    read_again(world, shop, run, ["c"])
    run.cancel(compensate=True)
    world.reaches(run, "cancelled")
    assert shop.done == ["book a", "book b", "book c", "unbook c", "unbook b", "unbook a"]


def test_a_new_item_is_not_taken_for_the_old_one_after_a_retry_that_stopped_short(world, app, shop):
    run = blocked(world, app, shop, lambda flow, now: flow.map(shop.mail, over=now).each(concurrency=1), ["a", "b"])
    shop.broken.add("mail c")
    read_again(world, shop, run, ["c", "d"])
    assert finish(shop, run) == ["c", "d"]
    assert shop.done == ["mail a", "mail b", "mail c", "mail d", "last "]


def test_a_new_item_does_not_get_the_key_of_an_old_one_that_is_in_doubt(world, app, shop):
    receipts = {}

    @app.step(effect="idempotent")
    def send(ctx, item):
        receipt = receipts.setdefault(ctx.idempotency_key, item)
        return 1 / 0 if item == "a" else receipt

    run = blocked(world, app, shop, lambda flow, now: flow.map(send, over=now), ["a"])
    read_again(world, shop, run, ["b"])
    assert (finish(shop, run), run.info().standing) == (["b"], "partial")


def test_a_result_stays_stale_after_a_retry_that_stopped_short_of_it(world, app, shop):
    def build(flow, now):
        return flow.map(shop.pure, over=["a", "b"], rate=now).each(concurrency=1)

    run = blocked(world, app, shop, build, 1)
    shop.broken.add("pure a")
    read_again(world, shop, run, 2)
    assert finish(shop, run) == ["a2", "b2"]


def test_an_effect_is_not_repeated_when_retries_leave_its_arm_and_come_back(world, app, shop):
    def build(flow, now):
        return flow.branch(now, {"yes": lambda: flow.step(shop.mail, item="a"), "no": lambda: None})

    run = blocked(world, app, shop, build, "yes")
    for now in ("no", "yes", "no", "yes"):
        read_again(world, shop, run, now)
    assert (finish(shop, run), shop.done) == ("a", ["mail a", "last "])


def test_a_child_that_a_retry_has_replaced_is_still_compensated(world, app, shop):
    app.workflow(lambda flow: flow.step(shop.book, item=flow.input["item"]), name="leg")
    run = blocked(world, app, shop, lambda flow, now: flow.call("leg", item=now), "a")
    read_again(world, shop, run, "b")
    run.cancel(compensate=True)
    world.reaches(run, "cancelled")
    assert shop.done == ["book a", "book b", "unbook b", "unbook a"]


def test_a_budget_of_time_ends_a_child_that_a_dead_end_is_waiting_for(world, app, shop):
    app.workflow(lambda flow: flow.wait_for("never"), name="held")
    app.workflow(lambda flow: [flow.call("held"), flow.step(shop.last)], name="job", budget=Budget(time="1s"))
    client = world.serve(app)
    world.reaches(client.start("job"), "failed")
    assert [child.status for child in client.runs("held")] == ["cancelled"]


def test_an_inner_verdict_stands_when_its_outer_step_is_tried_again(world, app, shop):
    shop.broken = {"mail card"}

    @app.step(retry=Retry(2, 0))
    def pay(ctx):
        try:
            paid = ctx.step("card", shop.mail, item="card")
        except Fail:
            paid = ctx.step("invoice", shop.mail, item="invoice")
        shop.broken.clear()
        return paid if ctx.attempt == 2 else 1 / 0

    app.workflow(lambda flow: flow.step(pay), name="job")
    world.serve(app)
    assert (world.result("job"), shop.done) == ("invoice", ["mail invoice"])


def test_an_inner_verdict_does_not_say_that_the_outer_step_had_no_effect(world, app, shop):
    @app.step(effect="once")
    def charge(ctx):
        shop.done.append("charge")
        return ctx.step("last", shop.last)

    app.workflow(lambda flow: flow.step(charge), name="job")
    run = world.serve(app).start("job")
    world.until(lambda: run.status() in ("blocked", "failed"))
    assert (run.status(), [effect.state for effect in run.effects()]) == ("blocked", ["unknown"])
