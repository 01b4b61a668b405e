"""What only the harness can do."""

from datetime import timedelta

import pytest

from ledgerwork import NOT_DONE, Context, NotFound, Refused, ResultTimeout, RunFailed


@pytest.fixture
def ledger(app):
    charges = {}

    @app.step(effect="once")
    def charge(ctx: Context, cents: int):
        return charges.setdefault(ctx.idempotency_key, cents)

    charge.reconcile(lambda ctx: charges.get(ctx.idempotency_key, NOT_DONE))

    @app.workflow
    def order(flow):
        return flow.step(charge, cents=flow.input)

    @app.workflow
    def refund(flow):
        allowed = flow.approval("Refund?", params={"cents": flow.input}).after(flow.sleep("1w"))
        return flow.step(charge, cents=allowed["cents"])

    return charges


@pytest.mark.parametrize(("when", "kinds"), [("after", ["run", "reconcile"]), ("before", ["run", "reconcile", "run"])])
def test_a_crash_around_an_effect_charges_once(harness, app, ledger, when, kinds):
    h = harness(app)
    h.crash("charge", when=when)
    run = h.client.start("order", 5)
    assert run.status() == "queued"
    h.drain()
    assert (run.status(), h.calls("charge"), [a.kind for a in run.attempts()]) == ("succeeded", [{"cents": 5}], kinds)


def test_a_step_can_be_stubbed_for_one_harness_only(harness, app, ledger):
    h = harness(app)
    h.stub("charge", lambda cents: -cents)
    assert h.client.start("order", 5).result() == -5
    h.stub("charge", "free")
    assert (h.client.start("order", 5).result(), ledger) == ("free", {})
    assert harness(app).client.start("order", 5).result() == 5
    with pytest.raises(NotFound, match="Did you mean 'charge'"):
        h.stub("chrage", None)


def test_a_week_is_skipped_and_an_approval_answered(harness, app, ledger):
    h = harness(app)
    run, began = h.client.start("refund", 5), h.now
    h.advance("6d")
    with pytest.raises(Refused, match="has not asked"):
        run.approve("approval")
    with pytest.raises(ResultTimeout, match="waits for approval"):
        run.result()
    assert h.now - began == timedelta(weeks=1)
    with pytest.raises(Refused, match="other parameters"):
        run.approve("approval", digest="sha256:0")
    run.approve("approval")
    run.approve("approval")
    with pytest.raises(Refused, match="'tester' has approved it"):
        run.reject("approval")
    assert run.result() == 5


def test_a_rejection_fails_the_node(harness, app, ledger):
    h = harness(app)
    run = h.client.start("refund", 5)
    h.advance("1w")
    run.reject("approval", note="too much")
    with pytest.raises(RunFailed, match="rejected by tester: too much") as failure:
        run.result()
    assert (failure.value.error["reason"], ledger) == ("rejected", {})


def test_a_step_that_keeps_crashing_is_parked(harness, app):
    step = app.step(lambda: 1, name="killer")
    app.workflow(lambda flow: flow.step(step), name="flow")
    h = harness(app)
    for _ in range(3):
        h.crash(step)
    run = h.client.start("flow")
    h.drain()
    assert (run.status(), run.status().standing) == ("blocked", "quarantined")


def test_how_long_ago_a_run_started_goes_by_the_harnesss_clock(harness, app, ledger):
    h = harness(app)
    h.client.start("order", 5, id="old")
    h.advance("1w")
    h.client.start("order", 5, id="new")
    assert [run.id for run in h.client.runs(since="1h")] == ["new"]


def test_calls_has_the_inputs_that_a_stub_does_not_ask_for(harness, app, ledger):
    async def later():
        return "awaited"

    h = harness(app)
    for stub, output in (("free", "free"), (lambda ctx: ctx.node, "charge"), (later, "awaited")):
        h.stub("charge", stub)
        assert h.client.start("order", 5).result() == output
    assert h.calls("charge") == [{"cents": 5}] * 3
