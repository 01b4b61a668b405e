"""A run as it is shown to a caller who has no database: one answer of bounded size, and lists by the page."""

from dataclasses import dataclass
from datetime import datetime
from types import GenericAlias
from typing import Any

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.filters import run_filters
from ledgerwork.api.client.runs import Run
from ledgerwork.core import payloads
from ledgerwork.core.filters import Wanted
from ledgerwork.core.json_output import Stored
from ledgerwork.core.names import check_name
from ledgerwork.engine.unit_of_work import no_such_run
from ledgerwork.interfaces import paging
from ledgerwork.interfaces.paging import Page
from ledgerwork.projections.read import pages, queries
from ledgerwork.projections.read.filters import choose_ids
from ledgerwork.projections.read.queries import RunInfo, V
from ledgerwork.store.connections.session import Session


@dataclass(frozen=True)
class RunDetail(RunInfo):
    """`output` is null unless the run has succeeded, and `error` unless it has failed."""

    input: Any
    output: Any
    error: Any


def run_detail(client: Client, run_id: str) -> RunDetail:
    def read(session: Session) -> RunDetail:
        if (info := queries.run(session, run_id)) is None:
            raise no_such_run(run_id)
        *_, error, output = next(iter(queries.endings(session, [run_id])), (None, None))
        output, error = (Stored(text or payloads.NULL) for text in (output, error))
        return RunDetail(**vars(info), input=pages.run_input(session, run_id), output=output, error=error)

    check_name(run_id, "A run's id")
    return client._engine.read(read, snapshot=True)


def run_page(
    client: Client,
    after: str | None,
    limit: int,
    since: datetime | None = None,
    parent_id: Wanted = None,
    work_id: Wanted = None,
    **wanted: Wanted,
) -> Page[RunInfo]:
    equal = run_filters(client._reads, **wanted)
    if parent_id is not None:
        equal["parent_id"] = client._engine.read(lambda session: choose_ids(session, "parent_id", parent_id, "run"))
    if work_id is not None:
        equal["work_id"] = client._engine.read(lambda session: choose_ids(session, "work_id", work_id, "work item"))
    return paging.page(
        lambda key, count: client._engine.read(lambda session: pages.runs(session, key, count, since, **equal)),
        lambda run: (run.created_at, run.id),
        tuple[paging.Instant, paging.Text],
        after,
        limit,
    )


def part_page(
    run: Run, view: type[V], table: str, order: dict[str, Any], after: str | None, limit: int, **equal: str
) -> Page[V]:
    """The run's rows in a table, or those that match `equal`. `order` gives the key's columns and types."""
    equal = equal or {"run_id": run.id}

    def fetch(key: pages.Key, count: int) -> list[V]:
        return run._client._engine.read(lambda s: pages.rows(s, view, table, list(order), key, count, **equal))

    shape = GenericAlias(tuple, tuple(order.values()))
    return paging.page(fetch, lambda row: [row[column] for column in order], shape, after, limit)
