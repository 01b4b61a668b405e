"""JSON that a person gives for a model goes through that model once, before anything reads it."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, StringConstraints

from ledgerwork import Fail, Refused, RunFailed
from ledgerwork.api.codecs import Codec
from support.waiting import PATIENCE


def to_cents(euros):
    if euros < 0:
        raise ValueError("it is below zero")
    return euros * 100


class Charge(BaseModel):
    amount: Annotated[int, AfterValidator(to_cents)]
    parts: list[Annotated[int, AfterValidator(to_cents)]] = []
    currency: str = "EUR"


@pytest.fixture
def till(app):
    """`charge` always leaves its effect in doubt. `book` notes its amount, and fails while `broken`."""
    till = SimpleNamespace(calls=0, booked=[], refunded=[], broken=False)

    @app.step(effect="once")
    def charge(item=None) -> Charge:
        till.calls += 1
        raise TimeoutError

    @charge.compensate
    def refund(receipt):
        till.refunded.append(receipt.amount)

    @app.step
    def book(amount):
        if till.broken:
            raise Fail("closed")
        till.booked.append(amount)
        return amount

    till.charge, till.book = charge, book
    return till


def resolved(world, app, receipt, node="charge"):
    run = world.serve(app).start("job")
    world.asks("unknown_effect")
    run.resolve(node, receipt)
    return run


def test_a_condition_a_map_a_child_and_the_result_read_what_a_step_reads(world, app, till):
    echo = app.step(lambda item: item, name="echo")
    child = app.workflow(lambda flow: flow.input["amount"], name="child")

    @app.workflow
    def job(flow):
        paid = flow.step(till.charge)
        return {
            "step": flow.step(till.book, amount=paid["amount"]),
            "arm": flow.branch(paid["amount"] > 100, {True: lambda: "large", False: lambda: "small"}),
            "items": flow.map(echo, over=paid["parts"]),
            "child": flow.call(child, amount=paid["amount"]),
            "whole": paid,
        }

    run = resolved(world, app, {"amount": 5, "parts": [2, 3]})
    whole = {"amount": 500, "parts": [200, 300], "currency": "EUR"}
    assert run.result(PATIENCE) == {"step": 500, "arm": "large", "items": [200, 300], "child": 500, "whole": whole}
    assert (run.info().standing, till.calls) == ("valid", 1)
    assert [each.outcome for each in run.attempts() if each.role == "validation"] == ["succeeded"]


def test_an_approver_is_shown_what_the_step_after_it_gets(world, app, till):
    @app.step
    def pay(charge: Charge):
        return charge.amount

    app.workflow(
        lambda flow: flow.step(pay, charge=flow.approval("Pay?", params=flow.step(till.charge), role="finance")),
        name="job",
    )
    world.grant("finance", "fay")
    run = resolved(world, app, {"amount": 5})
    world.asks("approval")
    [asked] = [event for event in run.history() if event.type == "approval.requested"]
    world.client_as("fay").run(run.id).approve("approval")
    assert (asked.payload["params"]["amount"], run.result(PATIENCE)) == (500, 500)


def test_a_model_that_is_returned_or_given_as_one_is_not_validated_again(world, app):
    @app.step(effect="once")
    def charge(item) -> Charge:
        if item:
            raise TimeoutError
        return Charge(amount=5)

    app.workflow(lambda flow: [flow.step(charge, item=item)["amount"] for item in (0, 1)], name="job")
    run = resolved(world, app, Charge(amount=7), "charge_2")
    assert run.result(PATIENCE) == [500, 700]
    assert {each.role for each in run.attempts()} == {"step"}


class Aliased(BaseModel):
    cents: Annotated[int, AfterValidator(to_cents)] = Field(validation_alias="euros")


def test_a_receipt_is_given_as_its_model_takes_it_and_read_as_it_holds_it(world, app):
    @app.step(effect="once")
    def charge() -> Aliased:
        raise TimeoutError

    app.workflow(lambda flow: flow.step(charge)["cents"], name="job")
    assert resolved(world, app, {"euros": 5}).result(PATIENCE) == 500


class Issued(BaseModel):
    reference: UUID = Field(default_factory=uuid4)


def test_a_default_that_differs_each_time_is_filled_once(world, app):
    @app.step(effect="once")
    def charge() -> Issued:
        raise TimeoutError

    @app.step
    def read(issued: Issued):
        return str(issued.reference)

    @app.workflow
    def job(flow):
        issued = flow.step(charge)
        return [flow.step(read, issued=issued), flow.step(read, issued=issued), issued["reference"]]

    assert len({*resolved(world, app, {"by": "ada"}).result(PATIENCE)}) == 1


def test_a_receipt_that_the_model_refuses_comes_back_to_the_inbox(world, app, till):
    app.workflow(lambda flow: flow.step(till.charge).fallback({"amount": 0})["amount"], name="job")
    run = resolved(world, app, {"amount": -5})
    said = world.asks("no_receipt").reason
    assert "its model refuses the receipt" in said
    assert "receipt.amount: Value error, it is below zero" in said
    run.retry("charge")
    world.until(lambda: [each.outcome for each in run.attempts() if each.role == "validation"] == ["invalid"] * 2)
    world.asks("no_receipt")
    run.resolve("charge", {"amount": 5})
    assert (run.result(PATIENCE), run.info().standing, till.calls) == (500, "valid", 1)


def test_a_run_can_be_undone_while_its_receipt_is_refused(world, app):
    refunded = []

    @app.step(effect="once")
    def charge() -> Charge:
        raise TimeoutError

    charge.compensate(lambda receipt: refunded.append(receipt))
    app.workflow(lambda flow: flow.step(charge), name="job")
    run = resolved(world, app, {"amount": -5})
    world.asks("no_receipt")
    run.cancel(compensate=True)
    assert (world.reaches(run, "cancelled").standing, refunded) == ("valid", [{"amount": -5}])


@pytest.mark.parametrize("in_map", [False, True])
@pytest.mark.parametrize("way", ["retry", "fork"])
def test_a_corrected_receipt_goes_through_the_model_too(world, app, till, way, in_map):
    @app.workflow(on_dead_end="block")
    def job(flow):
        paid = flow.map(till.charge, over=[0])[0] if in_map else flow.step(till.charge)
        return [flow.step(till.book, amount=paid["amount"]), paid["amount"] > 600]

    till.broken = True
    run = resolved(world, app, {"amount": 5})
    world.asks("dead_end")
    run.resolve("charge", {"amount": 7})
    till.broken = False
    run = run.fork("book") if way == "fork" else run.retry() or run
    assert (run.result(PATIENCE), run.info().standing, till.calls) == ([700, True], "valid", 1)


def test_no_run_goes_on_with_a_correction_that_no_validator_has_seen(world, app, till):
    @app.workflow
    def job(flow):
        paid = flow.step(till.charge)
        return flow.step(till.book, amount=paid["amount"]).after(flow.wait_for("go").after(paid))

    run = resolved(world, app, {"amount": 5})
    world.until(lambda: "waits for the signal" in (run.info().reason or ""))
    with pytest.raises(Refused, match="Cancel it, correct that, and fork it"):
        run.resolve("charge", {"amount": 7})
    run.resolve("charge", Charge(amount=7))
    run.signal("go")
    assert run.result(PATIENCE) == 700


def test_each_run_that_shares_the_effect_validates_its_receipt_once(world, app, till):
    app.workflow(lambda flow: flow.step(till.charge).key("order-1")["amount"], name="job")
    assert (resolved(world, app, {"amount": 5}).result(PATIENCE), world.result("job"), till.calls) == (500, 500, 1)


def test_the_compensator_gets_what_the_steps_got(world, app, till):
    app.workflow(lambda flow: flow.step(till.book, amount=flow.step(till.charge)["amount"]), name="job")
    till.broken = True
    with pytest.raises(RunFailed, match="closed"):
        resolved(world, app, {"amount": 5}).result(PATIENCE)
    assert till.refunded == [500]


def quoting(token):
    raise ValueError(f"{token.get_secret_value()} has expired")


class Login(BaseModel):
    token: Annotated[SecretStr, AfterValidator(quoting)]


def test_a_refusal_quotes_no_secret(world, app):
    @app.step(effect="once")
    def charge() -> Login:
        raise TimeoutError

    app.workflow(lambda flow: flow.step(charge), name="job")
    run = resolved(world, app, {"token": "zebrafinch"})
    said = world.asks("no_receipt").reason
    assert "has expired" in said
    assert "zebrafinch" not in f"{said} {run.attempts()} {run.steps()} {run.effects()}"


class Trimmed(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)
    name: str


class Lowered(BaseModel):
    name: Annotated[str, StringConstraints(to_lower=True)]


@dataclass
class Adjusted:
    amount: int

    def __post_init__(self):
        self.amount += 1


class Bounded(BaseModel):
    amount: int = Field(le=100, default=0)


@pytest.mark.parametrize("model", [Charge, list[Charge] | None, Trimmed, Lowered, Adjusted, Bounded, Issued])
def test_every_way_in_which_a_model_changes_a_value_is_noticed(model):
    assert Codec(model).may_change_values == (model not in (Bounded, Issued))
