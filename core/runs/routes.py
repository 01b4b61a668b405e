"""The part of a run's state that failure edges keep. Runs that take no edge all share one empty value."""

from __future__ import annotations

from rpds import HashTrieMap

from ledgerwork.core.events.model import Value
from ledgerwork.core.events.runs import StepId


class Revisit(Value, frozen=True):
    """A backward edge has been taken, and its target waits for the last visits downstream to come to rest."""

    region: frozenset[str]  # the target, and all that follows it
    draining: tuple[StepId, ...]  # the steps there that were open


class Routes(Value, frozen=True):
    # For each node that an edge has sent round again: what it did before this pass no longer counts.
    redo: HashTrieMap[str, int] = HashTrieMap()
    pending: HashTrieMap[str, Revisit] = HashTrieMap()  # by target
    remediations: HashTrieMap[str, bytes] = HashTrieMap()  # by the node that is told
    upstream: bytes | None = None  # for a subgraph: the outputs that lead up to it in its parent

    # Since the run began, or a person last retried it:
    began: int = 0  # the pass in which that was
    taken: HashTrieMap[tuple[str, str | None], int] = HashTrieMap()  # backward edges, by node and reason
    tripped: str | None = None  # which breaker has, in a sentence
    escalated: bool = False  # the failure is its parent's to route
