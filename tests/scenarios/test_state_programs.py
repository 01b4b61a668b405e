"""Whatever flakes, retries and forks a run goes through, its last state is what its program says."""

import random
from itertools import count

import pytest

from ledgerwork import Context, Fail, Flake


def draw(chance, numbers, depth, *, in_step):
    """A list of (kind, number, detail). Each number is used once, as a value or in a call's name."""
    kinds = ["set"] * 3 + ["plain", "step", "effect"] * (depth > 0) + ["flake", "fail"] * in_step
    program = []
    for kind in chance.choices(kinds, k=chance.randint(1, 4)):
        if kind in ("plain", "effect"):
            detail = draw(chance, numbers, 0, in_step=False)
        else:
            detail = draw(chance, numbers, depth - 1, in_step=True) if kind == "step" else chance.choice("abc")
        program.append((kind, next(numbers), detail))
    return program


def read(program):
    values = {}
    for kind, number, detail in program:
        values |= {detail: number} if kind == "set" else read(detail) if isinstance(detail, list) else {}
    return values


def declare(app, broken):
    def perform(ctx, program):
        for place, (kind, number, detail) in enumerate(program):
            if kind == "set":
                ctx.set_state(detail, number)
            elif kind == "plain":
                ctx.step(f"call{number}", lambda detail=detail: perform(ctx, detail))
            elif kind in steps:
                ctx.step(f"call{number}", steps[kind], program=detail)
            elif number not in broken:
                broken.add(number)
                for name in read(program[:place]):
                    ctx.set_state(name, "spoilt")
                raise (Flake if kind == "flake" else Fail)("once")

    def part(ctx: Context, program):
        perform(ctx, program)

    steps = {"step": app.step(part, name="part", max_flakes=99), "effect": app.step(part, name="act", effect="once")}
    steps["effect"].compensate(lambda: None)

    @app.durable
    def function(ctx: Context, visits):
        perform(ctx, visits[0])
        if visits[1:]:
            ctx.continue_as_new(visits=visits[1:])

    return steps["step"]


@pytest.mark.parametrize("kind", ["function", "graph"])
@pytest.mark.parametrize("seed", range(60))
def test_the_state_at_the_end_is_what_the_program_says(harness, app, kind, seed):
    chance, numbers = random.Random(seed), count()
    parts = [draw(chance, numbers, 3, in_step=kind == "graph") for _ in range(chance.randint(1, 3))]
    part, expected = declare(app, set()), read([each for program in parts for each in program])

    @app.workflow
    def graph(flow):
        last = []
        for place, program in enumerate(parts):
            last = [flow.step(part, program=program).named(f"part{place}").after(*last)]

    run = harness(app).client.start(kind, {"visits": parts} if kind == "function" else None)
    calls = [f"call{number}" for _, number, detail in parts[-1] if isinstance(detail, list)]
    nodes = calls if kind == "function" else [f"part{place}" for place in range(len(parts))]
    for _ in range(3):
        while (status := run.wait()) == "failed":
            if nodes and chance.random() < 0.3 and (failed := run.info().failed_node) in nodes:
                run = run.fork(failed, repeat=True)
            else:
                run.retry()
        assert (status, run.states()) == ("succeeded", expected), parts
        if nodes:
            run = run.fork(chance.choice(nodes), repeat=True)
