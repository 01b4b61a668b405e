"""A proof: the tree from left to right, with each checkpoint at the place where the tree had its size.

A file of saved heads, the tables that `checkpoint` writes and a bundle all hold one. Only a bundle's has sealed leaves,
and subtrees in place of the leaves that do not concern it. In a file, each entry is a line of JSON.
"""

from collections.abc import Iterable, Iterator

import msgspec

from ledgerwork.core.checkpoints.leaves import NO_SALT, NO_WORKFLOW, SALT_BYTES, WORKFLOW_BYTES, Leaf, SealedLeaf
from ledgerwork.core.checkpoints.merkle import Frontier, Subtree
from ledgerwork.core.checkpoints.statement import Checkpoint
from ledgerwork.core.errors import LedgerworkError

Entry = Leaf | SealedLeaf | Subtree | Checkpoint
_HASH_BYTES = 32
_DEFAULTS = {"started": 0, "workflow": NO_WORKFLOW.hex(), "salt": NO_SALT.hex()}


class BadProof(LedgerworkError):
    """The entries are malformed, or do not add up to their checkpoints."""


def checked(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Pass the entries on. A checkpoint is yielded only if it commits to everything before it, which is unproved until
    then. Whether a checkpoint itself can be trusted is for the caller to say.
    """
    tree, number, previous, is_open = Frontier(), 1, "", False
    for entry in entries:
        is_open = not isinstance(entry, Checkpoint)
        if not isinstance(entry, Checkpoint):
            height, hash_ = entry if isinstance(entry, Subtree) else (0, entry.digest())
            if not tree.takes(height):
                raise BadProof(f"no subtree of height {height} begins after {tree.size:,} leaves")
            tree.add(height, hash_)
        else:
            if (entry.number, entry.previous) != (number, previous):
                raise BadProof(f"checkpoint {entry.number} does not follow from the one before it")
            if (entry.size, entry.root) != (tree.size, tree.root().hex()):
                raise BadProof(f"the heads do not match the size and root of checkpoint {number}")
            number, previous = number + 1, entry.digest()
        yield entry
    if is_open:
        raise BadProof("the checkpoint after the last heads is missing")


class _Line(msgspec.Struct):
    """The fields of every entry but a checkpoint, with bytes in hex."""

    stream: str | None = None
    seq: int | None = None
    height: int | None = None
    hash: str | None = None
    kind: str | None = None
    started: int = 0
    workflow: str = NO_WORKFLOW.hex()
    salt: str = NO_SALT.hex()
    tag: str = ""
    seal: str = ""


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(_Line).decode


def encode(entry: Entry) -> bytes:
    if isinstance(entry, Checkpoint):
        return _encode(entry)
    fields = {name: value.hex() if isinstance(value, bytes) else value for name, value in entry._asdict().items()}
    return _encode({name: value for name, value in fields.items() if value != _DEFAULTS.get(name)})


def decode(text: bytes | str) -> Entry | None:
    """The entry on a line, or None if it is malformed."""
    try:
        line = _decode(text)
        if not -(2**63) <= line.started < 2**63:
            return None
        workflow = _bytes(line.workflow, WORKFLOW_BYTES)
        if line.stream is not None and line.seq is not None and line.hash is not None:
            salt = _bytes(line.salt, SALT_BYTES)
            leaf = Leaf(line.stream, line.seq, bytes.fromhex(line.hash), line.started, workflow, salt)
            return leaf if -(2**31) <= leaf.seq < 2**31 and "\0" not in leaf.stream else None
        if line.kind is not None:
            return SealedLeaf(line.kind, line.started, workflow, _bytes(line.tag), _bytes(line.seal))
        if line.height is not None:
            return Subtree(line.height, _bytes(line.hash or ""))
        return msgspec.json.decode(text, type=Checkpoint)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


def _bytes(text: str, length: int = _HASH_BYTES) -> bytes:
    """Fields are hashed side by side, so each must have its exact length."""
    if len(value := bytes.fromhex(text)) != length:
        raise ValueError(text)
    return value
