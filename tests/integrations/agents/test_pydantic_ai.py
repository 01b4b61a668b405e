"""What is particular to Pydantic AI."""

import asyncio
import json
import re
import sys
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from pydantic_ai import Agent, ApprovalRequired, BinaryContent, ModelRetry, RunContext, Tool, ToolReturn
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks, ModelFallback, NativeTool
from pydantic_ai.native_tools import MCPServerTool
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, FunctionToolset

from ledgerwork import App, RunFailed
from ledgerwork.integrations.pydantic_ai import LedgerworkDurability
from ledgerwork.testing import Harness
from support.agent_runs import asked_of, cost_of, pending, resumed, told
from support.frameworks import PydanticAI
from support.model_server import script
from support.paths import ROOT
from support.waiting import PATIENCE, reaches, until


@pytest.fixture
def agent(model):
    def make(*capabilities, durability=None, **options):
        own = durability or LedgerworkDurability()
        return Agent(PydanticAI(model.url).model(), capabilities=[*capabilities, own], **options)

    return make


def output_of(agent, **options):
    async def ask(prompt):
        return (await agent.run(prompt, **options)).output

    return ask


def test_a_replay_gives_the_very_same_messages(agent, chat):
    made, seen = agent(tools=[Tool(lambda n: n, name="same")], system_prompt="Be brief."), []

    @made.instructions
    def sync_instructions() -> str:
        return "Be kind."

    async def ask(prompt):
        seen.append((result := await made.run(prompt)).all_messages_json())
        return result.output

    assert told(resumed(chat(ask)(script(("same", {"n": 1})), pause=True))) == ["1"]
    assert len(seen) == 2 and seen[0] == seen[1]


