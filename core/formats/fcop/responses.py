"""The objects of reports, issues and reviews: the work that each belongs to, and what it answers or judges.

A review that names only a task is taken to judge the task's report, as that is what someone else has to
accept. Which report depends on what else is in the folder, so the first import's answer is kept for good.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from ledgerwork.core.formats.fcop.documents import Document
from ledgerwork.core.formats.fcop.front_matter import Unreadable
from ledgerwork.core.formats.fcop.layout import day_of, type_of
from ledgerwork.core.formats.fcop.ledger import Ledger, References, Source
from ledgerwork.core.governance.schema import is_name

# The last three are not in the specification, but agents who write their reports by hand use them.
_SUBJECT_FIELDS = ("subject_ref", "references", "task_id", "ref_task", "in_reply_to")
_APPROVALS, _REJECTIONS = ("approved", "approve"), ("rejected", "reject", "needs_changes")
_UNFINISHED = ("blocked", "in_progress", "aborted")


def _tasks(document: Document) -> list[str]:
    """The tasks that it is about. The first is the work item that it belongs to."""
    if document.legacy and document.type != "REVIEW":
        return next(filter(None, (document.cited(name, type="TASK") for name in _SUBJECT_FIELDS)), [])
    return document.cited("subject_ref", type="TASK")


def _verdict(fields: dict[str, Any]) -> str | None:
    decision = str(fields.get("decision")).lower()
    return "approve" if decision in _APPROVALS else "reject" if decision in _REJECTIONS else None


class Responses:
    def __init__(self, documents: Collection[Document], ledger: Ledger) -> None:
        self._ledger = ledger
        self._reports = {document.id: document for document in documents if document.type == "REPORT"}
        self._about: dict[tuple[str, str], list[Document]] = defaultdict(list)
        for document in sorted(documents, key=lambda document: document.id):
            for task in _tasks(document)[:1]:
                self._about[task, document.type].append(document)

    def sources(self, document: Document) -> Iterator[Source]:
        if document.type != "REVIEW":
            yield self._answer(document)
            return
        judges = document.legacy or document.fields.get("review_kind") in ("acceptance", "rejection")
        yield self._review(document, document.body, _verdict(document.fields) if judges else None)
        human = document.fields.get("human_approval")
        if human is not None:
            if not isinstance(human, dict) or not is_name(human.get("approver")):
                raise Unreadable("its `human_approval` has no `approver`")
            by, at = human["approver"], human.get("approved_at")
            yield self._review(document, {"fields": human}, _verdict(human), part="human", by=by, at=at)

    def _answer(self, document: Document) -> Source:
        tasks = _tasks(document)
        references = [("reports" if document.type == "REPORT" else "responds_to", id) for id in tasks]
        replacing = document.fields.get("report_kind") == "replacement"
        for id in document.cited("references"):
            if id not in tasks:
                references.append(("supersedes" if replacing and type_of(id) == "REPORT" else "references", id))
        work = tasks[0] if tasks else document.id
        return self._ledger.build(document, work=work, body=document.body, references=references)

    def _review(
        self, review: Document, body: dict[str, Any], verdict: str | None, part: str | None = None, **author: Any
    ) -> Source:
        ledger, body = self._ledger, body | ({"decision": verdict} if verdict else {})
        for earlier in ledger.versions(review.id + (f".{part}" if part else "")):
            if earlier.content.body == body:
                work = ledger.local(earlier.governed_work.id)
                references = [(each.relation, ledger.local(each.target)) for each in earlier.references]
                break
        else:
            work, references = self._work_of(review), self._references(review, verdict)
            references += [("follows", review.id)] if part else []
        return ledger.build(review, work=work, part=part, body=body, references=references, **author)

    def _work_of(self, review: Document) -> str:
        for id in review.cited("subject_ref", type="REPORT"):
            if id in self._reports:
                return next(iter(_tasks(self._reports[id])), id)
            for earlier in self._ledger.versions(id):
                return self._ledger.local(earlier.governed_work.id)
            raise Unreadable(f"the report that it reviews, {id}, is missing or unreadable")
        return next(iter(_tasks(review)), review.id)

    def _references(self, review: Document, verdict: str | None) -> References:
        names = ("subject_ref", "references", "authorization_ref")
        references = [(name, id) for name in names for id in review.cited(name)]
        if verdict:
            for id in review.cited("subject_ref", type="REPORT") or self._implied(review):
                references.append(("reviews", id))
                if verdict == "approve" and not self._is_unfinished(id):
                    references.append(("accepts", id))
        return references

    def _implied(self, review: Document) -> list[str]:
        """The reports that a review of a task judges."""
        if (named := review.cited("references", type="REPORT")) or not review.legacy:
            return named
        task, day = next(iter(_tasks(review)), ""), day_of(review.id) or ""
        reports = sorted({each.id for each in self._about[task, "REPORT"] if (day_of(each.id) or "") <= day})
        revised = any(
            each.id > review.id and each.writer == review.writer and _verdict(each.fields)
            for each in self._about[task, "REVIEW"]
        )
        # If there was rework and its writer reviewed again later, it was about an earlier report.
        return [] if revised and len(reports) > 1 else reports[-1:]

    def _is_unfinished(self, id: str) -> bool:
        return id in self._reports and self._reports[id].fields.get("status") in _UNFINISHED
