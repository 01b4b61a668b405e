"""No validator changes a value twice, and none is left out, whichever way the value takes."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, NamedTuple
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from ledgerwork import RunFailed

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


def passed(world, app, give, take):
    """What `take` makes of the output of `give`."""
    first, second = app.step(give, name="give"), app.step(take, name="take")
    app.workflow(lambda flow: flow.step(second, value=flow.step(first)), name="job")
    world.serve(app)
    return world.result("job")


class Money(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def to_cents(cls, euros):
        return euros * 100


class Quote(Money):
    pass


class Invoice(Money):
    note: str = ""


def test_a_validator_that_two_models_inherit_runs_once_from_one_to_the_other(world, app):
    def take(value: Invoice):
        return [type(value).__name__, value.amount]

    assert passed(world, app, lambda: Quote(amount=5), take) == ["Invoice", 500]


class Taxed(BaseModel):
    amount: int

    @model_validator(mode="after")
    def add_tax(self):
        self.amount += 20
        return self


class Bill(Taxed):
    pass


class Receipt(Taxed):
    pass


def test_a_validator_of_the_whole_model_that_would_change_it_again_fails_the_step(world, app):
    def take(value: Receipt):
        return value.amount

    with pytest.raises(RunFailed, match="add_tax would change this value a second time"):
        passed(world, app, lambda: Bill(amount=100), take)


class Span(BaseModel):
    start: int = 0
    end: int

    @field_validator("end")
    @classmethod
    def follows_start(cls, end, info):
        assert end > info.data["start"], "it ends before it starts"
        return end


def test_a_validator_that_compares_two_fields_still_judges_a_new_pair(world, app):
    @app.step
    def span() -> Span:
        return Span(end=5)

    @app.step
    def book(span: Span):
        return span.end

    app.workflow(lambda flow: flow.step(book, span={"start": flow.input, "end": flow.step(span)["end"]}), name="job")
    world.serve(app)
    assert world.result("job", 1) == 5
    with pytest.raises(RunFailed, match="it ends before it starts"):
        world.result("job", 9)


def test_a_dict_that_is_returned_for_a_model_is_validated_once(world, app):
    @app.step
    def quote() -> Money:
        return {"amount": 5, "by": "ada"}

    @app.step
    def pay(money: Money, amount, invoice: Invoice, data: dict):
        return [money.amount, amount, invoice.amount, data["amount"]]

    @app.workflow
    def job(flow):
        money = flow.step(quote)
        return [
            flow.step(pay, money=money, amount=money["amount"], invoice=money, data=money),
            money["amount"] > 100,
            money,
        ]

    world.serve(app)
    assert world.result("job") == [[500] * 4, True, {"amount": 500, "by": "ada"}]


def test_an_inner_step_does_not_validate_again_what_its_step_was_given(world, app):
    @app.step
    def charge(cents: Cents) -> Cents:
        return cents

    @app.step
    def pay(ctx, cents: Cents):
        first = ctx.step("given", charge, cents=cents)
        return [first, ctx.step("returned", charge, cents=first), ctx.step("new", charge, cents=7)]

    app.workflow(lambda flow: flow.step(pay, cents=flow.input), name="job")
    world.serve(app)
    assert world.result("job", 5) == [500, 500, 700]


class Charge(BaseModel):
    cents: int
    reference: UUID = Field(default_factory=uuid4)
    tags: list[str] = Field(default_factory=list)


def test_an_effect_is_refused_a_default_that_would_differ_on_its_next_attempt(world, app):
    charged = []

    @app.step(effect="idempotent")
    def pay(charge: Charge):
        charged.append(charge.cents)

    app.workflow(lambda flow: flow.step(pay, charge=flow.input), name="raw")
    app.workflow(lambda flow: flow.step(pay, charge=flow.input), name="checked", input=Charge)
    world.serve(app)
    with pytest.raises(RunFailed, match=r"Charge\.reference would get a new default on each attempt of pay"):
        world.result("raw", {"cents": 1})
    [refused] = world.client.runs()
    world.client.run(refused.id).retry()
    with pytest.raises(RunFailed, match="would get a new default"):
        world.client.run(refused.id).result(30)
    world.result("raw", {"cents": 2, "reference": str(uuid4())})
    world.result("checked", {"cents": 3})
    assert charged == [2, 3]


def test_an_iterable_can_be_read_twice(world, app):
    def take(value: Iterable[int]):
        return [sum(value), max(value)]

    assert passed(world, app, lambda: [1, 2], take) == [3, 2]


@pytest.mark.parametrize("value", ["2030-01-01T09:00:00", datetime(2030, 1, 1, 9), Path("a"), "a", 7, "7"])
def test_a_value_of_a_union_stays_the_alternative_that_it_was(world, app, value):
    def give() -> datetime | Path | int | str:
        return value

    def take(value: datetime | Path | int | str):
        return repr(value)

    assert passed(world, app, give, take) == repr(value)


class Late(BaseModel):
    model_config = ConfigDict(defer_build=True)
    amount: Cents
    token: SecretStr


def test_a_model_whose_schema_is_built_late_is_a_model_like_any_other(world, app):
    def take(value: Late):
        return [value.amount, value.token.get_secret_value()]

    assert passed(world, app, lambda: Late(amount=5, token="t"), take) == [500, "t"]


def test_a_model_within_plain_data_needs_no_annotation_to_come_back(world, app):
    assert passed(world, app, lambda: {"all": [Money(amount=5)]}, lambda value: value["all"][0].amount) == 500


class Point(NamedTuple):
    x: int
    y: int


def test_a_reference_reads_a_named_tuple_by_its_names(world, app):
    @app.step
    def where() -> Point:
        return Point(1, 2)

    app.workflow(lambda flow: flow.step(where)["y"], name="job")
    world.serve(app)
    assert world.result("job") == 2


class Form(BaseModel):
    model_config = ConfigDict(populate_by_name=True, str_strip_whitespace=True)
    first_name: str = Field(alias="firstName", max_length=3)
    zip: str = Field(validation_alias=AliasChoices("zip", "postcode"))
    price: float = Field(multiple_of=0.01)
    tags: list[str]

    @field_validator("tags", mode="before")
    @classmethod
    def from_text(cls, tags):
        return tags.split(",")


def test_a_start_refuses_no_input_that_its_model_takes(world, app):
    app.workflow(lambda flow: flow.input, name="job", input=Form)
    world.serve(app)
    given = {"first_name": " Ada ", "postcode": "10115", "price": 19.99, "tags": "a,b"}
    assert world.result("job", given) == {"firstName": "Ada", "zip": "10115", "price": 19.99, "tags": ["a", "b"]}


def test_keyword_arguments_get_what_their_annotation_says(world, app):
    def take(**given: UUID):
        return repr(given["value"])

    assert passed(world, app, lambda: str(UUID(int=7)), take) == repr(UUID(int=7))


class Refund(BaseModel):
    cents: int = Field(le=100)


@pytest.mark.parametrize("effect", [None, "once"])
def test_no_step_reads_a_dict_that_does_not_fit_the_model_that_it_stands_for(world, app, effect):
    undone = []

    @app.step(effect=effect)
    def propose() -> Refund:
        return {"cents": 999}

    if effect:
        propose.compensate(lambda receipt: undone.append(receipt))
    refund = app.step(lambda cents: cents, name="refund")
    app.workflow(lambda flow: flow.step(refund, cents=flow.step(propose)["cents"]), name="job")
    world.serve(app)
    with pytest.raises(RunFailed, match=r"'propose' failed.*cents: Input should be less than or equal to 100"):
        world.result("job")
    assert undone == [{"cents": 999}] * bool(effect)


@pytest.mark.parametrize("is_inner", [False, True])
def test_a_receipt_that_a_person_gives_as_json_goes_through_its_model_once_for_every_step(world, app, is_inner):
    @app.step(effect="once")
    def charge() -> Invoice:
        raise TimeoutError

    @app.step
    def outer(ctx) -> Invoice:
        return ctx.step("charge", charge).model_copy()

    @app.step
    def book(annotated: Invoice, bare, amount):
        return [annotated.amount, bare.amount, amount]

    @app.workflow
    def job(flow):
        paid = flow.step(outer if is_inner else charge)
        return flow.step(book, annotated=paid, bare=paid, amount=paid["amount"])

    run = world.serve(app).start("job")
    world.asks("unknown_effect")
    run.resolve("outer[charge]" if is_inner else "charge", {"amount": 5})
    assert run.result(30) == [500, 500, 500]


def test_so_does_one_for_an_item_when_a_step_reads_its_field(world, app):
    @app.step(effect="once")
    def charge(item) -> Invoice:
        if item:
            raise TimeoutError
        return Invoice(amount=5)

    @app.workflow
    def job(flow):
        paid = flow.map(charge, over=[0, 1])
        return flow.step(app.step(lambda amounts: amounts, name="book"), amounts=[paid[n]["amount"] for n in (0, 1)])

    run = world.serve(app).start("job")
    world.asks("unknown_effect")
    run.resolve("charge[1]", {"amount": 5})
    assert run.result(30) == [500, 500]
