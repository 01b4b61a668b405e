"""What is particular to the OpenAI Agents SDK."""

import json
import sys
from contextlib import asynccontextmanager
from itertools import count

import pytest
from agents import (
    Agent,
    CustomTool,
    GuardrailFunctionOutput,
    HostedMCPTool,
    InputGuardrailTripwireTriggered,
    LocalShellTool,
    RunContextWrapper,
    Runner,
    SQLiteSession,
    function_tool,
    handoff,
    input_guardrail,
)
from agents.mcp import MCPServerStdio
from pydantic import BaseModel

from ledgerwork import App, RunFailed
from ledgerwork.integrations.openai_agents import LedgerworkRunner
from support.agent_runs import asked_of, cost_of, pending, resumed, told
from support.frameworks import OpenAIAgents
from support.model_server import script
from support.paths import ROOT
from support.waiting import PATIENCE

runner = LedgerworkRunner()


@pytest.fixture
def agent(model):
    return lambda name="clerk", **options: Agent(name=name, model=OpenAIAgents(model.url).model(), **options)


def output_of(agent, **options):
    async def ask(prompt):
        return (await runner.run(agent, prompt, **options)).final_output

    return ask


class Trip(BaseModel):
    flight: int | None = None


@pytest.mark.parametrize("has_callback", [False, True])
def test_the_agent_that_is_handed_to_is_durable_too(agent, boss, chat, site, model, has_callback):
    flights, booked = count(100), []

    def on_handoff(run: RunContextWrapper[Trip]):
        run.context.flight = next(flights)

    @function_tool(needs_approval=True)
    def book(run: RunContextWrapper[Trip], seat: str) -> str:
        booked.append((run.context.flight, seat))
        return "booked"

    seats = agent("seats", tools=[book])
    triage = agent("triage", handoffs=[handoff(seats, on_handoff=on_handoff) if has_callback else seats])
    seats.handoffs.append(triage)

    async def ask(prompt):
        result = await runner.run(triage, prompt, context=Trip())
        assert result.last_agent is seats and result.new_items[0].agent is triage
        return result.final_output

    run = chat(ask)(script(("transfer_to_seats", {}), ("book", {"seat": "1A"})), pause=True)
    boss.run(run.id).approve(*pending(site))
    assert (told(resumed(run))[1], booked, len(model.answered)) == (
        "booked",
        [(100 if has_callback else None, "1A")],
        3,
    )
    assert [step.node for step in run.steps() if "model" in step.node] == [
        "triage.model",
        "seats.model",
        "seats.model_2",
    ]
    assert seats.tools == [book] and book.needs_approval


def test_an_agent_that_is_used_as_a_tool_is_recorded_call_by_call(agent, boss, chat, site, model):
    paid = []

    @function_tool(needs_approval=True)
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    outer = agent(tools=[agent("cashier", tools=[pay]).as_tool("ask_cashier", "Asks the cashier.")])
    run = chat(output_of(outer))(script(("ask_cashier", {"input": script(("pay", {"cents": 5}))})), pause=True)
    boss.run(run.id).approve(*pending(site))
    assert (told(resumed(run)), paid, len(model.answered)) == (['["paid"]'], [5], 4)
    assert cost_of(run) == pytest.approx(0.014)


@pytest.mark.parametrize("trips", [False, True])
def test_a_guardrails_agent_is_paid_for_once(agent, chat, model, trips):
    judge = agent("judge")

    @input_guardrail
    async def check(run, _, given):
        return GuardrailFunctionOutput((await Runner.run(judge, script())).final_output, tripwire_triggered=trips)

    guarded = output_of(agent(input_guardrails=[check], tools=[function_tool(lambda: "here", name_override="look")]))

    async def ask(prompt):
        try:
            return await guarded(prompt)
        except InputGuardrailTripwireTriggered:
            return '"refused"'

    run = resumed(chat(ask)(script(("look", {})), pause=True))
    assert told(run) == ("refused" if trips else ["here"])
    assert sum(not each["tools"] for each in model.answered) == 1


