"""The leaves of the checkpoints' tree. Each says that a stream had a certain head.

    tag  = SHA-256(salt || stream)
    seal = SHA-256(salt || seq || hash)
    leaf = tag || seal || workflow || started || kind

A stream has one salt for good, so all its leaves have one tag. Without the salt, a leaf gives away neither the stream's
name nor its head, and can still be seen to be outside a period or of another workflow. Numbers are 8 bytes long.
"""

import hmac
from hashlib import sha256
from typing import NamedTuple

import msgspec

from ledgerwork.core.checkpoints.merkle import leaf_hash
from ledgerwork.core.events.chain import Head

SALT_BYTES = WORKFLOW_BYTES = 16
NO_SALT, NO_WORKFLOW = bytes(SALT_BYTES), bytes(WORKFLOW_BYTES)

# A stream's kind and the time of its first event. Each checkpoint adds its leaves in this order.
SortKey = tuple[str, int]
# In place of that time, for a revocation. It bears on every later run, so no bundle may leave it out.
FOR_GOOD = 2**63 - 1


class SealedLeaf(NamedTuple):
    kind: str
    started: int
    workflow: bytes
    tag: bytes
    seal: bytes

    @property
    def key(self) -> SortKey:
        return self.kind, self.started

    def digest(self) -> bytes:
        return leaf_hash(self.tag + self.seal + self.workflow + _number(self.started) + self.kind.encode())


class Leaf(NamedTuple):
    stream: str
    seq: int
    hash: bytes
    started: int = 0
    workflow: bytes = NO_WORKFLOW
    salt: bytes = NO_SALT

    @property
    def head(self) -> Head:
        return Head(self.seq, self.hash)

    @property
    def key(self) -> SortKey:
        return kind_of(self.stream), self.started

    def sealed(self) -> SealedLeaf:
        tag = sha256(self.salt + self.stream.encode()).digest()
        seal = sha256(self.salt + _number(self.seq) + self.hash).digest()
        return SealedLeaf(kind_of(self.stream), self.started, self.workflow, tag, seal)

    def digest(self) -> bytes:
        return self.sealed().digest()


class _Start(msgspec.Struct):
    workflow: str


_decode_start = msgspec.json.Decoder(_Start).decode


def kind_of(stream: str) -> str:
    """The name up to and with its first slash, or all of it."""
    return stream[: stream.find("/") + 1] or stream


def salt_of(secret: bytes, stream: str) -> bytes:
    return hmac.digest(secret, stream.encode(), "sha256")[:SALT_BYTES]


def workflow_digest(name: str) -> bytes:
    return sha256(name.encode()).digest()[:WORKFLOW_BYTES]


def workflow_in(data: str | None) -> bytes:
    """The digest of the workflow that the data of a run's first event names. Any worker can store malformed data."""
    try:
        return workflow_digest(_decode_start(data).workflow) if data else NO_WORKFLOW
    except (msgspec.DecodeError, RecursionError):
        return NO_WORKFLOW


def _number(value: int) -> bytes:
    return value.to_bytes(8, signed=True)
