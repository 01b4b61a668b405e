"""What each task of a durable function has called, in case it is an entrant of `ctx.first`, or becomes one."""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from msgspec import Struct

C = TypeVar("C")  # a call


class Entrant(Struct, Generic[C], eq=False):
    """Its calls also count for the entrant `around` it: that of the task which made its task, or of a race."""

    around: "Entrant[C] | None" = None
    last: C | None = None
    has_outlasted: bool = False  # a call of it had its effect although it was called off
    acts: list[C] = []  # the calls that it has begun, if they may have effects

    def note_begun(self, *calls: C) -> None:
        for each in self._outwards():
            each.acts += calls

    def note_answered(self, call: C | None, *, has_outlasted: bool) -> None:
        for each in self._outwards():
            each.last, each.has_outlasted = call, each.has_outlasted or has_outlasted

    def adopt(self, other: "Entrant[C]") -> None:
        other.around = self
        self.note_begun(*other.acts)
        self.note_answered(other.last or self.last, has_outlasted=False)

    def _outwards(self) -> Iterator["Entrant[C]"]:
        each: Entrant[C] | None = self
        while each:
            yield each
            each = each.around


# None in the function's first task, which can never be an entrant.
ENTRANT: ContextVar[Entrant[Any] | None] = ContextVar("entrant", default=None)
