"""Compared with someone who looks at the wall every minute, around changes of every shape."""

from datetime import UTC, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest

from ledgerwork.core import cron
from ledgerwork.core.durations import from_datetime
from ledgerwork.core.times import read_time

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("America/New_York", "2026-03-08", "2026-11-01"),
    ("Europe/Berlin", "2026-03-29", "2026-10-25"),
    ("Europe/Dublin", "2026-03-29", "2026-10-25"),  # its winter is the exception
    ("America/Havana", "2026-03-08", "2026-11-01"),  # midnight is skipped, and comes twice
    ("America/Santiago", "2026-09-06", "2026-04-05"),  # the clock goes back into the day before
    ("America/Nuuk", "2026-03-29", "2026-10-25"),  # the last hour of a day is skipped
    ("Australia/Lord_Howe", "2026-10-04", "2026-04-05"),  # by half an hour
    ("Pacific/Chatham", "2026-09-27", "2026-04-05"),  # at a quarter to three
    ("Antarctica/Troll", "2026-03-29", "2026-10-25"),  # by two hours
    ("Pacific/Apia", "2011-12-30", "2011-04-02"),  # a whole day is skipped
]
TIMES = {
    "0 0 * * *": lambda wall: (wall.hour, wall.minute) == (0, 0),
    "30 23 * * *": lambda wall: (wall.hour, wall.minute) == (23, 30),
    "15,45 1-3 * * *": lambda wall: wall.hour in (1, 2, 3) and wall.minute in (15, 45),
    "0 2 * * 0": lambda wall: (wall.isoweekday(), wall.hour, wall.minute) == (7, 2, 0),
}
RHYTHMS = {
    "*/20 0-3 * * *": lambda wall: wall.hour <= 3 and wall.minute % 20 == 0,
    "45 * * * *": lambda wall: wall.minute == 45,
}


@pytest.mark.parametrize(("zone", "day"), [(zone, day) for zone, *days in CHANGES for day in days])
def test_lines_fire_when_the_wall_says(zone, day):
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=1)
    instants = [start + MINUTE * n for n in range(3 * 24 * 60)]
    walls = [instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for instant in instants]
    assert walls[-1] - walls[0] != instants[-1] - instants[0], "the clock does not change then"
    # A time of day fires when the clock first reaches or passes it.
    reached, highest = [], walls[0] - MINUTE
    for wall in walls:
        reached.append([highest + MINUTE * n for n in range(1, (wall - highest) // MINUTE + 1)])
        highest = max(highest, wall)

    for line, matches in (TIMES | RHYTHMS).items():
        shown = reached if line in TIMES else [[wall] for wall in walls]
        expected = [from_datetime(at) for at, times in zip(instants, shown, strict=True) if any(map(matches, times))]
        found = cron.fires(line, zone, from_datetime(start) - 1)
        assert [*takewhile(lambda at: at <= from_datetime(instants[-1]), found)] == expected, line
        for after in map(from_datetime, instants[::53]):
            if later := [at for at in expected if at > after]:
                assert cron.next_fire(line, zone, after) == later[0], line


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2026-03-29T02:30", "2026-03-29T03:00:00+02:00"),
        ("2026-03-29T02:59:59.5", "2026-03-29T03:00:00+02:00"),
        ("2026-03-29T03:00:01", "2026-03-29T03:00:01+02:00"),
        ("2026-10-25T02:30", "2026-10-25T02:30:00+02:00"),
    ],
)
def test_a_time_with_no_offset_is_placed_as_a_slot_is(written, meant):
    """So a preview or a backfill from a job's own time of day begins with that day's slot."""
    assert cron.local(read_time(written, "It", "Europe/Berlin"), "Europe/Berlin").isoformat() == meant
