from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ledgerwork.core import cron
from ledgerwork.core.durations import to_datetime
from ledgerwork.core.errors import InvalidValue

ZONES = ["UTC", "America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago", "Asia/Kathmandu"]
every_zone = pytest.mark.parametrize("zone", ZONES)


def fires(line, zone, since, count):
    """The next local times after the local time `since`."""
    at, found = int(datetime.fromisoformat(since).replace(tzinfo=ZoneInfo(zone)).timestamp()) * 10**6, []
    for _ in range(count):
        at = cron.next_fire(line, zone, at)
        found.append(to_datetime(at).astimezone(ZoneInfo(zone)))
    return found


def spelled(line, zone, since, count):
    return [f"{moment:%d %H:%M%z}" for moment in fires(line, zone, since, count)]


@every_zone
@pytest.mark.parametrize(
    ("line", "days"),
    [
        ("0 0 * * 0", [4, 11, 18]),
        ("0 0 * * 7", [4, 11, 18]),
        ("@weekly", [4, 11, 18]),
        ("0 9 * * 1-5", [2, 5, 6, 7, 8, 9, 12]),
        ("0 9 * * FRI-Sun", [2, 3, 4, 9]),
        ("0 9 * * */3", [3, 4, 7, 10]),
        ("@daily", [2, 3, 4]),
        ("0 9 13 * fri", [2, 9, 13, 16]),
        ("0 9 */2 * fri", [9, 23]),
        ("0 9 20/5 jan *", [20, 25, 30]),
    ],
)
def test_days_mean_what_they_mean_in_a_crontab(line, days, zone):
    found = fires(line, zone, "2026-01-01T12:00", len(days))
    assert [moment.date() for moment in found] == [date(2026, 1, day) for day in days]


@every_zone
@pytest.mark.parametrize("line", ["0 0 * * *", "30 1 * * *", "30 2 * * *"])
def test_a_daily_line_fires_once_on_every_day_of_the_year(line, zone):
    found = fires(line, zone, "2025-12-31T12:00", 365)
    assert [moment.date() for moment in found] == [date(2026, 1, 1) + timedelta(days) for days in range(365)]
    assert sum(f"{moment.minute} {moment.hour} * * *" != line for moment in found) <= 1


def test_a_skipped_time_fires_at_the_change():
    assert spelled("30 2 * * *", "Europe/Berlin", "2026-03-28T12:00", 2) == ["29 03:00+0200", "30 02:30+0200"]


def test_a_repeated_time_fires_at_its_first_occurrence():
    assert spelled("30 2 * * *", "Europe/Berlin", "2026-10-24T12:00", 2) == ["25 02:30+0200", "26 02:30+0100"]
    assert spelled("30 1 * * *", "America/New_York", "2026-10-31T12:00", 2) == ["01 01:30-0400", "02 01:30-0500"]


@pytest.mark.parametrize("since", ["2026-03-29T00:00", "2026-10-25T00:00"])
def test_a_rhythm_keeps_its_pace_while_clocks_change(since):
    found = [moment.astimezone(UTC) for moment in fires("*/20 * * * *", "Europe/Berlin", since, 15)]
    assert found == [found[0] + timedelta(minutes=20 * count) for count in range(15)]


def test_the_next_fire_is_strictly_later():
    assert [cron.next_fire("* * * * *", "UTC", at) for at in (59_999_999, 60_000_000)] == [60_000_000, 120_000_000]


def test_rare_dates_are_found():
    assert fires("0 0 29 2 *", "UTC", "2096-03-01", 1)[0].date() == date(2104, 2, 29)
    assert fires("0 0 30 2 mon", "UTC", "2026-01-01", 1)[0].date() == date(2026, 2, 2)


@every_zone
def test_a_line_that_never_fires_is_refused(zone):
    with pytest.raises(InvalidValue, match="never fires"):
        cron.check("0 0 30 2 *", zone)


@pytest.mark.parametrize(
    ("line", "zone", "message"),
    [
        ("0 0 * *", "UTC", "five fields, not 4"),
        ("60 0 * * *", "UTC", "'60' as its minute"),
        ("0 0 * * monday", "UTC", "Did you mean 'mon'"),
        ("*/0 0 * * *", "UTC", "as its minute"),
        ("0 22-2 * * *", "UTC", "runs backwards"),
        ("@dayly", "UTC", "Did you mean '@daily'"),
        (5, "UTC", "is text"),
        ("@daily", "Europe/Berln", "Did you mean 'Europe/Berlin'"),
        ("@daily", "", "no time zone"),
    ],
)
def test_a_mistake_is_named(line, zone, message):
    with pytest.raises(InvalidValue, match=message):
        cron.check(line, zone)
