import asyncio
import threading

import pytest
from pydantic import BaseModel, Field, field_validator

from ledgerwork import App, Context, InvalidInput, NotFound, RunFailed
from ledgerwork.workers.runtime.registration import register
from support.waiting import PATIENCE, reaches, until


class Order(BaseModel):
    id: str
    cents: int = Field(gt=0)
    tags: list[str] = Field(default_factory=list)

    @field_validator("id")
    @classmethod
    def is_numeric(cls, value):
        assert value.isdigit(), "an order's id is a number"
        return value


def test_outputs_flow_through_references_constants_and_containers(site, client, app):
    @app.step
    def load(id: str) -> dict:
        return {"id": id, "lines": [{"cents": 5}, {"cents": 7}]}

    @app.step
    async def echo(value):
        await asyncio.sleep(0)
        return value

    @app.workflow
    def order(flow):
        loaded = flow.step(load, id=flow.input["id"])
        last = loaded["lines"][-1]["cents"]
        mixed = flow.step(echo, value={"last": last, "both": [1, flow.input]})
        return {"mixed": mixed, "big": (last > 6) & ~(loaded["id"] == "x"), "small": (last < 6) | False}

    site.worker(app)
    run = client.start("order", {"id": "42"})
    assert run.result(PATIENCE) == {"mixed": {"last": 7, "both": [1, {"id": "42"}]}, "big": True, "small": False}
    assert (run.status(), run.status().standing) == ("succeeded", "valid")
    assert [(step.node, step.status, step.attempts) for step in run.steps()] == [
        ("load", "succeeded", 1),
        ("echo", "succeeded", 1),
    ]


def test_branches_run_side_by_side_and_a_join_waits_for_all(site, client, app):
    together, order = threading.Barrier(3), []

    @app.step
    def branch(ctx: Context) -> str:
        together.wait(PATIENCE)
        order.append(ctx.node)
        return ctx.node

    @app.step
    def join(first: str) -> str:
        order.append("join")
        return first

    @app.workflow
    def fan(flow):
        a, b, c = flow.step(branch), flow.step(branch), flow.step(branch).named("last")
        return flow.step(join, first=a).after(b, c)

    site.worker(app)
    assert client.start("fan").result(PATIENCE) == "branch"
    assert (sorted(order[:3]), order[3:]) == (["branch", "branch_2", "last"], ["join"])


def test_parameters_are_validated_and_a_misfit_is_never_called(site, client, app):
    seen = []

    @app.step
    def take(order: Order) -> int:
        seen.append(order)
        return order.cents

    @app.workflow
    def flow_(flow):
        return flow.step(take, order=flow.input)

    site.worker(app)
    assert client.start("flow_", {"id": "1", "cents": 5}).result(PATIENCE) == 5
    with pytest.raises(RunFailed, match=r"order\.cents: Input should be greater than 0, not -5") as failure:
        client.start("flow_", {"id": "1", "cents": -5}).result(PATIENCE)
    assert (seen, failure.value.node) == ([Order(id="1", cents=5)], "take")


def test_a_missing_field_is_named_with_the_one_that_was_probably_meant(site, client, app):
    take = app.step(lambda cents: cents, name="take")
    app.workflow(lambda flow: flow.step(take, cents=flow.input["cents"]), name="pay")
    site.worker(app)
    with pytest.raises(RunFailed, match=r"input has no field 'cents'\. Did you mean 'cent'\?"):
        client.start("pay", {"cent": 5}).result(PATIENCE)


