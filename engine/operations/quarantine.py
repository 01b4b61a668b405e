"""Acknowledging a quarantine: it leaves the inbox and stops failing the audit. The stream stays quarantined."""

from ledgerwork.core.errors import NotFound
from ledgerwork.core.events.streams import QUARANTINE, RUN
from ledgerwork.core.quarantine import acknowledgement_of, covers
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store import log


def acknowledge(tx: Transaction, name: str, note: bytes) -> str:
    """`name` is a stream's name or a run's id. Returns the stream's name. A repeat records nothing."""
    known = tx.first_records([QUARANTINE + name, QUARANTINE + RUN + name])
    stream = next((each for each in (name, RUN + name) if QUARANTINE + each in known), None)
    if stream is None:
        raise NotFound(f"No stream or run named {name!r} is quarantined. `ledgerwork inbox` lists those that are.")
    if (quarantine := tx.lock(QUARANTINE + stream).state).lifted:
        raise NotFound(f"{stream} is no longer quarantined.")
    earlier = quarantine.acknowledgement
    records = log.read(tx.session, {stream: 0}).get(stream, [])
    if not (earlier and covers(earlier, records, verifies=False)):
        tx.record(QUARANTINE + stream, acknowledgement_of(records), note, acknowledges=stream)
    return stream


def reopen(tx: Transaction, stream: str, reason: str) -> None:
    """The stream has changed since it was acknowledged, so it needs a person again."""
    found = tx.lock(QUARANTINE + stream, broken_too=True)
    if not found.error and found.state.acknowledgement and not found.state.lifted:
        tx.record_quarantine(stream, reason)
