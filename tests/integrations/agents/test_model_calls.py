"""A model call, in both frameworks: paid for once, retried in an outage, streamed, and counted against the budget."""

import asyncio
import json

import pytest

from ledgerwork import Budget, RunFailed
from ledgerwork.integrations.pydantic_ai import repeatable
from support.agent_runs import cost_of
from support.model_server import script
from support.waiting import PATIENCE, reaches, until

COST = 0.0035  # of one of the server's responses, at the price of gpt-4o


@repeatable
def double(n: int) -> int:
    return 2 * n


def test_a_finished_model_call_is_not_made_again_by_a_replay(framework, chat, model):
    run = chat(framework.agent(framework.tool(double)))(script(("double", {"n": 1}), ("double", {"n": 4})), pause=True)
    reaches(run, "waiting")
    run.signal("go")
    assert json.loads(run.result(timeout=PATIENCE)) == ["2", "8"]
    assert len(model.answered) == 3
    assert cost_of(run) == pytest.approx(3 * COST)


def test_many_runs_share_one_agent(framework, chat, model):
    start = chat(framework.agent(framework.tool(double)))
    runs = [start(script([("double", {"n": n}), ("double", {"n": -n})])) for n in range(20)]
    assert [json.loads(run.result(timeout=PATIENCE)) for run in runs] == [[f"{2 * n}", f"{-2 * n}"] for n in range(20)]
    assert len(model.answered) == 40


@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_is_a_flake_that_waits_as_long_as_the_provider_asks(framework, chat, model, site, status):
    model.faults.append((status, {"Retry-After": 600}))
    run = chat(framework.agent())(script())
    until(lambda: site.sql("SELECT 1 FROM attempts WHERE outcome = 'flaked'"))
    [(wait,)] = site.sql("SELECT extract(epoch FROM due_at - now()) FROM queue WHERE node = 'clerk.model'")
    assert 550 < wait <= 600
    assert (model.refused, reaches(run, "waiting").standing) == (1, "valid")


def test_a_model_call_goes_on_after_a_flake_and_a_new_worker(framework, app, site, model):
    ask = framework.agent(framework.tool(double))

    @app.durable
    async def talk(ctx):
        return await ask(script(("double", {"n": 1})))

    model.faults.extend([None, (500, {"Retry-After": 1})])
    first, run = site.worker(app), site.client.start(talk)
    until(lambda: site.sql("SELECT 1 FROM attempts WHERE outcome = 'flaked'"))
    site.stop(first)
    ask = framework.agent(framework.tool(double))  # a client belongs to its worker's event loop
    site.worker(app)
    assert run.result(timeout=PATIENCE) == '["2"]'
    assert (len(model.answered), model.refused) == (2, 1)


@pytest.mark.parametrize(("status", "flakes"), [(400, 8), (503, 0)])
def test_the_function_can_catch_the_providers_own_error(framework, chat, model, status, flakes):
    agent = framework.agent(max_flakes=flakes)

    async def ask(prompt):
        try:
            return await agent(prompt)
        except framework.HTTPError as error:
            return error.status_code

    model.faults.append((status, {}))
    run = chat(ask)(script(), pause=True)
    reaches(run, "waiting")
    run.signal("go")
    assert (run.result(timeout=PATIENCE), model.refused, model.answered) == (status, 1, [])


def test_a_retry_makes_only_the_model_call_that_failed(framework, chat, model):
    model.faults.extend([None, (401, {})])
    run = chat(framework.agent(framework.tool(double)))(script(("double", {"n": 1})))
    with pytest.raises(RunFailed, match="401"):
        run.result(timeout=PATIENCE)
    run.retry()
    assert (run.result(timeout=PATIENCE), len(model.answered)) == ('["2"]', 2)


