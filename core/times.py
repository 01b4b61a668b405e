"""Parsing dates and times.

Python reads ISO 8601, and dateutil the other spellings. Left alone, dateutil would guess the order of 01/02/2030,
fill in what is missing, drop a zone that it does not know, and take UTC+2 for two hours west. So it is shown only a
whole date that has one meaning, with its time of day, and the zone is read apart.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone

from ledgerwork.core import zones
from ledgerwork.core.durations import from_datetime, is_bare, read_ms, to_datetime, to_ms
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.names import shorten

Time = str | date | timedelta

_LONGEST = 100
_BARE_NUMBER = "A bare number could be a year, days or seconds. Write a whole date, or a unit, as in 30d."
_DAY, _MONTH = r"\d\d?(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})"
_DATES = (
    r"\d{4}(?P<between>[-/.])(?:0?\d|1[0-2])(?P=between)\d\d?",
    rf"{_DAY}[ -]{_MONTH}(?:,? |-)\d{{4}}",
    rf"{_MONTH} {_DAY},? \d{{4}}",
)
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?|\d\d? ?[ap]m"
_ZONE = r"[a-z+-].*"
_SPELLINGS = [
    rf"(?:(?P<weekday>[a-z]{{3,9}}),? )?(?P<date>{each})(?:(?:t|,? | at )(?P<clock>{_CLOCK}))?(?: ?(?P<zone>{_ZONE}))?"
    for each in _DATES
]


def read_time(value: object, what: str, zone: str | None, now: int | None = None) -> int:
    """An instant from a date, a datetime or text. Given `now`, a duration is read too, as that long ago.

    A time that names no zone is when the clock of `zone` first reaches it. With no `zone`, it must name one.
    """
    try:
        if now is not None and (ms := _ago(value, what)) is not None:
            return now - ms * 1000
        moment, named = _moment(value)
        if moment.tzinfo:
            return from_datetime(moment)
        if not (place := named or zone):
            raise _NotATime("Write it with its offset or zone, as in 2030-01-31T09:00Z.")
        return from_datetime(zones.instants(moment.replace(tzinfo=UTC), zones.find_zone(place), once=True)[0])
    except _NotATime as error:
        advice = str(error)
    except InvalidValue:
        raise
    except (ValueError, OverflowError):
        advice = "There is no such date or time of day."
    if not advice:
        advice = "Write it like 2030-01-31 09:00 UTC or 2030-01-31T09:00+01:00"
        advice += "." if now is None else ", or as how long ago, like 2h."
    raise InvalidValue(f"{what}={shorten(repr(value), _LONGEST)} is not a time. {advice}")


def read_since(value: object, what: str, now: datetime) -> datetime:
    """The start of a listing's period. Text that names no zone is in UTC, as listings show their times."""
    if isinstance(value, datetime) and value.tzinfo is None:
        raise InvalidValue(f"{what} is a datetime with no time zone. Give it one, as datetime.now(UTC) does.")
    try:
        return to_datetime(read_time(value, what, "UTC", from_datetime(now)))
    except OverflowError:
        raise InvalidValue(f"{what} must lie between the years 1 and 9999.") from None


def exactly(time: datetime) -> str:
    """In UTC and to the microsecond, so that it is read back as the same instant."""
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


class _NotATime(Exception):
    """The message, if any, says why."""


def _ago(value: object, what: str) -> int | None:
    if isinstance(value, str):
        text = re.sub(r"(?i)\sago$", "", value.strip())
        if text.lower() == "now":
            return 0
        if is_bare(text) or read_ms(text, what) is None:
            return None
        return to_ms(text, what, allow_zero=True)
    return to_ms(value, what, allow_zero=True) if isinstance(value, timedelta) else None


def _moment(value: object) -> tuple[datetime, str | None]:
    """The time, and its zone's name if the text gives one."""
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime(value.year, value.month, value.day), None
    text = " ".join(value.split()) if isinstance(value, str) else ""
    # Python would take the first eight of any digits for a date, an offset after a date for its time of day, and
    # 09.30 for three tenths of a second after nine.
    if is_bare(value) and not (len(text) == len("20300131") and text.isdigit()):
        raise _NotATime(_BARE_NUMBER)
    if re.fullmatch(r"\d{4}-\d\d-\d\d(?:[+-][\d:]+|.\d\d[.,]\d+)", text):
        raise _NotATime("Write the time of day after the date and before any offset, as in 2030-01-31 09:30+01:00.")
    with suppress(ValueError):
        return datetime.fromisoformat(value.strip() if isinstance(value, str) else ""), None
    for spelling in _SPELLINGS if len(text) <= _LONGEST else ():
        if found := re.fullmatch(spelling, text, re.I | re.ASCII):
            return _in_zone(_wall_time(found), found["zone"])
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d", text):
        raise _NotATime("Its day and its month could be in either order. Begin with the year, as in 2030-01-31.")
    raise _NotATime(_BARE_NUMBER if is_bare(value) else "")


def _wall_time(found: re.Match[str]) -> datetime:
    from dateutil.parser import parse, parserinfo  # slow to import, and ISO 8601 does not need it

    words, month, weekday = parserinfo(), found.groupdict().get("month"), found["weekday"]
    if (month and not words.month(month)) or (weekday and words.weekday(weekday) is None):
        raise _NotATime
    if found["zone"] and not found["clock"] and found["zone"][0] in "+-":
        raise _NotATime
    wall: datetime = parse(f"{found['date']} {found['clock'] or '0:00'}", default=datetime.min, yearfirst=not month)
    if str(wall.year) not in found["date"]:  # it moves a year such as 0030 into this century
        raise _NotATime
    if weekday and words.weekday(weekday) != wall.weekday():
        raise _NotATime("That date is another day of the week.")
    return wall


def _in_zone(wall: datetime, zone: str | None) -> tuple[datetime, str | None]:
    if zone is None:
        return wall, None
    if zone.upper() in ("Z", "UTC", "GMT"):
        return wall.replace(tzinfo=UTC), None
    if found := zones.OFFSET.fullmatch(zone):
        offset = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
        return wall.replace(tzinfo=timezone(-offset if found["sign"] == "-" else offset)), None
    try:
        if zones.is_abbreviation(zone):
            raise zones.abbreviation(zone)
        if "/" in zone:
            zones.find_zone(zone)
            return wall, zone
    except InvalidValue as error:
        raise _NotATime(str(error)) from None
    raise _NotATime
