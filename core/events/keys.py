"""Events of a business key's stream, through which runs share one effect."""

from ledgerwork.core.events.model import Fact


class KeyFact(Fact, frozen=True):
    """`holder` is the step that acts: run id, node, path and visit."""

    holder: tuple[str, str, str, int]


class KeyTaken(KeyFact, frozen=True):
    """The holder is performing the effect, and all others wait."""

    type = "key.taken"


class KeyHeld(KeyFact, frozen=True):
    """The effect has happened and the holder needs it. The first such event carries the receipt."""

    type = "key.held"


class KeyReleased(KeyFact, frozen=True):
    """The holder is no longer performing the effect, and does not need it."""

    type = "key.released"


class KeyUndoing(KeyFact, frozen=True):
    """The last holder is compensating the effect, and all others wait."""

    type = "key.undoing"


class KeyUndone(KeyFact, frozen=True):
    """The effect is compensated. The next run performs it anew, under a new idempotency key."""

    type = "key.undone"
