"""Durable Pydantic AI agents: `Agent(..., capabilities=[LedgerworkDurability()])`. It needs the extra `pydantic-ai`."""

from ledgerwork.core.extras import needs_extra
from ledgerwork.integrations.agents.declarations import current_context, inline, repeatable

with needs_extra("pydantic-ai"):
    from ledgerwork.integrations.pydantic_ai.capability import LedgerworkDurability
    from ledgerwork.integrations.pydantic_ai.tools import step_tool

__all__ = ["LedgerworkDurability", "current_context", "inline", "repeatable", "step_tool"]
