"""Looking up time zones, and converting wall-clock times to instants."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from difflib import get_close_matches
from zoneinfo import ZoneInfo, available_timezones

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.names import shorten

OFFSET = re.compile(r"(?:UTC|GMT)? ?(?P<sign>[+-]) ?(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?", re.I | re.ASCII)
# Files of the zone database that mean something else on each machine.
_NOT_PLACES = ("localtime", "posixrules")
# The database has these too, but with no summer time, which is seldom what is meant.
_WINTER_ALL_YEAR = ("EST", "MST")
_ABBREVIATION = re.compile(r"[A-Z]{2,5}|[a-z]{1,3}t")
_NAME_A_PLACE = "Name a place, such as 'America/New_York' or 'Europe/Berlin', or 'UTC'."


def find_zone(name: str) -> tzinfo:
    try:
        if name in _NOT_PLACES:
            raise LookupError(name)
        return UTC if name == "UTC" else ZoneInfo(name)
    except (LookupError, ValueError, OSError, TypeError):
        raise _unknown(shorten(str(name), 100)) from None


def check_zone(name: str) -> None:
    """Check a newly chosen zone. A stored zone only has to pass `find_zone`."""
    if name in _WINTER_ALL_YEAR:
        raise abbreviation(name)
    find_zone(name)


def is_abbreviation(name: str) -> bool:
    return name.upper() not in ("UTC", "GMT") and bool(_ABBREVIATION.fullmatch(name))


def abbreviation(name: str) -> InvalidValue:
    problem = "is an abbreviation, which may mean several time zones, and does not follow summer time."
    return InvalidValue(f"{name!r} {problem} {_NAME_A_PLACE}")


def _unknown(name: str) -> InvalidValue:
    if OFFSET.fullmatch(name):
        return InvalidValue(f"{name!r} is an offset, which does not say when the clocks change. {_NAME_A_PLACE}")
    if is_abbreviation(name):
        return abbreviation(name)
    known = {zone.lower(): zone for zone in sorted({"UTC", *available_timezones()}) if zone not in _NOT_PLACES}
    known = {zone.rpartition("/")[2]: full for zone, full in known.items()} | known  # a city alone, too
    near = get_close_matches(name.lower(), known, 1, cutoff=0.75)
    hint = f"Did you mean {known[near[0]]!r}?" if near else _NAME_A_PLACE
    return InvalidValue(f"There is no time zone {name!r}. {hint}")


def instants(wall: datetime, zone: tzinfo, once: bool) -> list[datetime]:
    """When the zone's clock shows a wall time, which is given as if in UTC.

    With `once` there is exactly one: the first, or the change of the clocks if that skips it.
    """
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first <= second:
        return [first] if once else [first, second]
    if not once:
        return []
    # The wall time is skipped, and the change lies between its two readings.
    early, gap = second.replace(second=0, microsecond=0), (first - second) // timedelta(minutes=1)
    moments = [early + timedelta(minutes=count) for count in range(gap + 2)]
    return [moments[bisect_left(moments, wall, key=lambda moment: moment.astimezone(zone).replace(tzinfo=UTC))]]
