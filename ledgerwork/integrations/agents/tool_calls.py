"""The tool calls of one run of an agent. A tool is a `"once"` effect, unless it is declared repeatable.

What is stored is usually the tool's own result, so that a person can give just that when settling a call.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ledgerwork.integrations.agents.calls import AgentCalls, Body, digest
from ledgerwork.integrations.agents.shared_state import SharedState

_RESULT, _CHANGES, _DOUBT = "(result)", "(changes)", "(doubt)"
_CHANGES_OF_ERROR = "_ledgerwork_changes"


class Doubtful(NamedTuple):
    """The framework tells the model `result`, although the tool may have had its effect before it failed."""

    result: object
    failure: str


class ToolCalls:
    """`shared` is the object that the agent's tools share. `refused` makes a result of a rejection's message."""

    def __init__(self, calls: AgentCalls, shared: object, refused: Callable[[str], object]) -> None:
        self._calls, self._refused = calls, refused
        function = calls.context.durable
        self._state = (
            SharedState(shared, function.outside()) if function and shared is not None else SharedState(None, ())
        )
        self._doubts: dict[str, str] = {}

    async def call(self, name: str, arguments: Mapping[str, object], call: Body, *, is_repeatable: bool) -> Any:
        """A model that hears of a failure often just tries again. If that could repeat an effect, a person decides."""
        is_repeatable = is_repeatable or name in self._calls.options.repeatable
        identity = [name, sorted(arguments.items())]
        if self._doubts and (failure := self._doubts.get(digest(identity))):
            title = f"May {name} be called again? The same call may have had its effect before it failed: {failure}"
            if refusal := await self._calls.refusal(title, name, arguments):
                return self._refused(refusal)
            self._doubts.pop(digest(identity), None)
        stored = await self._step(name, arguments, call, is_repeatable=is_repeatable)
        if not _is_wrapped(stored):
            return stored
        if _DOUBT in stored and not is_repeatable:
            self._doubts[digest(identity)] = stored[_DOUBT]
        return stored[_RESULT]

    async def _step(self, name: str, arguments: Mapping[str, object], call: Body, *, is_repeatable: bool) -> Any:
        state, has_run_here = self._state, False

        async def body() -> object:
            nonlocal has_run_here
            has_run_here = True
            state.begin()
            try:
                result = await call()
            except BaseException as error:
                if changes := state.end():
                    with suppress(AttributeError):
                        setattr(error, _CHANGES_OF_ERROR, changes)
                raise
            more: dict[str, object] = {_CHANGES: changes} if (changes := state.end()) else {}
            if isinstance(result, Doubtful):
                result, more[_DOUBT] = result
            return {_RESULT: result, **more} if more or _is_wrapped(result) else result

        try:
            stored = await self._calls.other(name, arguments, body, is_repeatable=is_repeatable)
        except Exception as error:
            state.apply([] if has_run_here else getattr(error, _CHANGES_OF_ERROR, []))
            raise
        if _is_wrapped(stored) and not has_run_here:
            state.apply(stored.get(_CHANGES, []))
        return stored


def _is_wrapped(stored: object) -> bool:
    return type(stored) is dict and _RESULT in stored
