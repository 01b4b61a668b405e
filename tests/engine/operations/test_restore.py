"""After `restored`, nothing that the lost commits may have done is done again unasked, however a run comes to it."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from ledgerwork import NOT_DONE, Fail, Refused
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.projections.write.rows import PARTS
from support.waiting import PATIENCE, reaches, until


@pytest.fixture
def bank(site, app):
    """Its provider finds a payment by its key, and would make it twice."""
    bank = SimpleNamespace(ledger=[], by_key={}, broken=True, payees=["ann", "bob"])

    @app.step(effect="once")
    def pay(ctx, item):
        bank.ledger.append(item)
        bank.by_key[ctx.idempotency_key] = item
        return item

    pay.reconcile(settle=0)(lambda ctx: bank.by_key.get(ctx.idempotency_key, NOT_DONE))
    pay.compensate(lambda item: bank.ledger.append(f"refund {item}"))

    @app.step
    def ship():
        if bank.broken:
            raise Fail("no_stock")

    payees = app.step(lambda: bank.payees, name="payees")
    leg = app.workflow(lambda flow: flow.step(pay, item=flow.input["item"]), name="leg")
    inner = app.step(
        lambda ctx: [ctx.step("pay", pay, item=x) for x in ctx.step("list", payees.function.fn)], name="in"
    )
    app.workflow(lambda flow: flow.step(ship).after(flow.step(pay, item="ann")), name="order")
    app.workflow(lambda flow: flow.step(ship).after(flow.call(leg, item="ann")), name="parent")
    app.workflow(lambda flow: flow.wait_for("go").after(flow.step(pay, item="ann")), name="waiting")
    app.workflow(lambda flow: flow.map(pay, over=flow.step(payees)).each(concurrency=1), name="map")
    app.workflow(lambda flow: flow.map(leg, over=flow.step(payees)).each(concurrency=1), name="children")
    app.workflow(lambda flow: flow.step(inner), name="inner")
    app.workflow(lambda flow: flow.call(leg, item="ann").after(flow.wait_for("go")), name="later")
    app.schedule(leg, "0 0 1 1 *", name="yearly", input={"item": "ann"}, missed="skip")
    bank.worker = site.worker(app)
    return bank


@pytest.fixture
def losing(site, app, bank):
    """All that commits within it is lost, as by a restore. With `against`, newer heads then quarantine its runs."""

    @contextmanager
    def losing(*, against=False):
        site.stop(bank.worker)
        site.sql("CREATE TABLE backup AS SELECT stream, seq FROM events")
        yield (worker := lambda: setattr(bank, "worker", site.worker(app)))
        site.stop(bank.worker)
        audit(site.engine, save=(heads := {}).__setitem__)
        site.forge("DELETE FROM events WHERE (stream, seq) NOT IN (SELECT * FROM backup)")
        site.sql("DROP TABLE backup")
        site.sql(f"TRUNCATE run_states, {', '.join(part.table for part in PARTS)}")
        rebuild(site.engine)
        assert site.cli("restored").returncode == 0
        for finding in audit(site.engine, against=heads.items()).findings if against else ():
            if finding.stream.startswith("run/"):
                site.client.acknowledge(finding.stream, "Restored.")
        worker()

    return losing


def kinds(client):
    return {item.kind for item in client.inbox()}


@pytest.mark.parametrize("workflow", ["order", "parent"])
def test_a_retry_that_was_lost_is_not_paid_for_again(client, bank, losing, workflow):
    reaches(run := client.start(workflow), "failed")
    bank.broken = False
    with losing() as serve:
        serve()
        run.retry()
        run.result(PATIENCE)
    assert client.retry_many([run.id])[0].retried
    run.result(PATIENCE)
    assert bank.ledger == ["ann", "refund ann", "ann"]


def test_a_child_that_left_its_quarantine_first_is_in_doubt_again_when_its_parent_is_retried(client, bank, losing):
    reaches(run := client.start("parent"), "failed")
    bank.broken = False
    with losing(against=True) as serve:
        serve()
        run.retry()
        run.result(PATIENCE)
    run.retry()
    reaches(run, "failed")
    client.run(client.runs("leg")[0].id).retry()
    run.retry()
    run.result(PATIENCE)
    assert bank.ledger == ["ann", "refund ann", "ann"]


def test_a_refund_that_was_lost_waits_for_a_person(client, bank, losing):
    run = client.start("waiting")
    until(lambda: "signal" in (run.info().reason or ""))
    run.cancel()
    with losing() as serve:
        serve()
        run.cancel(compensate=True)
        until(lambda: run.effects()[0].state == "compensated")
    run.cancel(compensate=True)
    until(lambda: "compensation_failed" in kinds(client))
    assert bank.ledger == ["ann", "refund ann"]


def test_a_fork_that_was_lost_is_made_again_only_after_a_person_has_looked(client, bank, losing):
    reaches(run := client.start("order"), "failed")
    bank.broken = False
    with losing() as serve:
        serve()
        run.fork("ship", id="again").result(PATIENCE)
    with pytest.raises(Refused, match="may have done more than the log holds"):
        run.fork("ship", id="again")
    run.resolve("(gap)", NOT_DONE)
    run.fork("ship", id="again").result(PATIENCE)
    assert bank.ledger == ["ann", "refund ann", "ann"]


def test_a_slot_whose_run_was_lost_is_not_paid_again(client, bank, losing):
    def fire():
        client.schedule("yearly").backfill("2020-01-01", "2020-01-02")
        return client.run("yearly@2020-01-01T00:00:00Z").result(PATIENCE)

    with losing() as serve:
        serve()
        fire()
    assert (fire(), bank.ledger) == ("ann", ["ann"])


@pytest.mark.parametrize("workflow", ["map", "children", "inner"])
def test_an_effect_whose_inputs_were_worked_out_anew_is_not_looked_up_by_its_key(site, client, bank, losing, workflow):
    site.stop(bank.worker)
    run = client.start(workflow)
    with losing() as serve:
        serve()
        run.result(PATIENCE)
        bank.payees = ["abe", "ann", "bob"]
    for answer in (NOT_DONE, "ann", "bob"):
        item = until(lambda: next((item for item in client.inbox() if item.kind == "unknown_effect"), None))
        assert "look by what it is for" in item.reason
        with pytest.raises(Refused):
            client.run(item.run_id).retry()
        client.run(item.run_id).resolve(item.node, answer)
    assert (run.result(PATIENCE), bank.ledger) == (bank.payees, ["ann", "bob", "abe"])


def test_a_child_that_was_lost_whole_leaves_its_quarantine_when_it_is_made_anew(site, client, bank, losing):
    run = client.start("later")
    with losing(against=True) as serve:
        serve()
        run.signal("go")
        run.result(PATIENCE)
    run.retry()
    run.signal("go")
    assert (run.result(PATIENCE), rebuild(site.engine).acknowledged, bank.ledger) == ("ann", [], ["ann"])
