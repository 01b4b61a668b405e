"""The SDK's models, with each request as a step of the durable function."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from email.utils import parsedate_to_datetime
from itertools import count
from time import time
from typing import Any

import genai_prices
import openai
from agents import HostedMCPTool, Model, ModelBehaviorError, ModelProvider, ModelResponse, ModelSettings, Usage
from agents.items import TResponseStreamEvent
from agents.usage import deserialize_usage, serialize_usage
from openai.types import responses

from ledgerwork.integrations.agents import calls
from ledgerwork.integrations.agents.calls import AgentCalls, Outage
from ledgerwork.integrations.agents.declarations import current_context
from ledgerwork.integrations.agents.options import Options

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
# The parts of an item that make up the conversation. Ids may be made up anew by each replay.
_CONTENT = ("role", "content", "name", "arguments", "output", "input")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")
_PASSING = ("rate_limit_exceeded", "server_error", "server_is_overloaded")


class DurableProvider(ModelProvider):
    def __init__(self, provider: ModelProvider, wrap: Callable[[Model, str | None], Model]) -> None:
        self.provider, self._wrap = provider, wrap

    def get_model(self, model_name: str | None) -> Model:
        return self._wrap(self.provider.get_model(model_name), model_name)


class DurableModel(Model):
    """`agent` gives the name of the agent whose turn it is."""

    def __init__(
        self, model: Model, name: str | None, agent: Callable[[], str], calls: AgentCalls, stream: str | None
    ) -> None:
        own = getattr(model, "model", None)
        self.wrapped, self.model = model, own if isinstance(own, str) else name
        self._agent, self._calls, self._stream = agent, calls, stream

    def get_default_model_settings(self) -> ModelSettings | None:
        return self.wrapped.get_default_model_settings()

    def _get_request_settings(self, *arguments: Any, **options: Any) -> ModelSettings:
        return self.wrapped._get_request_settings(*arguments, **options)

    async def get_response(self, *arguments: Any, **options: Any) -> ModelResponse:
        request = dict(zip(_PARAMETERS, arguments, strict=False)) | options
        call = _ModelCall(self.wrapped, self.model, request, self._calls.options, self._stream)
        items = [{"content": request["input"]}] if isinstance(request["input"], str) else request["input"]
        conversation = [[item.get(name) for name in _CONTENT] for item in items]
        has_effects = any(isinstance(tool, HostedMCPTool) for tool in request["tools"])
        name = f"{self._agent()}.model"
        return await self._calls.model(name, calls.digest(conversation), call, has_effects=has_effects)

    async def stream_response(self, *arguments: Any, **options: Any) -> AsyncIterator[TResponseStreamEvent]:
        """The events come once the response is on record. The run's stream has the text as it arrives."""
        response = await self.get_response(*arguments, **options)
        numbers = count()
        for index, item in enumerate(response.output):
            for place, part in enumerate(item.content if isinstance(item, responses.ResponseOutputMessage) else ()):
                if isinstance(part, responses.ResponseOutputText):
                    yield responses.ResponseTextDeltaEvent(
                        type="response.output_text.delta",
                        item_id=item.id or "",
                        output_index=index,
                        content_index=place,
                        delta=part.text,
                        logprobs=[],
                        sequence_number=next(numbers),
                    )
            yield responses.ResponseOutputItemDoneEvent.model_construct(
                type="response.output_item.done", item=item, output_index=index, sequence_number=next(numbers)
            )
        usage = responses.ResponseUsage.model_construct(**_counts(response.usage))
        whole = responses.Response.model_construct(id=response.response_id, output=[], usage=usage, status="completed")
        whole.output = response.output
        ending = responses.ResponseCompletedEvent.model_construct(
            type="response.completed", response=whole, sequence_number=next(numbers)
        )
        yield self.with_turn_decision(ending, end_turn=response.end_turn, checkpoint_reason=response.checkpoint_reason)


