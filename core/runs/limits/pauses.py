"""What people have paused: the fold of one stream, whose head every transaction checks."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from ledgerwork.core.events.flow_control import Pausable, Paused, Resumed
from ledgerwork.core.events.model import Event, ImpossibleEvent
from ledgerwork.core.runs.state import RunState, Step


class Pauses(Struct, frozen=True):
    queues: frozenset[str] = frozenset()
    workflows: frozenset[str] = frozenset()
    resumed: frozenset[str] = frozenset()  # workflows whose steps may still be set aside

    def evolve(self, event: Event) -> Pauses:
        fact = event.data
        if not isinstance(fact, Paused | Resumed):
            raise ImpossibleEvent("the stream holds only pauses and resumptions")
        name, pausing = {fact.name}, isinstance(fact, Paused)
        if fact.kind == "queue":
            return replace(self, queues=self.queues | name if pausing else self.queues - name)
        if pausing:
            return replace(self, workflows=self.workflows | name, resumed=self.resumed - name)
        return replace(self, workflows=self.workflows - name, resumed=self.resumed | name)

    def has(self, kind: Pausable, name: str) -> bool:
        return name in (self.queues if kind == "queue" else self.workflows)

    def stops(self, state: RunState, step: Step) -> bool:
        """The messages of a paused workflow's runs still go out."""
        return step.policy.queue in self.queues or (state.graph.name in self.workflows and step.id.role != "delivery")

    def stops_inner(self, outer: Step, inner: Step) -> bool:
        """A step that is running may finish, and so may those that it calls on its own queue."""
        return inner.policy.queue in self.queues and inner.policy.queue != outer.policy.queue
