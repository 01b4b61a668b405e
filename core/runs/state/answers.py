"""What a run has said to those who ask it: the values of its state, and its replies to requests."""

from ledgerwork.core.events.model import Value
from ledgerwork.core.events.runs import StepId

# An answer's key is one of these, followed by the state's name or the request's id.
STATE, REPLY = "state/", "reply/"


class Assignment(Value, frozen=True):
    """A durable function's own code has set a name for this time in this visit."""

    visit: int
    number: int
    value: bytes | None


class Answer(Value, frozen=True):
    seq: int  # of the event that holds it
    at: int
    refused: bool = False
    # For a value of the state:
    value: bytes | None = None
    by: StepId | None = None
    by_function: Assignment | None = None  # the latest, even if a step has set the name since
