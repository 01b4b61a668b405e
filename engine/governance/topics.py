"""The `work.*` topics.

A work item's messages go through a run of its own, which has no steps and which the `runs` view hides.
So they are ordered, retried, reconciled and redelivered by the same machine as every other message.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ledgerwork.core import payloads
from ledgerwork.core.errors import NotFound, StreamError
from ledgerwork.core.events import catalog
from ledgerwork.core.events.streams import GRAPH
from ledgerwork.core.governance import Standing, Work
from ledgerwork.core.governance.canonical import digest
from ledgerwork.core.governance.dispatch import readable
from ledgerwork.core.governance.drafts import BOOKKEEPING
from ledgerwork.core.governance.index import key
from ledgerwork.core.graphs.model import OUTBOX, Graph
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.step import Message
from ledgerwork.engine.governance import dispatch
from ledgerwork.engine.governance.ledger import Ledger

_ACCEPTED = "work.accepted"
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
        yield _ACCEPTED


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
    tasks = dispatch.carriers(ledger, [work for work, _ in wanted])
    outboxes = {
        _outbox(work.id): tuple(Message(topic, _summary(ledger, work, topic)) for topic in heard)
        for work, heard in wanted
        if work.id not in tasks or tasks[work.id].type not in BOOKKEEPING
    }
    if not outboxes:
        return
    # The evidence is written by now, so even a worker waits here, for as long as its lock timeout allows.
    ledger.storage.lock_runs(outboxes)
    tx.open(outboxes)
    for run_id, messages in outboxes.items():
        with suppress(StreamError):  # it is quarantined, which the inbox shows, and must not stop the evidence
            try:
                tx.run(run_id)
            except NotFound:
                _store_graph(ledger)
                tx.create(run_id, _GRAPH, commands.Start(payloads.NULL))
            fresh = tuple(message for message in messages if not _repeats_acceptance(tx.run(run_id), message))
            tx.apply(run_id, commands.Emit(fresh))


def _repeats_acceptance(outbox: RunState, message: Message) -> bool:
    """Work that was in doubt for a while is valid again, but it has not been accepted a second time."""

    def reopened(told: Message) -> int:
        return int(payloads.decode(told.payload).get("reopened", 0))

    sent = (
        step.delivery.message
        for step in outbox.steps.values()
        if step.delivery.message and step.delivery.message.topic == _ACCEPTED
    )
    return message.topic == _ACCEPTED and reopened(message) in map(reopened, sent)


def _reopenings(ledger: Ledger, work: Work) -> int:
    """How many times the work has left the states that mean acceptance."""
    records = {each.node.id: each for each in ledger.index.find([key("work", work.id)]) if each.admitted}
    assert work.carrier_id
    gated = ledger.profile.lifecycle(records[work.carrier_id].node.lifecycle).acceptance.states_requiring_acceptance
    moves = (each.node.move for each in records.values() if each.node.move and each.standing is Standing.VALID)
    return sum(move.source in gated and move.to not in gated for move in moves)


def _store_graph(ledger: Ledger) -> None:
    """Only a holder of the governance lock takes this stream's, so it is always free."""
    if ledger.tx.lock(GRAPH + _GRAPH.digest).state is None:
        ledger.tx.record(GRAPH + _GRAPH.digest, catalog.GraphStored(_GRAPH.name), _GRAPH.encoded)


def _outbox(work_id: str) -> str:
    shown = readable(work_id)
    return f"{OUTBOX}/{shown}" if shown == work_id else f"{OUTBOX}/{shown}~{digest(work_id)[-32:]}"


def _summary(ledger: Ledger, work: Work, topic: str) -> bytes:
    facts = {"work_id": work.id, "parent_id": work.parent_id, "state": work.state, "round": work.progress.round}
    judged = {"acceptance": work.acceptance, "standing": work.standing.value, "responsible": work.responsible}
    return payloads.dump(facts | judged | ({"reopened": _reopenings(ledger, work)} if topic == _ACCEPTED else {}))
