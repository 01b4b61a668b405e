"""Work items: the list, one with its evidence, and the decisions that people make about them."""

from collections import Counter
from collections.abc import Iterable

from fastapi import Response

from ledgerwork.api.client.internal import read_governance
from ledgerwork.core.errors import NotFound, Refused
from ledgerwork.core.governance import Record
from ledgerwork.core.governance.index import key
from ledgerwork.engine.governance.publisher import Published
from ledgerwork.interfaces.console import decisions
from ledgerwork.interfaces.console.router import Visit, pages
from ledgerwork.interfaces.reads import work_page
from ledgerwork.projections.evidence import Survey
from ledgerwork.projections.read import progress
from ledgerwork.projections.read import work as work_queries
from ledgerwork.projections.read.rows import SHORT, STANDINGS, WHOLE
from ledgerwork.projections.write.governance_index import TableIndex
from ledgerwork.store.connections.session import Session

_ROWS = 50
_MOST_UNDER_WAY = 5


@pages.get("/work", "status")
def works(visit: Visit) -> Response:
    after = visit.request.query_params.get("after") or None
    found = work_page(visit.client, visit.wanted("state"), visit.wanted("standing"), after, _ROWS)
    return visit.page("works.html", found=found, standings=STANDINGS)


@pages.get("/work/{id:id}", "viewer")
def work(visit: Visit) -> Response:
    work_id, skip = visit.id, visit.number("skip") or 0

    def read(session: Session, survey: Survey) -> dict[str, object]:
        story = work_queries.story(session, work_id, survey.profile)
        records = {each.node.digest: each for each in TableIndex(session).find([key("work", work_id)])}
        evidence = [
            (each, records[each.digest], decisions.body_of(story.bodies.get(each.digest), SHORT))
            for each in story.objects[skip : skip + _ROWS]
        ]
        task = next((story.bodies.get(d) for d, r in records.items() if r.admitted and r.node.type == "TASK"), None)
        heading = task.get("title") if isinstance(task, dict) else None
        return {
            "story": story,
            "heading": heading if isinstance(heading, str) else None,
            "problems": _once(story.problems, records.values()),
            "evidence": evidence,
            "under_way": [
                (run, progress.latest_stage(session, run.id), progress.cost(session, run.id))
                for run in [run for run in story.runs if not (run.finished_at or run.parent_id)][-_MOST_UNDER_WAY:]
            ],
            "case": decisions.case(session, work_id, WHOLE),
        }

    return visit.page("work.html", skip=skip, size=_ROWS, **read_governance(visit.client, read))


def _once(problems: list[str], records: Iterable[Record]) -> list[str]:
    """Every side of a conflict has the same reason, so list it once, without any side's prefix."""
    bare = {f"{each.node.type} {each.node.id}: {reason}": reason for each in records for reason in each.reasons}
    counts = Counter(bare.get(problem) for problem in problems)
    return [*dict.fromkeys(bare[each] if each in bare and counts[bare[each]] > 1 else each for each in problems)]


@pages.get("/work/{id:id}/object", "viewer")
def whole_object(visit: Visit) -> Response:
    story, digest = visit.client.work(visit.id).show(), visit.asked("digest")
    found = next((each for each in story.objects if each.digest == digest), None)
    if found is None:
        raise NotFound(f"The work {story.id!r} has no object with that digest.")
    body = decisions.body_of(story.bodies.get(found.digest), WHOLE)
    return visit.page("object.html", work_id=story.id, object=found, body=body)


def _judged(visit: Visit, published: Published, notice: str) -> Response:
    if not published.valid:
        standing = published.standing.replace("_", " ")
        raise Refused(f"It is on record as {standing}, and settles nothing: {'; '.join(published.reasons)}.")
    return visit.done(notice)


@pages.post("/do/work/resolve", "operator")
def resolve(visit: Visit) -> Response:
    item = visit.client.work(visit.field("work"))
    return _judged(visit, item.resolve(visit.field("choice"), visit.note), f"Your decision on {item.id} is on record.")


@pages.post("/do/work/approve", "operator")
def approve(visit: Visit) -> Response:
    item = visit.client.work(visit.field("work"))
    return _judged(visit, item.approve(visit.note, of=visit.field("of")), f"Approved: {item.id}.")


@pages.post("/do/work/decline", "operator")
def decline(visit: Visit) -> Response:
    item = visit.client.work(visit.field("work"))
    if item.show().standing != "pending_human":
        raise Refused(f"The work {item.id!r} no longer waits for approval. Nothing was done.")
    return _judged(visit, item.move("cancel", visit.note), f"Declined: {item.id} is cancelled.")


@pages.post("/do/work/conclude", "operator")
def conclude(visit: Visit) -> Response:
    item, decision = visit.client.work(visit.field("work")), visit.choice("decision", "accept", "reject")
    if visit.number("objects") != len(item.show().objects):
        raise Refused(f"The work {item.id!r} has new evidence since the page was shown. Nothing was done.")
    if decision == "accept":
        return _judged(visit, item.accept(visit.note), f"Accepted: {item.id}.")
    return _judged(visit, item.reject(visit.note), f"{item.id} is sent back for another round.")
