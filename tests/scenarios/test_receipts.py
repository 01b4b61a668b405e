"""What is known of an effect is on record, fits its step, and reaches those who listen for it."""

import pytest
from msgspec.structs import replace
from pydantic import BaseModel

from ledgerwork import ACCEPT, NOT_DONE, Flake, InvalidValue, Refused, Retry
from support.waiting import PATIENCE


class Receipt(BaseModel):
    id: str
    cents: int


def silent():
    raise TimeoutError


def in_doubt(world, app, build, **options):
    app.workflow(build, name="job", **options)
    run = world.serve(app).start("job")
    world.asks("unknown_effect")
    return run


@pytest.mark.parametrize("way", ["step", "inner step"])
@pytest.mark.parametrize("wrong", [{"id": "ch_1"}, {"id": "ch_1", "cents": "many"}, "ch_1", None], ids=str)
def test_a_receipt_that_does_not_fit_the_return_type_is_refused(world, app, way, wrong):
    @app.step(effect="once")
    def charge() -> Receipt:
        raise TimeoutError

    outer = app.step(lambda ctx: ctx.step("charge", charge), name="outer")
    run = in_doubt(world, app, lambda flow: flow.step(charge if way == "step" else outer))
    node = "charge" if way == "step" else "outer[charge]"
    with pytest.raises(InvalidValue, match="does not fit what charge returns"):
        run.resolve(node, wrong)
    run.resolve(node, Receipt(id="ch_1", cents=5))
    assert run.result(PATIENCE) == {"id": "ch_1", "cents": 5}


@pytest.mark.parametrize("way", ["step", "map", "branch"])
def test_a_receipt_that_lacks_what_the_graph_reads_is_refused(world, app, way):
    charge = app.step(lambda item=None: silent(), name="charge", effect="once")
    build = {
        "step": lambda flow: flow.step(charge)["cents"],
        "map": lambda flow: flow.map(charge, over=[1])[0]["cents"],
        "branch": lambda flow: flow.branch(flow.input, {None: lambda: flow.step(charge)})["cents"],
    }[way]
    run = in_doubt(world, app, build)
    with pytest.raises(InvalidValue, match="cents"):
        run.resolve("charge", {"id": "ch_1"})
    run.resolve("charge", {"cents": 5})
    assert run.result(PATIENCE) == 5


def test_a_wrong_receipt_can_be_corrected(world, app, shop):
    charge = app.step(silent, name="charge", effect="once")
    shop.broken.add("mail ch_typo")
    run = in_doubt(world, app, lambda flow: flow.step(shop.mail, item=flow.step(charge)), on_dead_end="block")
    run.resolve("charge", "ch_typo")
    world.asks("dead_end")
    run.resolve("charge", "ch_1", note="It was mistyped.")
    run.retry()
    assert (run.result(PATIENCE), shop.done, run.effects()[0].receipt) == ("ch_1", ["mail ch_1"], "ch_1")


def test_an_effect_that_was_wrongly_said_to_stand_is_taken_back_once_the_run_has_stopped(world, app):
    charge = app.step(silent, name="charge", effect="once")
    run = in_doubt(world, app, lambda flow: flow.wait_for("go").after(flow.step(charge)))
    run.resolve("charge", "ch_1")
    with pytest.raises(Refused, match="Cancel it, then say that it did not"):
        run.resolve("charge", NOT_DONE)
    run.cancel()
    run.resolve("charge", NOT_DONE)
    assert [effect.state for effect in run.effects()] == ["not_done"]


@pytest.mark.parametrize("way", ["step", "inner step", "map"])
def test_a_run_that_has_read_a_wrong_receipt_is_stopped_and_forked_to_put_that_right(world, app, shop, way):
    charge = app.step(lambda item=None: silent(), name="charge", effect="once")
    outer = app.step(lambda ctx: ctx.step("charge", charge), name="outer")

    def job(flow):
        paid = flow.map(charge, over=[1])[0] if way == "map" else flow.step(charge if way == "step" else outer)
        fee = flow.step(shop.pure, item=paid)
        return flow.step(shop.mail, item=fee).after(flow.wait_for("go").after(fee))

    run, node = in_doubt(world, app, job), "outer[charge]" if way == "inner step" else "charge"
    run.resolve(node, 999)
    world.until(lambda: "signal" in (run.info().reason or ""))
    with pytest.raises(Refused, match="Cancel it, correct that, and fork it"):
        run.resolve(node, 100)
    run.cancel()
    run.resolve(node, 100)
    assert (world.asks("wrong_receipt").run_id, run.info().standing) == (run.id, "partial")
    fork = run.fork("mail")
    fork.signal("go")
    assert (fork.result(PATIENCE), shop.done[-1], world.client.inbox()) == ("100", "mail 100", [])


