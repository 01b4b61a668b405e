import threading
from types import SimpleNamespace

import pytest

from ledgerwork import NOT_DONE, Context, Fail, Refused, Retry, RunFailed
from support.waiting import PATIENCE, reaches, until


@pytest.fixture
def saga(site, app):
    """reserve -> charge -> notify -> ship. Names in `broken` fail; `notify` has no compensator."""
    saga = SimpleNamespace(done=[], undone=[], broken={"ship"}, gate=threading.Event(), keys=[])
    saga.gate.set()

    def declare(name, **options):
        def act(ctx: Context, order: str, before=None, currency: str = "EUR"):
            saga.gate.wait(PATIENCE) if name == "ship" else None
            if name in saga.broken:
                raise Fail("refused")
            saga.done.append(name)
            saga.keys.append(ctx.idempotency_key)
            return f"{name}-{saga.done.count(name)}" if name != "ship" else before

        return app.step(act, name=name, **options)

    def undo(ctx: Context, receipt, order: str, currency: str):
        saga.keys.append(ctx.idempotency_key)
        if f"undo {ctx.node}" in saga.broken:
            raise OSError("down")
        saga.undone.append((receipt, order, currency))

    reserve, charge = declare("reserve"), declare("charge", effect="once")
    notify, ship = declare("notify", effect="once"), declare("ship")
    reserve.compensate(undo)
    charge.compensate(retry=Retry(2, 0))(undo)

    @app.workflow
    def order(flow):
        paid = flow.step(charge, order=flow.input, before=flow.step(reserve, order=flow.input))
        return flow.step(ship, order=flow.input, before=paid).after(flow.step(notify, order=flow.input).after(paid))

    site.worker(app)
    return saga


def effects(run):
    return [(effect.node, effect.visit, effect.state) for effect in run.effects()]


def test_effects_are_undone_in_reverse_with_their_receipts_and_inputs(saga, client):
    run = client.start("order", "42")
    assert reaches(run, "failed").standing == "valid"
    assert saga.undone == [("charge-1", "42", "EUR"), ("reserve-1", "42", "EUR")]
    assert effects(run) == [("reserve", 1, "compensated"), ("charge", 1, "compensated"), ("notify", 1, "confirmed")]
    assert len(set(saga.keys)) == len(saga.keys) == 5


def test_retry_performs_what_was_undone_under_new_keys_and_keeps_what_still_stands(saga, client):
    run = client.start("order", "42")
    reaches(run, "failed")
    saga.broken.clear()
    run.retry()
    assert run.result(PATIENCE) == "charge-2"
    assert saga.done == ["reserve", "charge", "notify", "reserve", "charge", "ship"]
    assert len(set(saga.keys)) == len(saga.keys)
    assert effects(run)[-2:] == [("reserve", 2, "confirmed"), ("charge", 2, "confirmed")]


def test_a_failed_compensation_leaves_the_run_partial_and_the_rest_still_run(saga, client):
    saga.broken.add("undo charge")
    run = client.start("order", "42")
    assert reaches(run, "failed").standing == "partial"
    assert effects(run)[:2] == [("reserve", 1, "compensated"), ("charge", 1, "compensation_failed")]
    assert [(item.kind, item.node) for item in client.inbox()] == [("compensation_failed", "charge")]
    with pytest.raises(Refused, match="could not be undone"):
        run.retry()
    saga.broken.discard("undo charge")
    run.retry("charge")
    until(lambda: run.info().standing == "valid" and len(saga.undone) == 2 and effects(run)[1][2] == "compensated")
    assert (run.status(), client.inbox()) == ("failed", [])
    assert saga.keys[3] == saga.keys[4] == saga.keys[6]


@pytest.mark.parametrize(("said", "state"), [(NOT_DONE, "compensated"), ("charge-1", "confirmed")])
def test_a_person_says_whether_an_effect_that_could_not_be_undone_stands(saga, client, said, state):
    saga.broken.add("undo charge")
    run = client.start("order", "42")
    reaches(run, "failed")
    run.resolve("charge", said)
    assert (effects(run)[1], run.info().standing, client.inbox()) == (("charge", 1, state), "valid", [])


def test_cancel_keeps_finished_effects_and_says_so_unless_asked_to_undo_them(saga, client):
    saga.gate.clear()
    run = client.start("order", "42")
    until(lambda: len(run.attempts()) == 4)
    assert run.cancel().kept == ["charge", "notify", "reserve"]
    saga.gate.set()
    reaches(run, "cancelled")
    assert saga.undone == []
    assert run.cancel(compensate=True).kept == ["notify"]
    until(lambda: len(saga.undone) == 2)
    assert [event.type for event in run.history()].count("run.cancelled") == 1


def test_a_node_that_fell_back_is_undone_only_once_its_effect_is_confirmed(site, client, app):
    undone = []
    book = app.step(lambda: 1 / 0, name="book")
    book.compensate(lambda receipt: undone.append(receipt))
    bad = app.step(lambda: 1 / 0, name="bad")
    app.workflow(lambda flow: flow.step(bad).after(flow.step(book).fallback(None)), name="trip")
    site.worker(app)
    run = client.start("trip")
    with pytest.raises(RunFailed, match=r"'bad' failed.*Nobody knows whether 'book' took effect"):
        run.result(PATIENCE)
    assert undone == []
    run.resolve("book", "seat 4")
    until(lambda: effects(run) == [("book", 1, "compensated")])
    assert (undone, run.status()) == (["seat 4"], "failed")
