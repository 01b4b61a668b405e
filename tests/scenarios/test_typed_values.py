import functools
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Annotated, TypedDict
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    computed_field,
    field_serializer,
    field_validator,
    model_validator,
)

from ledgerwork import App, Fail, IdConflict, InvalidInput, RunFailed
from ledgerwork.core import payloads
from support.values import Array
from support.waiting import PATIENCE, reaches

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Order(BaseModel):
    euros: int
    fee: Cents = 0
    tip: int = Field(0, validation_alias="tipCents", serialization_alias="tipped")
    gift: bool = Field(False, exclude=True)
    on: date = date(2030, 1, 2)

    @field_validator("euros")
    @classmethod
    def to_cents(cls, euros):
        return euros * 100

    @field_serializer("euros")
    def with_unit(self, cents):
        return f"{cents} c"

    @computed_field
    @property
    def total(self) -> int:
        return self.euros + self.fee


GIVEN = {"euros": 5, "fee": 2, "tipCents": 50, "gift": True}


def test_a_value_keeps_its_type_through_maps_loops_branches_lists_and_dicts(world, app):
    @app.step
    def amounts() -> list[Decimal]:
        return [Decimal("1.5")]

    @app.step
    def double(item) -> Decimal:
        return Decimal("1.5") if item is None else item * 2

    @app.workflow
    def job(flow):
        doubled = flow.map(double, over=flow.step(amounts))
        looped = flow.loop(lambda carry: flow.step(double, item=carry), until=lambda output: output == "6.0")
        picked = flow.branch(1, {1: lambda: flow.step(double, item=None), 2: lambda: looped})
        return flow.step(app.step(lambda x: repr(x), name="show"), x={"all": [doubled, looped, picked]})

    world.serve(app)
    assert world.result("job") == "{'all': [[Decimal('3.0')], Decimal('6.0'), Decimal('1.5')]}"


@pytest.mark.parametrize("given", [GIVEN, Order(**GIVEN)], ids=["json", "instance"])
def test_a_step_gets_what_the_input_model_made_whole_and_field_by_field(world, app, given):
    @app.step
    def see(order: Order, fee: Cents, raw: Cents, euros, parts) -> list:
        return [order.euros, order.fee, order.tip, order.gift, fee, raw, euros, parts]

    @app.workflow(input=Order)
    def job(flow):
        parts = [flow.input[name] for name in ("tip", "tipped", "gift", "total")]
        return flow.step(see, order=flow.input, fee=flow.input["fee"], raw=3, euros=flow.input["euros"], parts=parts)

    world.serve(app)
    assert world.result("job", given) == [500, 200, 50, True, 200, 300, 500, [50, 50, True, 700]]


def test_a_result_a_dict_and_a_parameter_with_no_annotation_get_the_json_form(world, app):
    @app.step
    def see(plain: dict, untyped, day: str) -> list:
        return [plain, untyped, day]

    @app.workflow(input=Order)
    def job(flow):
        return [flow.input, flow.step(see, plain=flow.input, untyped=flow.input, day=flow.input["on"])]

    form = {"euros": "500 c", "fee": 200, "tipped": 50, "on": "2030-01-02"}
    world.serve(app)
    assert world.result("job", GIVEN) == [form, [form, form, "2030-01-02"]]


def test_a_child_with_the_same_validators_does_not_apply_them_again(world, app):
    class Basket(BaseModel):
        cents: int

        @model_validator(mode="after")
        def to_cents(self):
            self.cents *= 100
            return self

    class Shipment(BaseModel):
        basket: Basket
        postage: Cents

    @app.step
    def pack() -> Basket:
        return Basket(cents=1)

    same = app.workflow(lambda flow: [flow.input["total"]], name="same", input=Order)
    other = app.workflow(lambda flow: flow.input, name="other", input=Shipment)

    @app.workflow(input=Order)
    def job(flow):
        first = flow.call(same, euros=flow.input["euros"], fee=flow.input["fee"])
        return [first, flow.call(same, euros=1), flow.call(other, basket=flow.step(pack), postage=3)]

    world.serve(app)
    assert world.result("job", GIVEN) == [[700], [100], {"basket": {"cents": 100}, "postage": 300}]


