import re
from datetime import timedelta

import pytest
from pydantic import BaseModel

from ledgerwork import App, Context, InvalidValue, InvalidWorkflow, Limits, Retry
from ledgerwork.core.durations import to_ms
from ledgerwork.core.graphs.model import Graph


class Order(BaseModel):
    cents: int


def cycle(flow, step):
    first = flow.step(step, cents=1)
    first.after(flow.step(step, cents=first))


MISTAKES = {
    "flow.branch": lambda flow, step: 1 if flow.input["cents"] > 5 else 2,
    "flow.map": lambda flow, step: list(flow.step(step, cents=1)),
    "put into text": lambda flow, step: f"order-{flow.input}",
    "computed with": lambda flow, step: flow.input["cents"] * 2,
    "write ['id']": lambda flow, step: flow.step(step, cents=1).id,
    "no field 'cent'. Did you mean 'cents'?": lambda flow, step: flow.input["cent"],
    "no parameter 'cent'. Did you mean 'cents'?": lambda flow, step: flow.step(step, cent=1),
    "charge needs cents=": lambda flow, step: flow.step(step),
    "decorated with @app.step, and print is not": lambda flow, step: flow.step(print),
    "cents is NaN": lambda flow, step: flow.step(step, cents=float("nan")),
    ".after() takes nodes": lambda flow, step: flow.step(step, cents=1).after(step),
    "2 nodes are named 'x'": lambda flow, step: [flow.step(step, cents=n).named("x") for n in (1, 2)],
    "has a key but no effect": lambda flow, step: flow.step(step, cents=1).key("k"),
    "wait for each other: charge -> charge_2 -> charge": cycle,
    "has 6 nodes; the limit is 5": lambda flow, step: [flow.step(step, cents=n) for n in range(10**9)],
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_a_workflow_is_reported_with_its_file_and_line(message):
    app = App(limits=Limits(nodes=5))
    step = app.step(lambda cents: cents, name="charge")
    with pytest.raises(InvalidWorkflow, match=rf"(?s)test_app\.py:\d+: workflow 'order': .*{re.escape(message)}"):
        app.workflow(lambda flow: MISTAKES[message](flow, step), name="order", input=Order)
    assert app.workflows == {}


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app: app.step(timeout="5 ticks"), "timeout='5 ticks' is not a duration"),
        (lambda app: app.step(timeout=0), "must be more than zero"),
        (lambda app: app.step(timeout=float("nan")), "must be more than zero"),
        (lambda app: app.step(effect="idempotant"), "Did you mean 'idempotent'"),
        (lambda app: app.step(retries=3), "Did you mean 'retry'"),
        (lambda app: app.step(retry=3), "must be a Retry"),
        (lambda app: app.step("name"), "Options go by keyword"),
        (lambda app: app.step(queue="a\nb"), "control character"),
        (lambda app: Retry(max_attempts=0), "whole number from 1"),
        (lambda app: Retry(strategy="exp"), "Choose from: exponential, fixed, jitter"),
        (lambda app: [app.step(lambda: 1, name="a") for _ in "12"], "has a step a@1 already"),
        (lambda app: app.step(lambda cents: 1).reconcile(lambda cent: 1), "Did you mean 'cents'"),
        (lambda app: app.subscriber("t")(lambda a, b: 1), "one parameter for the payload"),
        (lambda app: app.workflow(lambda flow: 1, on_dead_end="blok"), "Did you mean 'block'"),
    ],
)
def test_a_wrong_declaration_names_the_fix(app, declare, message):
    with pytest.raises(InvalidValue, match=message):
        declare(app)


@pytest.mark.parametrize(
    ("value", "ms"),
    [
        ("200ms", 200),
        ("1h 30m", 5_400_000),
        ("1.1s", 1100),
        ("2", 2000),
        (0.0001, 1),
        (timedelta(weeks=1), 604_800_000),
    ],
)
def test_durations(value, ms):
    assert to_ms(value, "timeout") == ms


def test_a_step_is_still_a_plain_function(app):
    @app.step
    def greet(ctx: Context, name: str) -> str:
        """Says hello."""
        ctx.emit("greeted", name)
        return f"hello {name} in {ctx.run_id}"

    ctx = Context(run_id="r")
    assert (greet(ctx, "you"), greet.__doc__, ctx.messages) == (
        "hello you in r",
        "Says hello.",
        [("greeted", b'"you"')],
    )


def test_a_workflow_may_come_before_its_steps_and_their_compensators(app):
    @app.workflow
    def order(flow):
        return flow.step(later)

    later = app.step(lambda: 1, name="later")
    later.compensate(lambda: None)
    assert order.graph.nodes[0].policy.effect == "idempotent"
    assert Graph.decode(order.graph.encoded) == order.graph


@pytest.mark.parametrize("strategy", ["fixed", "exponential", "jitter"])
def test_attempt_100_000_has_a_delay_within_the_cap(strategy):
    backoff = Retry(200_000, "1s", strategy, "1m").compile()
    assert 1000 <= backoff.after(100_000, 0.999) <= 60_000
