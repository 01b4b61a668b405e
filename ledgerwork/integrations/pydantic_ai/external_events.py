"""Pydantic AI's waits for an external event, as waits for a signal."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from pydantic_ai.durable_exec import ExternalEventError, ExternalEventWaiter

from ledgerwork.core.errors import WaitTimeout
from ledgerwork.integrations.agents.calls import step_name
from ledgerwork.integrations.agents.options import Options
from ledgerwork.integrations.pydantic_ai.backend import agent_calls


class SignalWaiter(ExternalEventWaiter):
    """A wait's token is the name of the signal that ends it."""

    def __init__(self, options: Options) -> None:
        self._options = options

    async def wait(self, name: str, *, ask: Callable[[str], Awaitable[Any]], timeout: timedelta | None) -> Any:
        context = agent_calls(self._options).context
        token = f"event-{context.uuid().hex}"
        if (answer := await agent_calls(self._options).other(f"{name}.ask", {}, lambda: ask(token))) is not None:
            return answer
        try:
            return await context.wait_for(token, timeout, name=step_name(name))
        except WaitTimeout as error:
            raise ExternalEventError(str(error)) from None
