"""The stage that is shown is the true latest one, and nothing is sent twice by a retry or a replay."""

import pytest

from ledgerwork import Retry, RunFailed
from ledgerwork.projections.read import details, progress
from support.agents import alone, events, script
from support.waiting import PATIENCE

ROUND = ["Testing", "Fixing", "Testing"]


def sent(run):
    return [event.payload["stage"] for event in events(run, "run.progress")]


def shown(site, run):
    """By `show`, and by the console."""
    return site.engine.read(
        lambda session: {
            details.report(session, run.id).progress[-1].stage,
            progress.latest_stage(session, run.id).text,
        }
    )


@pytest.mark.parametrize("is_inner", [False, True])
@pytest.mark.parametrize(
    ("attempts", "expected"),
    [
        ([["Testing", "Testing", "Fixing", "Testing"]], ROUND),
        ([ROUND, ROUND], ROUND),
        ([["Testing", "Fixing"], ["Testing"]], ROUND[:2]),
        ([["Testing"], ROUND], ROUND),
        ([ROUND, [*ROUND, "Fixing"]], [*ROUND, "Fixing"]),
    ],
)
def test_a_step_may_come_back_to_a_stage(site, app, attempts, expected, is_inner):
    left = [*attempts]

    @app.step
    def work(ctx):
        for stage in left.pop(0):
            ctx.progress(stage)
        return 1 // (not left)

    @app.step(retry=Retry(2, 0))
    def outer(ctx, input):
        return ctx.step(work) if is_inner else work(ctx)

    workflow = alone(app, outer)
    site.worker(app)
    (run := site.client.start(workflow)).result(PATIENCE)
    assert (sent(run), shown(site, run)) == (expected, {attempts[-1][-1]})


def test_a_retry_of_the_run_sends_no_stage_again(app, harness):
    tries = []

    @app.step
    def work(ctx, input):
        tries.append([ctx.progress(stage) for stage in ROUND])
        return 1 // (len(tries) - 1)

    workflow = alone(app, work)
    with pytest.raises(RunFailed):
        (run := harness(app).client.start(workflow)).result()
    run.retry()
    assert (run.result(), sent(run)) == (1, ROUND)


def test_a_function_may_come_back_to_a_stage_across_replays_and_a_retry(app, harness):
    tries = []

    @app.step
    def last():
        tries.append(1)
        return 1 // (len(tries) - 1)

    @app.durable
    async def function(ctx):
        for stage in (*ROUND, "Testing"):
            ctx.progress(stage)
            await ctx.sleep("1h")
        return await ctx.step(last)

    with pytest.raises(RunFailed):
        (run := harness(app).client.start(function)).result()
    run.retry()
    assert (run.result(), sent(run)) == (1, ROUND)


def test_an_agent_may_come_back_to_a_stage(app, harness):
    code = f"for stage in {ROUND}: report(stage=stage)\nsys.exit(task['attempt'] == 1)"
    workflow = alone(app, app.agent("agent", script(code), retry=Retry(2, 0)))
    (run := harness(app).client.start(workflow)).result()
    assert sent(run) == ROUND


@pytest.mark.parametrize("kind", ["function", "step"])
def test_each_plain_callable_may_come_back_to_the_stage_of_an_earlier_one(app, harness, kind):
    stages, tries = [*ROUND, "Testing"], []

    def report(ctx, number):
        ctx.progress(stages[number])

    @app.durable
    async def function(ctx):
        for number in range(len(stages)):
            await ctx.step("report", lambda number: report(ctx, number), number=number)
            await ctx.sleep("1h")

    @app.step(retry=Retry(len(stages), 0))
    def work(ctx, input):
        tries.append(1)
        for number in range(len(tries)):
            ctx.step("report", lambda number: report(ctx, number), number=number)
        return 1 // (len(tries) == len(stages))

    workflow = function if kind == "function" else alone(app, work)
    (run := harness(app).client.start(workflow)).result()
    assert sent(run) == ROUND


def test_a_plain_callable_that_is_called_again_sends_no_stage_again(app, harness):
    tries = []

    @app.durable
    async def function(ctx):
        def work():
            tries.append([ctx.progress(stage) for stage in ROUND])
            return 1 // (len(tries) - 1)

        await ctx.step("first", lambda: ctx.progress("Testing"))
        return await ctx.step(work)

    with pytest.raises(RunFailed):
        (run := harness(app).client.start(function)).result()
    run.retry()
    assert (run.result(), sent(run)) == (1, ROUND)