def test_an_exception_goes_to_the_model_but_the_same_call_again_needs_a_person(agent, boss, chat, site):
    paid = []

    @function_tool
    def pay(cents: int, fee: int = 0) -> str:
        paid.append(cents)
        if cents == 5:
            raise ConnectionError("The bank hung up.")
        return "paid"

    run = chat(output_of(agent(tools=[pay])))(script(*(("pay", {"cents": n}) for n in (5, 6, 5.0))))
    boss.run(run.id).reject(*pending(site))
    error, other, again = told(run)
    assert ("error" in error, other, "rejected" in again, paid) == (True, "paid", True, [5, 6])


def test_a_rule_for_approval_sees_the_values_that_the_tool_would_get(agent, boss, chat, site):
    async def is_large(run, arguments, call_id):
        return arguments["cents"] > 100

    pay = function_tool(lambda cents: f"paid {cents}", name_override="pay", needs_approval=is_large, strict_mode=False)
    run = chat(output_of(agent(tools=[pay])))(script(("pay", {"cents": 5}), ("pay", {"cents": "900"})))
    boss.run(run.id).reject(*pending(site))
    assert told(run)[0] == "paid 5" and "rejected" in told(run)[1]


def test_a_session_is_written_once_and_its_history_is_not_stored_each_turn(agent, app, site, model, tmp_path):
    made, model.reply = agent(), lambda items: f"{len(items)} " + "word " * 200

    @app.durable
    async def talk(ctx, turns: int):
        session = SQLiteSession(ctx.run_id, tmp_path / "sessions")
        answers = [(await runner.run(made, f"Question {n}", session=session)).final_output for n in range(turns)]
        await ctx.wait_for("go")
        return answers[-1].split()[0], len(await ctx.step("count", lambda: session.get_items()))

    site.worker(app)
    run = resumed(site.client.start(talk, {"turns": 4}))
    assert [*run.result(timeout=PATIENCE)] == ["7", 8]
    reads = [
        event.payload for event in run.history() if event.type == "step.succeeded" and "read" in event.data["node"]
    ]
    assert len(reads) >= 4 and "word" not in json.dumps(reads)


def test_run_streamed_gives_the_events_and_the_result(agent, chat, model):
    made = agent(tools=[function_tool(lambda: "here", name_override="look")])

    async def ask(prompt):
        result = LedgerworkRunner(stream="answer").run_streamed(made, prompt)
        events = [event async for event in result.stream_events()]
        text = "".join(each.data.delta for each in events if hasattr(getattr(each, "data", None), "delta"))
        assert text == result.final_output and result.context_wrapper.usage.input_tokens == 2000
        return text

    run = resumed(chat(ask)(script(("look", {})), pause=True))
    assert (told(run), [each.value for each in run.stream("answer")], len(model.answered)) == (
        ["here"],
        ['["here"]'],
        2,
    )


