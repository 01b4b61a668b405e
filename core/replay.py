"""Replay: verify a stream's records and fold them into its state. Workers, audit and rebuild all use it."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from ledgerwork.core.errors import BrokenStream, DatabaseRejected, DatabaseUnavailable, StreamError
from ledgerwork.core.events import catalog, streams
from ledgerwork.core.events.chain import Head, Record, broken, unreadable, verify
from ledgerwork.core.events.erasure import Erased
from ledgerwork.core.events.model import Event, ImpossibleEvent, require
from ledgerwork.core.events.recovery import DatabaseRestored
from ledgerwork.core.events.runs import RunStarted
from ledgerwork.core.events.tokens import fold_token
from ledgerwork.core.governance.dispatch import Dispatchers, fold_seats
from ledgerwork.core.governance.sources import fold_profile, fold_source
from ledgerwork.core.graphs.model import Graph, digest_of
from ledgerwork.core.quarantine import fold_quarantine, is_tombstone_in_quarantine
from ledgerwork.core.runs.effects.idempotency import KeyState
from ledgerwork.core.runs.evolve import evolve
from ledgerwork.core.runs.limits.pauses import Pauses
from ledgerwork.core.runs.notifications.subscriptions import Subscriptions
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.schedules import fold_schedule, fold_slot

GraphFinder = Callable[[str], Graph]


class Replayed(msgspec.Struct, frozen=True):
    """A stream's state as far as it can be believed. `error` says why that is not to its end."""

    state: Any = None
    head: Head = Head()
    payload_bytes: int = 0
    error: StreamError | None = None


NOTHING = Replayed()


def replay(
    stream: str,
    records: Sequence[Record],
    find_graph: GraphFinder,
    start: Replayed = NOTHING,
    believed: list[Event] | None = None,
) -> Replayed:
    """The events that the state is made of are added to `believed`."""
    state, size, last = start.state, start.payload_bytes, None
    fold = folder(stream, find_graph)
    blanked = _blanked_off_the_record(records)
    try:
        for event, record in zip(verify(records, start.head), records, strict=True):
            if record.seq == blanked:
                raise broken(stream, blanked, "has lost its payload, and no erasure is on record")
            try:
                state = fold(state, event)
            except (StreamError, DatabaseUnavailable, DatabaseRejected):  # from looking for the graph
                raise
            except Exception as error:
                raise _blame(record, error) from error
            last, size = record, size + len(event.payload or b"")
            if believed is not None:
                believed.append(event)
    except StreamError as error:
        if isinstance(state, RunState) and records and is_tombstone_in_quarantine(records[-1]):
            state = msgspec.structs.replace(state, erased_at=records[-1].at)
        return Replayed(state, last.head if last else start.head, size, error)
    return Replayed(state, last.head if last else start.head, size)


def _blame(record: Record, error: Exception) -> StreamError:
    """A source is one event that carries its own digest, so whatever is wrong with one is wrong with the evidence."""
    if record.stream.startswith(streams.SOURCE):
        return broken(record.stream, record.seq, "is not a source with the digest that it is stored with")
    return unreadable(record, fault(error))


def fault(error: Exception) -> str:
    """Names an exception of ours. Only the text of a broken rule is given, since any other may quote a user's value."""
    place = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name != require.__name__][-1]
    said = f" ({error})" if isinstance(error, ImpossibleEvent) and error.args else ""
    return f"{type(error).__name__} in {place.name}{said}"


def _blanked_off_the_record(records: Sequence[Record]) -> int | None:
    """The first event whose payload is erased with no tombstone after it. The chain alone would let that pass."""
    first = None
    for record in reversed(records):
        if record.type == Erased.type:
            break
        if record.erased_digest:
            first = record.seq
    return first


def folder(stream: str, find_graph: GraphFinder) -> Callable[[Any, Event], Any]:
    """How a stream of this kind takes an event. The state of an empty stream is None."""
    kind, slash, name = stream.partition("/")

    def run(state: RunState | None, event: Event) -> RunState:
        if state is None:
            if not isinstance(event.data, RunStarted):
                raise ImpossibleEvent("a run begins by starting")
            state = RunState(name, find_graph(event.data.graph))
        return evolve(state, event)

    def graph(state: Graph | None, event: Event) -> Graph:
        if not event.payload or digest_of(event.payload) != name:
            raise BrokenStream(f"{stream} does not hold the graph with that digest.", stream)
        return Graph.decode(event.payload)

    match kind + slash:
        case streams.RUN:
            return run
        case streams.GRAPH:
            return graph
        case streams.KEY:
            return lambda state, event: (state or KeyState(name)).evolve(event)
        case streams.SUBSCRIPTIONS:
            return lambda state, event: (state or Subscriptions()).evolve(event)
        case streams.PAUSES:
            return lambda state, event: (state or Pauses()).evolve(event)
        case streams.RESTORES:
            return lambda state, event: event.at if isinstance(event.data, DatabaseRestored) else state or 0
        case streams.WORKFLOW:
            return _versions
        case streams.SOURCE:
            return fold_source
        case streams.PROFILE:
            return fold_profile
        case streams.DISPATCHERS:
            return lambda state, event: (state or Dispatchers()).evolve(event)
        case streams.AGENT:
            return fold_seats
        case streams.TOKEN:
            return fold_token
        case streams.SCHEDULE:
            return fold_schedule
        case streams.SLOT:
            return fold_slot
        case streams.QUARANTINE:
            return fold_quarantine
        case _:
            return lambda state, event: None


def _versions(digests: tuple[str, ...] | None, event: Event) -> tuple[str, ...]:
    """Every version in the order of registration: the last is what the name means."""
    if not isinstance(event.data, catalog.WorkflowRegistered):
        raise ImpossibleEvent
    return (*(digests or ()), event.data.graph)


def missing_graph(digest: str) -> BrokenStream:
    return BrokenStream(f"The graph {digest} is missing from the log.", streams.GRAPH + digest)


def lost_history(stream: str, remembered: Head, found: Head) -> str | None:
    """Whether a head that a table remembers shows that the log has been cut short or rewritten."""
    if remembered.hash and remembered.seq >= found.seq and remembered != found:
        return f"The log no longer holds event {remembered.seq} of {stream} as it was written."
    return None
