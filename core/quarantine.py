"""A person's acknowledgement of a broken stream. It covers the damage that they saw, and no other."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from ledgerwork.core.events.catalog import QuarantineAcknowledged, StreamQuarantined
from ledgerwork.core.events.chain import Record
from ledgerwork.core.events.model import Event


class Quarantine(NamedTuple):
    """The fold of a `quarantine/` stream."""

    reason: str
    acknowledgement: Event | None = None  # unless the stream was quarantined again after it


def fold_quarantine(state: Quarantine | None, event: Event) -> Quarantine:
    if isinstance(event.data, StreamQuarantined):
        return Quarantine(state.reason if state else event.data.reason)
    assert state and isinstance(event.data, QuarantineAcknowledged), "only a quarantine is acknowledged"
    return Quarantine(state.reason, event)


def reason_of(state: Quarantine | None) -> str:
    """Its own stream may be broken too."""
    return state.reason if state else "It is quarantined."


def acknowledging(records: Sequence[Record]) -> QuarantineAcknowledged:
    """The records need not verify. Like the chain, the fingerprint outlives the erasure of a payload."""
    fingerprint = sha256()
    for record in records:
        digest = record.erased_digest or b""
        if record.payload is not None:
            digest += sha256((record.salt or b"") + record.payload.encode()).digest()
        envelope = "\0".join(map(str, record[:8]))
        fingerprint.update(f"{envelope}\0{digest.hex()}\0{record.hash.hex()}\0".encode())
    return QuarantineAcknowledged(len(records), fingerprint.hexdigest())


def covers(acknowledgement: Event, records: Sequence[Record], verifies: bool) -> bool:
    """A stream that has been restored may be in use again, so one that verifies may have grown."""
    seen = acknowledgement.data
    assert isinstance(seen, QuarantineAcknowledged)
    return acknowledging(records[: seen.events] if verifies else records) == seen
