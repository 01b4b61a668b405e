"""The hash chain: sealing events into records, and verifying records back into events.

    digest = SHA-256(salt || payload)                   empty if there is no payload
    hash   = SHA-256(previous hash || digest || envelope)

The envelope is stream, seq, at, type, version, actor, refs and data, joined by NUL, which none of them
can hold. Only the digest enters the hash, so the chain still verifies once a payload and its salt have
been replaced by their digest.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

import msgspec

from ledgerwork.core.errors import BrokenStream, NewerStream
from ledgerwork.core.events.model import KNOWN, Event, Fact, Reference

SALT_BYTES = 16
_NO_REFS = "[]"
_ENVELOPE = "\0".join(["%s"] * 8)
_encode = msgspec.json.Encoder().encode
_decode_refs = msgspec.json.Decoder(tuple[Reference, ...]).decode


class Head(NamedTuple):
    """The end of a stream: how many events it has, and the hash of the last."""

    seq: int = 0
    hash: bytes = b""


class Record(NamedTuple):
    """A row of `events`. `refs`, `data` and `payload` are JSON, exactly as stored."""

    stream: str
    seq: int
    at: int
    type: str
    version: int
    actor: str
    refs: str
    data: str
    payload: str | None
    salt: bytes | None
    erased_digest: bytes | None
    hash: bytes

    @property
    def head(self) -> Head:
        return tuple.__new__(Head, (self.seq, self.hash))


def seal(stream: str, after: Head, event: Event, salt: bytes) -> Record:
    """The record that appends `event` to a stream. `salt` is fresh randomness."""
    return seal_all(stream, after, [event], iter([salt]))[0]


def seal_all(stream: str, after: Head, events: Iterable[Event], salts: Iterator[bytes]) -> list[Record]:
    """`seal` for several events in a row. Each that has a payload takes the next salt."""
    (seq, last), records = after, []
    for event in events:
        seq, data, payload = seq + 1, event.data, event.payload
        refs = _encode(event.refs).decode() if event.refs else _NO_REFS
        envelope = (stream, seq, event.at, data.type, data.version, event.actor, refs, _encode(data).decode())
        if payload is None:
            rest: tuple[object, ...] = (None, None, None, last := _link(last, b"", envelope))
        else:
            last = _link(last, sha256((salt := next(salts)) + payload).digest(), envelope)
            rest = (payload.decode(), salt, None, last)
        records.append(tuple.__new__(Record, envelope + rest))  # at half the cost of `Record(...)`
    return records


def verify(records: Iterable[Record], after: Head) -> Iterator[Event]:
    """The event of each record, up to the first that cannot be trusted."""
    seq, previous = after
    for record in records:
        if record.seq != (seq := seq + 1):
            raise broken(record.stream, seq, "is missing")
        text, salt, erased_digest, stored_hash = record[8:]
        if text is None:
            payload, digest, whole = None, erased_digest or b"", salt is None
        else:
            payload, salt = text.encode(), salt or b""
            digest, whole = sha256(salt + payload).digest(), len(salt) == SALT_BYTES and not erased_digest
        if not whole or _link(previous, digest, record[:8]) != stored_hash:
            raise broken(record.stream, seq, "does not match its hash")
        previous = stored_hash
        yield _open(record, payload)


def hash_of(record: Record, previous: bytes) -> bytes:
    """The hash that the record should have, if it follows the event with that one."""
    text, salt = record.payload, record.salt or b""
    digest = record.erased_digest or b"" if text is None else sha256(salt + text.encode()).digest()
    return _link(previous, digest, record[:8])


def broken(stream: str, seq: int, problem: str) -> BrokenStream:
    return BrokenStream(f"Event {seq} of {stream} {problem}.", stream)


def unreadable(record: Record, problem: str) -> NewerStream:
    """The record matches its hash, so the log is intact, and the fault must lie in this release."""
    return NewerStream(
        f"Event {record.seq} of {record.stream} verifies, and this release cannot read it: {problem}. "
        "It is set aside, with nothing lost. Upgrade Ledgerwork, or report this as a bug.",
        record.stream,
    )


def _link(previous: bytes, digest: bytes, envelope: tuple[object, ...]) -> bytes:
    return sha256(previous + digest + (_ENVELOPE % envelope).encode()).digest()


def _open(record: Record, payload: bytes | None) -> Event:
    decode = _decoder(record.type, record.version)
    if decode is None:
        raise NewerStream(
            f"Event {record.seq} of {record.stream} is {record.type!r} version {record.version}, "
            "which this release does not know. Upgrade Ledgerwork.",
            record.stream,
        )
    try:
        refs = () if record.refs == _NO_REFS else _decode_refs(record.refs)
        return Event(decode(record.data), record.at, record.actor, payload, refs)
    except msgspec.DecodeError as error:
        raise unreadable(record, f"it is not a {record.type} as this release knows it: {error}") from None


@lru_cache(maxsize=1024)  # more than there are types, and no log of made-up ones can fill memory
def _decoder(type_: str, version: int) -> Callable[[str], Fact] | None:
    kind = KNOWN.get((type_, version))
    return msgspec.json.Decoder(kind).decode if kind else None