def test_a_run_that_has_succeeded_on_a_wrong_receipt_is_partial_with_its_parent(world, app, shop):
    charge = app.step(silent, name="charge", effect="once")
    app.workflow(lambda flow: flow.step(charge), name="leg")
    run = in_doubt(world, app, lambda flow: flow.step(shop.mail, item=flow.call("leg")))
    child = world.client.run(world.client.runs("leg")[0].id)
    child.resolve("charge", 999)
    run.result(PATIENCE)
    child.resolve("charge", 100)
    assert (world.asks("wrong_receipt").run_id, run.info().standing) == (child.id, "partial")
    child.resolve("charge", ACCEPT, note="The mail has been put right.")
    assert (run.info().standing, world.client.inbox()) == ("valid", [])


@pytest.fixture
def sharing(world, app):
    """Two runs share a charge that a person has said to be 999. Each gives its receipt after the signal `go`."""
    charge = app.step(lambda ctx: silent() if ctx.run_id != "third" else 7, name="charge", effect="once")

    def job(flow):
        paid = flow.step(charge).key("invoice")
        return [paid, flow.wait_for("go").after(paid)]

    first = in_doubt(world, app, job)
    first.resolve("charge", 999)
    second = world.client.start("job", id="second")
    world.until(lambda: "signal" in (second.info().reason or ""))
    return first, second


def test_a_correction_reaches_every_run_that_shares_the_effect(world, sharing):
    sharing[0].resolve("charge", 100)
    runs = [*sharing, world.client.start("job", id="third")]
    for run in runs:
        run.signal("go")
    assert [run.result(PATIENCE) for run in runs] == [[100, None]] * 3


def test_a_shared_effect_is_taken_back_only_once_all_of_its_runs_have_stopped(world, sharing):
    first, second = sharing
    first.cancel()
    with pytest.raises(Refused, match="Run 'second' has gone on as if"):
        first.resolve("charge", NOT_DONE)
    second.cancel()
    first.resolve("charge", NOT_DONE)
    (third := world.client.start("job", id="third")).signal("go")
    assert (third.result(PATIENCE), second.effects()[0].state) == ([7, None], "not_done")


def undone(world, app, refund):
    charge = app.step(lambda: "ch_1", name="charge", effect="once")
    charge.compensate(refund)
    app.workflow(lambda flow: flow.fail("no_stock").after(flow.step(charge)), name="job")
    run = world.serve(app).start("job")
    world.reaches(run, "failed")
    return run


def test_what_a_compensator_returns_is_its_receipt(world, app):
    [effect] = undone(world, app, lambda receipt: {"refund": f"re_{receipt}"}).effects()
    assert (effect.state, effect.receipt, effect.undo_receipt) == ("compensated", "ch_1", {"refund": "re_ch_1"})


def test_a_refund_is_not_sent_again_after_an_ending_that_leaves_doubt(world, app):
    refunds = []
    run = undone(world, app, lambda ctx: refunds.append(ctx.idempotency_key) or silent())
    assert (world.asks("compensation_failed").run_id, len(refunds)) == (run.id, 1)


def test_undoing_an_unknown_effect_does_not_settle_it(world, app, shop, tmp_path):
    app.step(silent, name="Charge", effect="idempotent")
    app.step(lambda id: shop.done.append(f"refund {id}"), name="Refund")
    (path := tmp_path / "saga.bloge").write_text("""graph saga {
      node pay : Charge { fallback = { id: null }  compensate : Refund { input { id = pay.output.id } } }
      node ship : last { depends_on = [pay] }
    }""")
    app.load(path)
    run = world.serve(app).start("saga", {})
    assert (world.reaches(run, "failed").standing, shop.done) == ("partial", ["refund None"])
    assert "settles nothing" in world.asks("unknown_effect").reason


