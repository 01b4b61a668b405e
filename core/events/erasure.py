"""Events about whose values a stream holds, and about their erasure."""

from typing import Literal

from ledgerwork.core.events.model import Fact

Cause = Literal["prune", "erase"]


class SubjectNamed(Fact, frozen=True):
    """The payload says whom the stream's values are about. That is personal too, so it goes with them."""

    type = "subject.named"


class Erased(Fact, frozen=True):
    """The tombstone: every payload before it in its stream is gone. Only then may a payload be blanked."""

    type = "payloads.erased"
    cause: Cause


class ErasedInQuarantine(Erased, frozen=True):
    """The tombstone of a quarantined stream. It follows the last stored event, whether or not that verifies."""

    type = "payloads.erased"
    version = 2
