"""Events about the installation itself: what is registered, what was refused, what is broken."""

from ledgerwork.core.events.model import Fact
from ledgerwork.core.graphs.policy import Policy


class GraphStored(Fact, frozen=True):
    """The payload is the graph, whose digest names the stream."""

    type = "graph.stored"
    workflow: str


class WorkflowRegistered(Fact, frozen=True):
    """From now on the workflow's name means this graph."""

    type = "workflow.registered"
    graph: str


class Subscribed(Fact, frozen=True):
    """From now on the subscriber named by `policy.step` receives messages on these topics."""

    type = "subscriber.registered"
    topics: tuple[str, ...]
    policy: Policy


class Unsubscribed(Fact, frozen=True):
    type = "subscriber.removed"
    subscriber: str


class SubscriberDisabled(Fact, frozen=True):
    """Its receiver asked for no more. Until it is registered again, its messages fail without being sent."""

    type = "subscriber.disabled"
    subscriber: str


class StartRefused(Fact, frozen=True):
    """A taken run id was asked for with other content. The payload is the input that was refused."""

    type = "start.refused"
    workflow: str


class StreamQuarantined(Fact, frozen=True):
    """If it is `advisory`, a source that verifies still counts. Only the owner's word can take evidence away."""

    type = "stream.quarantined"
    reason: str
    advisory: bool = False


class QuarantineAcknowledged(Fact, frozen=True):
    """The actor has dealt with the break, in a stream of this length and fingerprint. The payload is their note."""

    type = "quarantine.acknowledged"
    events: int
    fingerprint: str


class AuditFinished(Fact, frozen=True):
    """`listed` has the kind, stream and detail of the first findings. `against`: it compared with saved heads."""

    type = "audit.finished"
    streams: int
    events: int
    took_ms: int
    findings: int = 0
    acknowledged: int = 0
    listed: tuple[tuple[str, str, str], ...] = ()
    against: bool = False


class QuarantineLifted(Fact, frozen=True):
    """The stream verifies, and is in use again."""

    type = "quarantine.lifted"
