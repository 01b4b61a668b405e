import asyncio

import pytest
from pydantic import BaseModel

from ledgerwork import KEEP, Context, Fail, InnerStepFailed, Retry
from support.fleet import single
from support.waiting import PATIENCE


class Answer(BaseModel):
    text: str


def test_a_later_attempt_gets_recorded_results_back(world, app):
    paid, sent = [], []

    def model(turn: int) -> Answer:
        paid.append(turn)
        return Answer(text=f"turn {turn}")

    mail = app.step(lambda ctx, text: sent.append(ctx.idempotency_key) or len(text), name="mail", effect="once")

    @app.step(retry=Retry(3, 0))
    def agent(ctx: Context):
        answers = [ctx.step(f"think/{turn}", model, turn=turn).text for turn in range(ctx.attempt)]
        if ctx.attempt < 3:
            raise ConnectionError
        return [answers, ctx.step("mail", mail, text=answers[0])]

    single(app, agent)
    run = world.serve(app, concurrency=1).start("flow")
    assert (run.result(PATIENCE), paid) == ([["turn 0", "turn 1", "turn 2"], 6], [0, 1, 2])
    assert [(effect.node, effect.path, effect.key) for effect in run.effects()] == [("agent", "mail", *sent)]


def test_inner_steps_are_awaited_in_async_steps(world, app):
    @app.step
    async def square(n: int) -> int:
        return n * n

    @app.step
    async def agent(ctx):
        calls = [ctx.step("a", square, n=2), ctx.step("b", asyncio.sleep, delay=0, result=3), ctx.step("c", dict, x=1)]
        return list(await asyncio.gather(*calls))

    single(app, agent)
    world.serve(app, concurrency=1)
    assert world.result("flow") == [4, 3, {"x": 1}]


def test_a_name_may_be_used_again_with_the_same_inputs_or_others(world, app):
    numbers = iter(range(10))

    @app.step(retry=Retry(2, 0))
    def agent(ctx):
        drawn = [ctx.step("draw", lambda times: times * next(numbers), times=times) for times in (1, 1, 10)]
        return drawn if ctx.attempt == 2 else 1 / 0

    single(app, agent)
    world.serve(app)
    assert world.result("flow") == [0, 1, 20]


def test_an_outer_step_gives_up_its_slot_while_an_inner_one_waits(world, app):
    flaky = app.step(lambda ctx: 1 // (ctx.attempt - 1), name="flaky", retry=Retry(2, "100ms"))
    pay = app.step(lambda: 1 / 0, name="pay", effect="once")

    @app.step
    def agent(ctx):
        try:
            return [ctx.step("flaky", flaky), ctx.step("pay", pay)]
        except BaseException:
            return "swallowed"

    single(app, agent)
    run = world.serve(app, concurrency=1).start("flow")
    assert "ledgerwork resolve" in world.reaches(run, "blocked").reason
    world.until(lambda: all(attempt.outcome for attempt in run.attempts()))
    run.resolve("agent[pay]", "paid")
    assert run.result(PATIENCE) == [1, "paid"]
    assert [a.outcome for a in run.attempts() if not a.path] == ["suspended", "suspended", "succeeded"]


def test_an_inner_failure_is_raised_in_the_outer_step(world, app):
    def refuse():
        raise Fail("declined", note="no funds")

    verdict, broken = app.step(refuse), app.step(lambda: 1 / 0, name="broken")

    @app.step
    def agent(ctx):
        with pytest.raises(Fail, match="declined: no funds"):
            ctx.step("verdict", verdict)
        with pytest.raises(InnerStepFailed) as failure:
            ctx.step("broken", broken)
        return failure.value.error["type"]

    single(app, agent)
    world.serve(app)
    assert world.result("flow") == "ZeroDivisionError"


def test_inner_effects_are_compensated_and_a_retry_performs_only_those_again(world, app):
    done, broken = [], [True]
    book = app.step(lambda seat: done.append("book") or done.count("book"), name="book")
    book.compensate(lambda seat, receipt: done.append(f"unbook {seat} {receipt}"))
    mail = app.step(lambda booking: done.append("mail"), name="mail", effect="once")
    agent = app.step(lambda ctx: ctx.step("mail", mail, booking=ctx.step("book", book, seat="4A")), name="agent")
    last = app.step(lambda: 1 / (not broken), name="last")
    app.workflow(lambda flow: flow.step(last).after(flow.step(agent)), name="flow")
    run = world.serve(app).start("flow")
    world.reaches(run, "failed")
    broken.clear()
    run.retry()
    world.asks("inputs_changed")  # the mail that went out names the first booking
    run.resolve("agent", KEEP)
    assert (run.result(PATIENCE), done) == (1, ["book", "mail", "unbook 4A 1", "book"])


def test_progress_is_sent_for_new_facts_only(world, app):
    heard = []
    app.subscriber("run.progress", name="ear")(lambda message: heard.append((message["stage"], message["fact"])))

    @app.step(retry=Retry(2, 0))
    def work(ctx):
        for fact in (1, 1, ctx.attempt):
            ctx.progress("read", fact)
        return 1 // (ctx.attempt - 1)

    single(app, work)
    run = world.serve(app).start("flow")
    run.result(PATIENCE)
    world.until(lambda: [delivery.state for delivery in run.deliveries()] == ["delivered"] * 2)
    assert heard == [("read", 1), ("read", 2)]
