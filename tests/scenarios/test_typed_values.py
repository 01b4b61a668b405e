from decimal import Decimal

import pytest
from pydantic import BaseModel

from ledgerwork import InvalidWorkflow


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


def test_decimals_are_not_put_in_order_as_text(app):
    class Quote(BaseModel):
        prices: list[Decimal | None]

    @app.step
    def quote() -> Quote:
        return Quote(prices=[Decimal(9), Decimal(10)])

    with pytest.raises(InvalidWorkflow, match="Compare it in a step"):
        app.workflow(lambda flow: flow.step(quote)["prices"][0] < flow.input["limit"], name="job")
