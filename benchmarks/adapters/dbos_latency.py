"""DBOS's messages, events and streams. Its client listens for notifications, which by default it does not."""

from collections.abc import Callable, Iterator
from typing import Any

from dbos import DBOS, DBOSClient, run_dbos_database_migrations
from latency import Peer, stamps

from adapters.dbos import configure, connect

_QUEUE = "bench"
# Starting a run is not timed, so the queue is polled too seldom to get in the way.
_QUEUE_POLL_SECONDS = 0.2


def answer(requests: int) -> None:
    DBOS.set_event("ready", True)
    for _ in range(requests):
        number = DBOS.recv("ask")
        DBOS.set_event(f"reply {number}", number + 1)


@DBOS.step()
def write(chunks: int) -> None:
    for stamp in stamps(chunks):
        DBOS.write_stream("stamps", stamp)


def writing(chunks: int) -> None:
    write(chunks)
    DBOS.close_stream("stamps")


class DbosPeer(Peer):
    @staticmethod
    def install(url: str) -> None:
        run_dbos_database_migrations(url)

    @staticmethod
    def serve(url: str) -> None:
        configure(url)
        for workflow in (answer, writing):
            DBOS.workflow(name=workflow.__name__)(workflow)
        DBOS.launch()
        DBOS.register_queue(_QUEUE, polling_interval_sec=_QUEUE_POLL_SECONDS)

    def __init__(self, url: str, *, embedded: bool, **tuning: Any) -> None:
        self._client = DBOSClient(system_database_engine=connect(url), use_listen_notify=not embedded)
        self._caller: Any = DBOS if embedded else self._client
        self._tuning = tuning

    def _start(self, workflow: str, count: int) -> str:
        return self._client.enqueue({"queue_name": _QUEUE, "workflow_name": workflow}, count).get_workflow_id()

    def answering(self, requests: int) -> Callable[[int], object]:
        run_id = self._start("answer", requests)
        self._caller.get_event(run_id, "ready")

        def ask(number: int) -> object:
            self._caller.send(run_id, number, "ask")
            return self._caller.get_event(run_id, f"reply {number}")

        return ask

    def read(self, chunks: int) -> Iterator[Any]:
        yield from self._caller.read_stream(self._start("writing", chunks), "stamps", **self._tuning)


PEER = DbosPeer
