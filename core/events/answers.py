"""Events by which a run answers those who ask it: its named state, and its replies to requests."""

from ledgerwork.core.events.model import Fact
from ledgerwork.core.events.runs import StepFact, StepId


class StateSet(Fact, frozen=True):
    """The payload is the value. `number` is set if a durable function's own code has set it, and counts those times."""

    type = "state.set"
    name: str
    by: StepId
    number: int = 0


class RequestTaken(StepFact, frozen=True):
    """The signal that this wait takes is a request, whose sender waits for a reply."""

    type = "request.taken"
    request: str


class RequestAnswered(Fact, frozen=True):
    """The payload is the reply. If the request was `refused` for not fitting its type, the payload says why."""

    type = "request.answered"
    request: str
    refused: bool = False
