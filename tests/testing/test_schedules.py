from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from ledgerwork import InvalidInput, InvalidValue, ResultTimeout
from ledgerwork.testing import Harness
from support.pages import python_blocks


@pytest.fixture
def seen(app):
    """The slots that steps have been given. The workflow `nightly` has one step, and a child with another."""
    seen = []

    @app.step
    def note(ctx):
        seen.append((ctx.schedule, ctx.slot and ctx.slot.isoformat()))

    child = app.workflow(lambda flow: flow.step(note), name="child")
    app.workflow(lambda flow: flow.call(child).after(flow.step(note)), name="nightly")
    return seen


def test_advancing_fires_each_slot_on_time_and_children_and_forks_know_it(app, seen):
    app.schedule("nightly", "30 2 * * *", ZoneInfo("Europe/Berlin"), missed="skip")
    harness = Harness(app, now=datetime(2026, 3, 28, tzinfo=UTC))
    harness.advance("3d")
    times = ["2026-03-28T02:30:00+01:00", "2026-03-29T03:00:00+02:00", "2026-03-30T02:30:00+02:00"]
    assert seen == [("nightly", time) for time in times for _ in "ab"]
    seen.clear()
    harness.client.run("nightly@2026-03-28T01:30:00Z").fork("note").result()
    harness.client.start("child").result()
    assert seen == [("nightly", times[0])] * 2 + [(None, None)]
    harness.audit()


def test_an_outage_misses_slots(app, seen):
    app.schedule("child", "@hourly")
    harness = Harness(app, now=datetime(2026, 1, 1, tzinfo=UTC))
    harness.outage("3h30m")
    harness.drain()
    assert seen == [("child", "2026-01-01T03:00:00+00:00")]


def test_runs_that_outlast_their_period_follow_one_another(app):
    app.schedule(app.workflow(lambda flow: flow.sleep("90m"), name="slow"), "@hourly", overlap="wait", missed="all")
    harness = Harness(app, now=datetime(2026, 1, 1, tzinfo=UTC))
    harness.advance("4h")
    assert [f"{run.created_at:%H:%M}" for run in harness.client.runs()] == ["04:00", "02:30", "01:00"]


def test_a_result_waits_through_slots_and_does_not_wait_for_ever(app):
    app.schedule(app.workflow(lambda flow: flow.sleep("150m"), name="slow"), "@hourly")
    app.workflow(lambda flow: flow.wait_for("never"), name="stuck")
    client = Harness(app, now=datetime(2026, 1, 1, tzinfo=UTC)).client
    client.start("slow").result()
    assert len(client.schedule("slow").slots()) == 2
    with pytest.raises(ResultTimeout):
        client.start("stuck").result()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "0 0 30 2 *"}, "never fires"),
        ({"cron": "*/10 2 8-14 3 */7", "timezone": "America/New_York"}, "never fires in America/New_York"),
        ({"cron": "0 9 * *"}, "five fields"),
        ({"timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"timezone": "localtime"}, "no time zone"),
        ({"timezone": None}, "no time zone"),
        ({"timezone": "berlin"}, "Did you mean 'Europe/Berlin'"),
        ({"timezone": "PST"}, "'PST' is an abbreviation"),
        ({"timezone": "EST"}, "'EST' is an abbreviation"),
        ({"timezone": "+02:00"}, "is an offset"),
        ({"timezone": "UTC+2"}, "is an offset"),
        ({"name": ".."}, "HTTP clients"),
        ({"missed": "lastest"}, "Did you mean 'latest'"),
        ({"overlap": True}, "overlap=True is not known"),
        ({"tolerance": "10ms"}, "at least a second"),
        ({"mised": "all"}, "Did you mean 'missed'"),
        ({"name": "a/b"}, "no slash"),
        ({"name": "child"}, "has a schedule 'child' already"),
        ({"input": object()}, "input"),
        ({"workflow": "nighty"}, "Did you mean 'nightly'"),
    ],
)
def test_a_mistake_is_refused_where_it_is_declared(app, seen, options, message):
    app.schedule("child", "@daily")
    with pytest.raises(InvalidValue, match=message):
        app.schedule(**{"workflow": "nightly", "cron": "@daily"} | options)
    assert [*app.schedules] == ["child"]


def test_an_input_that_no_run_could_take_is_refused_before_anything_is_registered(app):
    class Region(BaseModel):
        region: str

    app.schedule(app.workflow(lambda flow: flow.input["region"], name="sum", input=Region), "@daily")
    with pytest.raises(InvalidInput, match=r"The schedule 'sum' could start no run.*'region' is a required"):
        Harness(app)


def test_the_page_about_schedules_runs_as_it_is_written():
    names = {}
    exec("\n".join(python_blocks("reference/schedules.md")), names)
    assert len(names["harness"].client.runs()) == 2
