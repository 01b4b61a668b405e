"""`ctx.first`, on the function's side. The state machine calls off the losers that are on record as entrants."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from ledgerwork.workers.functions.calls import ENTRANT, Entrant
from ledgerwork.workers.functions.replay import Replay


async def first(replay: Replay, awaitables: dict[str, Awaitable[Any]]) -> tuple[str, Any]:
    entrants = {name: Entrant() for name in awaitables}
    tasks = {name: asyncio.create_task(_enter(entrants[name], each)) for name, each in awaitables.items()}
    try:
        await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
        winner = next(name for name, task in tasks.items() if task.done())
    finally:
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
    # The function must not go on as if an effect had not happened, so a loser that had one wins after all.
    late = next((name for name, task in tasks.items() if entrants[name].has_outlasted and not task.cancelled()), None)
    last = entrants[winner].last
    if late and not (last and last.asked.may_have_effects and not tasks[winner].exception()):
        if last:
            replay.give_back(last)
        winner = late
    return winner, tasks[winner].result()


async def _enter(entrant: Entrant, awaitable: Awaitable[Any]) -> Any:
    ENTRANT.set(entrant)
    return await awaitable
