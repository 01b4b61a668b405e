"""DBOS, with its runs on a queue, which is how a client in another process starts them."""

import asyncio
from collections.abc import Sequence
from typing import Any, ClassVar

import sqlalchemy
from dbos import DBOS, DBOSClient, EnqueueOptions, WorkflowHandle, run_dbos_database_migrations
from harness import RESULT_POLL_SECONDS, STEPS, Adapter, Tuning

_QUEUE = "bench"
_OPTIONS: EnqueueOptions = {"queue_name": _QUEUE, "workflow_name": "chain"}


@DBOS.step()
def add_one(value: int) -> int:
    return value + 1


@DBOS.step()
async def async_add_one(value: int) -> int:
    return value + 1


def chain(value: int) -> int:
    for _ in range(STEPS):
        value = add_one(value)
    return value


async def async_chain(value: int) -> int:
    for _ in range(STEPS):
        value = await async_add_one(value)
    return value


async def fan(values: list[int]) -> list[int]:
    """Steps of one workflow, since queueing each item would cost more."""
    return await asyncio.gather(*map(async_add_one, values))


def configure(url: str) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "application_version": "1",
            "enable_otlp": False,
            "log_level": "ERROR",
            "db_engine_kwargs": {"pool_pre_ping": False},  # saves a round trip on each call
            "notification_coalesce_sec": 0.001,  # the least that it allows, for events and streams
        }
    )


def connect(url: str) -> sqlalchemy.Engine:
    return sqlalchemy.create_engine(sqlalchemy.make_url(url).set(drivername="postgresql+psycopg"))


class DbosAdapter(Adapter):
    package = "dbos"
    busy: ClassVar[Tuning] = {"use_async": False, "worker_concurrency": 32, "polling_interval_sec": 0.02}
    # Polling more often keeps the worker so busy that a lone run takes longer.
    idle: ClassVar[Tuning] = {**busy, "polling_interval_sec": 0.005}
    wide = idle
    unfinished = "SELECT FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING')"
    succeeded = "SELECT FROM dbos.workflow_status WHERE status = 'SUCCESS'"

    @staticmethod
    def serve(url: str, use_async: bool, **tuning: Any) -> None:
        configure(url)
        DBOS.workflow(name="chain")(async_chain if use_async else chain)
        DBOS.workflow(name="fan")(fan)
        DBOS.launch()
        DBOS.register_queue(_QUEUE, **tuning)

    def __init__(self, url: str) -> None:
        run_dbos_database_migrations(url)
        self._engine = connect(url)
        self._client = DBOSClient(system_database_engine=self._engine)

    def start(self, value: int) -> WorkflowHandle[int]:
        return self._client.enqueue(_OPTIONS, value)

    def start_many(self, values: Sequence[int]) -> list[WorkflowHandle[int]]:
        with self._engine.begin() as connection:
            return [self._client.enqueue_in_transaction(connection, _OPTIONS, value) for value in values]

    def fan_out(self, values: Sequence[int]) -> object:
        handle = self._client.enqueue(_OPTIONS | {"workflow_name": "fan"}, list(values))
        return handle.get_result(polling_interval_sec=RESULT_POLL_SECONDS * 10)

    def result(self, handle: WorkflowHandle[int]) -> object:
        return handle.get_result(polling_interval_sec=RESULT_POLL_SECONDS)

    def close(self) -> None:
        self._client.destroy()
        self._engine.dispose()


ADAPTER = DbosAdapter
