"""The hash chain: sealing events into records, and verifying records back into events.

    digest = SHA-256(salt || payload)                   empty if there is no payload
    hash   = SHA-256(previous hash || digest || envelope)

The envelope is stream, seq, at, type, version, actor, refs and data, joined by NUL, which none of them
can hold. Only the digest enters the hash, so the chain still verifies once a payload and its salt have
been replaced by their digest.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from typing import NamedTuple

import msgspec

from ledgerwork.core.errors import BrokenStream, NewerStream
from ledgerwork.core.events import catalog, control, flow, governance, keys, runs  # noqa: F401  (for their types)
from ledgerwork.core.events.model import KNOWN, Event, Fact, Reference

SALT_BYTES = 16
_ENVELOPE = "\0".join(["%s"] * 8)
_NO_REFS = "[]"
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
        return Head(self.seq, self.hash)


def seal(stream: str, after: Head, event: Event, salt: bytes) -> Record:
    """The record that appends `event` to a stream. `salt` is fresh randomness."""
    data, payload = event.data, event.payload
    refs = _encode(event.refs).decode() if event.refs else _NO_REFS
    envelope = (stream, after.seq + 1, event.at, data.type, data.version, event.actor, refs, _encode(data).decode())
    if payload is None:
        return Record(*envelope, None, None, None, _link(after.hash, b"", envelope))
    digest = sha256(salt + payload).digest()
    return Record(*envelope, payload.decode(), salt, None, _link(after.hash, digest, envelope))


def verify(records: Iterable[Record], after: Head) -> Iterator[tuple[Event, Head]]:
    """Each event with the head that it leaves, up to the first record that cannot be believed."""
    for record in records:
        if record.seq != after.seq + 1:
            raise broken(record.stream, after.seq + 1, "is missing")
        payload = None if record.payload is None else record.payload.encode()
        if payload is None:
            digest, whole = record.erased_digest or b"", record.salt is None
        else:
            salt = record.salt or b""
            digest, whole = (
                sha256(salt + payload).digest(),
                len(salt) == SALT_BYTES and not record.erased_digest,
            )
        if not whole or _link(after.hash, digest, record[:8]) != record.hash:
            raise broken(record.stream, record.seq, "does not match its hash")
        after = Head(record.seq, record.hash)
        yield _open(record, payload), after


def broken(stream: str, seq: int, problem: str) -> BrokenStream:
    return BrokenStream(f"Event {seq} of {stream} {problem}.", stream)


def _link(previous: bytes, digest: bytes, envelope: tuple[object, ...]) -> bytes:
    return sha256(previous + digest + (_ENVELOPE % envelope).encode()).digest()


def _open(record: Record, payload: bytes | None) -> Event:
    kind = KNOWN.get((record.type, record.version))
    if kind is None:
        raise NewerStream(
            f"Event {record.seq} of {record.stream} is {record.type!r} version {record.version}, "
            "which this release does not know. Upgrade Ledgerwork.",
            record.stream,
        )
    try:
        refs = () if record.refs == _NO_REFS else _decode_refs(record.refs)
        return Event(_decoder(kind).decode(record.data), record.at, record.actor, payload, refs)
    except msgspec.DecodeError as error:
        raise broken(record.stream, record.seq, f"is not a valid {record.type}: {error}") from None


@cache
def _decoder(kind: type[Fact]) -> msgspec.json.Decoder[Fact]:
    return msgspec.json.Decoder(kind)
