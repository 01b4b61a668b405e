"""A run that has lost events can go on or be put away, and repeats nothing that they may have held."""

from types import SimpleNamespace

import pytest

from ledgerwork import NOT_DONE, BrokenStream
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from support.waiting import PATIENCE, reaches, until


@pytest.fixture
def bank(site, client, app):
    """The run `r` has succeeded, and then lost all that followed its first effect. Its worker is stopped."""
    bank = SimpleNamespace(done={}, undone=[], heads={})

    def effect(name):
        def perform(ctx, who):
            assert ctx.idempotency_key not in bank.done, "it was performed twice"
            return bank.done.setdefault(ctx.idempotency_key, name)

        return app.step(perform, name=name, effect="once")

    reserve, charge, ship = map(effect, ("reserve", "charge", "ship"))
    reserve.compensate(lambda receipt: bank.undone.append(receipt))
    charge.reconcile(settle=0)(lambda ctx: bank.done.get(ctx.idempotency_key, NOT_DONE))

    @app.workflow
    def order(flow):
        go = flow.wait_for("go").after(flow.step(reserve, who=flow.input))
        return flow.step(ship, who=flow.input).after(flow.step(charge, who=flow.input).after(go))

    worker = site.worker(app)
    bank.run = client.start("order", "secret name", "r", subject="ada")
    until(lambda: "signal" in (bank.run.info().reason or ""))
    kept = len(bank.run.history())
    bank.run.signal("go")
    bank.run.result(PATIENCE)
    site.stop(worker)
    audit(site.engine, save=bank.heads.__setitem__)
    site.forge("DELETE FROM events WHERE stream = 'run/r' AND seq > %s", kept)
    site.sql("DELETE FROM run_states WHERE id = 'r'")
    rebuild(site.engine)
    return bank


@pytest.fixture
def quarantined(site, bank):
    assert [finding.kind for finding in audit(site.engine, against=bank.heads.items()).findings] == ["broken"]
    assert bank.run.info().standing == "quarantined"


def finish(site, client, app, bank):
    """The reconciler finds the charge. The shipment has none, so a person is asked."""
    site.worker(app)
    bank.run.signal("go")
    reaches(bank.run, "blocked")
    assert {item.kind for item in client.inbox()} == {"lost_events", "unknown_effect"}
    bank.run.resolve("ship", "ship")
    assert (bank.run.result(PATIENCE), [*bank.done.values()]) == ("ship", ["reserve", "charge", "ship"])
    assert (bank.run.info().standing, client.inbox()) == ("valid", [])
    site.audited = True


def test_after_an_acknowledgement_it_resumes_with_its_effects_in_doubt(site, client, app, bank, quarantined):
    with pytest.raises(BrokenStream, match="ledgerwork acknowledge r"):
        bank.run.retry()
    client.acknowledge("r", "Restored from last night.")
    bank.run.retry()
    assert bank.run.info().standing == "partial"
    finish(site, client, app, bank)
    assert [finding.kind for finding in audit(site.engine, against=bank.heads.items()).findings] == ["resumed"]


def test_a_database_that_is_said_to_be_restored_repeats_no_effect(site, client, app, bank):
    assert site.cli("restored").stdout.startswith("1 run may have lost events")
    finish(site, client, app, bank)


def test_after_an_acknowledgement_it_can_be_cancelled_and_says_what_may_have_happened(site, client, bank, quarantined):
    client.acknowledge("r", "Restored from last night.")
    assert bank.run.cancel().status == "cancelled"
    [item] = client.inbox()
    assert (item.kind, bank.run.info().standing) == ("lost_events", "partial")
    assert "'charge'" in item.reason and "'ship'" in item.reason
    bank.run.resolve("(gap)", NOT_DONE, note="Both were refunded by hand.")
    assert (bank.run.info().standing, client.inbox()) == ("valid", [])
    site.audited = True


def test_an_undoing_that_the_lost_events_may_hold_is_not_repeated_unasked(site, client, app, bank, quarantined):
    client.acknowledge("r", "Restored from last night.")
    site.worker(app)
    bank.run.cancel(compensate=True)
    until(lambda: "compensation_failed" in [item.kind for item in client.inbox()])
    assert bank.undone == []
    bank.run.retry("reserve")
    assert until(lambda: bank.undone) == ["reserve"]
    site.audited = True


@pytest.mark.parametrize("damage", ["cut", "altered"])
def test_erasure_reaches_a_quarantined_run(site, client, bank, quarantined, damage):
    if damage == "altered":
        site.forge("UPDATE events SET actor = 'mallory' WHERE stream = 'run/r' AND seq = 2")
    assert (client.prune(0).erased, client.erase("ada").erased) == ([], ["r"])
    assert site.sql("SELECT count(*) FROM events WHERE stream = 'run/r' AND payload IS NOT NULL") == [(0,)]
    assert "secret" not in str(site.tables())
    client.acknowledge("r", "Restored from last night, and erased.")
    assert (audit(site.engine).findings, client.inbox()) == ([], [])
