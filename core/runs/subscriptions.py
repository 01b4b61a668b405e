"""Who receives which topics: the fold of the `subscriptions` stream."""

from __future__ import annotations

from fnmatch import fnmatchcase

from msgspec import Struct
from rpds import HashTrieMap

from ledgerwork.core.events.catalog import Subscribed, Unsubscribed
from ledgerwork.core.events.model import Event
from ledgerwork.core.graphs.policy import Policy


class Subscriptions(Struct, frozen=True):
    current: HashTrieMap[str, Subscribed] = HashTrieMap()
    ever: frozenset[Subscribed] = frozenset()

    def evolve(self, event: Event) -> Subscriptions:
        fact = event.data
        if isinstance(fact, Unsubscribed):
            return Subscriptions(self.current.discard(fact.subscriber), self.ever)
        assert isinstance(fact, Subscribed)
        return Subscriptions(self.current.insert(fact.policy.step, fact), self.ever | {fact})

    def recipients(self, topic: str) -> tuple[Policy, ...]:
        return tuple(
            self.current[name].policy
            for name in sorted(self.current)
            if any(_matches(topic, pattern) for pattern in self.current[name].topics)
        )


def _matches(topic: str, pattern: str) -> bool:
    """`*` stands for any text. Every other character stands for itself."""
    return fnmatchcase(topic, pattern.replace("[", "[[]").replace("?", "[?]"))
