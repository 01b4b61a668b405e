"""All that is known about one run."""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile, zip_longest
from typing import Any

from ledgerwork.core.events.streams import REFUSAL, RUN
from ledgerwork.core.graphs.nodes import shown
from ledgerwork.engine.unit_of_work import no_such_run
from ledgerwork.interfaces.agent_sessions import AgentSession, sessions_of
from ledgerwork.projections.read import queries
from ledgerwork.projections.read.channels import ChannelFact, facts
from ledgerwork.store.connections.session import Session


@dataclass(frozen=True)
class Child:
    node: str
    path: str
    run: queries.RunInfo


@dataclass(frozen=True)
class Signal:
    """`state` is kept, taken, late or dismissed."""

    name: str
    at: datetime
    by: str
    state: str
    payload: Any


@dataclass(frozen=True)
class Progress:
    node: str
    at: datetime
    stage: Any
    fact: Any


@dataclass(frozen=True)
class OpenApproval:
    node: str
    path: str
    visit: int
    role: str
    digest: str
    title: Any
    params: Any  # exactly as the node will give them


@dataclass(frozen=True)
class Dossier:
    run: queries.RunInfo
    values: queries.RunValues
    steps: list[queries.StepInfo]
    attempts: list[queries.AttemptInfo]
    effects: list[queries.EffectInfo]
    deliveries: list[queries.DeliveryInfo]
    channel_facts: list[ChannelFact]
    refusals: list[queries.EventInfo]
    approvals: list[OpenApproval]
    children: list[Child]
    signals: list[Signal]
    progress: list[Progress]
    sessions: list[AgentSession]
    fork_of: str | None
    forks: list[str]
    cost: float


def read_dossier(session: Session, run_id: str) -> Dossier:
    """The tables' rows, with inputs, outputs and receipts from the log: `jsonb` respells NUL and some numbers."""
    run = queries.run(session, run_id)
    if run is None:
        raise no_such_run(run_id)
    events = [event for event in queries.history(session, RUN + run_id) if isinstance(event.data, dict)]
    own = [event for event in events if event.data.get("role", "step") == "step"]
    latest = {_about(event.type, *place_of(event), event.data.get("visit", 1)): event for event in own}
    steps = _in_reading_order(queries.steps(session, run_id), own)

    def exact(projected: Any, event_type: str, row: queries.StepInfo | queries.EffectInfo | None = None) -> Any:
        about = _about(event_type, row.node, row.path, row.visit) if row else _about(event_type, "", "", 1)
        return latest[about].payload if about in latest and projected is not None else projected

    (values,) = queries.values(session, run_id)
    asked = [
        (s, latest.get(_about("approval.requested", s.node, s.path, s.visit))) for s in steps if s.status == "waiting"
    ]
    return Dossier(
        run,
        replace(values, input=exact(values.input, "run.started"), output=exact(values.output, "run.succeeded")),
        [replace(step, output=exact(step.output, _last_of(latest, step, "step.succeeded"), step)) for step in steps],
        queries.attempts(session, run_id),
        [
            replace(e, receipt=exact(e.receipt, _last_of(latest, e, "effect.confirmed"), e))
            for e in queries.effects(session, run_id)
        ],
        queries.deliveries(session, run_id),
        facts(session, run_id),
        queries.refused_starts(queries.history(session, REFUSAL + RUN + run_id)),
        [_approval(step, event) for step, event in asked if event],
        _children(session, own),
        _signals(events, run),
        [
            Progress(place_of(event)[0], event.at, event.payload.get("stage"), event.payload.get("fact"))
            for event in events
            if event.type == "run.progress" and isinstance(event.payload, dict)
        ],
        sessions_of(events),
        run.fork_of,
        queries.forks(session, run_id),
        sum(cost for e in events if e.type == "run.spent" and isinstance(cost := e.data.get("cost"), int)) / 1e6,
    )


def place_of(event: queries.EventInfo) -> tuple[str, str]:
    """The node and the path that an event is about. As text, since a forged event's fields may be anything."""
    data = event.data if isinstance(event.data, dict) else {}
    return shown(str(data.get("node") or "")), str(data.get("path", ""))


def _last_of(latest: dict[str, queries.EventInfo], row: queries.StepInfo | queries.EffectInfo, usual: str) -> str:
    """The type of the event that holds the row's value: the usual one, unless a person has corrected it since."""
    given, corrected = (latest.get(_about(kind, row.node, row.path, row.visit)) for kind in (usual, "effect.corrected"))
    return corrected.type if given and corrected and corrected.seq > given.seq else usual


def _about(event_type: str, node: str, path: str, visit: object) -> str:
    return repr((event_type, node, path, visit))


def _in_reading_order(steps: list[queries.StepInfo], events: list[queries.EventInfo]) -> list[queries.StepInfo]:
    """As they began, waits and maps included. The items of a map begin in any order, so they go by number."""
    began = {place_of(event): event.seq for event in reversed(events)}
    steps = sorted(steps, key=lambda step: began.get((step.node, step.path), float("inf")))
    by_node: defaultdict[str, deque[queries.StepInfo]] = defaultdict(deque)
    for step in sorted(steps, key=lambda step: [*map(int, takewhile(str.isdecimal, step.path.split("/")))]):
        by_node[step.node].append(step)
    return [by_node[step.node].popleft() for step in steps]


def _children(session: Session, events: list[queries.EventInfo]) -> list[Child]:
    called = {
        str(event.data.get("child")): place_of(event)
        for event in events
        if event.data.get("child") and event.data.get("node")
    }
    found = {run.id: run for run in queries.runs_by_id(session, called)}
    return [Child(*place, found[child]) for child, place in called.items() if child in found]


def _signals(events: list[queries.EventInfo], run: queries.RunInfo) -> list[Signal]:
    signals: dict[str, Signal] = {}
    for event, following in zip_longest(events, events[1:]):
        if event.type == "signal.received":
            state = "late" if event.data.get("late") or run.finished_at else "kept"
            signals[str(event.seq)] = Signal(str(event.data.get("name")), event.at, event.actor, state, event.payload)
        elif event.type == "signal.closed" and (number := place_of(event)[1]) in signals:
            # The wait that takes a signal succeeds in the same decision.
            taken = following and (following.type, following.at) == ("step.succeeded", event.at)
            signals[number] = replace(signals[number], state="taken" if taken else "dismissed")
    return list(signals.values())


def _approval(step: queries.StepInfo, event: queries.EventInfo) -> OpenApproval:
    shown = event.payload if isinstance(event.payload, dict) else {}
    terms = (event.data.get("needs_role"), event.data.get("digest"), shown.get("title"), shown.get("params"))
    return OpenApproval(step.node, step.path, step.visit, *terms)
