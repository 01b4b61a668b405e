"""Durable agents of the OpenAI Agents SDK: `await LedgerworkRunner().run(...)`. It needs the extra `openai-agents`."""

from ledgerwork.core.extras import needs_extra
from ledgerwork.integrations.agents.declarations import current_context, inline, repeatable

with needs_extra("openai-agents"):
    from ledgerwork.integrations.openai_agents.runner import LedgerworkRunner
    from ledgerwork.integrations.openai_agents.tools import step_tool

__all__ = ["LedgerworkRunner", "current_context", "inline", "repeatable", "step_tool"]
