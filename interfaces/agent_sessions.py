"""How far each attempt of an agent got, from a run's events."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ledgerwork.projections.read.queries import EventInfo


@dataclass(frozen=True)
class AgentSession:
    """`state` is "attempt, no session", "session, no report", or "reported: " and how it ended."""

    node: str
    path: str
    visit: int
    attempt: int
    state: str = "attempt, no session"
    session_id: str | None = None
    resumes: str | None = None
    host: str | None = None
    folder: str | None = None
    exit_status: int | None = None
    cost: float | None = None
    tokens: dict[str, int] | None = None
    report: Any = None  # the verdict's fields, `stdout` and `stderr`


def sessions_of(events: Iterable[EventInfo]) -> list[AgentSession]:
    """Events are read as they are stored, so a forged one's fields may be anything."""
    found: dict[str, AgentSession] = {}
    for event in events:
        data = event.data if isinstance(event.data, dict) else {}
        if event.type == "attempt.started" and data.get("agent"):
            visit = data["visit"] if isinstance(data.get("visit"), int) else 1
            place = str(data.get("node")), str(data.get("path", "")), visit
            found[str(event.seq)] = AgentSession(*place, data.get("number", 1))
        elif event.type.startswith("session.") and (key := str(data.get("attempt"))) in found:
            found[key] = replace(found[key], **_news(event, data))
    return list(found.values())


def _news(event: EventInfo, data: dict[str, Any]) -> dict[str, Any]:
    if event.type == "session.opened":
        host = data["place"].get("host") if isinstance(data.get("place"), dict) else None
        return {"state": "session, no report", "host": host, **{key: data.get(key) for key in ("folder", "resumes")}}
    if event.type == "session.started":
        return {"session_id": data.get("session_id")}
    return {
        "state": f"reported: {data.get('ending')}",
        "cost": data["cost"] / 1e6 if isinstance(data.get("cost"), int) else None,
        "report": event.payload,
        **{key: data.get(key) for key in ("exit_status", "tokens")},
    }
