"""Events of failure edges. A remediation is `{node, reason, note, target}`."""

from typing import Literal

from ledgerwork.core.events.model import Fact
from ledgerwork.core.events.runs import StepFact

Breaker = Literal["maxLoops", "maxBackward"]


class EdgeTaken(StepFact, frozen=True):
    """The step's failure goes to `to`. `reason` is the edge's own, and the payload is the remediation.

    Along a backward edge, all that `to` and the nodes after it have done is superseded from here on.
    """

    type = "edge.taken"
    to: str
    reason: str | None = None
    forward: bool = False


class AttemptCalledOff(StepFact, frozen=True):
    """The step is superseded or called off while its attempt runs. The payload tells its worker, as an error."""

    type = "attempt.called_off"


class RevisitBegan(Fact, frozen=True):
    """Nothing downstream of `to` is running or in doubt any more, so its new visit is ready."""

    type = "edge.revisit_began"
    to: str


class RevisitRequested(Fact, frozen=True):
    """A person's retry sends the work back to `to`. The payload is the remediation, if there is one."""

    type = "edge.revisit_requested"
    to: str


class BreakerTripped(StepFact, frozen=True):
    """The edge to `to` is not taken, since that would pass the limit. A dead end follows.

    That blocks the run, unless the failure is escalated first.
    """

    type = "edge.breaker_tripped"
    to: str
    breaker: Breaker
    limit: int


class Escalated(StepFact, frozen=True):
    """The failure blames a node outside this run. A dead end follows, and the run fails for its parent to route."""

    type = "edge.escalated"


class BreakerEscalated(Escalated, frozen=True):
    """The parent has an edge for the breaker that has just tripped. So the run does not block, and fails instead."""

    type = "edge.escalated"
    version = 2


class UpstreamGiven(Fact, frozen=True):
    """The payload is the outputs, by node, that lead up to this subgraph in its parent."""

    type = "run.upstream_given"


class RemediationGiven(Fact, frozen=True):
    """An edge in the parent has led to this run. The payload is the remediation, for these nodes."""

    type = "run.remediation_given"
    nodes: tuple[str, ...]
