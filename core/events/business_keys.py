"""Events of a business key's stream, through which runs share one effect."""

from ledgerwork.core.events.model import Fact


class KeyFact(Fact, frozen=True):
    """`holder` is the step that acts: run id, node, path and visit."""

    holder: tuple[str, str, str, int]


class KeyTaken(KeyFact, frozen=True):
    """The holder is performing the effect, under this idempotency key, and all others wait."""

    type = "key.taken"
    key: str | None = None


class KeyBound(KeyFact, frozen=True):
    """The payload has a digest of each input with which the holder performs the effect, by name."""

    type = "key.bound"


class KeyHeld(KeyFact, frozen=True):
    """The effect has happened and the holder needs it. The first such event carries the receipt."""

    type = "key.held"


class KeyReleased(KeyFact, frozen=True):
    """The holder is no longer performing the effect, and does not need it. `in_doubt`: it may have performed it."""

    type = "key.released"
    in_doubt: bool = False


class KeyUndoing(KeyFact, frozen=True):
    """The last holder is compensating the effect, and all others wait."""

    type = "key.undoing"


class KeyUndone(KeyFact, frozen=True):
    """The effect is compensated. The next run performs it anew, under a new idempotency key."""

    type = "key.undone"
