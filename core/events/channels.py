"""Events about channels: the notices that a run sends to people, and inbound requests.

A conversation, a thread and a message are named by the channel's own ids. What people wrote is in payloads.
"""

from typing import Literal

from ledgerwork.core.events.catalog import Subscribed
from ledgerwork.core.events.model import Fact, Value
from ledgerwork.core.events.runs import StepFact, StepId
from ledgerwork.core.graphs.policy import Policy

NoticeKind = Literal["control", "approval", "progress", "result", "reply", "close"]
Verdict = Literal["approved", "rejected", "stopped", "started", "signalled", "refused", "ignored", "dismissed"]


class Audience(Value, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where a run's notices go, and the subscribers that take them there.

    With no `thread`, they go under the control card. `root` is the run whose card that is, if it is another's.
    """

    channel: str
    posts: Policy
    closes: Policy
    conversation: str
    thread: str | None = None
    root: str | None = None


class AudienceDeclared(Subscribed, frozen=True, kw_only=True):
    """In the stream of subscriptions: from now on, each run of these workflows is followed from its start."""

    type = "channel.declared"
    audience: Audience
    workflows: tuple[str, ...]
    stop_words: tuple[str, ...] | None = None  # if not the defaults; a server needs them, and has no app


class Followed(Fact, frozen=True):
    type = "channel.followed"
    audience: Audience


class Noticed(StepFact, frozen=True):
    """This delivery is a notice. `about` is an approval's step, and `card` the delivery that a close is for."""

    type = "channel.noticed"
    kind: NoticeKind
    about: StepId | None = None
    card: int = 0


class StageJoined(StepFact, frozen=True):
    """The payload is a stage, which shares the message of a notice that has not been sent yet."""

    type = "channel.stage_joined"


class StageRepeated(StepFact, frozen=True):
    """A stage was reported again, and dropped."""

    type = "channel.stage_repeated"


class CardEnded(StepFact, frozen=True):
    """The card's buttons have no use any more. The payload says why."""

    type = "channel.card_ended"


class Received(Fact, frozen=True):
    """The payload is what was kept of a verified request. `unhandled` names what nothing here can take."""

    type = "inbound.received"
    channel: str
    run: str | None = None
    about: StepId | None = None
    unhandled: str | None = None


class ReceivedAgain(Fact, frozen=True):
    """Its deduplication key came again. If the content differs, that is the payload, and is ignored."""

    type = "inbound.repeated"
    differs: bool = False


class Acknowledged(Fact, frozen=True):
    """We answered after `took_ms`. Unless `heard`, the sender had stopped waiting by then."""

    type = "inbound.acknowledged"
    took_ms: int
    heard: bool = True


class Handled(Fact, frozen=True):
    """The request's outcome. The actor is the identity that it acted as, and the payload a sentence for people."""

    type = "inbound.handled"
    verdict: Verdict
    run: str | None = None
