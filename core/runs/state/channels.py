"""The parts of a run's state that only channels use."""

from __future__ import annotations

from rpds import HashTrieMap

from ledgerwork.core.events.channels import Acknowledged, Audience, Handled, NoticeKind, Received
from ledgerwork.core.events.model import Value
from ledgerwork.core.events.runs import StepId

# A run with an id that begins so has no steps. It carries what came in, or a card of a run that can do nothing.
CARRIER = "(channel)/"
# What the inbox and `resolve` call something that came in, and what the control card is about.
INBOUND = StepId("inbound", role="signal")
WHOLE_RUN = StepId("")


class Notice(Value, frozen=True):
    """Something to tell people. Its content, and how far it has got, are those of its delivery."""

    kind: NoticeKind
    delivery: StepId
    about: StepId | None = None
    stages: tuple[bytes | None, ...] = ()  # those that joined the first
    repeats: int = 0
    ended: bool = False
    ending: bytes | None = None
    partner: int = 0  # a card's close, or a close's card


class Notices(Value, frozen=True):
    """Notices go by the numbers of their deliveries."""

    audience: Audience
    notices: HashTrieMap[int, Notice] = HashTrieMap()
    live: HashTrieMap[StepId, int] = HashTrieMap()  # the cards that have not ended, by what they are about
    control: int = 0  # the first control card
    last_post: int = 0
    last_progress: int = 0
    repeats: int = 0


class Inbound(Value, frozen=True):
    received: Received
    body: bytes | None
    repeats: int = 0
    conflicts: int = 0
    acknowledged: Acknowledged | None = None
    acknowledged_at: int = 0
    handled: Handled | None = None
    handled_at: int = 0
    handled_by: str | None = None
    detail: bytes | None = None