def test_another_model_validates_what_it_is_given_and_keeps_what_was_not_set(harness, app):
    class Patch(BaseModel):
        name: str | None = None
        email: str | None = None
        at: datetime

    class Update(BaseModel):
        name: Annotated[str, AfterValidator(str.upper)] = Field(alias="fullName")
        email: str | None = None
        at: datetime

    @app.step
    def make() -> Patch:
        return Patch(name="x", at=datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")))

    @app.step
    def apply(update: Update) -> list:
        return [update.name, sorted(update.model_fields_set), str(update.at.tzinfo)]

    app.workflow(lambda flow: flow.step(apply, update=flow.step(make)), name="job")
    assert harness(app).client.start("job").result() == ["X", ["at", "name"], "Asia/Tokyo"]


def test_new_code_in_mid_run_gets_the_stored_value_with_its_new_fields(site, client):
    def version(fields, **defaults):
        app, body = App(), {"__annotations__": fields, "__module__": __name__, **defaults}
        body["to_cents"] = field_validator("cents")(lambda euros: euros * 100)
        model = type(BaseModel)("Purchase", (BaseModel,), body)

        @app.step
        def see(order: model) -> str:
            return repr(order)

        app.workflow(lambda flow: flow.step(see, order=flow.input).after(flow.wait_for("go")), name="job", input=model)
        return app

    old = site.worker(version({"cents": int, "rate": float, "gone": int}))
    run = client.start("job", {"cents": 5, "rate": 0.5, "gone": 1})
    reaches(run, "waiting")
    site.stop(old)
    site.worker(version({"cents": int, "rate": Decimal, "rush": bool}, rush=False))
    run.signal("go")
    assert run.result(PATIENCE) == "Purchase(cents=500, rate=Decimal('0.5'), rush=False)"


def test_a_field_of_an_arbitrary_type_may_have_its_codec_on_the_model(harness, app):
    class Embedding(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        vector: Array

        @field_validator("vector", mode="before")
        @classmethod
        def read(cls, given):
            return given if isinstance(given, Array) else Array(given)

        @field_serializer("vector")
        def write(self, vector):
            return vector.numbers

    @app.step
    def embed() -> Embedding:
        return Embedding(vector=[0.5, 1.5])

    app.workflow(
        lambda flow: flow.step(app.step(lambda e: e.vector.numbers, name="see"), e=flow.step(embed)), name="job"
    )
    assert harness(app).client.start("job").result() == [0.5, 1.5]


class Seasonal(tzinfo):
    def utcoffset(self, at):
        return at and timedelta(hours=1 + (3 < at.month < 11))

    def dst(self, at):
        return None


@dataclass
class Held:
    thing: object


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ({"at": datetime(2030, 1, 1, tzinfo=Seasonal())}, r"output\.at is in a Seasonal time zone.*ZoneInfo"),
        ([Held(object())], r"output\[0\]\.thing is of type object"),
        ({1: "a", "1": "b"}, "output has two keys that are both '1'"),
        ((Decimal("NaN"),), r"output\[0\] is NaN"),
    ],
)
def test_what_cannot_come_back_as_it_was_is_refused_by_name(harness, app, value, said):
    app.workflow(lambda flow: flow.step(app.step(lambda: value, name="make")), name="job")
    with pytest.raises(RunFailed, match=said):
        harness(app).client.start("job").result()


def test_a_key_goes_by_the_value_and_not_by_what_a_serializer_shows(world, app):
    class Payment(BaseModel):
        card: Annotated[str, PlainSerializer(lambda card: card[-2:])]

    charged = []
    charge = app.step(lambda card: charged.append(card), name="charge", effect="once")
    app.workflow(
        lambda flow: flow.step(charge, card=flow.input["card"]).key(flow.input["card"]), name="job", input=Payment
    )
    client = world.serve(app)
    for card in ("1-42", "2-42", "1-42"):
        world.result("job", {"card": card})
    assert charged == ["1-42", "2-42"]
    client.start("job", Payment(card="1-42"), id="same")
    with pytest.raises(IdConflict):
        client.start("job", Payment(card="2-42"), id="same")