@pytest.mark.parametrize("fault", ["cut", "failed"])
def test_text_goes_to_the_stream_once_and_a_response_that_is_cut_short_begins_anew(framework, chat, model, fault):
    model.reply = lambda items: "Your order has shipped."
    model.faults.append(fault)
    run = chat(framework.agent(stream="answer"))("Where is it?", pause=True)
    until(lambda: model.answered and run.status() == "waiting")
    run.signal("go")
    assert run.result(timeout=PATIENCE) == "Your order has shipped."
    chunks = [(chunk.attempt, chunk.value) for chunk in run.stream("answer")]
    assert chunks == [(1, "Your"), (2, "Your"), (2, " order"), (2, " has"), (2, " shipped.")]
    assert cost_of(run) == pytest.approx(COST)


@pytest.mark.parametrize(("budget", "calls"), [(Budget(cost=0.01), 3), (Budget(attempts=7), 4)])
def test_a_model_that_loops_is_stopped_by_the_budget(framework, chat, model, budget, calls):
    model.reply = lambda items: [("double", {"n": 1})]
    run = chat(framework.agent(framework.tool(double)), budget=budget)("Go on.")
    with pytest.raises(RunFailed, match="budget"):
        run.result(timeout=PATIENCE)
    assert len(model.answered) == calls


def test_the_response_that_exceeds_the_budget_is_kept_for_a_retry(framework, chat, model):
    run = chat(framework.agent(framework.tool(double)), budget=Budget(cost=0.005))(script(("double", {"n": 1})))
    reaches(run, "failed")
    run.retry()
    assert (run.result(timeout=PATIENCE), len(model.answered)) == ('["2"]', 2)


def test_a_cost_budget_refuses_a_model_whose_price_is_unknown(framework, chat, model):
    model.reply = lambda items: [("double", {"n": 1})]
    run = chat(framework.agent(framework.tool(double), model="homemade"), budget=Budget(cost=1))("Go on.")
    with pytest.raises(RunFailed, match=r"prices=.{2}homemade"):
        run.result(timeout=PATIENCE)
    assert len(model.answered) == 1


def test_a_cost_budget_refuses_a_response_without_usage(framework, chat, model):
    model.reports_usage = False
    with pytest.raises(RunFailed, match="report its usage"):
        chat(framework.agent(prices={"gpt-4o": (1, 1)}), budget=Budget(cost=1))(script()).result(timeout=PATIENCE)


def test_a_model_costs_what_its_given_prices_say(framework, chat):
    run = chat(framework.agent(model="homemade-2027", prices={"homemade": (3, 15)}), budget=Budget(cost=1))(script())
    run.result(timeout=PATIENCE)
    assert cost_of(run) == pytest.approx(0.0045)


def test_a_replay_with_another_prompt_is_not_given_the_old_answer(framework, app, site, model):
    ask, prompts = framework.agent(), [script(), "[ ]"]

    @app.durable
    async def talk(ctx):
        await ask(prompts.pop(0))
        await ctx.wait_for("go")

    site.worker(app)
    reaches(run := site.client.start(talk), "waiting")
    run.signal("go")
    reaches(run, "blocked")
    assert len(model.answered) == 1


def test_stored_bytes_grow_in_step_with_the_turns(framework, app, site, model):
    ask, model.reply = framework.agent(), lambda items: f"{len(items)} " + "word " * 200

    @app.durable
    async def talk(ctx, turns: int):
        history = []
        for turn in range(turns):
            await ask(f"Question {turn}", history=history)

    site.worker(app)
    sizes = []
    for turns in (5, 20):
        (run := site.client.start(talk, {"turns": turns})).result(timeout=PATIENCE)
        sizes += site.sql("SELECT sum(octet_length(e::text)) FROM events e WHERE stream LIKE %s", f"%{run.id}")[0]
    assert 3 < sizes[1] / sizes[0] < 4.1


def test_outside_a_durable_function_the_agent_is_as_it_was(framework):
    assert asyncio.run(framework.agent(framework.tool(double))(script(("double", {"n": 2})))) == '["4"]'


def test_a_sync_function_is_told_to_be_async(framework, app, site):
    ask = framework.agent()

    @app.durable
    def talk(ctx):
        return asyncio.run(ask(script()))

    site.worker(app)
    with pytest.raises(RunFailed, match="async def"):
        site.client.start(talk).result(timeout=PATIENCE)
