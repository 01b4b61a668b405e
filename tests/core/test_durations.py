"""Each spelling has one meaning, and one that could have several is refused with the reason."""

import math
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledgerwork import InvalidValue, Retry
from ledgerwork.core.durations import LONGEST_MS, from_datetime, to_datetime, to_ms
from ledgerwork.core.graphs.expressions import evaluate
from ledgerwork.core.times import read_since, read_time
from ledgerwork.testing import Harness
from support.bloge import compiled, result

NOW = datetime(2026, 12, 31, 12, tzinfo=UTC)
SECONDS = {
    **dict.fromkeys(["5 minutes", "5min", "5 Mins", "PT5M", "pt5m", "300", " 300S ", "4m 60s"], 300),
    **dict.fromkeys(["2 days", "2D", "P2D", "48 hrs", "P1DT24H"], 172_800),
    **dict.fromkeys(["1h30m", "30m1h", "1H30M", "1 hour, 30 minutes", "1 hour and 30 mins", "1.5 hours"], 5400),
    **dict.fromkeys(["P2W", "2 weeks"], 1_209_600),
    **dict.fromkeys(["PT0,5S", "500 milliseconds", "500MS"], 0.5),
}


@pytest.mark.parametrize(("text", "seconds"), SECONDS.items())
def test_a_duration_reads_alike_in_python_in_a_file_and_in_a_run(app, text, seconds):
    ms = seconds * 1000
    assert to_ms(text, "it") == Retry(backoff=text).compile().delay_ms == ms
    assert result("duration(ctx.it)", {"it": text}) == seconds
    _, wait = compiled(f'graph g {{ node a : A {{}} wait w = "{text}" after a }}').nodes
    assert to_ms(evaluate(wait.timer.value, None), "it") == ms

    app.workflow(lambda flow: flow.sleep(flow.input), name="nap")
    harness = Harness(app, now="2026-12-31 12:00")
    run = harness.client.start("nap", text)
    harness.drain()
    assert run.info().wake_at == NOW + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (["1 month", "3mo", "1y", "2 years 1d", "P1M", "P1Y", "P1Y2M3DT4H"], "no fixed length"),
        (["6M", "1M 2d"], "minutes or months"),
        (["1:30", "1,5h", "1,000s", "1.2.3s", "1h 30", "1h and", "5 mice", "-5m", "PT", "", "\ud800"], "Write it like"),
        (["-PT5M", "P40000D"], "at most 100 years"),
    ],
)
def test_a_duration_with_no_one_length_is_refused(texts, said):
    for text in texts:
        with pytest.raises(InvalidValue, match=said):
            to_ms(text, "it")


SIZES = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
spaces = st.sampled_from(["", " ", "\t", "\xa0 "])
numbers = st.from_regex(r"\d{1,4}(\.\d{1,15})?|\.\d{1,15}", fullmatch=True)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.tuples(numbers, spaces, st.sampled_from([*SIZES]), spaces), min_size=1, max_size=4))
def test_a_duration_that_runs_in_flight_may_hold_keeps_its_length(terms):
    ms = sum(float(number) * SIZES[unit] for number, _, unit, _ in terms)
    if ms <= LONGEST_MS:
        assert to_ms("".join(map("".join, terms)), "it", allow_zero=True) == math.ceil(round(ms, 6))


@pytest.fixture
def machine_in_london(monkeypatch):
    """In summer, dateutil by itself would take GMT for this machine's own time."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/London")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        (
            "2026-07-01T09:00Z",
            [
                *("2026-07-01 9:00", "2026-07-01 09:00 UTC", "2026-07-01t09:00z", "2026/7/1 9am", "1 Jul 2026 9:00"),
                *("July 1st, 2026 at 9 AM", "Wed, 01 Jul 2026 09:00:00 GMT", "2026-07-01 11:00 UTC+2"),
                *("2026-07-01 3:30-0530", "2026-07-01T11:00+02:00", "2026-07-01 11:00 Europe/Berlin"),
            ],
        ),
        ("2026-01-02T00:00Z", ["2026-01-02", "2026-1-2", "2026.01.02", "20260102", "02-Jan-2026", date(2026, 1, 2)]),
        ("2026-12-29T12:00Z", ["2d", "2 days ago", "P2D", timedelta(days=2)]),
        ("2026-12-31T12:00Z", ["now", "0s"]),
    ],
)
def test_a_time_means_the_same_on_every_machine(machine_in_london, meant, spellings):
    for written in spellings:
        assert read_since(written, "since", NOW) == datetime.fromisoformat(meant), written


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (["2027", "30", 2027, 1.5, "1798761600", "1798121600000"], "bare number"),
        (["01/02/2026", "1.2.26"], "either order"),
        (["2026-12-01 09:00 EST", "2026-07-01 9:00 CET"], "abbreviation"),
        (["2026-12-01 09:00 Europe/Berln"], "Did you mean 'Europe/Berlin'"),
        (["2026-02-30", "2026-12-01 13:00 am", "2026-12-01 9:60"], "no such date or time"),
        (["2026-12-01+02:00", "2026-12-01 09.30"], "Write the time of day"),
        (["Mon, 01 Dec 2026"], "another day of the week"),
        (
            ["2026-12", "Dec 1", "1 Dec 26", "9:00", "2026-13-01", "1 mon 2026", "2026-12-01T09:00 02:00"],
            "Write it like",
        ),
        (["3 months ago"], "no fixed length"),
        ([datetime(2026, 12, 1)], "no time zone"),
        (["0001-01-01T00:00+01:00"], "between the years"),
    ],
)
def test_a_time_that_would_be_a_guess_is_refused(values, said):
    for value in values:
        with pytest.raises(InvalidValue, match=said):
            read_since(value, "since", NOW)


def test_a_deadline_names_its_zone_and_is_no_duration():
    assert to_datetime(read_time("2026-12-31 13:00 Europe/Berlin", "deadline", None)) == NOW
    for text in ("2026-12-31 12:00", "2d", "now"):
        with pytest.raises(InvalidValue, match="is not a time"):
            read_time(text, "deadline", None)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.text("0123456789-:./+ TZPMapmdhDecUTC,", max_size=24))
def test_any_text_is_read_or_refused(text):
    try:
        assert isinstance(read_time(text, "it", "Europe/Berlin", from_datetime(NOW)), int)
    except InvalidValue as error:
        assert str(error).startswith("it=")


def test_the_usual_spellings_load_neither_library():
    program = """
import sys
from ledgerwork import App, Client
from ledgerwork.core.times import read_time
read_time("1h30m", "it", "UTC", 0), read_time("2030-01-31T09:00Z", "it", None)
print({"dateutil", "pytimeparse2"} & {*sys.modules})
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"
