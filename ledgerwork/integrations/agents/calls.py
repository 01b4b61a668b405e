"""An agent's model calls, other work and approvals, as calls of the durable function in which the agent runs."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from decimal import Decimal
from functools import lru_cache
from typing import Any, Generic, Protocol, TypeVar

import pydantic_core

from ledgerwork.api.closure_steps import ClosureStep
from ledgerwork.api.context import Context, Flake
from ledgerwork.core.errors import Rejected, UsageError, WaitTimeout
from ledgerwork.core.graphs.policy import Backoff
from ledgerwork.integrations.agents.options import Options

R = TypeVar("R")
Body = Callable[[], Awaitable[Any]]
LeavesOut = Callable[[ContextVar[Any], object], bool]

_BACKOFF = Backoff(delay_ms=1000, cap_ms=60_000, strategy="jitter")
# A `Retry-After` beyond this is more likely a mistake than a plan.
_LONGEST_WAIT_SECONDS = 86_400.0
# Leaves room in a step's name for a suffix and a number.
_LONGEST_NAME = 120


class Outage(Exception):
    """The provider cannot answer for now. `is_refusal` if it has certainly not begun on the request."""

    def __init__(self, retry_after: float | None, *, is_refusal: bool) -> None:
        self.seconds, self.is_refusal = min(max(0, retry_after or 0), _LONGEST_WAIT_SECONDS), is_refusal


class ModelCall(Protocol, Generic[R]):
    """One request to a model, in the terms of its framework."""

    async def send(self) -> R: ...
    def dump(self, response: R) -> object: ...
    def load(self, stored: Any) -> R: ...
    def outage(self, error: Exception) -> Outage | None: ...
    def cost(self, response: R) -> tuple[str | None, Decimal | None]:
        """The model's name, and what the response has cost if that is known."""


def digest(value: object) -> str:
    """For a conversation, which would make a run's size grow with its square if each call stored it."""
    options: Any = {"bytes_mode": "base64", "inf_nan_mode": "strings", "fallback": lambda each: type(each).__name__}
    try:
        text = pydantic_core.to_json(value, **options)
    except pydantic_core.PydanticSerializationError:  # such as text with half of a surrogate pair
        text = ascii(value).encode()
    return hashlib.sha256(text).hexdigest()[:32]


def question(agent: str, tool: str) -> str:
    """The title of a tool call's approval."""
    return f"May {agent} call {tool}?"


def needs_inline(tool: str) -> UsageError:
    return UsageError(f"{tool} needs an approval, so the tool that runs its agent must be declared @inline.")


@lru_cache(maxsize=1000)
def step_name(name: str) -> str:
    """Frameworks allow names that a step cannot have."""
    return (
        " ".join("".join(each if each.isprintable() else " " for each in name).lstrip("( ").split())[:_LONGEST_NAME]
        or "agent"
    )


class AgentCalls:
    """`leaves_out` names the framework's context variables that are tied to the function's own event loop.

    If `context` is that of a tool which runs this agent, the calls are just made, as part of that tool's step.
    """

    def __init__(self, context: Context, options: Options, leaves_out: LeavesOut) -> None:
        self.context, self.options, self._durable, self._leaves_out = context, options, context.durable, leaves_out

    def _step(self, name: str, body: Callable[[Context], Awaitable[object]], **terms: Any) -> Awaitable[Any]:
        if not self._durable:
            return body(self.context)
        step = ClosureStep(name=name, body=body, backoff=_BACKOFF, leaves_out=self._leaves_out, **terms)
        return self._durable.closure_step(step)

    async def model(
        self, name: str, conversation: str, call: ModelCall[R], *, has_effects: bool = False, may_flake: bool = True
    ) -> R:
        """It `has_effects` if the provider itself may call tools that change something."""

        async def body(context: Context) -> object:
            try:
                response = await call.send()
            except Exception as error:
                if self._durable and (outage := call.outage(error)) and (outage.is_refusal or not has_effects):
                    raise Flake(error, retry_after=round(outage.seconds, 3)) from error
                raise
            context.spend(call.cost(response)[1] or 0)
            return call.dump(response)

        terms = {"effect": "once" if has_effects else None, "max_flakes": self.options.max_flakes * may_flake}
        response = call.load(await self._step(step_name(name), body, inputs={"conversation": conversation}, **terms))
        if self._durable and self._durable.has_cost_budget and (priced := call.cost(response))[1] is None:
            raise UsageError(
                f"The run has a cost budget, and the cost of a response of the model {priced[0]!r} is not known. "
                "Have the provider report its usage. If it does, give the prices of a million input and output tokens: "
                f"prices={{{priced[0]!r}: (3, 15)}}."
            )
        return response

    def other(
        self, name: str, inputs: Mapping[str, object], call: Body, *, is_repeatable: bool = True, reads: str = ""
    ) -> Awaitable[Any]:
        """A tool call, or other work that a framework does for an agent, such as listing a server's tools."""
        effect = None if is_repeatable else "once"
        return self._step(step_name(name), lambda _: call(), inputs=inputs, reads=reads, effect=effect)

    async def refusal(self, title: str, tool: str, arguments: Mapping[str, object]) -> str | None:
        """Ask a person about one call of a tool. Returns what the model is to be told, unless the call is approved."""
        if not self._durable:
            raise needs_inline(tool)
        options, params = self.options, {"tool": tool, "arguments": arguments}
        name = f"approve_{step_name(tool)}"
        try:
            await self.context.approval(title, params, options.role, options.approval_timeout, name=name)
        except Rejected as rejection:
            note = f" Their note: {rejection.note}" if rejection.note else ""
            return f"A person rejected this call, so it was not made.{note}"
        except WaitTimeout:
            return "Nobody approved this call in time, so it was not made."
        return None