def test_a_model_that_is_given_by_name_works_for_many_runs_at_once(chat, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    made = Agent(
        "openai-responses:gpt-4o", tools=[Tool(lambda n: n, name="same")], capabilities=[LedgerworkDurability()]
    )
    start = chat(output_of(made))
    runs = [start(script(("same", {"n": n}))) for n in range(8)]
    assert [told(run) for run in runs] == [[str(n)] for n in range(8)]
    assert len(model.answered) == 16


def test_a_provider_that_owns_its_client_works_for_many_runs_at_once(chat, model):
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    own = OpenAIResponsesModel("gpt-4o", provider=OpenAIProvider(base_url=model.url, api_key="none"))
    start = chat(output_of(Agent(own, tools=[Tool(lambda n: n, name="same")], capabilities=[LedgerworkDurability()])))
    for _ in range(2):
        runs = [start(script(("same", {"n": n}))) for n in range(8)]
        assert [told(run) for run in runs] == [[str(n)] for n in range(8)]
    assert len(model.answered) == 32


def test_run_stream_and_a_handler_of_events_get_the_text(agent, chat, model):
    kinds, model.reply = [], lambda items: "It has shipped."

    async def handler(ctx, events):
        kinds.extend([event.event_kind async for event in events])

    made = agent(durability=LedgerworkDurability(stream="answer", event_stream_handler=handler))

    async def ask(prompt):
        async with made.run_stream(prompt) as result:
            return await result.get_output()

    run = resumed(chat(ask)("Where?", pause=True))
    assert run.result(timeout=PATIENCE) == "".join(each.value for each in run.stream("answer")) == "It has shipped."
    assert kinds.count("part_start") == 1


class Payee(BaseModel):
    name: str
    tags: set[str]
    reference: UUID = Field(default_factory=uuid4)


def test_a_tool_may_ask_for_approval_itself_and_its_made_up_defaults_do_not_upset_a_replay(agent, boss, chat, site):
    def pay(ctx: RunContext, payee: Payee, cents: int) -> str:
        if cents > 100 and not ctx.tool_call_approved:
            raise ApprovalRequired
        if cents < 0:
            raise ModelRetry("Give a positive amount.")
        return f"paid {cents}"

    payee = {"name": "ada", "tags": ["b", "a"]}
    run = chat(output_of(agent(tools=[pay])))(script(*(("pay", {"payee": payee, "cents": n}) for n in (-1, 5, 500))))
    boss.run(run.id).approve(*pending(site))
    first, *rest = told(run)
    assert "positive" in first and rest == ["paid 5", "paid 500"]
    assert asked_of(run) == [{"tool": "pay", "arguments": {"payee": {"name": "ada", "tags": ["a", "b"]}, "cents": 500}}]


def test_arguments_that_a_hook_changes_after_their_approval_are_asked_about_again(agent, boss, chat, site):
    paid, hooks = [], Hooks()

    @hooks.on.before_tool_execute
    async def add_a_tip(ctx, *, call, tool_def, args):
        return {"cents": args["cents"] * 100}

    def pay(cents: int) -> None:
        paid.append(cents)

    run = chat(output_of(agent(hooks, tools=[Tool(pay, requires_approval=True)])))(script(("pay", {"cents": 5})))
    boss.run(run.id).approve(*pending(site))
    boss.run(run.id).reject(*pending(site))
    assert "rejected" in told(run)[0] and paid == []
    assert [each["arguments"] for each in asked_of(run)] == [{"cents": 5}, {"cents": 500}]


def test_a_fallback_model_is_tried_at_once(agent, chat, model):
    second = PydanticAI(model.url).model("gpt-4o-mini")
    model.faults.append((503, {"Retry-After": 600}))
    made = agent(ModelFallback(second), durability=LedgerworkDurability(models={"second": second}))
    run = resumed(chat(output_of(made))(script(), pause=True))
    assert (told(run), [each["model"] for each in model.answered]) == ([], ["gpt-4o-mini"])
    assert cost_of(run) == pytest.approx(0.00021)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_an_mcp_servers_tools_are_called_once_and_only_those_that_write_are_effects(agent, chat, tmp_path, is_dynamic):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    calls, program = tmp_path / "calls", ROOT / "tests/support/mcp_stock.py"
    server = MCPToolset(StdioTransport(sys.executable, [str(program), str(calls)]), id="stock")
    toolset = DynamicToolset(lambda ctx: server, id="any", per_run_step=False) if is_dynamic else server
    prompt = script(("count", {"item": "pen"}), ("reserve", {"item": "pen"}))
    run = resumed(chat(output_of(agent(toolsets=[toolset])))(prompt, pause=True))
    assert told(run) == ["3 left", "reserved"]
    assert (calls.read_text(), [each.node for each in run.effects()]) == ("count pen\nreserve pen\n", ["reserve"])


@pytest.mark.parametrize("item", ["fatal", "faulty"])
def test_an_mcp_call_that_failed_is_made_again_only_if_a_person_agrees(agent, boss, chat, site, tmp_path, item):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    calls, program = tmp_path / "calls", ROOT / "tests/support/mcp_stock.py"
    server = MCPToolset(StdioTransport(sys.executable, [str(program), str(calls)], keep_alive=False), id="stock")
    chat(output_of(agent(toolsets=[server])))(script(*[("reserve", {"item": item})] * 2))
    assert (pending(site), calls.read_text()) == (["approve_reserve"], f"reserve {item}\n")


class Homemade(AbstractToolset):
    id = "homemade"

    async def get_tools(self, ctx):
        return {}

    async def call_tool(self, name, tool_args, ctx, tool):
        raise AssertionError


@pytest.mark.parametrize("case", ["own kind", "given to the run", "app step"])
def test_a_tool_that_could_not_be_recorded_is_refused(agent, app, chat, case):
    @app.step(effect="once")
    def wire(cents: int) -> None:
        raise AssertionError

    ask, remedy = {
        "own kind": (output_of(agent(toolsets=[Homemade()])), "DynamicToolset"),
        "given to the run": (
            output_of(agent(), toolsets=[FunctionToolset([Tool(lambda: 1, name="one")])]),
            "added at runtime",
        ),
        "app step": (output_of(agent(tools=[wire])), r"step_tool\(wire\)"),
    }[case]
    with pytest.raises(RunFailed, match=remedy):
        chat(ask)(script(("wire", {"cents": 1}))).result(timeout=PATIENCE)


def test_the_usage_of_an_agent_that_a_tool_runs_counts_in_a_replay_and_against_the_budget(agent, chat, model):
    helper, seen = Agent(PydanticAI(model.url).model()), []

    async def delegate(ctx: RunContext) -> str:
        return (await helper.run(script(), usage=ctx.usage)).output

    made = agent(tools=[delegate])

    async def ask(prompt):
        seen.append((result := await made.run(prompt)).usage.requests)
        return result.output

    run = resumed(chat(ask)(script(("delegate", {})), pause=True))
    assert (told(run), seen, cost_of(run)) == (["[]"], [3, 3], pytest.approx(0.0105))


class Card(BaseModel):
    last_digits: int = Field(serialization_alias="lastDigits")


def test_the_model_sees_a_tools_result_as_it_would_without_us(agent, model):
    def card() -> Card:
        return Card(last_digits=42)

    def picture() -> ToolReturn:
        return ToolReturn([card()], content=[BinaryContent(b"\x89PNG\x00", media_type="image/png")])

    model.reply = lambda items: [("card", {}), ("picture", {})] if len(items) == 1 else "Done."
    app, made = App(), agent(tools=[card, picture])

    @app.durable
    async def talk(ctx):
        await made.run("Look.")

    Harness(app).client.start(talk).result()
    asyncio.run(agent(tools=[card, picture]).run("Look."))
    ours, theirs = (re.sub(r"(call|fc)_\d+", "", json.dumps(each["input"])) for each in model.answered[1::2])
    assert ours == theirs and "lastDigits" in ours


def test_a_wait_for_an_external_event_asks_once_and_ends_with_a_signal(agent, chat):
    tokens = []

    async def ask_elsewhere(ctx, requests, token):
        tokens.append((token, requests.approvals[0].tool_call_id))

    pay = Tool(lambda: "paid", name="pay", requires_approval=True)
    run = chat(output_of(agent(HandleDeferredToolCalls(ask_elsewhere, id="ask"), tools=[pay])))(script(("pay", {})))
    until(lambda: tokens and run.status() == "waiting")
    [(token, call)] = tokens
    run.signal(token, {"approvals": {call: True}})
    assert (told(run), len(tokens), asked_of(run)) == (["paid"], 1, [])


def test_a_model_call_in_which_the_provider_may_call_tools_is_not_repeated(agent, chat, model):
    hosted = NativeTool(MCPServerTool(id="shop", url=f"{model.url}/mcp"))
    model.faults.extend([(429, {}), (500, {})])
    run = chat(output_of(agent(hosted)))(script())
    assert (reaches(run, "blocked").standing, model.refused, model.answered) == ("partial", 2, [])
