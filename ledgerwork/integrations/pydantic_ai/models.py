"""A request to a Pydantic AI model: which of its errors are outages, and what it has cost."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.durable_exec import DurableOperation
from pydantic_ai.messages import ModelResponse

from ledgerwork.integrations.agents.calls import Outage
from ledgerwork.integrations.agents.options import Options

_PASSING = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
)


@dataclass
class ModelCall:
    operation: DurableOperation[Any, Any, Any]
    params: object
    options: Options

    async def send(self) -> Any:
        return await self.operation.handler(self.params)

    def dump(self, response: Any) -> object:
        return self.operation.result_codec.dump(response)

    def load(self, stored: Any) -> Any:
        return self.operation.result_codec.load(stored)

    def outage(self, error: Exception) -> Outage | None:
        return outage(error)

    def cost(self, response: Any) -> tuple[str | None, Decimal | None]:
        response = getattr(response, "response", response)  # a stream's result may hold more than the response
        return response.model_name, cost(response, self.options)


def outage(error: BaseException) -> Outage | None:
    """A `FallbackModel` has an outage if any of its models has one."""
    if isinstance(error, exceptions.FallbackExceptionGroup):
        if not (found := [each for member in error.exceptions if (each := outage(member))]):
            return None
        is_refusal = len(found) == len(error.exceptions) and all(each.is_refusal for each in found)
        return Outage(min(each.seconds for each in found), is_refusal=is_refusal)
    if not isinstance(error, exceptions.ModelAPIError) or isinstance(error, exceptions.ModelQuotaExceededError):
        return None
    status = getattr(error, "status_code", 0)
    is_passing = isinstance(error, _PASSING) or status in (408, 429) or status >= 500
    return Outage(error.retry_after, is_refusal=status == 429) if is_passing else None


def cost(response: ModelResponse, options: Options) -> Decimal | None:
    usage = response.usage
    if usage.unmeasured_requests:
        return usage.cost
    if (own := options.cost(response.model_name, usage.input_tokens, usage.output_tokens)) is not None:
        return own
    try:
        return response.cost().total_price if usage.cost is None else usage.cost
    except (LookupError, ValueError):
        return None
