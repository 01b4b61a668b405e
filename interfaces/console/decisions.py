"""Collects a work item's open decisions: the sides of its disputes, and what waits for approval."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from ledgerwork.core import payloads
from ledgerwork.core.governance import Record
from ledgerwork.core.governance.index import key
from ledgerwork.core.governance.work_items import decisive
from ledgerwork.projections import evidence
from ledgerwork.projections.read.rows import Excerpt
from ledgerwork.projections.write.governance_index import TableIndex
from ledgerwork.store.connections.session import Session


@dataclass(frozen=True)
class Evidence:
    record: Record
    body: Excerpt | None  # None if its source does not verify
    remark: str | None  # a review's note, if it says nothing else


@dataclass(frozen=True)
class Dispute:
    kind: str  # reviews, moves or versions
    about: list[Evidence]  # what the reviews are of
    sides: list[Evidence]


@dataclass(frozen=True)
class Case:
    work_id: str
    disputes: list[Dispute]
    risky: list[Evidence]
    open_task: str | None  # the task's id while the work is open, and so can be declined


def body_of(body: object, longest: int) -> Excerpt:
    text = payloads.show(body).decode()
    return Excerpt(text[:longest], len(text))


def case(session: Session, work_id: str, longest: int) -> Case:
    index = TableIndex(session)
    records = sorted(index.find([key("work", work_id)]), key=lambda each: (each.node.creator, each.node.digest))
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        node = record.node
        if record.contested:  # the other versions may belong to other work
            groups["versions", node.id] = sorted(index.find([key("id", node.id)]), key=lambda each: each.node.digest)
        elif _has(record, "UNRESOLVED_CONFLICT"):
            about = ("moves", "") if node.move else ("reviews", ", ".join(node.targets({"reviews"})))
            groups.setdefault(about, []).append(record)
    works = index.works([work_id])
    needed = [each for work in works for each in decisive(records, work.carrier_id, work.progress)]
    risky = [record for record in needed if _has(record, "HUMAN_APPROVAL_REQUIRED")]
    reviewed = {
        group: [each for each in records if each.admitted and each.node.id in sides[0].node.targets({"reviews"})]
        for group, sides in groups.items()
        if group[0] == "reviews"
    }
    documents = evidence.documents(session, [*risky, *chain(*groups.values(), *reviewed.values())])

    def with_bodies(shown: Iterable[Record]) -> list[Evidence]:
        found = []
        for record in shown:
            document = documents.get(record.node.digest)
            body = document and document["content"]["body"]
            plain = record.node.decision and isinstance(body, dict) and body.keys() <= {"decision", "note"}
            note = body.get("note", "") if plain and body else None
            remark = note if isinstance(note, str) and len(note) <= longest else None
            found.append(Evidence(record, body_of(body, longest) if document else None, remark))
        return found

    disputes = [
        Dispute(group[0], with_bodies(reviewed.get(group, ())), with_bodies(sides)) for group, sides in groups.items()
    ]
    open_task = next((work.carrier_id for work in works if work.state == "open"), None)
    return Case(work_id, disputes, with_bodies(risky), open_task)


def _has(record: Record, code: str) -> bool:
    return any(finding.code == code and finding.severity != "info" for finding in record.findings)
