"""What an event is. Its `data` says what happened; its `payload` holds the user's values.

A payload can be erased, so replay never branches on one: whatever a decision concluded from a payload
is written in `data`.
"""

from typing import Any, ClassVar, TypeVar

from msgspec import Struct

T = TypeVar("T")
KNOWN: dict[tuple[str, int], type["Fact"]] = {}


class ImpossibleEvent(Exception):
    """An event cannot follow the state before it. The message is our own text, and quotes no value of a user's."""


class ForgedEvent(ImpossibleEvent):
    """No release could have written the event, since it would get round an approval."""


def require(value: T | None, rule: str) -> T:
    """Return the value if it is true, and otherwise refuse the event. Unlike `assert`, it survives `python -O`."""
    if not value:
        raise ImpossibleEvent(rule)
    return value


class Value(Struct, frozen=True, gc=False):
    """Immutable, and so never part of a cycle: the garbage collector need not walk the many that we make."""


class Fact(Value, frozen=True, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """The typed `data` of an event. A stored type never changes: a new shape gets a new version."""

    type: ClassVar[str]
    version: ClassVar[int] = 1

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "type" in vars(cls):
            require(KNOWN.setdefault((cls.type, cls.version), cls) is cls, "a type and version name one class")


class Reference(Value, frozen=True, forbid_unknown_fields=True):
    """A typed link. The target is a stream, `stream#seq`, or `#seq` within the same stream."""

    relation: str
    target: str


class Event(Value, frozen=True):
    data: Fact
    at: int
    actor: str
    payload: bytes | None = None
    refs: tuple[Reference, ...] = ()
