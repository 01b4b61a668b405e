import pytest

from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.projections.write.rows import PARTS
from support.apps.reports import reporting


def test_new_terms_hold_from_now_and_the_old_ones_decide_their_own_slots(calendar):
    calendar.deploy(reporting(input="old"))
    calendar.at("01:05")
    calendar.deploy(reporting("*/20 * * * *", input="new"))
    calendar.tick("01:06", "01:20")
    assert calendar.slots() == ["01:00 started", "01:20 started"]
    runs = sorted(run.id for run in calendar.client.runs())
    assert [calendar.client.run(run).history()[0].payload for run in runs] == ["old", "new"]


def test_a_change_from_a_clock_that_is_behind_does_not_take_a_slot_again(calendar):
    calendar.deploy(reporting("0 1 * * *"))
    calendar.tick("01:00")
    calendar.at("00:59:59")
    calendar.deploy(reporting())
    assert calendar.client.schedule("report").info().next_at.hour == 2
    calendar.tick("01:00:01", "02:00")
    assert calendar.slots() == ["01:00 started", "02:00 started"]


def test_an_old_worker_that_restarts_takes_nothing_back_and_register_does(calendar, caplog):
    old, schedule = reporting(), calendar.client.schedule("report")
    calendar.deploy(old)
    calendar.deploy(reporting("30 * * * *"))
    calendar.deploy(old)
    calendar.deploy(reporting(None))
    assert (schedule.info().cron, schedule.info().state) == ("30 * * * *", "active")
    assert "has been changed, and stays so" in caplog.text
    calendar.deploy(old, take_back=True)
    assert schedule.info().cron == "0 * * * *"


def test_a_pause_outlasts_a_deploy(calendar):
    calendar.deploy(reporting())
    calendar.client.schedule("report").pause()
    calendar.deploy(reporting("30 * * * *"), take_back=True)
    calendar.tick("01:30")
    assert (calendar.client.schedule("report").info().state, calendar.slots()) == ("paused", [])


def test_a_removed_schedule_stays_removed_until_it_is_registered(calendar):
    calendar.deploy(app := reporting(missed="all"))
    calendar.at("01:30")
    calendar.client.schedule("report").remove()
    calendar.deploy(app)
    calendar.tick("02:00", "03:30")
    calendar.deploy(app, take_back=True)
    calendar.tick("04:00")
    assert calendar.slots() == ["01:00 removed", "04:00 started"]


def test_register_removes_the_schedules_that_its_workflows_no_longer_have(postgres_calendar, app):
    app.workflow(lambda flow: flow.sleep(1), name="other")
    app.schedule("other", "@daily")
    for each in (app, reporting()):
        postgres_calendar.deploy(each)
    postgres_calendar.deploy(reporting(name="report2"), take_back=True)
    states = {each.name: each.state for each in postgres_calendar.client.schedules()}
    assert states == {"other": "active", "report": "removed", "report2": "active"}


def test_emptied_tables_lose_no_schedule_and_repeat_no_slot(site, postgres_calendar):
    postgres_calendar.deploy(reporting(overlap="skip"))
    postgres_calendar.tick("01:00")
    before = site.sql("SELECT * FROM schedules"), site.sql("SELECT * FROM schedule_slots")
    site.sql(f"TRUNCATE run_states, {', '.join(part.table for part in PARTS)}")
    assert (site.sql("SELECT * FROM schedules"), site.sql("SELECT * FROM schedule_slots")) == before
    postgres_calendar.tick("01:00:10", "02:00")
    rebuild(site.engine)
    assert postgres_calendar.slots() == ["01:00 started", "02:00 overlap"]


@pytest.mark.parametrize("stream", ["schedule/report", "slot/report/2026-03-28T01:00:00Z"])
def test_the_audit_finds_a_forged_schedule_or_slot(site, postgres_calendar, stream):
    postgres_calendar.deploy(reporting())
    postgres_calendar.tick("01:00")
    site.forge("UPDATE events SET actor = 'mallory' WHERE stream = %s", stream)
    assert [(finding.kind, finding.stream) for finding in audit(site.engine).findings] == [("broken", stream)]
    if stream.startswith("slot/"):
        postgres_calendar.tick("02:00")
        assert postgres_calendar.slots() == ["01:00 started", "02:00 started"]
