"""Starting a run for each task, in the transaction that makes the task due. No notification is involved."""

import logging
from collections.abc import Collection, Iterable
from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.errors import NotFound, PayloadError, StreamError, suggest
from ledgerwork.core.events.governance import DispatchRegistered, DispatchRemoved
from ledgerwork.core.events.streams import DISPATCHERS, QUARANTINE, RUN, WORKFLOW
from ledgerwork.core.governance import Record, Standing, Work
from ledgerwork.core.governance.dispatch import Dispatchers, owed_run
from ledgerwork.core.governance.index import key
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.runs import commands
from ledgerwork.engine.governance.ledger import Ledger

_log = logging.getLogger("ledgerwork.dispatch")


def register(ledger: Ledger, wanted: Iterable[DispatchRegistered], *, take_back: bool) -> None:
    """Put dispatchers on record, and start the runs that the tasks so far are owed."""
    ledger.hold()
    for each in wanted:
        known: Dispatchers = ledger.tx.lock(DISPATCHERS).state or Dispatchers()
        if each not in (known.by_role.values() if take_back else known.ever):
            ledger.tx.record(DISPATCHERS, each)
    ledger.dispatchers = ledger.tx.lock(DISPATCHERS).state or Dispatchers()
    dispatch(ledger, ledger.index.unfinished())


def remove(ledger: Ledger, role: str) -> None:
    ledger.hold()
    if role not in (roles := [*ledger.dispatchers.by_role]):
        raise NotFound(f"Nothing dispatches the role {role!r}.{suggest(role, roles)}")
    ledger.tx.record(DISPATCHERS, DispatchRemoved(role))


def carriers(ledger: Ledger, works: Collection[Work]) -> dict[str, Node]:
    """The object that carries each work item, by work id."""
    found = ledger.index.find([key("id", work.carrier_id) for work in works if work.carrier_id])
    return {record.node.work_id: record.node for record in found if record.admitted}


def dispatch(ledger: Ledger, works: Collection[Work]) -> None:
    tx, by_role = ledger.tx, ledger.dispatchers.by_role
    tasks = carriers(ledger, works) if by_role else {}
    owed = {
        run_id: (work, by_role[task.recipient])
        for work in works
        if (task := tasks.get(work.id)) and task.recipient and task.recipient in by_role
        if (run_id := owed_run(work, task, ledger.profile))
    }
    taken = tx.first_records([prefix + id for id in owed for prefix in (RUN, QUARANTINE + RUN)])
    for run_id, (work, dispatcher) in sorted(owed.items()):
        if RUN + run_id in taken or QUARANTINE + RUN + run_id in taken or run_id in ledger.dispatched:
            continue
        try:
            versions = tx.peek(WORKFLOW + dispatcher.workflow)
            graph = tx.graph(versions[-1]) if versions else None
        except StreamError:
            graph = None
        if graph is None:  # evidence is stored all the same, and the next registration starts the run
            _log.error("%s is not dispatched: the workflow %r cannot be used.", work.id, dispatcher.workflow)
            continue
        ledger.dispatched.add(run_id)
        tx.create(run_id, graph, commands.Start(_input(ledger, work), work=work.id, by=dispatcher.identity))


def _input(ledger: Ledger, work: Work) -> bytes:
    """A dispatched run's input: the task's body, and for rework the bodies of the valid reviews, oldest first."""
    ledger.write_sources()
    records = {each.node.digest: each for each in ledger.index.find([key("work", work.id)]) if each.admitted}
    (task,) = (each for each in records.values() if each.node.id == work.carrier_id)
    reviews: list[Record] = []
    if work.progress.round > 1:
        arrived = (records.get(each.digest) for each in ledger.storage.objects(work.id))
        reviews = [r for r in arrived if r and r.node.type == "REVIEW" and r.standing is Standing.VALID]
    documents = ledger.storage.documents([task, *reviews])
    task_body, *notes = (documents.get(r.node.digest, {}).get("content", {}).get("body") for r in (task, *reviews))
    given: dict[str, Any] = {"work": work.id, "round": work.progress.round}
    try:
        return payloads.dump(given | {"task": task_body, "reviews": notes})
    except PayloadError as error:
        return payloads.dump(given | {"task": None, "reviews": [], "unreadable": str(error)})
