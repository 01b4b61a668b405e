"""The state behind dispatch: which identity takes a role's tasks, and which runs it has open or is owed."""

from __future__ import annotations

import re

from msgspec import Struct
from rpds import HashTrieMap

from ledgerwork.core.events.governance import DispatchRegistered, DispatchRemoved, SeatFreed, SeatTaken
from ledgerwork.core.events.model import Event, ImpossibleEvent, require
from ledgerwork.core.governance.canonical import digest
from ledgerwork.core.governance.drafts import awaits_executor
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.profile import Profile
from ledgerwork.core.governance.records import Work

DISPATCHED = "dispatch/"
_READABLE = 180  # of a run id's 255 characters


class Dispatchers(Struct, frozen=True):
    """The fold of the `dispatchers` stream."""

    by_role: HashTrieMap[str, DispatchRegistered] = HashTrieMap()
    ever: frozenset[DispatchRegistered] = frozenset()

    def evolve(self, event: Event) -> Dispatchers:
        fact = event.data
        if isinstance(fact, DispatchRemoved):
            return Dispatchers(self.by_role.discard(fact.role), self.ever)
        if not isinstance(fact, DispatchRegistered):
            raise ImpossibleEvent
        return Dispatchers(self.by_role.insert(fact.role, fact), self.ever | {fact})

    def limit(self, identity: str) -> int:
        """An identity that serves several roles has the smallest of their limits, over all of them."""
        return min((each.limit for each in self.by_role.values() if each.identity == identity), default=1)


def fold_seats(seated: frozenset[str] | None, event: Event) -> frozenset[str]:
    """The runs that an identity has open. Each takes one seat under its limit."""
    fact, seated = event.data, seated or frozenset()
    if not isinstance(fact, SeatTaken | SeatFreed):
        raise ImpossibleEvent
    require((fact.run in seated) == isinstance(fact, SeatFreed), "a seat is taken once, and freed once")
    return seated ^ {fact.run}


def owed_run(work: Work, task: Node, profile: Profile) -> str | None:
    """The id of the run that should do this version of the task in this round, or None if no run is due.

    A run id can never be reused, so the id alone prevents a second dispatch.
    """
    if not (task.recipient and awaits_executor(work, profile.lifecycle(task.lifecycle))):
        return None
    unique = digest([work.id, task.digest, work.progress.round]).removeprefix("sha256:")[:12]
    return f"{DISPATCHED}{readable(work.id)}/{work.progress.round}/{unique}"


def readable(work_id: str) -> str:
    """As much of a work item's id as a run's id can hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "_", work_id[:_READABLE])
