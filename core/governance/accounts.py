"""What a run that is bound to work says of itself there: its start, and its report, failure or recovery.

Objects are kept for good, so they hold digests of the run's values and never the values.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ledgerwork.core import payloads
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.model import Event
from ledgerwork.core.governance.canonical import byte_digest
from ledgerwork.core.runs.state import GATE, RunState

START = "start"


class Account(NamedTuple):
    type: str  # START, or the type of an object
    body: dict[str, Any]
    of_step: bool = False  # it is about one step, and says nothing of the work as a whole


def accounts(before: RunState, after: RunState, events: Sequence[Event]) -> Iterator[Account]:
    """The accounts that these events call for. A run that never passed its gate gives none."""
    gate = after.steps.get(GATE)
    if gate is None or gate.outcome != "succeeded":
        return
    run = {"run": after.id, "workflow": after.graph.name, "version": after.graph.digest}
    failure = run | {"node": after.failed_node, "error_digest": digest(after.error)}
    for event in events:
        match event.data:
            case ev.RunOpened(task_digest=task):
                yield Account(START, run | {"task_digest": task, "input_digest": digest(after.input)})
            case ev.RunSucceeded():
                yield Account("REPORT", run | {"status": "succeeded", "output_digest": digest(event.payload)})
            case ev.RunFailed() | ev.RunCancelled():
                yield Account("FAILURE", failure | {"status": event.data.type.removeprefix("run.")})
            case ev.RunRetried():
                yield Account("RECOVERY", run | {"action": "retry"})
            case ev.RunCompensating():
                yield Account("RECOVERY", run | {"action": "rollback"})
            case ev.AttemptEnded(outcome="lost", parks=parks, role="step", node=node):
                action = "escalate" if parks else "resume"
                yield Account("RECOVERY", run | {"action": action, "failure_type": "crash", "node": node})
    if after.at_dead_end and not (after.finished or before.at_dead_end):
        yield Account("FAILURE", failure | {"status": "blocked"})


def digest(value: bytes | None) -> str | None:
    return None if value is None else byte_digest(payloads.canonical(value))
