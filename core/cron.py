"""Cron lines, with the meaning that crontab gives them.

APScheduler's triggers search the calendar, but they count weekdays from Monday, want both day fields to
match, and stumble where clocks change. So each field is expanded here, the triggers only ever see a
wall clock that never changes, and the wall times that they find are placed in the zone afterwards.
"""

import calendar
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple

from ledgerwork.core.durations import from_datetime, to_datetime
from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.core.names import shorten
from ledgerwork.core.zones import check_zone, find_zone, instants

_MICROSECOND = timedelta(microseconds=1)
_LEAP_YEAR = 2000
# The rarest date, 29 February on a given weekday, comes every 28 years, or 40 across the turn of a century.
_LONGEST_GAP_YEARS = 41
_ENTRY = re.compile(r"(?:\*|(?P<first>\w{1,9})(?:-(?P<last>\w{1,9}))?)(?:/(?P<step>\d{1,9}))?", re.ASCII)
_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


class _Field(NamedTuple):
    title: str
    least: int
    most: int
    names: tuple[str, ...] = ()


_WEEKDAY = _Field("day of the week", 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))
_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    _WEEKDAY,
)


class _Schedule(NamedTuple):
    trigger: Any
    fixed_times: bool  # true for times of day, such as "30 2", and false for intervals, such as "*/15 *"


def check(line: str, zone: str) -> None:
    """Raise `InvalidValue` if the line is malformed or can never fire, or the zone is invalid."""
    _schedule(line)
    check_zone(zone)


def next_fire(line: str, zone: str, after: int) -> int:
    """The first instant later than `after` at which the line fires. Instants are microseconds since 1970.

    A time of day fires once on a day when clocks change: at its first occurrence, or at the change if
    that skips it. A line whose minute or hour begins with `*` fires whenever the clock shows a match.
    """
    schedule, place = _schedule(line), find_zone(zone)
    try:
        found = _next(schedule, place, to_datetime(after))
    except (OverflowError, ValueError):
        raise InvalidValue(f"The cron line {line!r} can be followed only between the years 1 and 9999.") from None
    if found is None:
        raise InvalidValue(f"The cron line {line!r} never fires in {zone}: the clock skips every time that it names.")
    return from_datetime(found)


def fires(line: str, zone: str, after: int) -> Iterator[int]:
    while True:
        yield (after := next_fire(line, zone, after))


def local(instant: int, zone: str) -> datetime:
    return to_datetime(instant).astimezone(find_zone(zone))


def _next(schedule: _Schedule, zone: tzinfo, after: datetime) -> datetime | None:
    local = after.astimezone(zone)
    # If the clock is about to go back, wall times that have just passed will come again.
    wall = after + (local.replace(fold=1).utcoffset() or timedelta())
    found: list[datetime] = []
    while wall := schedule.trigger.get_next_fire_time(None, wall + _MICROSECOND):
        if wall.year > after.year + _LONGEST_GAP_YEARS:
            return None
        moments = instants(wall, zone, schedule.fixed_times)
        found += [moment for moment in moments if moment > after]
        if moments and moments[0] > after:
            return min(found)
    raise OverflowError


def _schedule(line: str) -> _Schedule:
    if not isinstance(line, str):
        raise InvalidValue(f'A cron line is text, such as "0 9 * * mon-fri", not {type(line).__name__}.')
    try:
        return _translate(line.strip().lower())
    except InvalidValue as error:
        raise InvalidValue(f"The cron line {shorten(line, 100)!r} {error}") from None


@lru_cache(maxsize=1024)
def _translate(line: str) -> _Schedule:
    # Slow to import, and most apps have no cron line.
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger

    if line.startswith("@") and line not in _SHORTHANDS:
        raise InvalidValue(f"is not a known shorthand.{suggest(line[:100], _SHORTHANDS)}")
    texts = _SHORTHANDS.get(line, line).split()
    if len(texts) != len(_FIELDS):
        raise InvalidValue(f"needs five fields, not {len(texts)}: {', '.join(field.title for field in _FIELDS)}.")
    minutes, hours, days, months, weekdays = map(_expand, texts, _FIELDS)
    by_date = {"day": days}
    by_weekday = {"day_of_week": {(day - 1) % 7 for day in weekdays}}
    date_exists = any(min(days) <= calendar.monthrange(_LEAP_YEAR, month)[1] for month in months)
    if texts[2].startswith("*") or texts[4].startswith("*"):
        if not date_exists:
            raise InvalidValue(f"never fires: none of its months has a day {min(days)}.")
        alternatives = [by_date | by_weekday]
    else:
        alternatives = [by_date, by_weekday] if date_exists else [by_weekday]
    common = {"minute": minutes, "hour": hours, "month": months, "second": {0}}
    triggers = [
        CronTrigger(timezone=UTC, **{name: ",".join(map(str, values)) for name, values in (common | chosen).items()})
        for chosen in alternatives
    ]
    return _Schedule(OrTrigger(triggers), not (texts[0].startswith("*") or texts[1].startswith("*")))


def _expand(text: str, field: _Field) -> set[int]:
    values: set[int] = set()
    for entry in text.split(","):
        match = _ENTRY.fullmatch(entry)
        if not match or (step := int(match["step"] or 1)) == 0:
            raise InvalidValue(f"has {entry[:20]!r} as its {field.title}. Write *, 5, 1-5 or */2, or a list of these.")
        first = _number(match["first"], field) if match["first"] else field.least
        open_ended = match["step"] or not match["first"]
        last = _number(match["last"], field) if match["last"] else field.most if open_ended else first
        if field is _WEEKDAY and last == 0 < first:
            last = 7  # "fri-sun"
        if last < first:
            raise InvalidValue(f"has the range {entry!r}, which runs backwards. Write it as two ranges.")
        values.update(range(first, last + 1, step))
    return values


def _number(text: str, field: _Field) -> int:
    if text in field.names:
        return field.least + field.names.index(text)
    if text.isdigit() and field.least <= int(text) <= field.most:
        return int(text)
    hint = "" if text.isdigit() else suggest(text, field.names)
    raise InvalidValue(f"has {text!r} as its {field.title}, which goes from {field.least} to {field.most}.{hint}")