def test_an_input_model_is_checked_at_the_start_and_applied_before_any_step(site, client, app):
    calls = []

    @app.step
    def take(tags: list[str]):
        calls.append(tags)
        return tags

    @app.workflow(input=Order)
    def typed(flow):
        return flow.step(take, tags=flow.input["tags"])

    site.worker(app)
    with pytest.raises(InvalidInput, match=r"'cents' is a required property\. It has 'cent'\. Did you mean 'cents'"):
        client.start("typed", {"id": "1", "cent": 5})
    with pytest.raises(RunFailed, match="an order's id is a number"):
        client.start("typed", {"id": "x", "cents": 5}).result(PATIENCE)
    assert calls == []
    run = client.start("typed", {"id": "1", "cents": 5})
    assert (run.result(PATIENCE), [step.node for step in run.steps()]) == ([], ["take"])
    assert client.start("typed", Order(id="2", cents=1, tags=["a"])).result(PATIENCE) == ["a"]


def versioned(answer, version=1):
    app = App()
    step = app.step(lambda value: [value, answer], name="step", version=version)
    app.workflow(lambda flow: flow.step(step, value=answer), name="flow")
    return app


def test_a_run_keeps_its_graph_and_gets_todays_step_code(site, client):
    register(site.engine, versioned("old"), take_back=False)
    old = client.start("flow")
    site.worker(versioned("new"))
    assert old.result(PATIENCE) == ["old", "new"]
    assert client.start("flow").result(PATIENCE) == ["new", "new"]


def test_an_old_worker_that_restarts_does_not_take_the_name_back_but_register_does(site, client):
    for answer in ("old", "new", "old"):
        site.stop(site.worker(versioned(answer)))
    site.worker(versioned("code"), name="runner")
    register(site.engine, versioned("new"), take_back=True)
    register(site.engine, versioned("old"), take_back=False)
    assert client.start("flow").result(PATIENCE) == ["new", "code"]
    assert register(site.engine, versioned("old"), take_back=True) == {"flow": True}
    assert client.start("flow").result(PATIENCE) == ["old", "code"]


def test_a_step_waits_for_a_worker_that_has_its_version_and_the_reason_says_so(site, client):
    register(site.engine, versioned("two", version=2), take_back=False)
    run = client.start("flow")
    site.worker(versioned("one", version=1))
    assert client.start("flow").result(PATIENCE) == ["one", "one"]
    assert (run.status(), run.info().reason) == ("queued", "No live worker has step step@2 on the queue 'default'.")
    site.worker(versioned("two", version=2))
    assert run.result(PATIENCE) == ["two", "two"]


def test_a_worker_serves_only_its_queues(site, client, app):
    first = app.step(lambda: 1, name="first")
    second = app.step(lambda: 2, name="second", queue="gpu")
    app.workflow(lambda flow: flow.step(second).after(flow.step(first)), name="flow")
    site.worker(app, queues=["default"], name="plain")
    run = client.start("flow")
    until(lambda: "'gpu'" in (run.info().reason or ""))
    site.worker(app, queues=["gpu"], name="fast")
    reaches(run, "succeeded")
    assert [(a.node, a.worker, a.cause) for a in run.attempts()] == [
        ("first", "plain", "start"),
        ("second", "fast", "ready"),
    ]


def test_a_workflow_without_steps_ends_at_its_start(site, client, app):
    app.workflow(lambda flow: flow.input["a"], name="empty")
    register(site.engine, app, take_back=False)
    assert client.start("empty", {"a": [1]}).result(0) == [1]
    with pytest.raises(RunFailed, match="result is unusable: input has no field 'a'"):
        client.start("empty", {}).result(0)
    with pytest.raises(NotFound, match=r"no workflow 'emty'\. Did you mean 'empty'\?"):
        client.start("emty")


def test_many_runs_share_a_transaction(site, client, app):
    step = app.step(lambda value: value, name="step")
    app.workflow(lambda flow: flow.step(step, value=flow.input), name="flow")
    register(site.engine, app, take_back=False)
    runs = client.start_many("flow", range(50))
    site.worker(app, concurrency=50)
    assert [run.result(PATIENCE) for run in runs] == list(range(50))
    assert site.sql("SELECT count(*), count(DISTINCT xmin::text) FROM events WHERE type = 'attempt.started'") == [
        (50, 1)
    ]
