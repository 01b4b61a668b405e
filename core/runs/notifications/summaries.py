"""What is said about a run outside the database.

A run's `reason` quotes errors, and an error may quote any value. So a summary is stored with a second sentence,
`brief`, which names only nodes, error types and reason codes. That is the one which goes to a webhook or a
chat that has `details=False`.
"""

from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.graphs.nodes import shown
from ledgerwork.core.names import shorten
from ledgerwork.core.runs import status
from ledgerwork.core.runs.state import Message, RunState

# The topics that carry a summary. `ctx.emit` refuses them, so no user's payload is taken for one.
_TOPICS = ("run.", "approval.")
# An error's type and its reason are meant to be codes, but nothing else bounds them.
_CODE_LENGTH = 100


def summary(state: RunState) -> dict[str, Any]:
    """The stored payload of the `run.*` and `approval.*` topics."""
    error = payloads.decode(state.error) if state.error else {}
    return {
        "run_id": state.id,
        "workflow": state.graph.name,
        "status": status.status(state),
        "standing": status.standing(state),
        "reason": status.reason(state),
        "brief": brief(state),
        "failed_node": state.failed_node,
        "error_type": _code(error, "type"),
        "error_reason": _code(error, "reason"),
    }


def payload_for(message: Message, *, details: bool) -> Any:
    """A message's payload as its receiver gets it."""
    payload = payloads.decode(message.payload)
    return redacted(payload, details=details) if message.topic.startswith(_TOPICS) else payload


def value_for(message: Message) -> Any:
    """A message's payload for a subscriber in Python, which gets it whole."""
    return payload_for(message, details=True) if message.topic.startswith(_TOPICS) else payloads.load(message.payload)


def redacted(stored: dict[str, Any], *, details: bool) -> dict[str, Any]:
    fields = {name: value for name, value in stored.items() if name != "brief"}
    return fields if details else fields | {"reason": stored.get("brief")}


def brief(state: RunState) -> str | None:
    """Why the run failed, and whether it needs a person, in words that hold no value."""
    sentences = []
    if state.ending == "failed":
        who = "It" if state.failed_node is None else repr(shown(state.failed_node))
        sentences.append(f"{who} failed with {error_codes(state.error)}.")
    if unsettled := state.with_flag("held") or state.with_flag("disputed") or state.with_flag("partial"):
        sentences.append(f"{shown(min(unsettled).node)!r} is unsettled. See `ledgerwork inbox`.")
    elif state.blocked or state.unsettled_children:
        sentences.append("It needs a person. See `ledgerwork inbox`.")
    return " ".join(sentences) or None


def error_codes(error: bytes | None) -> str:
    """An error's type, and its reason if it has one of its own: "Fail (declined)"."""
    fields = payloads.decode(error) if error else {}
    kind, reason = _code(fields, "type") or "an error", _code(fields, "reason")
    return kind if reason in (None, "error") else f"{kind} ({reason})"


def _code(error: dict[str, Any], name: str) -> str | None:
    return " ".join(shorten(str(error[name]), _CODE_LENGTH).split()) if error.get(name) else None
