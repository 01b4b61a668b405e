"""An agent's messages: what of them a model call depends on, and times for them that a replay reproduces."""

from collections.abc import Sequence
from datetime import datetime

from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart

from ledgerwork.integrations.agents import calls


def digest(messages: Sequence[ModelMessage]) -> str:
    """Instructions are left out, so that new code may change them while runs are in flight."""
    parts = (part for message in messages for part in message.parts if not isinstance(part, SystemPromptPart))
    return calls.digest([[getattr(part, name, None) for name in ("tool_name", "content", "args")] for part in parts])


def fix_times(messages: Sequence[ModelMessage], run_id: str | None, started: datetime) -> None:
    """Give each request of this run the time of the response before it, since the clock would differ in a replay."""
    time = started
    for message in messages:
        if message.run_id != run_id:
            continue
        if isinstance(message, ModelResponse):
            time = message.timestamp
        elif isinstance(message, ModelRequest) and message.timestamp != time:
            for each in (message, *message.parts):
                if hasattr(each, "timestamp"):
                    each.timestamp = time
