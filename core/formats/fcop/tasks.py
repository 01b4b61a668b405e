"""A task's objects: the carrier, a transition for each entry, and an observation of its folder.

Where a legacy task's entries do not reach back to its creation (the flat format has none at all), the
importer covers the unrecorded part with `relocate` transitions of its own. Once a task has recorded
a transition, the importer adds no more: a folder that differs is then a contradiction.
"""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from ledgerwork.core.formats.fcop.documents import Document, ids_in
from ledgerwork.core.formats.fcop.layout import state_at, type_of
from ledgerwork.core.formats.fcop.ledger import Ledger, References, Source
from ledgerwork.core.governance.builtin import FCOP_STAGES, FCOP_UNBORN, IMPORTER, RELOCATE
from ledgerwork.core.governance.canonical import digest
from ledgerwork.core.governance.schema import RiskLevel, is_name

_MIGRATION = "fcop_migrate_v3"
# Archiving a v3 task invents its missing entries, even an approval, under this name.
_PLACEHOLDER = "archiver"


def task_sources(copies: Sequence[Document], ledger: Ledger) -> Iterator[Source]:
    """`copies` are all the readable files under one id."""
    last_unrecorded, relocation = _unrecorded(copies, ledger)
    if relocation:
        yield relocation
    for task in copies:
        yield _carrier(task, ledger)
        yield from _transitions(task, last_unrecorded, ledger)
    yield from _observations(copies, ledger)


def _carrier(task: Document, ledger: Ledger) -> Source:
    references = [(name, id) for name in ("parent", "branch_of", "references") for id in task.cited(name)]
    parent, thread = next(iter(task.cited("parent", type="TASK")), None), task.fields.get("thread_key")
    risk = str(task.fields.get("risk_level")).lower()
    return ledger.build(
        task,
        work=task.id,
        body=task.body,
        references=references,
        parent=parent,
        thread=thread if is_name(thread) else None,
        risk=risk if risk in get_args(RiskLevel) else None,
    )


def _begins_in(task: Document) -> str:
    """The state that the task was in when its record begins."""
    if not task.legacy:
        return FCOP_UNBORN
    if not task.entries:
        return state_at(task.path)
    first = task.entries[0]
    return str(first["to"] if first["tool"] == _MIGRATION else first.get("from") or FCOP_UNBORN)


def _unrecorded(copies: Sequence[Document], ledger: Ledger) -> tuple[str | None, Source | None]:
    """The id of the last relocation, and its source if it is new."""
    id = copies[0].id
    moves = {ledger.local(each.id): each.lifecycle.state for each in ledger.members(id, "TRANSITION")}
    count, last, state = 0, None, FCOP_UNBORN
    while (name := f"{id}.found-{count + 1}") in moves:
        count, last, state = count + 1, name, moves[name]
    recording = [task for task in copies if task.entries]
    states = {_begins_in(task) for task in recording or copies}
    known = [stage for stage in FCOP_STAGES if stage in states]
    # Copies that disagree cause no relocation, unless the task needs a first state.
    if len(moves) > count or state in states or not known or (len(states) > 1 and (last or FCOP_UNBORN in states)):
        return last, None
    part = f"found-{count + 1}"
    return f"{id}.{part}", ledger.build(
        copies[0],
        work=id,
        part=part,
        type="TRANSITION",
        by=IMPORTER,
        body=None,
        transition=(state, RELOCATE, known[0]),
        references=[("follows", last)] if last else [],
    )


def _transitions(task: Document, previous: str | None, ledger: Ledger) -> Iterator[Source]:
    workers: set[str] = set()
    results: list[str] = []  # the reports that this round submitted
    for position, entry in enumerate(task.entries, 1):
        source = entry.get("from") or FCOP_UNBORN
        if position == 1 and previous and source == FCOP_UNBORN:
            continue  # a migration's first entry, which the relocations stand for
        tool, by = entry["tool"], entry["by"]
        references = _evidence(entry) + ([("follows", previous)] if previous else [])
        if tool in ("claim_task", "submit_task", "finish_task"):
            workers.add(by.casefold())
            results += [id for relation, id in references if relation == "reports"]
        elif tool in ("reject_task", "reopen_task"):
            references += [("supersedes", id) for id in results]
            results = []
        # In 4.0 anyone may carry out an approval. It is the acceptance review that accepts.
        elif tool == "approve_task" and task.legacy and previous and by.casefold() not in {*workers, _PLACEHOLDER}:
            references += [("accepts", previous)] if workers else []
        yield ledger.build(
            task,
            work=task.id,
            part=str(position),
            type="TRANSITION",
            by=by,
            at=entry.get("at"),
            body=entry,
            transition=(source, tool, entry["to"]),
            references=references,
        )
        previous = f"{task.id}.{position}"


def _evidence(entry: dict[str, Any]) -> References:
    submitting = entry["tool"] == "submit_task"
    return [
        ("reports" if submitting and type_of(id) == "REPORT" else name, id)
        for name in ("evidence_ref", "authorization_ref")
        for id in ids_in(entry.get(name))
    ]


def _observations(copies: Sequence[Document], ledger: Ledger) -> Iterator[Source]:
    """An observation of each state that the folders show, unless the current ones already agree."""
    task = copies[0]
    earlier = ledger.members(task.id, "STATE_OBSERVATION")
    superseded = {ref.target for each in earlier for ref in each.references if ref.relation == "supersedes"}
    standing = {ledger.local(each.id): each.content.body for each in earlier if each.id not in superseded}
    states = {state_at(copy.path) for copy in copies}
    if states == {str(body.get("state")) for body in standing.values() if isinstance(body, dict)}:
        return
    for state in sorted(states):
        body = {"state": state, "paths": [copy.path for copy in copies if state_at(copy.path) == state]}
        # Named by a digest, so that racing importers never store two contents under one id.
        name = digest([body, sorted(standing), task.time()])[-12:]
        part, replaced = f"seen-{name}", [("supersedes", id) for id in standing]
        yield ledger.build(
            task, work=task.id, part=part, type="STATE_OBSERVATION", by=IMPORTER, body=body, references=replaced
        )
