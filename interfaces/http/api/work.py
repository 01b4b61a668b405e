"""Work items and their evidence.

The creator of an object is always the token's identity, and the server assigns its id. A `role` in a body only says
in which of the caller's roles it acts: the profile judges whether the caller holds it.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends
from pydantic import Field

from ledgerwork.api.client.work import WorkItem
from ledgerwork.engine.governance.publisher import Published
from ledgerwork.interfaces.http.api.common import After, Limit, Names, Standings
from ledgerwork.interfaces.http.api.router import AsCaller, Body, Caller, Routes
from ledgerwork.interfaces.reads import work_page
from ledgerwork.projections.read.paging import Page
from ledgerwork.projections.read.rows import WorkInfo, WorkStory

routes = Routes("work")

_ADMIN_ONLY = ("GRANT", "REVOCATION")
_MOST_LISTED = 10_000


async def _work(client: AsCaller, work_id: str) -> WorkItem:
    return client.work(work_id)


TheWork = Annotated[WorkItem, Depends(_work)]


@dataclass(frozen=True)
class Judged:
    """The object is stored whatever its standing, and counts only if that is `valid`. `reasons` say why not."""

    id: str
    standing: str
    reasons: list[str]


def judged(published: Published) -> Judged:
    return Judged(published.id, published.standing, published.reasons)


class InRole(Body):
    role: str | None = None
    """Default: a suitable one that the caller holds."""


class Noted(InRole):
    note: str | None = None


class Create(InRole):
    id: str
    task: Any = None
    """A title, or any JSON."""
    to: str | None = None
    """The role that it is addressed to."""
    depends_on: list[str] = Field([], max_length=_MOST_LISTED)
    parent: str | None = None
    risk: str | None = None
    lifecycle: str | None = None


class Report(InRole):
    result: Any = None
    """A sentence, or any JSON."""
    submit: bool = True


class Review(Noted):
    decision: Literal["approve", "reject"]
    of: str | None = None


class Choose(Noted):
    choice: str
    """The id of the review or transition that prevails, or the digest of the version to keep."""


class Approve(Noted):
    of: str | None = None


class Move(Noted):
    action: str


class Reference(Body):
    relation: str
    target: str


class Publish(InRole):
    type: str
    body: Any = None
    work: str | None = None
    action: str | None = None
    references: list[Reference] = Field([], max_length=_MOST_LISTED)
    claims: list[dict[str, Any]] = Field([], max_length=_MOST_LISTED)
    risk: str | None = None


@routes.get("/work", "status")
def list_work(
    client: AsCaller, state: Names = None, standing: Standings = None, after: After = None, limit: Limit = 100
) -> Page[WorkInfo]:
    """The work items that match every filter, by id."""
    return work_page(client, state, standing, after, limit)


@routes.post("/work", "operator", 201)
def create_work(client: AsCaller, caller: Caller, given: Create) -> Judged:
    """Publish a work item's task. The same task again changes nothing, and another under its id is 409.

    A lifecycle that takes roles as they are declared is for admins.
    """
    if given.lifecycle and client.profile().lifecycle(given.lifecycle).declared_roles:
        caller.require("admin")
    terms = dict(given)
    return judged(client.work(terms.pop("id")).create(**terms))


@routes.get("/work/{work_id:id}", "viewer")
def show_work(work: TheWork) -> WorkStory:
    """Its state and standing, why, who may act next, and its objects and runs."""
    return work.show()


@routes.post("/work/{work_id:id}/start", "operator", 201)
def start_work(work: TheWork, given: InRole | None = None) -> Judged:
    """Say that the work has begun."""
    return judged(work.start(**dict(given or InRole())))


@routes.post("/work/{work_id:id}/report", "operator", 201)
def report_work(work: TheWork, given: Report) -> Judged:
    """Say what was done, and submit the work for review."""
    return judged(work.report(**dict(given)))


@routes.post("/work/{work_id:id}/review", "operator", 201)
def review_work(work: TheWork, given: Review) -> Judged:
    """Give an opinion of the latest report. It moves nothing."""
    return judged(work.review(**dict(given)))


@routes.post("/work/{work_id:id}/accept", "operator", 201)
def accept_work(work: TheWork, given: Noted | None = None) -> Judged:
    """Approve the latest report, which must be someone else's, and move the work to done."""
    return judged(work.accept(**dict(given or Noted())))


@routes.post("/work/{work_id:id}/reject", "operator", 201)
def reject_work(work: TheWork, given: Noted | None = None) -> Judged:
    """Reject the latest report, and send the work back for another round."""
    return judged(work.reject(**dict(given or Noted())))


@routes.post("/work/{work_id:id}/resolve", "operator", 201)
def resolve_dispute(work: TheWork, given: Choose) -> Judged:
    """As an authority of the profile, end a conflict."""
    return judged(work.resolve(**dict(given)))


@routes.post("/work/{work_id:id}/approve", "operator", 201)
def approve_work(work: TheWork, given: Approve | None = None) -> Judged:
    """As an authority of the profile, give the human approval that a risky object waits for."""
    return judged(work.approve(**dict(given or Approve())))


@routes.post("/work/{work_id:id}/move", "operator", 201)
def move_work(work: TheWork, given: Move) -> Judged:
    """Take any action of its lifecycle, such as `cancel` or `archive`."""
    return judged(work.move(**dict(given)))


@routes.post("/objects", "operator", 201)
def publish(client: AsCaller, caller: Caller, given: Publish) -> Judged:
    """Publish an object of any type, for good. A grant or a revocation is for admins."""
    if given.type in _ADMIN_ONLY:
        caller.require("admin")
    terms = dict(given)
    references = [(each.relation, each.target) for each in terms.pop("references")]
    return judged(client.publish(references=references, **terms))
