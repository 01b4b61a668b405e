"""What could never work is refused when the workflow is built, and whatever could work is not."""

import socket
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import pytest
from pydantic import BaseModel, BeforeValidator, Field, FilePath

from ledgerwork import InvalidWorkflow, RunFailed, UsageError


class Quote(BaseModel):
    price: Decimal
    lines: list[str] = []


class Order(BaseModel):
    price: Decimal
    address: str


@dataclass
class Priced:
    price: float


class Row(TypedDict):
    id: int


def steps(app, gives, takes):
    def give() -> gives: ...
    def take(value: takes): ...

    return app.step(give), app.step(take)


@pytest.mark.parametrize(
    ("gives", "takes", "said"),
    [
        (int, str, r"take\(value=\) cannot take its value: give is int, and can never be str"),
        (Quote, int | None, r"give is Quote, and can never be int \| None"),
        (Quote, Order, "lacks the field 'address' that Order needs"),
        (Quote, Row, "lacks the field 'id' that Row needs"),
        (list[str], list[Quote], r"give\[…\] is str, and can never be Quote"),
        (None, Quote, "give is None"),
        (date, int, "can never be int"),
        (Literal["a"], Literal["b", "c"], r"is one of \['a'\], and can never be one of \['b', 'c'\]"),
        (tuple[int, int], tuple[int, int, int], "can never be tuple"),
        (dict[str, int], dict[str, Quote], r"give\[…\] is int, and can never be Quote"),
    ],
)
def test_an_output_that_cannot_fit_its_parameter_is_a_mistake(app, gives, takes, said):
    give, take = steps(app, gives, takes)
    with pytest.raises(InvalidWorkflow, match=said):
        app.workflow(lambda flow: flow.step(take, value=flow.step(give)), name="job")


@pytest.mark.parametrize(
    ("gives", "takes"),
    [
        (str, int),
        (str, date),
        (Order, Quote),
        (Quote, Priced),
        (Quote, dict),
        (dict, Order),
        (Quote | None, Quote),
        (int | str, str),
        (tuple[int, int], list[float]),
        (list[Any], list[Quote]),
        (Path, str),
        (int, Annotated[str, BeforeValidator(str)]),
    ],
)
def test_an_output_that_may_fit_is_left_to_the_run(app, gives, takes):
    give, take = steps(app, gives, takes)
    assert len(app.workflow(lambda flow: flow.step(take, value=flow.step(give)), name="job").graph.nodes) == 2


@pytest.mark.parametrize(
    ("takes", "value", "said"),
    [
        (int, "many", r"take\(value=\): Input should be a valid integer.*'many'"),
        (Literal["eur", "usd"], "gbp", "Input should be 'eur' or 'usd'"),
        (Annotated[int, Field(gt=0)], 0, "greater than 0"),
        (Order, {"price": 1}, r"value=\)\.address: Field required"),
        (list[date], ["2030-01-01", "soon"], r"\[1\]: Input should be a valid date"),
    ],
)
def test_a_constant_of_the_wrong_type_is_a_mistake_on_its_own_line(app, takes, value, said):
    _, take = steps(app, Any, takes)

    def job(flow):
        flow.sleep(1)
        flow.step(take, value=value)

    with pytest.raises(InvalidWorkflow, match=f"test_type_checks.py:{job.__code__.co_firstlineno + 2}: .*{said}"):
        app.workflow(job)


def test_no_validator_runs_while_a_workflow_is_built(app):
    _, take = steps(app, Any, FilePath)
    assert app.workflow(lambda flow: flow.step(take, value="/only/on/the/worker"), name="job").graph


@pytest.mark.parametrize(
    "build",
    [
        lambda flow, give, take: flow.step(give)["prise"],
        lambda flow, give, take: flow.step(take, value={"a": [flow.step(give)["prise"]]}),
        lambda flow, give, take: flow.branch(1, {1: lambda: flow.step(give)})["prise"],
        lambda flow, give, take: flow.approval("?", params=flow.step(give))["prise"],
        lambda flow, give, take: flow.loop(lambda _: flow.step(give), until=lambda quote: quote["prise"] > 1),
        lambda flow, give, take: flow.call("child")["quote"]["prise"],
        lambda flow, give, take: flow.map("child", over=[1])[0]["quote"]["prise"],
    ],
)
def test_a_field_that_the_model_lacks_is_a_mistake(app, build):
    give, take = steps(app, Quote, Any)
    app.workflow(lambda flow: {"quote": flow.step(give)}, name="child")
    with pytest.raises(InvalidWorkflow, match=r"is Quote, which has no field 'prise'\. Did you mean 'price'"):
        app.workflow(lambda flow: build(flow, give, take), name="job")


def test_a_field_that_only_a_fallback_has_is_no_mistake(app):
    give, _ = steps(app, Quote, Any)
    assert app.workflow(lambda flow: flow.step(give).fallback({"price": 0, "late": True})["late"], name="job").graph


def test_the_input_of_a_child_is_checked_too(app):
    app.workflow(lambda flow: flow.input, name="child", input=Order)
    with pytest.raises(InvalidWorkflow, match=r"the input of child\.price: Input should be a valid decimal"):
        app.workflow(lambda flow: flow.call("child", price="free", address=flow.input), name="job")


@pytest.mark.parametrize("role", ["parameter", "result", "reconcile", "compensate", "on_success"])
def test_an_annotation_that_pydantic_cannot_use_is_refused_before_any_effect(app, role):
    kinds = {role: socket.socket}

    @app.step(effect="once")
    def charge(line: kinds.get("parameter", Any)) -> kinds.get("result", Any): ...

    def helper(line: socket.socket): ...

    with pytest.raises(InvalidWorkflow, match="is annotated socket, which pydantic cannot use"):
        job = app.workflow(lambda flow: flow.step(charge, line=flow.input), name="job")
        getattr(charge, role)(helper)
        assert job.graph


def test_a_compensator_that_could_never_take_the_receipt_is_refused(harness, app):
    charged = []

    @app.step(effect="once")
    def charge() -> Quote:
        charged.append(1)

    @charge.compensate
    def refund(receipt: Order): ...

    said = "refund cannot take the receipt of charge"
    with pytest.raises(InvalidWorkflow, match=said):
        app.workflow(lambda flow: flow.step(charge), name="direct")
    app.workflow(lambda flow: flow.step(app.step(lambda ctx: ctx.step("pay", charge), name="outer")), name="inner")
    with pytest.raises(RunFailed, match=said):
        harness(app).client.start("inner").result()
    assert charged == []


def test_a_subscriber_with_such_an_annotation_is_refused_when_it_is_registered(harness, app):
    @app.subscriber("paid")
    def mail(payload: socket.socket): ...

    with pytest.raises(UsageError, match="pydantic cannot use"):
        harness(app)
