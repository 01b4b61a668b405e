"""What a run has said to those who ask it: the values of its state, and its replies to requests."""

from ledgerwork.core.events.model import Value
from ledgerwork.core.events.runs import StepId

# An answer's key is one of these, followed by the state's name or the request's id.
STATE, REPLY = "state/", "reply/"


class Answer(Value, frozen=True):
    seq: int  # of the event that holds it
    at: int
    refused: bool = False
    # For a value of the state:
    value: bytes | None = None
    by: StepId | None = None
    epoch: int = 0


class Assignments(Value, frozen=True):
    """The values that a step and its inner steps have set, by name. They count again if a retry or a fork keeps it.

    For a durable function, they are values from before it continued as new, which may have been replaced since.
    """

    epoch: int
    values: tuple[tuple[str, Answer], ...]


def place_of(step_id: StepId) -> StepId:
    """The key of a step's `Assignments`, which is the same in a fork."""
    return StepId(step_id.node, step_id.path)
