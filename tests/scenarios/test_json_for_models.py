"""JSON that a person gives for a model goes through that model once, before anything reads it."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel, SecretStr, StringConstraints
from typing_extensions import TypedDict

from ledgerwork import Fail, Refused, RunFailed
from ledgerwork.api.codecs import Codec
from support.waiting import PATIENCE


def to_cents(euros):
    if euros < 0:
        raise ValueError("it is below zero")
    return euros * 100


Cents = Annotated[int, AfterValidator(to_cents)]


class Charge(BaseModel):
    amount: Cents
    parts: list[Cents] = []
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
    cents: Cents = Field(validation_alias="euros")


def test_a_receipt_is_given_as_its_model_takes_it_and_read_as_it_holds_it(world, app):
    @app.step(effect="once")
    def charge() -> Aliased:
        raise TimeoutError

    app.workflow(lambda flow: flow.step(charge)["cents"], name="job")
    run = resolved(world, app, {"euros": 5})
    assert run.result(PATIENCE) == 500
    run.resolve("charge", {"euros": 7})
    assert run.info().standing == "partial"


class Issued(BaseModel):
    reference: UUID = Field(default_factory=uuid4)


def test_no_field_of_a_receipt_is_made_up(world, app):
    @app.step(effect="once")
    def charge() -> Issued:
        raise TimeoutError

    app.workflow(lambda flow: flow.step(charge)["reference"], name="job")
    run = resolved(world, app, {})
    assert "Issued.reference is missing" in world.asks("no_receipt").reason
    run.resolve("charge", {"reference": (reference := str(uuid4()))})
    assert run.result(PATIENCE) == reference


class Amount(RootModel[Cents]):
    pass


class Amounts(RootModel[dict[str, Cents]]):
    pass


class Line(TypedDict):
    amount: Cents


@pytest.mark.parametrize(
    ("returns", "given", "read"),
    [
        (Cents, 5, 500),
        (Amount, 5, 500),
        (Amounts, {"amount": 5}, {"amount": 500}),
        (Line, {"amount": 5}, {"amount": 500}),
        (list[Amount], [Amount(5), 7], [500, 700]),
    ],
)
def test_a_receipt_of_any_other_type_goes_through_its_validators(world, app, returns, given, read):
    @app.step(effect="once")
    def charge() -> returns:
        raise TimeoutError

    @app.step
    def echo(value: returns) -> returns:
        return value

    app.workflow(lambda flow: [paid := flow.step(charge), flow.step(echo, value=paid)], name="job")
    assert resolved(world, app, given).result(PATIENCE) == [read, read]


@pytest.mark.parametrize("effect", [None, "once"])
@pytest.mark.parametrize("returns", [Charge, Amounts])
def test_a_dict_that_a_step_returns_for_a_model_is_validated_at_once(world, app, returns, effect):
    @app.step(effect=effect)
    def charge() -> returns:
        return {"amount": 5}

    app.workflow(lambda flow: flow.step(charge)["amount"], name="job")
    run = world.serve(app).start("job")
    assert (run.result(PATIENCE), len(run.attempts())) == (500, 1)


def test_a_step_cannot_catch_the_refusal_of_an_inner_receipt_and_pay_another_way(world, app, till):
    @app.step
    def pay(ctx):
        try:
            return ctx.step("card", till.charge).amount
        except Exception:
            return ctx.step("bank", till.book, amount=500)

    app.workflow(lambda flow: flow.step(pay), name="job")
    run = resolved(world, app, {"amount": -5}, "pay[card]")
    world.asks("no_receipt")
    run.resolve("pay[card]", {"amount": 5})
    assert (run.result(PATIENCE), till.booked) == (500, [])


def test_the_success_hook_waits_for_a_receipt_that_fits(world, app, till):
    heard = []
    till.charge.on_success(lambda receipt: heard.append(receipt.amount))
    app.workflow(lambda flow: flow.step(till.charge)["amount"], name="job")
    run = resolved(world, app, {"amount": -5})
    world.asks("no_receipt")
    run.resolve("charge", {"amount": 5})
    assert (run.result(PATIENCE), heard, world.client.inbox()) == (500, [500], [])


def test_a_fork_waits_for_a_receipt_that_fits_as_its_run_did(world, app, till):
    app.workflow(lambda flow: flow.step(till.book, amount=flow.step(till.charge)["amount"]), name="job")
    run = resolved(world, app, {"amount": -5})
    world.asks("no_receipt")
    fork = run.fork("book")
    world.until(lambda: [(item.kind, item.run_id) for item in world.client.inbox()] == [("no_receipt", fork.id)])
    fork.resolve("charge", {"amount": 5})
    assert (fork.result(PATIENCE), till.refunded, till.calls) == (500, [], 1)


@pytest.mark.parametrize("corrected", [0, 1])
def test_runs_that_share_a_refused_receipt_wait_and_go_on_together(world, app, till, corrected):
    heard = []
    till.charge.on_success(lambda receipt: heard.append(receipt.amount))
    app.workflow(lambda flow: flow.step(till.charge).key("order-1")["amount"], name="job")
    runs = [resolved(world, app, {"amount": -5}), world.client.start("job")]
    world.until(lambda: [item.kind for item in world.client.inbox()] == ["no_receipt"] * 2)
    runs[corrected].resolve("charge", {"amount": 5})
    assert ([run.result(PATIENCE) for run in runs], world.result("job"), heard) == ([500, 500], 500, [500])


def test_a_compensation_in_a_file_reads_what_the_steps_read(world, app, till, tmp_path):
    app.step(lambda amount: till.refunded.append(amount), name="undo")
    (file := tmp_path / "job.bloge").write_text("""
        graph job {
          node paid : charge { compensate : undo { input { amount = paid.output.amount } } }
          node booked : book { input { amount = paid.output.amount } }
        }""")
    app.load(file)
    till.broken = True
    world.reaches(resolved(world, app, {"amount": 5}, "paid"), "failed")
    assert till.refunded == [500]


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


class Renamed(BaseModel):
    name: str = Field(validation_alias="title")


class Bounded(BaseModel):
    amount: int = Field(le=100, default=0, alias="total")


@pytest.mark.parametrize("model", [Charge, list[Charge] | None, Trimmed, Lowered, Adjusted, Renamed, Bounded, Issued])
def test_every_way_in_which_a_model_changes_a_value_is_noticed(model):
    assert Codec(model).may_change_values == (model not in (Bounded, Issued))