def test_a_model_that_is_given_by_name_has_its_price(chat, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    model.keeps_connections = False  # the SDK shares one pool among the event loops of all tests

    class Answer(BaseModel):
        shipped: bool

    model.reply = lambda items: '{"shipped": true}'
    ask = output_of(Agent(name="clerk", model="gpt-4o", output_type=Answer))

    async def shipped(prompt):
        return (await ask(prompt)).shipped

    run = resumed(chat(shipped)("Where?", pause=True))
    assert (run.result(timeout=PATIENCE), cost_of(run)) == (True, pytest.approx(0.0035))


def test_an_mcp_servers_tools_are_called_once_and_only_those_that_write_are_effects(agent, boss, site, tmp_path):
    calls, program = tmp_path / "calls", ROOT / "tests/support/mcp_stock.py"

    @asynccontextmanager
    async def lifespan():
        command = {"command": sys.executable, "args": [str(program), str(calls)]}
        asks = {"always": {"tool_names": ["reserve"]}}
        async with MCPServerStdio(command, require_approval=asks, client_session_timeout_seconds=PATIENCE) as server:
            yield server

    app, made = App(lifespan=lifespan), agent()

    @app.durable
    async def talk(ctx):
        prompt = script(("count", {"item": "pen"}), ("reserve", {"item": "pen"}))
        return (await runner.run(made.clone(mcp_servers=[ctx.deps]), prompt)).final_output

    site.worker(app)
    run = site.client.start(talk)
    boss.run(run.id).approve(*pending(site))
    assert "reserved" in json.dumps(told(run))
    assert (calls.read_text(), [each.node for each in run.effects()]) == ("count pen\nreserve pen\n", ["reserve"])


@pytest.mark.parametrize("retries", [0, 2])
def test_an_mcp_call_that_failed_is_made_again_only_if_a_person_agrees(agent, boss, site, tmp_path, retries):
    calls, program = tmp_path / "calls", ROOT / "tests/support/mcp_stock.py"
    command = {"command": sys.executable, "args": [str(program), str(calls)]}
    options = {"max_retry_attempts": retries, "client_session_timeout_seconds": PATIENCE}
    app, made = App(lifespan=asynccontextmanager(lambda: connected(MCPServerStdio(command, **options)))), agent()

    @app.durable
    async def talk(ctx):
        await runner.run(made.clone(mcp_servers=[ctx.deps]), script(*[("reserve", {"item": "faulty"})] * 2))

    site.worker(app)
    run = site.client.start(talk)
    if retries:
        with pytest.raises(RunFailed, match="could repeat the effect of the MCP tool reserve"):
            run.result(timeout=PATIENCE)
    else:
        assert (pending(site), calls.read_text()) == (["approve_reserve"], "reserve faulty\n")


async def connected(server):
    async with server:
        yield server


def test_a_tool_that_could_not_be_recorded_is_refused(agent, chat, model):
    with pytest.raises(RunFailed, match="LocalShellTool cannot be recorded"):
        chat(output_of(agent(tools=[LocalShellTool(executor=print)])))(script()).result(timeout=PATIENCE)
    assert model.answered == []


def test_a_session_in_memory_is_refused(agent, chat):
    with pytest.raises(RunFailed, match="db_path"):
        chat(output_of(agent(), session=SQLiteSession("lost")))(script()).result(timeout=PATIENCE)


def test_a_hosted_servers_request_is_one_of_our_approvals(agent, boss, chat, site, model):
    asked = {"type": "mcp_approval_request", "id": "mcpr_1", "server_label": "shop", "name": "pay"}
    model.reply = lambda items: [asked | {"arguments": '{"cents": 5}'}] if len(items) == 1 else json.dumps(items[-1])
    hosted = HostedMCPTool({"type": "mcp", "server_label": "shop", "server_url": f"{model.url}/mcp"})
    run = chat(output_of(agent(tools=[hosted])))("Pay.")
    boss.run(run.id).reject(*pending(site), "Not today.")
    assert (told(run)["approve"], "Not today." in told(run)["reason"]) == (False, True)
    assert asked_of(run) == [{"tool": "shop.pay", "arguments": {"cents": 5}}]
    assert [each.node for each in run.effects()] == ["clerk.model", "clerk.model_2"]


def test_a_custom_tool_is_approved_and_called_once(agent, boss, chat, site, model):
    lines, call = [], {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "log", "input": "hi"}
    model.reply = lambda items: [call] if len(items) == 1 else json.dumps(items[-1]["output"])
    log = CustomTool("log", "Logs a line.", lambda run, text: lines.append(text) or "logged", needs_approval=True)
    run = chat(output_of(agent(tools=[log])))("Log it.", pause=True)
    boss.run(run.id).approve(*pending(site))
    assert (told(resumed(run)), lines) == ("logged", ["hi"])
