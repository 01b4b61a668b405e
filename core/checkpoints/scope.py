"""Which leaves a bundle must show, so that nothing of its own can hide among the others.

A checkpoint adds its leaves in order of their sort keys. So the leaves that a subtree hides have keys between those of
the leaves on either side, and a subtree may stand only where no key that matters lies between the two.
"""

from collections.abc import Callable

from ledgerwork.core.bundles import Selection
from ledgerwork.core.checkpoints.leaves import FOR_GOOD, Leaf, SealedLeaf, SortKey, workflow_digest
from ledgerwork.core.events.streams import DATABASE_ROLES, PROFILE, RESTORES, RUN, SOURCE
from ledgerwork.core.graphs.model import OUTBOX

FILE = "checkpoints.jsonl"
_EARLIEST = -(2**63)
# Before and after every leaf of a checkpoint.
FIRST_KEY: SortKey = ("", _EARLIEST)
LAST_KEY: SortKey = ("\U0010ffff", FOR_GOOD)


class Scope:
    """`next_carried` gives the least key, from the given one on, that a stream in the bundle has."""

    def __init__(self, selection: Selection, next_carried: Callable[[SortKey], SortKey | None]) -> None:
        self._next_carried = next_carried
        self._ranges = dict.fromkeys((DATABASE_ROLES, PROFILE, RESTORES), (_EARLIEST, FOR_GOOD))
        self._ranges[SOURCE] = FOR_GOOD, FOR_GOOD
        if not selection.by_subject:  # a subject is a value, which can be erased, so no leaf says anything of it
            since, until = selection.since, selection.until
            self._ranges[RUN] = _EARLIEST if since is None else since, FOR_GOOD if until is None else until - 1
        self._workflows = None if selection.workflows is None else set(map(workflow_digest, selection.workflows))
        self._outbox = workflow_digest(OUTBOX)

    def demands(self, leaf: Leaf | SealedLeaf) -> bool:
        """Whether the bundle must have this leaf's stream."""
        kind, started = leaf.key
        if not (bounds := self._ranges.get(kind)) or not bounds[0] <= started <= bounds[1]:
            return False
        is_chosen = self._workflows is None or leaf.workflow in self._workflows
        return kind != RUN or (is_chosen and leaf.workflow != self._outbox)

    def next_key(self, key: SortKey) -> SortKey | None:
        """The least key, from this one on, whose leaves must all be shown."""
        found = [max(key, (kind, first)) for kind, (first, last) in self._ranges.items() if key <= (kind, last)]
        if key not in found and (carried := self._next_carried(key)):
            found.append(carried)
        return min(found, default=None)
