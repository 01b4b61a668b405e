"""What each task of a durable function has called, in case it is an entrant of `ctx.first`, or becomes one."""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from ledgerwork.workers.functions.calls import Call


class Entrant(Struct, eq=False):
    """Its calls also count for the entrant `around` it: that of the task which made its task, or of a race."""

    around: "Entrant | None" = None
    last: "Call | None" = None
    has_outlasted: bool = False  # a call of it had its effect although it was called off
    acts: "list[Call]" = []  # the calls that it has begun, if they may have effects

    @property
    def has_acted(self) -> bool:
        return self.last is not None and self.last.asked.may_have_effects

    def note_begun(self, *calls: "Call") -> None:
        for each in self._outwards():
            each.acts += calls

    def note_answered(self, call: "Call | None", *, has_outlasted: bool) -> None:
        for each in self._outwards():
            each.last, each.has_outlasted = call, each.has_outlasted or has_outlasted

    def adopt(self, other: "Entrant") -> None:
        other.around = self
        self.note_begun(*other.acts)
        self.note_answered(other.last or self.last, has_outlasted=False)

    def _outwards(self) -> Iterator["Entrant"]:
        each: Entrant | None = self
        while each:
            yield each
            each = each.around


# None in the function's first task, which can never be an entrant.
ENTRANT: ContextVar[Entrant | None] = ContextVar("entrant", default=None)
