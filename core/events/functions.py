"""Events of durable functions and of races. A function's steps and plain calls use the events of inner steps."""

from typing import Literal

from ledgerwork.core.events.model import Fact
from ledgerwork.core.events.runs import StepFact
from ledgerwork.core.graphs.policy import Model


class Awaited(Model, frozen=True, kw_only=True):
    """A call that the state machine carries out. `name` is that of the signal, the role or the workflow."""

    kind: Literal["sleep", "signal", "approval", "call", "start"]
    name: str = ""
    graph: str = ""  # the workflow's digest


class FunctionContinued(StepFact, frozen=True):
    """The function begins this visit, with the payload as its input. What earlier visits did is final."""

    type = "function.continued"


class StepCalledOff(StepFact, frozen=True):
    """Nothing waits for the step's result any more. It is cancelled, unless it may have had an effect."""

    type = "step.called_off"


class SignalReturned(StepFact, frozen=True):
    """This wait took a signal, and its result was never used. The signal is again the first that is kept."""

    type = "signal.returned"
    name: str


class SignalUnfit(StepFact, frozen=True):
    """A kept signal does not have the type that a wait asks for, so it is shown to a person."""

    type = "signal.unfit"


class ChildAttempted(Fact, frozen=True):
    """A run below this one has started an attempt, which counts against this run's budget."""

    type = "child.attempted"
    child: str
