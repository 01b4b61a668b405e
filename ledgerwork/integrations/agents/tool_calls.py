"""The tool calls of one run of an agent. A tool is a `"once"` effect, unless it is declared repeatable.

What is stored is usually the tool's own result, so that a person can give just that when settling a call.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ledgerwork.api import plain_calls
from ledgerwork.integrations.agents.calls import AgentCalls, digest
from ledgerwork.integrations.agents.shared_state import Change, Snapshot, refuse_unstorable
from ledgerwork.integrations.agents.trees import Outside

_RESULT, _CHANGES, _DOUBT = "(result)", "(changes)", "(doubt)"
_CHANGES_OF_ERROR = "_ledgerwork_changes"

# For each function in memory: the calls that have begun or wait to, each with whether it may write, and the ids of the
# objects in its agent's deps.
_Queue = dict[asyncio.Future[None], tuple[bool, set[int]]]
_QUEUES: WeakKeyDictionary[asyncio.AbstractEventLoop, _Queue] = WeakKeyDictionary()
_HOLDERS: WeakKeyDictionary[asyncio.AbstractEventLoop, object] = WeakKeyDictionary()


class Doubtful(NamedTuple):
    """The framework tells the model `result`, although the tool may have had its effect before it failed."""

    result: object
    failure: str


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    name: str
    arguments: Mapping[str, object]
    call: Callable[[Any], Awaitable[Any]]  # it takes the shared object, or its copy
    is_repeatable: bool
    sees_shared: bool  # it takes the framework's context
    function: object = None  # the user's own, if it is known
    values: Callable[[], Mapping[str, object]] | None = None  # that the tool gets, if they differ from the arguments

    def identity(self) -> str:
        return digest([self.name, sorted((self.values() if self.values else self.arguments).items())])


class ToolCalls:
    """`shared` is the object that the agent's tools share. `refused` makes a result of a rejection's message."""

    def __init__(self, calls: AgentCalls, shared: object, refused: Callable[[str], object]) -> None:
        self._calls, self._refused, self._shared = calls, refused, shared
        function = calls.context.durable
        self._outside = None
        if function and shared is not None:
            self._outside = Outside(function.outside(), _HOLDERS.setdefault(asyncio.get_running_loop(), object()))
        self._may_change = self._outside is not None and Snapshot(shared, self._outside).may_change
        self._doubts: dict[str, str] = {}

    async def call(self, tool: ToolCall) -> Any:
        """A model that hears of a failure often just tries again. If that could repeat an effect, a person decides."""
        is_repeatable = tool.is_repeatable or tool.name in self._calls.options.repeatable
        if self._doubts and (failure := self._doubts.get(tool.identity())):
            title = f"May {tool.name} be called again? It may have had its effect before it failed: {failure}"
            if refusal := await self._calls.refusal(title, tool.name, tool.arguments):
                return self._refused(refusal)
            self._doubts.pop(tool.identity(), None)
        if self._may_change:
            async with self._turn(writes=tool.sees_shared):
                stored = await self._step(tool, is_repeatable=is_repeatable)
        else:
            stored = await self._step(tool, is_repeatable=is_repeatable)
        if not _is_wrapped(stored):
            return stored
        if _DOUBT in stored and not is_repeatable:
            self._doubts[tool.identity()] = stored[_DOUBT]
        return stored[_RESULT]

    async def wait_for_changes(self) -> None:
        """For an inline tool, which is to see what the tools that were called before it change."""
        for each in self._earlier(writes=False)[0] if self._may_change else ():
            await asyncio.shield(each)

    def _earlier(self, *, writes: bool) -> tuple[list[asyncio.Future[None]], set[int]]:
        """The calls to wait for. They may be another agent's, if its deps have an object in common with ours."""
        assert self._outside
        ours, queue = Snapshot(self._shared, self._outside).changeable, _QUEUES.get(asyncio.get_running_loop(), {})
        return [each for each, (may_write, theirs) in queue.items() if (writes or may_write) and ours & theirs], ours

    @asynccontextmanager
    async def _turn(self, *, writes: bool) -> AsyncIterator[None]:
        """A tool that may change the shared object runs alone, since two tools' changes might collide."""
        earlier, ours = self._earlier(writes=writes)
        queue = _QUEUES.setdefault(loop := asyncio.get_running_loop(), {})
        queue[ended := loop.create_future()] = writes, ours
        try:
            for each in earlier:
                await asyncio.shield(each)
            yield
        finally:
            del queue[ended]
            if not queue:
                del _QUEUES[loop]
            ended.set_result(None)

    async def _step(self, tool: ToolCall, *, is_repeatable: bool) -> Any:
        before = Snapshot(self._shared, self._outside, tool.function) if self._outside and tool.sees_shared else None
        tries: list[list[Change] | None] = []  # what each try in this copy of the function had changed by its end
        inside: dict[int, object] = {}  # the libraries' objects, as the first try found them

        def end_try(own: Snapshot | None) -> list[Change]:
            hidden = before.hidden_changes(inside) if before else []
            tries[-1] = found = hidden or (own.changes() if own else [])
            return found

        async def body() -> object:
            if before and tries:
                before.undo()
            elif before:
                inside.update(before.library_contents())
            tries.append(None)
            own = before.for_a_try() if before and before.may_change else None
            try:
                result = await _to_its_end(tool, own.shared if own else self._shared)
            except Exception as error:
                if found := end_try(own):
                    with suppress(AttributeError):
                        setattr(error, _CHANGES_OF_ERROR, found)
                raise
            more: dict[str, object] = {_CHANGES: found} if (found := end_try(own)) else {}
            if isinstance(result, Doubtful):
                result, more[_DOUBT] = result
            return {_RESULT: result, **more} if more or _is_wrapped(result) else result

        def catch_up(recorded: list[Change]) -> None:
            """The record may be of a try on another worker, or be a person's answer."""
            refuse_unstorable(tool.name, recorded)
            if before and tries and tries[-1] != recorded:  # nothing can put a library's object back
                refuse_unstorable(tool.name, before.hidden_changes(inside))
            if before and not (before.is_changed_in_place and tries and tries[-1] == recorded):
                if tries:
                    before.undo()
                before.apply(tool.name, recorded)

        reads = before.digest if before else ""
        try:
            stored = await self._calls.other(tool.name, tool.arguments, body, is_repeatable=is_repeatable, reads=reads)
        except Exception as error:
            catch_up(getattr(error, _CHANGES_OF_ERROR, []))
            raise
        catch_up(stored.get(_CHANGES, []) if _is_wrapped(stored) else [])
        return stored


async def _to_its_end(tool: ToolCall, shared: object) -> Any:
    """A sync tool's thread cannot be cancelled. Waiting for its result keeps its effect from being unknown."""
    if not callable(tool.function) or plain_calls.is_async(tool.function):
        return await tool.call(shared)
    task = asyncio.ensure_future(tool.call(shared))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        return await task


def _is_wrapped(stored: object) -> bool:
    return type(stored) is dict and _RESULT in stored
