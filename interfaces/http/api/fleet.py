"""Routes for queues, workers, versions and pauses."""

from dataclasses import dataclass

from ledgerwork.interfaces.http.api.common import After, Limit
from ledgerwork.interfaces.http.api.router import AsCaller, Body, Routes
from ledgerwork.interfaces.reads import VersionsInUse
from ledgerwork.projections.read.paging import Page, Text, page_of
from ledgerwork.projections.read.rows import PauseInfo, QueueInfo, WorkerInfo

routes = Routes("the fleet")


class Resume(Body):
    """Give either `queue` or `workflow`."""

    queue: str | None = None
    workflow: str | None = None


class Pause(Resume):
    """Give either `queue` or `workflow`."""

    note: str | None = None


@dataclass(frozen=True)
class Changed:
    """`changed` is false if it was so already."""

    changed: bool


@routes.get("/queues", "status")
def list_queues(client: AsCaller, after: After = None, limit: Limit = 100) -> Page[QueueInfo]:
    """By name, each with its depth and age, and whether it is paused."""
    return page_of(client.queues(), lambda queue: queue.name, Text, after, limit)


@routes.get("/workers", "status")
def list_workers(client: AsCaller, after: After = None, limit: Limit = 100) -> Page[WorkerInfo]:
    """By name: those that are alive, and those that died within the last hour."""
    return page_of(client.workers(), lambda worker: (worker.name, worker.id), tuple[Text, Text], after, limit)


@routes.get("/versions", "status")
def show_versions(client: AsCaller) -> VersionsInUse:
    """Which versions of workflows and steps have runs in flight, and which workers have them."""
    found = client.versions()
    return VersionsInUse(found.workflows, found.steps, found.missing)


@routes.get("/pauses", "status", by_workflow=True)
def list_pauses(client: AsCaller, after: After = None, limit: Limit = 100) -> Page[PauseInfo]:
    """What is paused now, by whom, and since when."""
    return page_of(client.pauses(), lambda pause: (pause.kind, pause.name), tuple[Text, Text], after, limit)


@routes.post("/pause", "operator", by_workflow=True)
def pause(client: AsCaller, given: Pause) -> Changed:
    """Start no more steps of a queue or a workflow. Running steps finish, and runs can still be started."""
    return Changed(client.pause(**dict(given)))


@routes.post("/resume", "operator", by_workflow=True)
def resume(client: AsCaller, given: Resume) -> Changed:
    """Let its steps start again."""
    return Changed(client.resume(**dict(given)))
