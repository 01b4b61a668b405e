"""Absurd. One of its clients holds one connection, so the worker process runs several."""

import asyncio
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import psycopg
from absurd_sdk import Absurd, AsyncAbsurd, AsyncTaskContext, TaskContext
from absurdctl import BUNDLED_SCHEMA_SQL
from harness import RESULT_POLL_SECONDS, STEPS, Adapter, Tuning

_QUEUE = "bench"


def chain(value: int, ctx: TaskContext) -> int:
    def add_one() -> int:
        return value + 1

    for index in range(STEPS):
        value = ctx.step(f"s{index}", add_one)
    return value


async def async_chain(value: int, ctx: AsyncTaskContext) -> int:
    async def add_one() -> int:
        return value + 1

    for index in range(STEPS):
        value = await ctx.step(f"s{index}", add_one)
    return value


async def fan(values: list[int], ctx: AsyncTaskContext) -> list[int]:
    """Steps of one task, since a task for each item would cost more."""

    async def add_one(value: int) -> int:
        return value + 1

    return await asyncio.gather(*(ctx.step(f"s{value}", partial(add_one, value)) for value in values))


class AbsurdAdapter(Adapter):
    package = "absurd-sdk"
    busy: ClassVar[Tuning] = {"use_async": False, "connections": 4, "batch_size": 100, "poll_interval": 0.05}
    idle: ClassVar[Tuning] = {**busy, "connections": 1, "poll_interval": 0.001}
    wide: ClassVar[Tuning] = {**idle, "use_async": True}
    unfinished = f"SELECT FROM absurd.t_{_QUEUE} WHERE state IN ('pending', 'running', 'sleeping')"
    succeeded = f"SELECT FROM absurd.t_{_QUEUE} WHERE state = 'completed'"

    @staticmethod
    def serve(url: str, use_async: bool, connections: int, **tuning: Any) -> None:
        apps = [(AsyncAbsurd if use_async else Absurd)(url, queue_name=_QUEUE) for _ in range(connections)]
        for app in apps:
            app.register_task("chain")(async_chain if use_async else chain)
            app.register_task("fan")(fan)

        async def serve_all() -> None:
            await asyncio.gather(*(app.start_worker(**tuning) for app in apps))

        if use_async:
            asyncio.run(serve_all())
        else:
            for app in apps:
                threading.Thread(target=app.start_worker, kwargs=tuning).start()

    def __init__(self, url: str) -> None:
        self._db = psycopg.connect(url, autocommit=True)
        self._db.execute(BUNDLED_SCHEMA_SQL)  # what `absurdctl init` applies, without its need for psql
        self._client = Absurd(self._db, queue_name=_QUEUE)
        self._client.create_queue()

    def start(self, value: int) -> str:
        return self._client.spawn("chain", value, queue=_QUEUE)["task_id"]

    def start_many(self, values: Sequence[int]) -> list[str]:
        with self._db.transaction():
            return [self.start(value) for value in values]

    def fan_out(self, values: Sequence[int]) -> object:
        return self.result(self._client.spawn("fan", list(values), queue=_QUEUE)["task_id"])

    def result(self, handle: str) -> object:
        # The SDK's own `await_task_result` sleeps at least 50 ms between looks.
        while (task := self._client.fetch_task_result(handle)).state not in ("completed", "failed", "cancelled"):
            time.sleep(RESULT_POLL_SECONDS)
        return task.result

    def close(self) -> None:
        self._db.close()


ADAPTER = AbsurdAdapter
