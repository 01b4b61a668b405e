"""The SDK's sessions, which keep a conversation's history, with each read and write as a step."""

import asyncio
import copy
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agents import Session, TResponseInputItem, UserError

from ledgerwork.integrations.agents import calls
from ledgerwork.integrations.agents.calls import AgentCalls

# For each function in memory, by its event loop and then by session: the items that it has read and written.
_KNOWN: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, list[Any]]] = WeakKeyDictionary()


class DurableSession:
    """A read stores only what the function does not know yet, so a long chat does not store its history each turn."""

    def __init__(self, session: Session, agent_calls: AgentCalls) -> None:
        if str(getattr(session, "db_path", None)) == ":memory:":
            raise UserError("A session in memory would forget its history at any wait or restart. Give it a db_path.")
        self.wrapped, self._calls = session, agent_calls
        self.session_id, self.session_settings = session.session_id, getattr(session, "session_settings", None)
        self._known = _KNOWN.setdefault(asyncio.get_running_loop(), {}).setdefault(self.session_id, [])

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        known = [*self._known]

        async def read() -> object:
            items = await (self.wrapped.get_items() if limit is None else self.wrapped.get_items(limit))
            starts = (at for at, item in enumerate(known) if [item] == items[:1])
            start = next((at for at in starts if known[at:] == items[: len(known) - at]), len(known))
            return {"from": start, "new": items[len(known) - start :]}

        inputs = {"session": self.session_id, "limit": limit, "known": calls.digest(known)}
        stored = await self._calls.other("session.read", inputs, read)
        self._known[:] = known[stored["from"] :] + stored["new"]
        return copy.deepcopy(self._known)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if items:
            await self._write("add", partial(self.wrapped.add_items, items), items=calls.digest(items))
            self._known += copy.deepcopy(items)

    async def pop_item(self) -> TResponseInputItem | None:
        return await self._write("pop", self.wrapped.pop_item)  # type: ignore[no-any-return]

    async def clear_session(self) -> None:
        await self._write("clear", self.wrapped.clear_session)

    def _write(self, name: str, call: calls.Body, **inputs: object) -> Any:
        return self._calls.other(f"session.{name}", {"session": self.session_id, **inputs}, call, is_repeatable=False)
