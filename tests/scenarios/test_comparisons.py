from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from ledgerwork import InvalidWorkflow, RunFailed
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.graphs import comparisons
from support.values import Colour
from support.waiting import PATIENCE


class Limits(BaseModel):
    amounts: list[Decimal]
    by_name: dict[str, Decimal]


class Transfer(BaseModel):
    amount: Decimal
    limits: Limits
    sent: datetime
    due: datetime
    day: date
    took: timedelta
    allowed: timedelta
    name: str
    colour: Colour


TRANSFER = {
    "amount": "1000.00",
    "limits": {"amounts": ["500.00", "1000"], "by_name": {"ada": "9.5"}},
    "sent": "2030-01-01T10:00+02:00",
    "due": "2030-01-01T09:00Z",
    "day": "2030-01-02",
    "took": "PT10H",
    "allowed": "P2D",
    "name": "ada",
    "colour": 1,
}


def test_references_compare_by_their_type(world, app):
    @app.step
    def fee(item: Decimal) -> Decimal:
        return item / 100

    @app.workflow(input=Transfer)
    def job(flow):
        given = flow.input
        amount, limits = given["amount"], given["limits"]
        fees = flow.map(fee, over=limits["amounts"])
        return [
            amount > limits["amounts"][0],
            amount == limits["amounts"][1],
            limits["by_name"]["ada"] < amount,
            (amount > 999.99) & (amount >= "1000") & (amount < Decimal("1000.01")) & (amount == 1000),
            fees[0] < fees[1],
            given["sent"] < given["due"],
            given["sent"] == datetime(2030, 1, 1, 8, tzinfo=UTC),
            given["day"] < "2030-01-10",
            given["took"] < given["allowed"],
            (given["took"] > "90m") & (given["took"] == timedelta(hours=10)) & (given["took"] > 35_999),
            given["name"] < "b",
            given["colour"] == Colour.RED,
            limits["amounts"] == [500, 1000],
            flow.branch(amount, {Decimal(5): lambda: False, 1000: lambda: True}),
            flow.branch(given["colour"], {Colour.BLUE: lambda: False, Colour.RED: lambda: True}),
            flow.branch(given["allowed"], {timedelta(hours=48): lambda: True}),
        ]

    world.serve(app)
    assert world.result("job", TRANSFER) == [True] * 16


def test_a_receipt_that_a_person_gives_as_json_compares_by_its_annotation(world, app):
    @app.step(effect="once")
    def charge() -> Limits:
        raise TimeoutError

    @app.workflow
    def job(flow):
        amounts = flow.step(charge)["amounts"]
        return [amounts[0] < amounts[1], flow.branch(amounts[1], {10: lambda: True})]

    run = world.serve(app).start("job")
    world.asks("unknown_effect")
    run.resolve("charge", {"amounts": ["9", "10.0"], "by_name": {}})
    assert run.result(PATIENCE) == [True, True]


def test_a_duration_is_slept_and_an_amount_of_zero_is_false(harness, app):
    @app.step
    def wait() -> tuple[timedelta, Decimal]:
        return timedelta(days=400), Decimal("0.00")

    app.workflow(lambda flow: [flow.sleep((made := flow.step(wait))[0]), ~made[1]], name="job")
    h = harness(app)
    began = h.now
    assert (h.client.start("job").result(), (h.now - began).days) == ([None, True], 400)


@pytest.mark.parametrize(
    ("one", "other", "said"),
    [
        ("1000.00", "500.00", "two texts of no known type.*Annotate them as Decimal"),
        ("1000", 500, "Text and a number cannot be compared.*Annotate the text"),
        (datetime(2030, 1, 1), datetime(2030, 1, 1, tzinfo=UTC), "has a time zone and one that has none"),
        (["10"], ["9"], "two texts of no known type"),
    ],
)
def test_an_order_that_would_be_a_guess_fails_the_node(world, app, one, other, said):
    app.workflow(
        lambda flow: flow.branch(flow.input[0] > flow.input[1], {True: lambda: 1, False: lambda: 0}), name="job"
    )
    world.serve(app)
    with pytest.raises(RunFailed, match=said):
        world.result("job", [one, other])


def test_a_constant_that_the_other_side_cannot_be_compared_with_is_a_mistake(app):
    with pytest.raises(InvalidWorkflow, match='> compares a decimal with "a lot"'):
        app.workflow(lambda flow: flow.input["amount"] > "a lot", name="job", input=Transfer)


def test_a_graph_of_the_first_release_orders_texts_only_where_no_type_would_differ():
    assert comparisons.order("<", "ada", "bob") and comparisons.order("<", "2030-01-01", "2030-01-02")
    for one, other in (("1000.00", "500.00"), ("2030-01-01T10:00+02:00", "2030-01-01T09:00Z"), ("PT10H", "PT9H")):
        with pytest.raises(PayloadError, match="no known type"):
            comparisons.order("<", one, other)


def test_a_file_orders_texts_only_if_they_are_declared(harness, app, tmp_path):
    for name, declared in (("plain", ""), ("typed", "input { a: String  b: String }")):
        path = tmp_path / f"{name}.bloge"
        path.write_text(f"graph {name} {{ {declared} transform out {{ less = ctx.a < ctx.b }} }}")
        app.load(path)
    client = harness(app).client
    assert "true" in str(client.start("typed", {"a": "10", "b": "9"}).result()).lower()
    with pytest.raises(RunFailed, match="no known type"):
        client.start("plain", {"a": "10", "b": "9"}).result()
