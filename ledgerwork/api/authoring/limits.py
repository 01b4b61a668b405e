"""`Limit`: how much of a step or a workflow the whole fleet may run."""

from dataclasses import KW_ONLY, dataclass

from ledgerwork.core.durations import Duration, to_ms
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.graphs.policy import Quota
from ledgerwork.core.names import check_name
from ledgerwork.core.size_limits import positive_int

# Claiming work takes one query for each priority in use, so priorities are classes of work and not sort keys.
MOST_PRIORITY = 1000


@dataclass(frozen=True)
class Limit:
    """At most `n` at a time, and at most `rate` starts in any period of `every` (a second), across the fleet.

    With `per`, the limit applies to each value of that input separately; "order.customer" names a nested field.
    Steps whose limits have the same `name` share one limit, and so do workflows.
    """

    n: int | None = None
    per: str | None = None
    _: KW_ONLY
    rate: int | None = None
    every: Duration | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        self.compile()

    def compile(self) -> Quota:
        if self.rate is None and (self.n is None or self.every is not None):
            raise InvalidValue("A Limit needs a number or a rate, as in Limit(5) or Limit(rate=100, every='1m').")
        per = () if self.per is None else tuple(check_name(self.per, "A limit's per=").split("."))
        if not all(per):
            raise InvalidValue(f"per={self.per!r} must name an input, as in 'customer_id' or 'order.customer'.")
        return Quota(
            most=None if self.n is None else positive_int(self.n, "a limit"),
            per=per,
            rate=None if self.rate is None else positive_int(self.rate, "a rate"),
            every_ms=0 if self.rate is None else to_ms("1s" if self.every is None else self.every, "every"),
            name=None if self.name is None else check_name(self.name, "A limit's name"),
        )


def compile_limit(limit: object) -> Quota | None:
    if limit is not None and not isinstance(limit, Limit):
        raise InvalidValue(f"limit={limit!r} must be a Limit, such as Limit(5, per='customer_id').")
    return limit.compile() if limit else None


def check_priority(priority: object) -> int:
    if isinstance(priority, bool) or not isinstance(priority, int) or abs(priority) > MOST_PRIORITY:
        raise InvalidValue(
            f"Give priority as a whole number from {-MOST_PRIORITY} to {MOST_PRIORITY}, not {priority!r}. "
            "Higher goes first."
        )
    return priority
