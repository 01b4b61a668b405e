"""All that a client reads about runs, as one object, which the test harness replaces with its own."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from ledgerwork.projections.read import filters, fleet, queries
from ledgerwork.projections.read import schedules as scheduled
from ledgerwork.store.connections.session import Session

P = ParamSpec("P")
T = TypeVar("T")


def _query(query: Callable[Concatenate[Session, P], T]) -> Callable[Concatenate["Reads", P], T]:
    def method(self: "Reads", /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self._read(lambda session: query(session, *args, **kwargs))
        return result

    return method


class Reads:
    def __init__(self, read: Callable[[Callable[[Session], Any]], Any]) -> None:
        self._read = read

    exists = _query(queries.exists)
    run = _query(queries.run)
    runs = _query(queries.runs)
    workflow_names = _query(queries.workflow_names)
    values_in_use = _query(filters.values_in_use)
    graphs = _query(filters.graphs)
    steps = _query(queries.steps)
    attempts = _query(queries.attempts)
    effects = _query(queries.effects)
    deliveries = _query(queries.deliveries)
    inbox = _query(queries.inbox)
    history = _query(queries.history)
    endings = _query(queries.endings)
    schedules = _query(scheduled.schedules)
    slots = _query(scheduled.slots)
    missed = _query(scheduled.missed)
    queues = _query(fleet.queues)
    workers = _query(fleet.workers)
