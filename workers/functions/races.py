"""`ctx.first`, on the function's side. The state machine calls off the losers that are on record as entrants."""

import asyncio
import math
from collections.abc import Awaitable, Iterator
from typing import Any

from ledgerwork.core.graphs.nodes import rival_effects
from ledgerwork.core.runs.state import Step
from ledgerwork.workers.execution.inner_futures import PutOff
from ledgerwork.workers.functions.calls import Call, Pending
from ledgerwork.workers.functions.entrants import ENTRANT, Entrant
from ledgerwork.workers.functions.replay import Replay


def problem(awaitables: dict[str, Awaitable[Any]]) -> str | None:
    calls = {name: each.asked for name, each in awaitables.items() if isinstance(each, Pending)}
    return rival_effects(
        "ctx.first", [name for name, call in calls.items() if call and call.policy and call.policy.effect]
    )


async def first(replay: Replay, awaitables: dict[str, Awaitable[Any]]) -> tuple[str, Any]:
    """The function must not go on as if an effect had not happened.

    So an entrant that had one wins after all, even over another entrant or a cancellation of the race itself. The run
    is told of the effects of each loser, unless that loser has answered its cancellation with an effect of its own.
    """
    awaitables = dict(sorted(awaitables.items(), key=lambda pair: getattr(pair[1], "ended", 0) or math.inf))
    entrants = {name: Entrant[Call]() for name in awaitables}
    for name, each in awaitables.items():
        for other in _already_tasks(each):
            entrants[name].adopt(other)
    tasks = {name: asyncio.create_task(_enter(entrants[name], each)) for name, each in awaitables.items()}
    cancellation = await _wait([*tasks.values()], asyncio.FIRST_COMPLETED)
    ended = [name for name, task in tasks.items() if task.done()][:1]
    begun = {name: len(entrant.acts) for name, entrant in entrants.items()}
    while running := [task for task in tasks.values() if not task.done()]:
        replay.is_racing = True
        for task in running:
            task.cancel()
        replay.is_racing = False
        later = await _wait(running, asyncio.ALL_COMPLETED)
        cancellation = cancellation or later
    failed = {name for name, task in tasks.items() if task.cancelled() or task.exception()}
    acted = [name for name in ended if _has_acted(entrants[name]) and name not in failed]
    acted += [name for name, task in tasks.items() if entrants[name].has_outlasted and not task.cancelled()]
    winner = next(iter(acted if cancellation else acted + ended), None)
    for name in ended:
        if name != winner and (last := entrants[name].last):
            replay.give_back(last)
    for name, entrant in entrants.items():
        if name != winner and not any(map(_is_answer, entrant.acts[begun[name] :])):
            for call in entrant.acts:
                call.add_done_callback(lambda call: None if call.cancelled() else replay.pass_over(call))
    if winner is None:
        raise asyncio.CancelledError
    if around := ENTRANT.get():
        around.note_begun(*entrants[winner].acts)
        around.note_answered(entrants[winner].last, has_outlasted=bool(cancellation))
    if cancellation:
        cancellation.deliver_soon()
    return winner, tasks[winner].result()


def _already_tasks(awaitable: object) -> Iterator[Entrant[Call]]:
    """For a task, or what `asyncio.gather` has returned. Those have begun outside the race."""
    if isinstance(awaitable, asyncio.Future):
        yield from filter(None, [getattr(awaitable, "entrant", None)])
        for child in getattr(awaitable, "_children", ()):
            yield from _already_tasks(child)


def _has_acted(entrant: Entrant[Call]) -> bool:
    return entrant.last is not None and entrant.last.asked.may_have_effects


def _is_answer(call: Call) -> bool:
    """For a call that an entrant has made after it was cancelled."""
    return call.done() and not (call.cancelled() or call.is_cancelling) and isinstance(call.result(), Step)


async def _wait(tasks: list[asyncio.Task[Any]], until: str) -> PutOff | None:
    """Returns the cancellation that has cut the wait short, if any."""
    try:
        await asyncio.wait(tasks, return_when=until)
    except asyncio.CancelledError:
        return PutOff(asyncio.current_task())
    return None


async def _enter(entrant: Entrant[Call], awaitable: Awaitable[Any]) -> Any:
    ENTRANT.set(entrant)
    return await awaitable
