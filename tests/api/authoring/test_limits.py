"""A limit, a priority or a pause that makes no sense is refused where it is written."""

import pydantic
import pytest

from ledgerwork import InvalidInput, InvalidValue, InvalidWorkflow, Limit


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"n": 0}, "a limit as a whole number from 1"),
        ({"n": -1}, "not -1"),
        ({"n": 1.5}, "not 1.5"),
        ({"n": True}, "not True"),
        ({"rate": 0}, "a rate as a whole number from 1"),
        ({"rate": 5, "every": 0}, "every"),
        ({}, "needs a number or a rate"),
        ({"n": 5, "every": "1m"}, "needs a number or a rate"),
        ({"n": 1, "per": ""}, "per="),
        ({"n": 1, "per": "order."}, "must name an input"),
        ({"n": 1, "per": len}, "must be text"),
    ],
)
def test_a_senseless_limit_is_refused(options, said):
    with pytest.raises(InvalidValue, match=said):
        Limit(**options)


@pytest.mark.parametrize("limit", [0, 5])
def test_a_bare_number_is_no_limit(app, limit):
    with pytest.raises(InvalidValue, match="must be a Limit"):
        app.step(limit=limit)
    with pytest.raises(InvalidValue, match="must be a Limit"):
        app.workflow(lambda flow: None, name="w", limit=limit)


def test_a_misspelt_key_is_refused(app, harness):
    class Order(pydantic.BaseModel):
        customer: str

    typo = Limit(1, per="custmer")
    with pytest.raises(InvalidValue, match="Did you mean 'customer'"):
        app.step(lambda customer: None, name="step", limit=typo)
    with pytest.raises(InvalidWorkflow, match="Did you mean 'customer'"):
        app.workflow(lambda flow: None, name="typed", input=Order, limit=typo)
    app.workflow(lambda flow: None, name="untyped", limit=typo)
    with pytest.raises(InvalidInput, match="has no field 'custmer'"):
        harness(app).client.start("untyped", {"customer": "ada"})


def test_a_subscriber_takes_no_limit(app):
    with pytest.raises(InvalidValue, match="for steps and workflows"):
        app.subscriber("run.*", limit=Limit(1))


@pytest.mark.parametrize("priority", [1001, -1001, "high", 1.0, True, None])
def test_a_priority_is_a_small_whole_number(app, harness, priority):
    app.workflow(lambda flow: None, name="w")
    with pytest.raises(InvalidValue, match="from -1000 to 1000"):
        harness(app).client.start_many("w", [1], priority=priority)


@pytest.mark.parametrize("target", [{}, {"queue": "default", "workflow": "w"}])
def test_a_pause_names_one_thing(app, harness, target):
    with pytest.raises(InvalidValue, match="either a queue or a workflow"):
        harness(app).client.pause(**target)
