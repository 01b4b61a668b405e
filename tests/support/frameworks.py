"""The two agent frameworks behind one face, so that one test holds both to the same promise."""

import agents
import pydantic_ai
from openai import APIStatusError, AsyncOpenAI
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from ledgerwork.integrations import openai_agents as for_openai
from ledgerwork.integrations import pydantic_ai as for_pydantic

agents.set_tracing_disabled(True)


def _client(url):
    return AsyncOpenAI(base_url=url, api_key="none", max_retries=0)


class PydanticAI:
    RunContext, HTTPError = pydantic_ai.RunContext, pydantic_ai.ModelHTTPError

    def __init__(self, url):
        self.url = url

    def model(self, name="gpt-4o"):
        return OpenAIResponsesModel(name, provider=OpenAIProvider(openai_client=_client(self.url)))

    def tool(self, function, approval=False):
        return pydantic_ai.Tool(function, requires_approval=approval)

    def raising(self, function):
        return self.tool(function)

    def timed(self, function, seconds):
        return pydantic_ai.Tool(function, timeout=seconds)

    def step_tool(self, step, approval=False, **options):
        return for_pydantic.step_tool(step, requires_approval=approval, **options)

    def deps(self, run_context):
        return run_context.deps

    def agent(self, *tools, name="clerk", model="gpt-4o", **options):
        """Returns an async function from a prompt to the agent's answer."""
        durability = for_pydantic.LedgerworkDurability(**options)
        agent = pydantic_ai.Agent(self.model(model), name=name, tools=tools, capabilities=[durability], retries=5)

        async def ask(prompt, deps=None, history=None):
            limits = pydantic_ai.UsageLimits(request_limit=None)
            result = await agent.run(prompt, deps=deps, usage_limits=limits, message_history=history)
            if history is not None:
                history[:] = result.all_messages()
            return result.output

        return ask


class OpenAIAgents:
    RunContext = agents.RunContextWrapper
    HTTPError = APIStatusError

    def __init__(self, url):
        self.url = url

    def model(self, name="gpt-4o"):
        return agents.OpenAIResponsesModel(name, _client(self.url))

    def tool(self, function, approval=False):
        return agents.function_tool(function, needs_approval=approval)

    def raising(self, function):
        return agents.function_tool(function, failure_error_function=None)

    def timed(self, function, seconds):
        return agents.function_tool(function, timeout=seconds)

    def step_tool(self, step, approval=False, **options):
        return for_openai.step_tool(step, needs_approval=approval, **options)

    def deps(self, run_context):
        return run_context.context

    def agent(self, *tools, name="clerk", model="gpt-4o", **options):
        agent = agents.Agent(name=name, model=self.model(model), tools=[*tools])
        runner = for_openai.LedgerworkRunner(**options)

        async def ask(prompt, deps=None, history=None):
            given = [*(history or ()), {"role": "user", "content": prompt}]
            result = await runner.run(agent, given, context=deps, max_turns=None)
            if history is not None:
                history[:] = result.to_input_list()
            return result.final_output

        return ask


FRAMEWORKS = {"pydantic-ai": PydanticAI, "openai-agents": OpenAIAgents}
