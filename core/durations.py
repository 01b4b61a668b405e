"""Durations as people write them, and instants as the log keeps them.

Inside Ledgerwork a duration is whole milliseconds, and an instant is microseconds since 1970 (UTC).
"""

import math
import re
from datetime import UTC, datetime, timedelta

from ledgerwork.core.errors import InvalidValue

Duration = str | int | float | timedelta

_UNIT_MS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_NUMBER = r"(?:\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})"
_PART = re.compile(rf"({_NUMBER})\s*(ms|[wdhms])\s*")
# A century keeps every instant exact in the float that Postgres multiplies an interval by.
LONGEST_MS = 100 * 365 * _UNIT_MS["d"]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_ms(value: Duration, what: str, *, allow_zero: bool = False) -> int:
    """Read "200ms", "1h30m", a number of seconds or a timedelta. `what` names it in errors."""
    ms = _read(value)
    if ms is None:
        raise InvalidValue(
            f"{what}={value!r} is not a duration. Write a number of seconds, a timedelta, "
            'or text such as "200ms", "5s" or "1h30m" (units: ms, s, m, h, d, w).'
        )
    if not 0 <= ms <= LONGEST_MS or (ms == 0 and not allow_zero):
        least = "zero or more" if allow_zero else "more than zero"
        raise InvalidValue(f"{what}={value!r} must be {least}, and at most 100 years.")
    return math.ceil(round(ms, 6))


def _read(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value / timedelta(milliseconds=1)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value * 1000
    if not isinstance(value, str):
        return None
    text = value.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text) * 1000
    if not re.fullmatch(f"(?:{_PART.pattern})+", text):
        return None
    return sum(float(number) * _UNIT_MS[unit] for number, unit in _PART.findall(text))


def spell(ms: int) -> str:
    """The shortest text that `to_ms` reads back as `ms`."""
    unit = next(unit for unit, size in _UNIT_MS.items() if ms % size == 0) if ms else "s"
    return f"{ms // _UNIT_MS[unit]}{unit}"


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=instant)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)