@dataclass
class _ModelCall:
    model: Model
    name: str | None
    request: dict[str, Any]
    options: Options
    stream: str | None
    is_cut_short = False  # its stream has ended without a response, by no fault of the request

    async def send(self) -> ModelResponse:
        if not self.stream:
            return await self.model.get_response(**self.request)
        stream, done, ending = current_context().stream(self.stream), [], None
        settings = self.request["model_settings"]
        if settings.include_usage is None:  # or a server for Chat Completions reports none
            settings = replace(settings, include_usage=True)
        event: Any
        self.is_cut_short = True
        async for event in self.model.stream_response(**self.request | {"model_settings": settings}):
            if event.type == "response.output_text.delta" and event.delta:
                stream.write(event.delta)
            elif event.type == "response.output_item.done":
                done.append(event.item)
            elif event.type in _ENDINGS:
                problem = getattr(getattr(ending := event, "response", None), "error", event)
                self.is_cut_short = getattr(problem, "code", None) in _PASSING
        if ending is None or ending.type != "response.completed":
            raise ModelBehaviorError(f"The model's stream ended with {ending.type if ending else 'no response'}.")
        whole, control = ending.response, getattr(ending, "_agents_control", None)
        response = ModelResponse([], Usage(1, **_counts(whole.usage)) if whole.usage else Usage(1), whole.id)
        response.output, response.end_turn = whole.output or done, getattr(control, "end_turn", None)
        return response

    def dump(self, response: ModelResponse) -> object:
        output = [item.model_dump(mode="json", exclude_unset=True, warnings=False) for item in response.output]
        names = ("response_id", "request_id", "raw_usage", "checkpoint_reason", "end_turn")
        rest = {name: value for name in names if (value := getattr(response, name)) is not None}
        return {"output": output, "usage": serialize_usage(response.usage), **rest}

    def load(self, stored: Any) -> ModelResponse:
        """The items are built as the client builds them: without validation, which providers' answers may not pass."""
        fields: dict[str, Any] = {"response_id": None, **stored, "output": [], "usage": Usage()}
        response = ModelResponse(**fields)
        response.output = responses.Response.model_construct(output=stored["output"]).output
        response.usage = deserialize_usage(stored.get("usage", {}))
        return response

    def outage(self, error: Exception) -> Outage | None:
        if isinstance(error, openai.APIConnectionError) or (
            self.is_cut_short and isinstance(error, ModelBehaviorError)
        ):
            return Outage(None, is_refusal=False)
        status, code = getattr(error, "status_code", None) or 0, getattr(error, "code", None)
        is_passing = status in (408, 429) or status >= 500 or code in _PASSING
        if not is_passing or code == "insufficient_quota":
            return None
        headers = getattr(getattr(error, "response", None), "headers", None) or {}
        return Outage(_seconds(headers.get("retry-after", "0")), is_refusal=status == 429)

    def cost(self, response: ModelResponse) -> tuple[str | None, Decimal | None]:
        return self.name, cost(self.name, response.usage, self.options)


def cost(name: str | None, usage: Usage, options: Options) -> Decimal | None:
    if not (usage.input_tokens or usage.output_tokens):  # the provider has not said
        return None
    if (own := options.cost(name, usage.input_tokens, usage.output_tokens)) is not None or name is None:
        return own
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.input_tokens_details.cached_tokens,
        output_tokens=usage.output_tokens,
    )
    try:
        return genai_prices.calc_price(counts, name.rpartition("/")[2]).total_price
    except (LookupError, ValueError):
        return None


def _counts(usage: Any) -> dict[str, Any]:
    names = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")
    return {name: value for name in names if (value := getattr(usage, name, None)) is not None}


def _seconds(retry_after: str) -> float | None:
    """The header has a number of seconds, or a date."""
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time() if ":" in retry_after else float(retry_after)
    except ValueError:
        return None
