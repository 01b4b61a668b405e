"""Generated models and values go through every route by which a value travels, and are compared in structure."""

import random

import pydantic
import pytest

from ledgerwork import Fail, Retry
from support.values import Generator, structure
from support.waiting import PATIENCE

ROUTES = {
    *("input", "constant", "output", "unannotated", "field", "item", "mapped", "carry", "arm", "approval", "signal"),
    *("child's input", "child's result", "message", "receipt", "hook", "resolved", "fallback"),
    *("inner input", "inner result", "plain result", "replayed inner result", "replayed plain result", "inherited"),
}


def declare(app, name, annotation, value, arrived):
    def step(fn, **options):
        return app.step(fn, name=f"{name} {fn.__name__}", **options)

    def see(route, value: annotation) -> annotation:
        arrived.setdefault(route, []).append(structure(value))
        return value

    def untyped(value):
        see("unannotated", value)

    def make() -> annotation:
        return value

    def several() -> list[annotation]:
        return [value, value]

    def each(item: annotation) -> annotation:
        return see("item", item)

    def broken() -> annotation:
        raise Fail("broken")

    def charge(ctx) -> annotation:
        ctx.emit(name, value)
        return value

    def doubt() -> annotation:
        raise TimeoutError

    def outer(ctx):
        again = "replayed " if ctx.attempt > 1 else ""
        see(f"{again}inner result", ctx.step("step", look, route="inner input", value=value))
        see(f"{again}plain result", ctx.step("plain", make))
        if not again:
            raise ConnectionError

    def last(ctx, value: annotation):
        if ctx.run_id == name:
            raise Fail("refused")
        see("inherited", value)

    def refund(receipt: annotation):
        see("receipt", receipt)

    def hook(receipt: annotation):
        see("hook", receipt)

    def hear(payload: annotation):
        see("message", payload)

    look, source, closing = step(see), step(make), step(last)
    paid, unknown = step(charge, effect="once"), step(doubt, effect="once")
    paid.compensate(refund), paid.on_success(hook), app.subscriber(name, name=name)(hear)
    envelope = pydantic.create_model("Envelope", value=(annotation, ...))
    child = app.workflow(
        lambda flow: flow.step(look, route="child's input", value=flow.input["value"]),
        name=f"{name} child",
        input=envelope,
    )
    others = step(untyped), step(several), step(each), step(broken), step(outer, retry=Retry(2, 0))

    @app.workflow(name=name, input=envelope)
    def job(flow):
        made = flow.step(source)
        routes = {
            "input": flow.input["value"],
            "constant": value,
            "output": made,
            "field": flow.step(others[1])[1],
            "mapped": flow.map(others[2], over=flow.step(others[1]))[0],
            "arm": flow.branch(1, {1: lambda: made}),
            "approval": flow.approval("May it?", params=made),
            "signal": flow.wait_for("go"),
            "child's result": flow.call(child, value=made),
            "resolved": flow.step(unknown).named("doubt"),
            "fallback": flow.step(others[3]).fallback(value),
        }
        seen = [flow.step(look, route=route, value=each) for route, each in routes.items()]
        seen += [flow.loop(lambda carry: flow.step(look, route="carry", value=carry), made, until=lambda _: True)]
        seen += [flow.step(others[0], value=made), flow.step(others[4]), flow.step(paid)]
        flow.step(closing, value=made).after(*seen).named("last")

    return envelope


def travel(world, app, seeds):
    cases = []
    for seed in seeds:
        generator = Generator(random.Random(seed))
        annotation, give = generator.make()
        value, arrived = give(), {}
        envelope = declare(app, f"seed {seed}", annotation, value, arrived)
        cases.append((f"seed {seed}", generator, envelope.model_construct(value=value), arrived, generator.validated))
    client = world.serve(app)
    world.grant("admin", "ada")
    for name, generator, given, arrived, validated in cases:
        run, before = client.start(name, given, id=name), structure(given.value)
        run.signal("go", given.value)
        world.until(lambda: {"unknown_effect", "approval"} <= {i.kind for i in client.inbox() if i.run_id == name})  # noqa: B023
        world.client_as("ada").run(name).approve("approval")
        run.resolve("doubt", given.value)
        world.reaches(run, "failed")
        assert run.info().failed_node == "last", (name, run.info().reason)
        fork = run.fork("last", repeat=True)
        world.until(lambda: "approval" in {i.kind for i in client.inbox() if i.run_id == fork.id})  # noqa: B023
        world.client_as("ada").run(fork.id).approve("approval")
        fork.result(PATIENCE)
        world.until(lambda: arrived.keys() == ROUTES)  # noqa: B023
        assert {route: found for route, found in arrived.items() if found != [before] * len(found)} == {}, name
        assert (structure(given.value), generator.validated) == (before, validated), name


@pytest.mark.parametrize("first", [0, 1000])
def test_a_value_arrives_as_it_was_and_no_validator_runs_again(world, app, first, request):
    on_harness = "harness" in request.node.name
    travel(world, app, range(first, first + 10) if on_harness else range(first + 500, first + 502))
