"""Having workers delete what erased runs' transactional steps have stored in databases that only workers can reach.

Each such step has a subscriber, its eraser. The erasure's own transaction starts a hidden run, and sends each eraser
one message from it. So the deleting does not depend on the erased run, which may be quarantined, and a failure is
retried and shown like that of any delivery.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ledgerwork.core import payloads
from ledgerwork.core.errors import StreamError
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.chain import Record
from ledgerwork.core.events.control import InnerQueued
from ledgerwork.core.events.model import KNOWN, Fact
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.graphs.model import OUTBOX, Graph
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.policy import DEFAULT_QUEUE, Policy, erased_by, eraser_of
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.core.runs.erasure import ERASURE, Fence, Forget
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.step import target_of
from ledgerwork.engine import registry
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store import erasure, log

_GRAPH = Graph(name=OUTBOX, nodes=())

# The erased runs that each delivery is about, by its hidden run and its number.
Deliveries = dict[tuple[str, int], list[str]]


class _Errand(NamedTuple):
    """This step may have stored a result for the run. With a fence, an attempt of it may yet."""

    run_id: str
    policy: Policy
    fence: Fence | None = None


def send(tx: Transaction, states: Sequence[RunState], broken: Sequence[str], forgotten: Container[str]) -> Deliveries:
    """`broken` are the quarantined runs. `forgotten` are the keys that our own database had, and need no worker."""
    errands = [errand for state in states for errand in _of_state(state, forgotten, tx.now)]
    with_gaps = [state for state in states if state.gap]
    served = _served(tx) if broken or with_gaps else []
    for state in with_gaps:
        ours = {step.policy.step for step in state.steps.values() if step.effect and step.effect.key in forgotten}
        errands += _unrecorded(state.id, [*_policies_of(state.graph), *served], ours)
    for run_id in broken:
        errands += _of_records(tx, run_id, served, forgotten)

    by_eraser: defaultdict[Policy, list[_Errand]] = defaultdict(list)
    for errand in errands:
        by_eraser[eraser_of(errand.policy)].append(errand)
    if not by_eraser:
        return {}
    carrier = ERASURE + derive(tx.now, *sorted({errand.run_id for errand in errands}))
    tx.create(carrier, registry.store_graphs(tx, [_GRAPH]), commands.Start(payloads.NULL))
    sent: Deliveries = {}
    for eraser, own in by_eraser.items():
        message = Forget(sorted({errand.run_id for errand in own}), [errand.fence for errand in own if errand.fence])
        state = tx.apply(carrier, commands.SendEraser(eraser, msgspec.json.encode(message))).state
        sent[carrier, state.messages.deliveries] = message.runs
    return sent


def _of_state(state: RunState, forgotten: Container[str], now: int) -> Iterator[_Errand]:
    """A person who has said whether a step has committed may be wrong, and has fenced no attempt."""
    steps = (step for step in state.steps.values() if step.policy.transaction and step.last_run)
    for step in sorted(steps, key=lambda step: step.id):
        effect = step.effect
        if effect and effect.source == "person":
            yield _Errand(state.id, step.policy, Fence(effect.key, state.id, now + step.last_run + 1))
        elif effect and effect.confirmed_seq and effect.key not in forgotten:
            yield _Errand(state.id, step.policy)


def _of_records(tx: Transaction, run_id: str, served: list[Policy], forgotten: Container[str]) -> Iterator[_Errand]:
    """For a quarantined run, which may have been in mid-step. Its events count whether or not they verify."""
    policies: list[Policy] = []
    effects: dict[ev.StepId, tuple[str, str]] = {}  # the name of each one's step, and its key
    running: dict[ev.StepId, int] = {}  # the seq of the last attempt of each step that has not ended
    for seq, fact in _readable(log.read(tx.session, {RUN + run_id: 0})[RUN + run_id]):
        if isinstance(fact, ev.RunStarted):
            with suppress(StreamError):
                policies += _policies_of(tx.graph(fact.graph))
        elif isinstance(fact, InnerQueued):
            policies.append(fact.policy)
        elif isinstance(fact, ev.AttemptStarted) and fact.role in ("step", "compensation"):
            running[fact.step_id] = seq
            effects |= {fact.step_id: (fact.step, fact.key)} if fact.key else {}
        elif isinstance(fact, ev.StepSucceeded | ev.StepFailed):
            running.pop(fact.step_id, None)
    policies += served
    yield from _unrecorded(run_id, policies, {name for name, key in effects.values() if key in forgotten})

    by_name = {policy.step: policy for policy in reversed(policies) if policy.transaction}
    for step_id, seq in running.items():
        name, key = effects.get(target_of(step_id), ("", ""))
        if name in by_name and key.isalnum():  # a fence writes its key into SQL, and this one has not been verified
            key = derive("undo", key) if step_id.role == "compensation" else key
            yield _Errand(run_id, by_name[name], Fence(key, run_id, tx.now + seq + 1))


def _unrecorded(run_id: str, policies: Iterable[Policy], ours: Container[str]) -> Iterable[_Errand]:
    """Lost events may have run any of these steps. `ours` names those that are known to use our own database."""
    errands: dict[str, _Errand] = {}
    for policy in policies:
        if policy.transaction and policy.step not in ours:
            errands.setdefault(policy.step, _Errand(run_id, policy))
    return errands.values()


def _readable(records: Iterable[Record]) -> Iterator[tuple[int, Fact]]:
    for record in records:
        with suppress(KeyError, msgspec.DecodeError):
            yield record.seq, msgspec.json.decode(record.data, type=KNOWN[record.type, record.version])


def _policies_of(graph: Graph) -> list[Policy]:
    return [node.policy for node in graph.by_name.values() if isinstance(node, StepNode)]


def _served(tx: Transaction) -> list[Policy]:
    """The transactional steps that workers have. No graph names those that only a function or a step calls."""
    found = []
    for handler, queues in erasure.offered_subscribers(tx.session):
        if step := erased_by(handler):
            queue = DEFAULT_QUEUE if DEFAULT_QUEUE in queues else queues[0]
            found.append(Policy(step=step, queue=queue, transaction=True))
    return found
