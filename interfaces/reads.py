"""The reads that more than one of the interfaces makes through a client."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of, find_runs, read_governance, run_filters
from ledgerwork.api.client.limited import LimitedClient
from ledgerwork.core.errors import StreamError
from ledgerwork.core.filters import Chosen, Wanted
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.labels import Labels
from ledgerwork.core.names import check_name
from ledgerwork.engine.unit_of_work import no_such_run
from ledgerwork.projections.loader import Loader
from ledgerwork.projections.read import raw, runs, work
from ledgerwork.projections.read.details import RunDetail
from ledgerwork.projections.read.paging import Page, Query
from ledgerwork.projections.read.rows import RunInfo, StepVersion, WorkflowVersion, WorkInfo
from ledgerwork.store.connections.session import Session

T = TypeVar("T")


@dataclass(frozen=True)
class RunProgress(RunDetail):
    stage: Any
    cost: float


@dataclass(frozen=True)
class VersionsInUse:
    """`missing` are the steps that are needed, and that no live worker has."""

    workflows: list[WorkflowVersion]
    steps: list[StepVersion]
    missing: list[StepVersion]


def workflows_of(client: Client) -> Chosen:
    """The workflows that the client is limited to, or None."""
    return client.workflows if isinstance(client, LimitedClient) else None


def workflow_names(client: Client) -> list[str]:
    allowed = workflows_of(client)
    return sorted(name for name in engine_of(client).read(raw.workflow_names) if allowed is None or name in allowed)


def read_page(client: Client, query: Query[T], after: str | None, limit: int) -> Page[T]:
    return engine_of(client).read(lambda session: query.page(session, after, limit))


def read_run(client: Client, query: Callable[[Session, str], T | None], run_id: str) -> T:
    """Run a query of `details` on one snapshot. Raises `NotFound`."""
    check_name(run_id, "A run's id")
    if workflows_of(client):
        client.run(run_id)
    if (found := engine_of(client).read(lambda session: query(session, run_id), snapshot=True)) is None:
        raise no_such_run(run_id)
    return found


def graph_of(loader: Loader, digest: str) -> Graph | None:
    """A quarantined run may have lost its graph, and the rest of it is still worth seeing."""
    try:
        return loader.graph(digest)
    except StreamError:
        return None


def is_function(client: Client, run_id: str) -> bool:
    engine = engine_of(client)
    run = engine.read(lambda session: raw.run(session, run_id))
    graph = engine.read(lambda session: graph_of(engine.loader(session), run.version)) if run else None
    return bool(graph and graph.is_function)


def run_page(
    client: Client,
    after: str | None,
    limit: int,
    since: datetime | None = None,
    parent_id: Wanted = None,
    work_id: Wanted = None,
    labels: Labels | None = None,
    subject: str | None = None,
    **wanted: Wanted,
) -> Page[RunInfo]:
    filters, check = run_filters(client, **wanted), workflows_of(client) is None

    def choose_ids(session: Session) -> dict[str, Chosen]:
        parents = runs.choose_ids(session, "parent_id", parent_id, "run", check=check)
        return {"parent_id": parents, "work_id": runs.choose_ids(session, "work_id", work_id, "work item", check=check)}

    filters |= engine_of(client).read(choose_ids)
    return read_page(client, find_runs(client, since, labels, subject, **filters), after, limit)


def work_page(client: Client, state: Wanted, standing: Wanted, after: str | None, limit: int) -> Page[WorkInfo]:
    return read_governance(
        client, lambda s, survey: work.works(s, survey.profile, state, standing).page(s, after, limit)
    )
