"""Events by which a run answers those who ask it: its named state, and its replies to requests."""

from ledgerwork.core.events.model import Fact
from ledgerwork.core.events.runs import StepFact, StepId


class StateSet(Fact, frozen=True):
    """The payload is the value. `by` is the step or the call that has set it, or the durable function itself.

    `epoch` counts only for a value that a fork has inherited. It is negative, and shared by those of one old epoch.
    """

    type = "state.set"
    name: str
    by: StepId
    epoch: int = -1


class RequestTaken(StepFact, frozen=True):
    """The signal that this wait takes is a request, whose sender waits for a reply."""

    type = "request.taken"
    request: str


class RequestAnswered(Fact, frozen=True):
    """The payload is the reply. If the request was `refused`, it says why that does not fit its type.

    A refusal with a null payload means that the function has continued as new without a reply.
    """

    type = "request.answered"
    request: str
    refused: bool = False
