"""Parsing durations, and converting instants to and from `datetime`.

Inside Ledgerwork a duration is whole milliseconds, and an instant is microseconds since 1970 (UTC).

Text is a sum of terms, each a number and a unit. pytimeparse2 knows the words for units, and msgspec reads ISO 8601.
The terms are found and added here: pytimeparse2 refuses `30m1h`, reads `1.2.3s` as zero, and gives a month 30 days.
"""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.names import shorten

Duration = str | int | float | timedelta

_UNIT_MS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_NUMBER = r"(?:\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})"
_TERM = re.compile(rf"({_NUMBER})\s*([A-Za-z]{{1,12}}+)(?:(?:,\s+|\s+)and\s+(?=\S)|,\s+(?=\S)|\s*)")
_BARE = re.compile(_NUMBER)
_TERMS = re.compile(f"(?:{_TERM.pattern})++")
_ISO_WEEKS = re.compile(f"P({_NUMBER})W", re.I)
_ISO_CALENDAR = re.compile(r"-?P[\d.,]+[YM]", re.I)
_NO_FIXED_LENGTH = "Months and years have no fixed length, so write days or weeks, as in 90d."
# A century keeps every instant exact in the float that Postgres multiplies an interval by.
LONGEST_MS = 100 * 365 * _UNIT_MS["d"]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_ms(value: Duration, what: str, *, allow_zero: bool = False, needs_unit: bool = False) -> int:
    """Read "1h30m", "5 minutes", "PT5M", a number of seconds or a timedelta. `what` names it in errors.

    Set `needs_unit` where people think in days, so that 30 is not taken for seconds.
    """
    ms = read_ms(value, what)
    if ms is None:
        raise _refusal(value, what, 'Write it like "200ms", "1h30m", "5 minutes" or "PT5M" (units: ms, s, m, h, d, w).')
    if needs_unit and ms and is_bare(value):
        raise InvalidValue(f"{what}={value!r} needs a unit, as in 30d or 12h: a bare number could be days or seconds.")
    if not 0 <= ms <= LONGEST_MS or (ms == 0 and not allow_zero):
        least = "zero or more" if allow_zero else "more than zero"
        raise InvalidValue(f"{what}={value!r} must be {least}, and at most 100 years.")
    return math.ceil(round(ms, 6))


def is_bare(value: object) -> bool:
    """Whether it is a number with no unit."""
    if isinstance(value, str):
        return bool(_BARE.fullmatch(value.strip()))
    return isinstance(value, int | float) and not isinstance(value, bool)


def read_ms(value: object, what: str) -> float | None:
    """Milliseconds with no range check, or None if it is no duration. An ambiguous one is refused."""
    if isinstance(value, timedelta):
        return value / timedelta(milliseconds=1)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value * 1000
    if not isinstance(value, str):
        return None
    text = value.strip()
    if is_bare(text):
        return float(text) * 1000
    if not _TERMS.fullmatch(text):
        return _read_iso(text, what)
    terms = _TERM.findall(text)
    sizes = [size for _, unit in terms if (size := _UNIT_MS.get(unit.lower()) or _unit_ms(unit))]
    if len(sizes) < len(terms):
        return None
    if max(sizes) > _UNIT_MS["w"]:
        raise _refusal(value, what, _NO_FIXED_LENGTH)
    if any(unit == "M" for _, unit in terms) and not {_UNIT_MS["h"], _UNIT_MS["s"]} & {*sizes}:
        raise _refusal(value, what, "M could be minutes or months. Write m for minutes, or else days, as in 90d.")
    return sum(float(number) * size for (number, _), size in zip(terms, sizes, strict=True))


@lru_cache(maxsize=256)
def _unit_ms(word: str) -> int | None:
    from pytimeparse2 import parse  # few apps spell a unit out

    seconds = parse(f"1 {word}")
    return round(seconds * 1000) if isinstance(seconds, int | float) else None


def _read_iso(text: str, what: str) -> float | None:
    import msgspec  # the command line starts without it

    if _ISO_CALENDAR.match(text):
        raise _refusal(text, what, f"{_NO_FIXED_LENGTH} In ISO 8601, minutes come after a T, as in PT5M.")
    if weeks := _ISO_WEEKS.fullmatch(text):
        return float(weeks[1]) * _UNIT_MS["w"]
    try:
        return msgspec.convert(text.replace(",", "."), timedelta) / timedelta(milliseconds=1)
    except (msgspec.ValidationError, UnicodeError):
        return None


def _refusal(value: object, what: str, advice: str) -> InvalidValue:
    return InvalidValue(f"{what}={shorten(repr(value), 100)} is not a duration. {advice}")


def spell(ms: int) -> str:
    """The shortest text that `to_ms` reads back as `ms`."""
    unit = next(unit for unit, size in _UNIT_MS.items() if ms % size == 0) if ms else "s"
    return f"{ms // _UNIT_MS[unit]}{unit}"


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=instant)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)
