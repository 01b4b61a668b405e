import threading
from types import SimpleNamespace

import pytest

from ledgerwork import NOT_DONE, Fail, RunFailed
from ledgerwork.core.runs.effects import idempotency
from support.waiting import PATIENCE, reaches, until


@pytest.fixture
def bank(site, app):
    bank = SimpleNamespace(charges=[], refunds=[], mode="ok", gates={})

    @app.step(effect="once")
    def charge(ctx):
        if bank.mode != "ok":
            raise Fail("declined") if bank.mode == "decline" else OSError("no answer")
        bank.charges.append(ctx.idempotency_key)
        return len(bank.charges)

    charge.compensate(lambda receipt: bank.refunds.append(receipt))

    @app.step
    def ship(ctx, ok):
        if gate := bank.gates.get(ctx.run_id):
            gate.wait(PATIENCE)
        return 1 / ok

    @app.workflow
    def order(flow):
        paid = flow.step(charge).key(flow.input["invoice"])
        flow.step(ship, ok=flow.input["ships"]).after(paid)
        return paid

    site.worker(app)
    site.worker(app)
    return bank


def order(invoice, ships=True):
    return {"invoice": invoice, "ships": ships}


def test_runs_with_one_business_key_share_one_effect(bank, client):
    runs = client.start_many("order", [order(n % 2) for n in range(30)])
    receipts = [run.result(PATIENCE) for run in runs]
    assert (len(bank.charges), sorted(receipts[:2]), receipts) == (2, [1, 2], receipts[:2] * 15)
    assert {run.effects()[0].key for run in runs} == set(bank.charges)


def test_a_shared_effect_is_undone_only_when_no_run_needs_it_and_never_reused_after(bank, client):
    bank.gates["first"] = threading.Event()
    first = client.start("order", order("a", ships=False), id="first")
    until(lambda: bank.charges)
    second = client.start("order", order("a", ships=False))
    reaches(second, "failed")
    assert (bank.refunds, second.effects()[0].kept_for) == ([], "shared")
    bank.gates["first"].set()
    reaches(first, "failed")
    assert bank.refunds == [1]
    assert client.start("order", order("a")).result(PATIENCE) == 2
    assert len(set(bank.charges)) == 2
    reaches(client.start("order", order("a", ships=False)), "failed")
    assert (bank.refunds, len(bank.charges)) == ([1], 2)


@pytest.mark.parametrize(("said", "charges"), [("found", 0), (NOT_DONE, 1)])
def test_others_wait_while_a_shared_effect_is_unknown(bank, client, said, charges):
    bank.mode = "silent"
    first = client.start("order", order("a"), id="first")
    reaches(first, "blocked")
    bank.mode = "ok"
    second = client.start("order", order("a"))
    until(lambda: second.info().reason == "'charge' waits for run 'first', which has the same business key.")
    assert (second.status(), second.attempts()) == ("waiting", [])
    first.resolve("charge", said)
    assert (second.result(PATIENCE), len(bank.charges)) == (1 if charges else "found", charges)


def test_a_declined_effect_frees_its_key(bank, client):
    bank.mode = "decline"
    reaches(client.start("order", order("a")), "failed")
    bank.mode = "ok"
    assert client.start("order", order("a")).result(PATIENCE) == 1


@pytest.mark.parametrize("invoice", [None, ""])
def test_an_empty_key_fails_rather_than_join_strangers(bank, client, invoice):
    with pytest.raises(RunFailed, match="key of 'charge' is empty"):
        client.start("order", order(invoice)).result(PATIENCE)
    assert bank.charges == []


def test_a_call_that_answers_while_its_effect_is_being_undone_is_not_built_on(site, client, app):
    standing, silent, undoing, go = {}, {"late"}, threading.Event(), threading.Event()
    numbers = iter(range(1, 10))

    @app.step(effect="idempotent")
    def charge(ctx):
        receipt = standing.setdefault(ctx.idempotency_key, next(numbers))
        return 1 / 0 if ctx.run_id in silent else receipt

    @charge.compensate
    def refund(receipt):
        undoing.set()
        go.wait(PATIENCE)
        standing.clear()

    def job(flow):
        paid = flow.step(charge).key("invoice")
        return flow.branch(flow.input, {"fail": lambda: flow.fail("no").after(paid)}, otherwise=lambda: paid)

    app.workflow(job)
    site.worker(app)
    late = client.start("job", id="late")
    reaches(late, "failed")
    client.start("job", "fail", id="other")
    assert undoing.wait(PATIENCE)
    silent.clear()
    late.retry()
    until(lambda: "waits for run 'other'" in (late.info().reason or ""))
    go.set()
    assert [late.result(PATIENCE)] == [*standing.values()] != [1]


def test_a_copy_of_the_database_can_be_given_keys_of_its_own(site, bank, client):
    before = site.cli("installation").stdout
    client.start("order", order("a")).result(PATIENCE)
    assert before != site.cli("installation", "--renew").stdout == site.cli("installation").stdout
    assert (client.start("order", order("a")).result(PATIENCE), len(bank.charges)) == (1, 1)
    [started] = (event for event in client.start("order", order("b")).history() if event.type == "run.started")
    assert started.data["installation"] == site.cli("installation").stdout.strip()


@pytest.mark.parametrize("stored", [11, 11.0, "11"], ids=repr)
def test_a_key_is_found_however_an_earlier_release_spelled_it(bank, client, monkeypatch, stored):
    with monkeypatch.context() as patch:
        spellings = idempotency.business_key
        patch.setattr(idempotency, "business_key", lambda state, step: spellings(state, step)[:1])
        client.start("order", order(stored)).result(PATIENCE)
    assert [client.start("order", order(again)).result(PATIENCE) for again in (11, 11.0, "11")] == [1, 1, 1]
