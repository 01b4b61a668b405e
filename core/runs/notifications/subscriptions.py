"""Who receives which topics: the fold of the `subscriptions` stream."""

from __future__ import annotations

from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace
from rpds import HashTrieMap

from ledgerwork.core.events.catalog import Subscribed, SubscriberDisabled, Unsubscribed
from ledgerwork.core.events.channels import Audience, AudienceDeclared
from ledgerwork.core.events.model import Event, ImpossibleEvent
from ledgerwork.core.graphs.policy import Policy
from ledgerwork.core.stop_words import DEFAULT_STOP_WORDS

# The beginnings of the topics that only Ledgerwork sends.
OWN_TOPICS = ("run.", "work.", "approval.")


class Subscriptions(Struct, frozen=True):
    current: HashTrieMap[str, Subscribed] = HashTrieMap()
    ever: frozenset[Subscribed] = frozenset()
    audiences: HashTrieMap[str, Audience] = HashTrieMap()  # by workflow
    disabled: frozenset[str] = frozenset()

    def evolve(self, event: Event) -> Subscriptions:
        fact = event.data
        if isinstance(fact, SubscriberDisabled):
            return replace(self, disabled=self.disabled | {fact.subscriber})
        if isinstance(fact, Unsubscribed):
            name = fact.subscriber
            current, ever = self.current.discard(name), self.ever
        elif isinstance(fact, Subscribed):
            name = fact.policy.step
            current, ever = self.current.insert(name, fact), self.ever | {fact}
        else:
            raise ImpossibleEvent("the stream holds only events about subscribers")
        declared = [each for _, each in sorted(current.items()) if isinstance(each, AudienceDeclared)]
        audiences = {workflow: each.audience for each in declared for workflow in each.workflows}
        return Subscriptions(current, ever, HashTrieMap(audiences), self.disabled - {name})

    @property
    def hears_steps(self) -> bool:
        """Whether anyone may be waiting for what a step emits."""
        return any(not topic.startswith(OWN_TOPICS) for each in self.current.values() for topic in each.topics)

    def stop_words(self, channel: str) -> tuple[str, ...]:
        declared = (each for each in self.current.values() if isinstance(each, AudienceDeclared))
        words = next((each.stop_words for each in declared if each.audience.channel == channel), None)
        return DEFAULT_STOP_WORDS if words is None else words

    def recipients(self, topic: str) -> tuple[Policy, ...]:
        subscribers = (self.current[name] for name in sorted(self.current))
        return tuple(each.policy for each in subscribers if any(_matches(topic, pattern) for pattern in each.topics))


def _matches(topic: str, pattern: str) -> bool:
    """`*` stands for any text. Every other character stands for itself."""
    return fnmatchcase(topic, pattern.replace("[", "[[]").replace("?", "[?]"))