def test_an_instance_of_another_model_is_refused_at_the_start(harness, app):
    app.workflow(lambda flow: flow.input, name="job", input=Order)
    with pytest.raises(InvalidInput, match="'euros' is a required property"):
        harness(app).client.start("job", Held(1))


def test_bytes_are_a_result(world, app):
    app.workflow(lambda flow: flow.input, name="job")
    world.serve(app)
    assert world.result("job", {"file": b"%PDF\xff\x00", "at": datetime(2030, 1, 1, tzinfo=UTC)}) == {
        "file": b"%PDF\xff\x00",
        "at": "2030-01-01T00:00:00Z",
    }


class Line(TypedDict):
    day: date


class Receipt(TypedDict):
    id: str
    lines: list[Line]


def test_a_typed_dict_of_the_standard_library_is_an_annotation_like_any_other(world, app):
    refunded = []

    @app.step(effect="once")
    def charge() -> Receipt:
        return {"id": "c1", "lines": [{"day": "2030-01-02"}]}

    @charge.compensate
    def refund(receipt: Receipt | None) -> None:
        refunded.append(receipt)

    app.workflow(lambda flow: flow.fail("no_stock").after(flow.step(charge)), name="job")
    world.reaches(world.serve(app).start("job"), "failed")
    assert refunded == [{"id": "c1", "lines": [{"day": date(2030, 1, 2)}]}]


def later(days: int, day: "date", http: "NotImported" = None) -> "date":  # noqa: F821
    return day + timedelta(days)


class Calendar:
    async def __call__(self, day: "date") -> "int":
        return day.day


def test_partials_and_callable_objects_are_steps_with_their_annotations(world, app):
    tomorrow = app.step(functools.partial(later, 1, http=object()), name="tomorrow")
    show, day_of = app.step(lambda day: repr(day), name="show"), app.step(Calendar())

    @app.workflow
    def job(flow):
        day = flow.step(tomorrow, day="2027-01-01")
        return [flow.step(show, day=day), flow.step(day_of, day=day)]

    world.serve(app)
    assert (world.result("job"), day_of.function.is_async) == (["datetime.date(2027, 1, 2)", 2], True)


@pytest.mark.parametrize(
    "value", ["a\0b", {"xx": [1e23, 1e16, -0.0], "y": 10**16}, -(10**140_000)], ids=["nul", "floats", "long"]
)
def test_steps_and_effects_give_the_values_that_the_tables_respell(app, world, value):
    def silent():
        raise TimeoutError

    def refuse():
        raise Fail("no\0")

    pay = app.step(lambda: value, name="pay", effect="once")
    pay.compensate(lambda: [value])
    charge = app.step(silent, name="charge", effect="once")
    last = app.step(lambda ctx: [ctx.step("look", lambda: value), refuse()], name="last")
    app.workflow(
        lambda flow: flow.step(last).after(flow.step(charge).after(flow.step(pay))), name="order", on_dead_end="block"
    )
    run = world.serve(app).start("order")
    world.asks("unknown_effect")
    run.resolve("charge", 10**17)
    world.asks("dead_end")
    run.resolve("charge", 1e17)  # the tables hold the same number for both receipts

    def assert_exact(run):
        paid, charged, failed, looked = run.steps()
        found = [
            paid.output,
            charged.output,
            looked.output,
            failed.error["message"],
            *(e.receipt for e in run.effects()),
        ]
        assert payloads.dump(found) == payloads.dump([value, 1e17, value, "no\0", value, 1e17])

    assert_exact(run)
    run.cancel()
    world.reaches(run, "cancelled")
    fork = run.fork("last")
    world.asks("dead_end")
    assert_exact(fork)
    fork.cancel(compensate=True)
    world.reaches(fork, "cancelled")
    assert payloads.dump(fork.effects()[0].undo_receipt) == payloads.dump([value])
