"""The parts of a run's state that only channels use."""

from __future__ import annotations

from rpds import HashTrieMap

from ledgerwork.core.events.channels import Acknowledged, Audience, Handled, NoticeKind, Received
from ledgerwork.core.events.model import Value
from ledgerwork.core.events.runs import StepId

# A run whose id has this prefix has no steps. It holds an inbound request, or a card for a run that cannot act.
CARRIER = "(channel)/"
# The step ids that stand for an inbound request (in the inbox and in `resolve`), and for the control card's subject.
INBOUND = StepId("inbound", role="signal")
WHOLE_RUN = StepId("")


class Notice(Value, frozen=True):
    """Something to tell people. Its delivery holds its content and its progress."""

    kind: NoticeKind
    delivery: StepId
    about: StepId | None = None
    stages: tuple[bytes | None, ...] = ()  # later stages that share its message
    repeats: int = 0
    ended: bool = False
    ending: bytes | None = None
    partner: int = 0  # a card's close, or a close's card


class Notices(Value, frozen=True):
    """Notices are keyed by the numbers of their deliveries."""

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