@pytest.fixture
def heard(app):
    heard = []
    app.subscriber("order.paid", name="ship")(lambda payload: heard.append(payload))
    return heard


@pytest.mark.parametrize("learned", ["attempt", "reconciler", "person"])
def test_a_hook_gets_the_receipt_however_the_success_was_learned(world, app, heard, learned):
    charge = app.step(lambda cents: "ch_1" if learned == "attempt" else silent(), name="charge", effect="once")
    charge.on_success(lambda ctx, receipt, cents: ctx.emit("order.paid", [receipt, cents]))
    if learned == "reconciler":
        charge.reconcile(settle=0)(lambda: "ch_1")
    app.workflow(lambda flow: flow.step(charge, cents=5), name="job")
    run = world.serve(app).start("job")
    if learned == "person":
        world.asks("unknown_effect")
        run.resolve("charge", "ch_1")
    run.result(PATIENCE)
    world.until(lambda: [delivery.state for delivery in run.deliveries()] == ["delivered"])
    assert (heard, world.client.inbox()) == ([["ch_1", 5]], [])


def test_a_hook_that_fails_is_in_the_inbox_until_it_has_run(world, app, shop, heard):
    charge = app.step(lambda: "ch_1", name="charge", effect="once")
    charge.on_success(retry=Retry(1))(lambda ctx, receipt: ctx.emit("order.paid", receipt + shop.now))
    app.workflow(lambda flow: flow.step(charge), name="job")
    run = world.serve(app).start("job")
    assert "success hook of 'charge' failed" in world.asks("messages_missing").reason
    shop.now = "!"
    run.retry("charge")
    assert (world.until(lambda: heard), world.client.inbox()) == (["ch_1!"], [])


@pytest.mark.parametrize("learned", ["reconciler", "person"])
def test_messages_that_were_bypassed_show_as_missing(world, app, heard, learned):
    charge = app.step(lambda ctx: ctx.emit("order.paid", 1), name="charge", effect="once")
    if learned == "reconciler":
        charge.reconcile(settle=0)(lambda: "ch_1")
    app.workflow(lambda flow: flow.step(charge), name="job")
    client = world.serve(app, lease="1s")
    world.crash(charge)
    run = client.start("job")
    if learned == "person":
        world.asks("unknown_effect")
        run.resolve("charge", "ch_1")
    assert (run.result(PATIENCE), world.asks("messages_missing").run_id, heard) == ("ch_1", run.id, [])
    run.resolve("charge", ACCEPT, note="Shipped by hand.")
    assert client.inbox() == []


@pytest.mark.parametrize("source", ["an earlier release", "a file"])
def test_a_refund_that_nothing_declares_safe_is_not_repeated_after_a_crash(harness, app, tmp_path, source):
    refunds = []
    charge = app.step(lambda: "ch_1", name="charge", effect="once")
    refund = app.step(lambda: refunds.append(1), name="refund")
    ship = app.step(silent, name="ship")
    if source == "a file":
        (path := tmp_path / "job.bloge").write_text(
            "graph job { node pay : charge { compensate : refund {} }  node send : ship { depends_on = [pay] } }"
        )
        app.load(path)
    else:
        charge.compensate(refund.function.fn)
        charge.policy = replace(charge.policy, compensate=replace(charge.policy.compensate, effect=None))
        app.workflow(lambda flow: flow.step(ship).after(flow.step(charge)), name="job")
    test = harness(app)
    run = test.client.start("job", {})
    test._runner._crash = lambda job: "after" if job.attempt.kind == "compensate" else None
    test.advance("1h")
    assert (refunds, [item.kind for item in test.client.inbox()], run.status()) == (
        [1],
        ["compensation_failed"],
        "failed",
    )


def test_a_retry_during_a_compensation_is_told_to_wait_for_it(harness, app, shop):
    charge = app.step(lambda: "paid", name="charge", effect="once")

    @charge.compensate
    def refund():
        raise Flake("The provider is away.")

    app.workflow(lambda flow: flow.step(shop.last).after(flow.step(charge)), name="order")
    run = (test := harness(app)).client.start("order")
    test.drain()
    with pytest.raises(Refused, match=r"still being compensated\. Retry it when that has finished"):
        run.retry()
