"""No construct of a file repeats an effect, or passes on an output that is not what the file declares."""

from decimal import Decimal
from itertools import count

import pytest
from pydantic import BaseModel

from ledgerwork import Context, InvalidInput
from ledgerwork.engine.operations.audit import audit
from support.fleet import failure
from support.waiting import PATIENCE, reaches, until


@pytest.fixture(params=["harness", "postgres"])
def serve(request, app):
    """Gives a client, once the app is complete."""
    if request.param == "harness":
        return lambda: request.getfixturevalue("harness")(app).client
    site = request.getfixturevalue("site")
    return lambda: site.worker(app) and site.client


@pytest.fixture
def ledger(app):
    """What the provider was asked to do. `Ship` fails the first time."""
    ledger, tries = [], count()
    pay = app.step(name="Pay", effect="once")(lambda: ledger.append("paid"))
    app.step(name="Charge", effect="idempotent")(lambda: ledger.append("paid"))
    app.step(name="Refund")(lambda **inputs: ledger.append("refunded"))
    app.step(name="Ship")(lambda: 1 / next(tries))

    @app.step(name="Wrap")
    def wrap(ctx: Context):
        ctx.step("pay", pay)

    return ledger


def retried(load, pays):
    load("node pay : Pay {}", name="pays")
    load(f"node pay : {pays} node ship : Ship {{ depends_on = [pay] }}", name="order")
    load('node order : subgraph("order") { retry = { attempts: 2 } }')


@pytest.mark.parametrize("pays", ["Pay {}", "Charge {}", "Wrap {}", 'subgraph("pays") {}'])
def test_a_subgraph_is_not_tried_again_over_an_effect_that_stands(load, ledger, serve, pays):
    retried(load, pays)
    run = serve().start("g", {})
    assert (failure(run).error["reason"], ledger) == ("effect_stands", ["paid"])
    run.retry()
    assert (run.result(PATIENCE), ledger) == ({"order": {"ship": 1.0}}, ["paid"])


def test_a_subgraph_is_tried_again_once_its_effects_are_undone(load, ledger, serve):
    retried(load, "Pay { compensate : Refund {} }")
    assert serve().start("g", {}).result(PATIENCE) == {"order": {"ship": 1.0}}
    assert ledger == ["paid", "refunded", "paid"]


def test_a_retry_of_the_run_goes_on_with_the_try_that_paid(app, load, ledger, serve):
    tries = count()
    app.step(name="Check")(lambda: 1 / next(tries))
    retried(load, "Pay { depends_on = [check] } node check : Check {}")
    run = serve().start("g", {})
    assert failure(run).error["reason"] == "effect_stands"
    run.retry()
    assert (run.result(PATIENCE), ledger) == ({"order": {"ship": 1.0}}, ["paid"])


def test_a_cancelled_subgraph_is_not_tried_again_over_an_effect_in_doubt(app, load, ledger, site, client):
    app.step(name="Lost", effect="once")(lambda: ledger.append("paid") or 1 / 0)
    retried(load, "Lost {}")
    site.worker(app)
    run = client.start("g", {})
    (item,) = until(client.inbox)
    client.run(item.run_id).cancel()
    reaches(run, "compensating")  # which waits for a person's word on that effect
    failures = [step.error["reason"] for step in run.steps() if step.error]
    assert ("effect_stands" in failures, ledger) == (True, ["paid"])


def test_a_quarantined_run_below_a_subgraph_counts_as_in_doubt(app, load, ledger, site, client):
    load("node pay : Pay {}", name="pays")
    load('node p : subgraph("pays") {} await w { depends_on = [p]  event "never" }', name="order")
    load('node order : subgraph("order") { retry = { attempts: 2 } }')
    site.worker(app)
    run = client.start("g", {})
    (paid,) = until(lambda: client.runs(workflow="pays", status="succeeded"))
    site.forge("UPDATE events SET actor = 'mallory' WHERE stream = %s", f"run/{paid.id}")
    assert audit(site.engine).findings
    client.run(client.runs(workflow="order")[0].id).cancel()
    assert (failure(run).error["reason"], ledger) == ("effect_stands", ["paid"])


@pytest.mark.parametrize("around", ["{}", "foreach each : x in [1] {{ {} }}"])
def test_an_output_that_does_not_fit_fails_before_anything_reads_it_and_is_undone(app, load, ledger, serve, around):
    app.step(name="Quote")(lambda: {"id": 7, "cents": "many"})
    members = """
        node quote : Quote { output { cents: Int }  compensate : Refund { input { id = quote.id } } }
        node pay : Pay { depends_on = [quote] }"""
    load(around.format(members))
    assert "quote.output.cents is declared as integer" in failure(serve().start("g", {})).error["message"]
    assert ledger == ["refunded"]


def test_a_declared_output_of_a_skipped_node_is_not_checked(app, load, serve):
    app.step(name="Quote")(lambda: {"cents": 5})
    load("""
        branch on ctx.kind { 1 -> a  2 -> b }
        node a : Quote { output { cents: Int } }  node b : Quote { output { cents: Int } }
        node after_b : Quote { depends_on = [b] }
        transform join { cents = a.cents ?? b.cents }""")
    assert serve().start("g", {"kind": 1}).result(PATIENCE) == {"after_b": None, "join": {"cents": 5}}


class Price(BaseModel):
    net: Decimal


def test_a_steps_decimal_is_an_amount_and_reaches_the_next_step_with_its_digits(app, load, serve):
    app.step(name="Quote")(lambda: Price(net=Decimal("19.90")))

    @app.step(name="Bill")
    def bill(net: Decimal, gross: Decimal) -> list[str]:
        return [str(net), str(gross)]

    load("""
        input { fee: Decimal }
        node quote : Quote { output { net: Decimal } }
        node bill : Bill { input { net = quote.net  gross = quote.net * 1.19 + ctx.fee } }""")
    client = serve()
    assert client.start("g", {"fee": "0.10"}).result(PATIENCE) == {"bill": ["19.90", "23.781"]}
    for fee in (12345678901234567.89, "a lot"):
        with pytest.raises(InvalidInput, match=r"input\.fee: it is declared as Decimal"):
            client.start("g", {"fee": fee})
