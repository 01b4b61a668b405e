"""The `work.*` topics.

A work item's messages go through a run of its own, which has no steps and which the `runs` view hides.
So they are ordered, retried, reconciled and redelivered by the same machine as every other message.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ledgerwork.core import payloads
from ledgerwork.core.errors import NotFound, StreamError
from ledgerwork.core.events import catalog
from ledgerwork.core.events.streams import GRAPH
from ledgerwork.core.governance import Standing, Work
from ledgerwork.core.governance.canonical import digest
from ledgerwork.core.governance.dispatch import readable
from ledgerwork.core.governance.drafts import BOOKKEEPING
from ledgerwork.core.graphs.model import OUTBOX, Graph
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import Message
from ledgerwork.engine.governance import dispatching
from ledgerwork.store import log

if TYPE_CHECKING:
    from ledgerwork.engine.governance.ledger import Ledger

_GRAPH = Graph(name=OUTBOX, nodes=())


def topics(before: Work | None, work: Work) -> Iterator[str]:
    """A work item that arrives with a history gets each topic that is true of it."""
    if before is None:
        yield "work.created"
    if work.progress.visit != (before.progress.visit if before else 0) or (before and before.state != work.state):
        yield "work.moved"
    if work.standing is not (before.standing if before else Standing.VALID):
        yield f"work.{work.standing}"
    if _is_accepted(work) and not (before and _is_accepted(before)):
        yield "work.accepted"


def _is_accepted(work: Work) -> bool:
    return work.acceptance == "accepted" and work.standing is Standing.VALID


def announce(ledger: Ledger, changes: Sequence[tuple[Work | None, Work]]) -> None:
    tx = ledger.tx
    if not tx.subscriptions.current:
        return
    wanted = [
        (work, heard)
        for before, work in changes
        if (heard := [topic for topic in topics(before, work) if tx.subscriptions.recipients(topic)])
    ]
    tasks = dispatching.carriers(ledger, [work for work, _ in wanted])
    outboxes = {
        _outbox(work.id): tuple(Message(topic, _summary(work)) for topic in heard)
        for work, heard in wanted
        if work.id not in tasks or tasks[work.id].type not in BOOKKEEPING
    }
    if not outboxes:
        return
    # The evidence is written by now, so even a worker waits here, for as long as its lock timeout allows.
    log.lock_runs(tx.session, outboxes, wait=True)
    tx.open(outboxes)
    for run_id, messages in outboxes.items():
        with suppress(StreamError):  # it is quarantined, which the inbox shows, and must not stop the evidence
            try:
                tx.run(run_id)
            except NotFound:
                _store_graph(ledger)
                tx.create(run_id, _GRAPH, commands.Start(payloads.NULL))
            tx.apply(run_id, commands.Emit(messages))


def _store_graph(ledger: Ledger) -> None:
    """Only a holder of the governance lock takes this stream's, so it is always free."""
    if ledger.tx.lock(GRAPH + _GRAPH.digest).state is None:
        ledger.tx.record(GRAPH + _GRAPH.digest, catalog.GraphStored(_GRAPH.name), _GRAPH.encoded)


def _outbox(work_id: str) -> str:
    shown = readable(work_id)
    return f"{OUTBOX}/{shown}" if shown == work_id else f"{OUTBOX}/{shown}~{digest(work_id)[-32:]}"


def _summary(work: Work) -> bytes:
    facts = {"work_id": work.id, "parent_id": work.parent_id, "state": work.state, "round": work.progress.round}
    judged = {"acceptance": work.acceptance, "standing": work.standing.value, "responsible": work.responsible}
    return payloads.dump(facts | judged)
