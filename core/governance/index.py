"""What an incremental update asks of storage, and what it hands back."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, Protocol

from ledgerwork.core.governance.findings import Finding
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.records import Record, Work

Slot = tuple[str, int]
KeyKind = Literal["id", "work", "cites", "link", "actor", "holder", "keeps"]


def key(kind: KeyKind, *names: str) -> bytes:
    """Sixteen bytes, whatever the length of the names."""
    return blake2b("\0".join((kind, *names)).encode("utf-8", "surrogatepass"), digest_size=16).digest()


def keys_of(node: Node) -> set[bytes]:
    """The keys that `Index.find` must know an object by. They never change."""
    keys = {key("id", node.id), key("work", node.work_id), key("actor", node.creator, node.role)}
    keys.update(key("cites", id) for id in node.named)
    keys.update(key("link", reference.relation, reference.target) for reference in node.references)
    if node.holder:
        keys.add(key("holder", *node.holder))
    if node.keeps:
        keys.add(key("keeps", node.keeps.id))
    return keys


class Index(Protocol):
    """The records and work items that earlier `Changes` stored, all under one profile.

    Answers must come from one snapshot, with no other update between them and storing the result.
    They may be in any order and may repeat. Arguments are never empty. In SQL:

        records(digest primary key, stream, sequence, admitted, record)   -- msgspec.json of the Record
            index on (stream, sequence) where admitted
        record_keys(key bytea, digest), primary key (key, digest)         -- keys_of(record.node)
        work(id primary key, parent_id, open, tangled, work)              -- msgspec.json of the Work
            index on (parent_id) where open;  index on (id) where tangled

    After a change of profile or of `READER_VERSION`, empty them and store a full `read` instead.
    """

    def find(self, keys: Collection[bytes]) -> Iterable[Record]:
        """Every record, admitted or not, that has one of these keys."""

    def around(self, slots: Collection[Slot]) -> Iterable[Record]:
        """For each (stream, sequence): all admitted records of that stream at the sequence, at the
        nearest lower one that has any, and at the nearest higher one that has any."""

    def after(self, slots: Collection[Slot]) -> Iterable[Record]:
        """For each (stream, sequence): all admitted records of that stream at any higher sequence."""

    def works(self, ids: Collection[str]) -> Iterable[Work]:
        """Those of these work items that exist."""

    def open_children(self, parent_ids: Collection[str]) -> Iterable[Work]:
        """The work items that have one of these as `parent_id` and are `open`."""

    def any_tangled(self) -> bool:
        """Whether any work item is `tangled`."""


@dataclass(frozen=True)
class Changes:
    """What to store. Records and work items are only ever added or replaced, never removed.

    For each record: upsert it by `node.digest`, with `row` in `objects`, and replace the `links` and
    `findings` that were stored for that digest. Upsert each work item by id. Add each refusal to
    `findings`, unless an equal row is there.
    """

    records: Sequence[Record]  # new or different
    works: Sequence[tuple[Work | None, Work]]  # before and after, where they differ
    refusals: frozenset[Finding]
    arrived: Sequence[Record]  # the records of the given sources, changed or not
