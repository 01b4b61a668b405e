"""The storage interface of an incremental update: the `Index` that it reads and the `Changes` that it returns."""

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
    """A lookup key of 16 bytes, however long the names are."""
    return blake2b("\0".join((kind, *names)).encode("utf-8", "surrogatepass"), digest_size=16).digest()


def keys_of(node: Node) -> set[bytes]:
    """The keys under which `Index.find` must return the object. They never change."""
    keys = {key("id", node.id), key("work", node.work_id), key("actor", node.creator, node.role)}
    keys.update(key("cites", id) for id in node.named)
    keys.update(key("link", reference.relation, reference.target) for reference in node.references)
    if node.holder:
        keys.add(key("holder", *node.holder))
    if node.keeps:
        keys.add(key("keeps", node.keeps.id))
    return keys


class Index(Protocol):
    """What earlier `Changes` stored under one profile: in a `MemoryIndex`, or in Postgres by `projections`.

    Answers must come from one snapshot, with no other update until the result is stored. They may be in any order and
    may repeat. Arguments are never empty. When the profile or `READER_VERSION` changes, replace all with a full `read`.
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


class WorkIndex(Index, Protocol):
    """An `Index` that also answers what publishing and dispatch ask."""

    def all_works(self) -> dict[str, Work]:
        """Every work item, by id."""

    def unfinished(self) -> list[Work]:
        """The work items that are not `finished`."""

    def last_sequence(self, stream: str) -> int:
        """The highest sequence that any object claims in the stream, admitted or not, or else 0."""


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
