"""Ledgerwork. Its one setting is the number of slots."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, ClassVar

from harness import STEPS, Adapter, Tuning

from ledgerwork import App, Client, Flow, Node, Run, Workflow
from ledgerwork.store.connections.database import Database
from ledgerwork.store.connections.settings import find_address
from ledgerwork.workers.worker import Worker

_SCHEMA = "ledgerwork"

app = App()


@app.step
def add_one(item: int) -> int:
    return item + 1


@app.workflow
def chain(flow: Flow) -> Node:
    node = flow.step(add_one, item=flow.input)
    for _ in range(STEPS - 1):
        node = flow.step(add_one, item=node)
    return node


@app.workflow
def fan(flow: Flow) -> Node:
    return flow.map(add_one, over=flow.input)


class LedgerworkAdapter(Adapter):
    package = "ledgerwork"
    workflow: ClassVar[Workflow] = chain
    busy: ClassVar[Tuning] = {"concurrency": 1000}
    wide = busy
    idle: ClassVar[Tuning] = {}
    unfinished = f"SELECT FROM {_SCHEMA}.runs WHERE status IN ('queued', 'running')"
    succeeded = f"SELECT FROM {_SCHEMA}.runs WHERE status = 'succeeded'"

    @staticmethod
    def serve(url: str, **tuning: Any) -> None:
        Worker(app, url, schema=_SCHEMA, **tuning).run()

    def __init__(self, url: str) -> None:
        from ledgerwork.migrations.runner import install  # a worker does not load it

        with closing(Database(find_address(url, _SCHEMA), 1)) as database:
            install(database)
        self._client = Client(url, schema=_SCHEMA)

    def start(self, value: int) -> Run:
        return self._client.start(self.workflow, value)

    def start_many(self, values: Sequence[int]) -> list[Run]:
        return self._client.start_many(self.workflow, values)

    def fan_out(self, values: Sequence[int]) -> object:
        return self._client.start(fan, list(values)).result()

    def result(self, handle: Run) -> object:
        return handle.result()

    def close(self) -> None:
        self._client.close()


ADAPTER = LedgerworkAdapter
