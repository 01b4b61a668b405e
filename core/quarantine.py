"""The state of a quarantine: imposed on a damaged stream, acknowledged by a person, or lifted.

An acknowledgement has a fingerprint of the stream, so it covers only the damage that the person saw.
"""

from collections.abc import Sequence
from hashlib import sha256
from itertools import filterfalse
from typing import NamedTuple

from ledgerwork.core.events.catalog import QuarantineAcknowledged, QuarantineLifted, StreamQuarantined
from ledgerwork.core.events.chain import Record
from ledgerwork.core.events.erasure import ErasedInQuarantine
from ledgerwork.core.events.model import Event, ImpossibleEvent


class Quarantine(NamedTuple):
    """The fold of a `quarantine/` stream."""

    reason: str
    since: int
    acknowledgement: Event | None = None  # unless the stream was quarantined again after it
    lifted: bool = False


def fold_quarantine(state: Quarantine | None, event: Event) -> Quarantine:
    if isinstance(event.data, StreamQuarantined):
        if state and not state.lifted:
            return state._replace(acknowledgement=None)
        return Quarantine(event.data.reason, event.at)
    if not state or state.lifted:
        raise ImpossibleEvent("only a quarantine is acknowledged or lifted")
    if isinstance(event.data, QuarantineLifted):
        return state._replace(lifted=True)
    if not isinstance(event.data, QuarantineAcknowledged):
        raise ImpossibleEvent
    return state._replace(acknowledgement=event)


def in_force(state: Quarantine | None, error: Exception | None) -> Quarantine | None:
    """The active quarantine, if any. A `quarantine/` stream that is itself broken never counts as lifted."""
    if error:
        return state._replace(lifted=False) if state else Quarantine("It is quarantined.", 0)
    return None if state is None or state.lifted else state


def is_tombstone_in_quarantine(record: Record) -> bool:
    return (record.type, record.version) == (ErasedInQuarantine.type, ErasedInQuarantine.version)


def acknowledgement_of(records: Sequence[Record]) -> QuarantineAcknowledged:
    """Fingerprint records, which need not verify. Erasing a payload does not change the result."""
    fingerprint, records = sha256(), list(filterfalse(is_tombstone_in_quarantine, records))
    for record in records:
        digest = record.erased_digest or b""
        if record.payload is not None:
            digest += sha256((record.salt or b"") + record.payload.encode()).digest()
        envelope = "\0".join(map(str, record[:8]))
        fingerprint.update(f"{envelope}\0{digest.hex()}\0{record.hash.hex()}\0".encode())
    return QuarantineAcknowledged(len(records), fingerprint.hexdigest())


def covers(acknowledgement: Event, records: Sequence[Record], verifies: bool) -> bool:
    """A stream that `verifies` may be in use again after a restore, so its newer events are ignored."""
    seen = acknowledgement.data
    if not isinstance(seen, QuarantineAcknowledged):
        raise ImpossibleEvent
    return acknowledgement_of(records[: seen.events] if verifies else records) == seen
