"""What a running step is given, and the two special ways in which it can answer."""

from dataclasses import dataclass, field
from enum import Enum

from ledgerwork.api import codecs
from ledgerwork.core.errors import LedgerworkError, PayloadError
from ledgerwork.core.limits import Limits
from ledgerwork.core.names import check_name
from ledgerwork.core.runs.state import Message

# An attempt's messages are held in memory, and commit in one transaction.
MOST_MESSAGES = 10_000
_RESERVED_TOPICS = ("run.", "work.")


class NotDone(Enum):
    """The type of `NOT_DONE`, by which a reconciler or a person says that an effect did not happen."""

    NOT_DONE = "NOT_DONE"

    def __repr__(self) -> str:
        return "NOT_DONE"


NOT_DONE = NotDone.NOT_DONE


class Fail(LedgerworkError):
    """A step's verdict: do not retry. It also says that this attempt had no effect."""

    def __init__(self, reason: str, note: str | None = None, target: str | None = None) -> None:
        super().__init__(reason, note, target)
        self.reason, self.note, self.target = reason, note, target

    def __str__(self) -> str:
        return f"{self.reason}: {self.note}" if self.note else f"{self.reason}"


@dataclass(kw_only=True, slots=True)
class Context:
    """About the current attempt. In a unit test, make one with whichever fields the step reads."""

    run_id: str = "test"
    node: str = "test"
    visit: int = 1
    attempt: int = 1
    """Counts from 1, for the step, its reconciler and its compensator separately."""
    idempotency_key: str = "test"
    """The same for every attempt, on every worker. A compensator has one of its own."""
    cancelled: bool = False
    """Becomes true when the run is cancelled, or when a step without an effect has timed out."""
    degraded: list[str] = field(default_factory=list)
    """The nodes before this one that fell back."""
    topic: str | None = None
    """For a subscriber: the topic of the message."""
    messages: list[Message] = field(default_factory=list)
    """What `emit` has been given so far."""
    limits: Limits = field(default_factory=Limits, repr=False)

    def emit(self, topic: str, payload: object = None) -> None:
        """Send a message to the topic's subscribers. It commits with the step's success, or not at all."""
        topic = check_name(topic, "A topic")
        if topic.startswith(_RESERVED_TOPICS):
            raise PayloadError(f"Only Ledgerwork sends topics that begin with {' or '.join(_RESERVED_TOPICS)}")
        if len(self.messages) >= MOST_MESSAGES:
            raise PayloadError(f"That is message {len(self.messages) + 1:,}; the limit is {MOST_MESSAGES:,} a step.")
        self.messages.append(Message(topic, codecs.ANY.encode(payload, "payload", self.limits)))
