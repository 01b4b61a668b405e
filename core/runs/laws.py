"""The design's laws, as checks over a run's events.

They share no code with the state machine, so that a fault in it cannot hide itself. The audit runs them
on every run. Law 3, that history only grows, is the hash chain's and the database's to keep.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.model import Event
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.policy import Policy

_NO_EFFECT = ("verdict", "invalid", "not_started")
_ENDINGS = (ev.RunSucceeded, ev.RunFailed, ev.RunCancelled)
_STEP_OUTCOMES = (ev.StepSucceeded, ev.StepFailed, ev.StepCancelled)


@dataclass
class _Seen:
    policy: Policy
    running: str | None = None
    ended: bool = False
    not_before: int = 0
    key: str | None = None
    confirmed: bool = False
    in_doubt: bool = False
    disputed: bool = False


def violations(graph: Graph, events: Sequence[Event]) -> list[str]:
    """Each breach, as a sentence that names the law and the event."""
    watcher = _Watcher(graph)
    return [
        f"Event {seq} ({event.data.type}) breaks law {law}: {what}."
        for seq, event in enumerate(events, 1)
        for law, what in watcher.see(seq, event)
    ]


class _Watcher:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.steps: dict[StepId, _Seen] = {}
        self.subscribers: list[Policy] = []
        self.succeeded: set[str] = set()
        self.numbers: set[tuple[StepId, str, int]] = set()
        self.halted = self.ended = False

    def see(self, seq: int, event: Event) -> Iterator[tuple[int, str]]:
        fact = event.data
        if isinstance(fact, ev.RunStarted) != (seq == 1):
            yield 1, "a run's id is taken once, by its first event"
        if isinstance(fact, ev.StepFact):
            yield from self._step(self._seen(fact.step_id), fact, event)
        elif isinstance(fact, ev.MessageEmitted):
            self.subscribers += fact.recipients
        elif isinstance(fact, ev.DeadEndReached | ev.CancelRequested):
            self.halted = True
        elif isinstance(fact, ev.RunRetried):
            self.halted = self.ended = False
        elif isinstance(fact, _ENDINGS):
            if self.ended:
                yield 2, "the run has ended already"
            if isinstance(fact, ev.RunSucceeded) and (self.halted or len(self.succeeded) < len(self.graph.nodes)):
                yield 7, "a run succeeds only when all of its steps have"
            self.ended = True
        if isinstance(fact, ev.RunCompensating | ev.RunFailed):
            steps = (seen for step_id, seen in self.steps.items() if step_id.role == "step")
            if any(seen.in_doubt and seen.policy.effect == "once" for seen in steps):
                yield 6, "the run passes over an effect that nobody knows about"

    def _seen(self, step_id: StepId) -> _Seen:
        if step_id not in self.steps:
            if step_id.role == "delivery":
                policy = self.subscribers[int(step_id.path) - 1]
            else:
                policy = self.graph.by_name[step_id.node].policy
            self.steps[step_id] = _Seen(Policy(step=policy.step) if step_id.role == "compensation" else policy)
        return self.steps[step_id]

    def _step(self, seen: _Seen, fact: ev.StepFact, event: Event) -> Iterator[tuple[int, str]]:
        if isinstance(fact, ev.AttemptStarted):
            yield from self._start(seen, fact, event)
        elif isinstance(fact, ev.AttemptEnded):
            if not seen.running:
                yield 4, "no such attempt was recorded before it ran"
            if seen.running == "run" and seen.policy.effect and not seen.confirmed:
                seen.in_doubt |= fact.outcome not in _NO_EFFECT
            seen.running = None
        elif isinstance(fact, _STEP_OUTCOMES):
            yield from self._outcome(seen, fact)
        elif isinstance(fact, ev.StepScheduled):
            seen.not_before = event.at + fact.delay_ms * 1000
            seen.ended &= fact.role != "compensation"
        elif isinstance(fact, ev.StepReopened):
            seen.ended, seen.not_before = False, 0
            if fact.role == "step":
                self.succeeded.discard(fact.node)
        elif isinstance(fact, ev.EffectConfirmed | ev.EffectNotDone):
            seen.confirmed, seen.in_doubt, seen.not_before = isinstance(fact, ev.EffectConfirmed), False, 0
        elif isinstance(fact, ev.EffectDisputed | ev.EffectResolved):
            seen.disputed = isinstance(fact, ev.EffectDisputed)

    def _start(self, seen: _Seen, fact: ev.AttemptStarted, event: Event) -> Iterator[tuple[int, str]]:
        if not (event.actor and fact.cause and fact.step and fact.step_version and fact.lease_ms > 0):
            yield 4, "the attempt does not say who runs what, for how long, and why"
        if (fact.step_id, fact.kind, fact.number) in self.numbers:
            yield 1, "the attempt's number has been used"
        if seen.running:
            yield 2, "another attempt of the step is open"
        if event.at < seen.not_before:
            yield 5, "its timer has not fired"
        self.numbers.add((fact.step_id, fact.kind, fact.number))
        seen.running = fact.kind
        if fact.kind == "compensate" and not self._seen(fact.step_id._replace(role="step")).confirmed:
            yield 6, "only a confirmed effect is undone"
        if fact.kind != "run":
            return
        if seen.ended or (fact.role == "step" and self.halted):
            yield 5, "the step, or its run, is over"
        if fact.role == "step" and not self.succeeded.issuperset(self.graph.parents[fact.node]):
            yield 5, "a node that it waits for has not succeeded"
        if seen.confirmed or seen.disputed or (seen.in_doubt and seen.policy.effect == "once"):
            yield 6, "its effect may have happened already"
        if seen.key not in (None, fact.key) and not fact.shared:
            yield 6, "its idempotency key has changed"
        seen.key = fact.key

    def _outcome(self, seen: _Seen, fact: ev.StepFact) -> Iterator[tuple[int, str]]:
        if seen.ended:
            yield 2, "the step has an outcome already"
        if seen.in_doubt and seen.policy.effect == "once" and not isinstance(fact, ev.StepCancelled):
            yield 6, "the step passes over an effect that nobody knows about"
        if isinstance(fact, ev.StepSucceeded):
            if not fact.degraded and not (seen.confirmed if seen.policy.effect else seen.running):
                yield 7, "neither a return nor an effect is on record for this success"
            if fact.role == "step":
                self.succeeded.add(fact.node)
            seen.running = None
        seen.ended = True
