"""A missed slot shows until someone deals with it, and a slot has one run whatever its schedule is called."""

import pytest

from ledgerwork import InvalidValue
from ledgerwork.engine.operations.audit import audit
from ledgerwork.ops.doctor import fleet
from support.apps.reports import reporting
from support.browser import Person


def hours(slots):
    return [slot.hour for slot in slots]


def runs(calendar):
    return sorted(run.id.replace("2026-03-28T", "").removesuffix(":00Z") for run in calendar.client.runs())


def test_missed_slots_are_listed_until_a_backfill_starts_just_those(calendar):
    calendar.deploy(reporting())
    schedule = calendar.client.schedule("report")
    calendar.tick("02:30")
    schedule.pause()
    calendar.at("03:30")
    schedule.resume()
    calendar.tick("05:30")
    assert hours(schedule.missed()) == hours(each.slot for each in schedule.backfill(dry_run=True)) == [1, 4]
    assert [each.outcome for each in schedule.backfill()] == ["started", "started"]
    assert (schedule.missed(), schedule.backfill()) == ([], [])
    assert runs(calendar) == ["report@01:00", "report@02:00", "report@04:00", "report@05:00"]
    with pytest.raises(InvalidValue, match="needs a start"):
        schedule.backfill(end="2026-03-28")


def test_a_dismissed_slot_is_on_record_and_the_schedule_goes_on(calendar):
    calendar.deploy(reporting())
    schedule = calendar.client.schedule("report")
    calendar.at("02:30")
    schedule.pause()
    schedule.resume()
    assert (hours(schedule.dismiss()), schedule.dismiss(), schedule.missed()) == ([1, 2], [], [])
    assert schedule.info().next_at.hour == 3
    calendar.tick("03:00")
    schedule.backfill("2026-03-28T01:00", "2026-03-28T01:00")
    assert calendar.slots() == ["01:00 started", "02:00 dismissed", "03:00 started"]


def test_a_schedule_that_says_skip_owes_nothing(calendar):
    calendar.deploy(reporting(missed="skip"))
    calendar.tick("02:30")
    assert calendar.client.schedule("report").missed() == []


def test_a_slot_that_was_waiting_when_the_terms_changed_counts_as_missed(calendar):
    calendar.deploy(reporting(overlap="wait", missed="all"))
    calendar.tick("01:00", "02:00")
    calendar.deploy(reporting(overlap="wait", missed="all", tolerance="2m"))
    assert hours(calendar.client.schedule("report").missed()) == [2]


def test_the_doctor_the_listing_and_the_console_name_the_backfill(postgres_calendar, site, web):
    postgres_calendar.deploy(reporting())
    postgres_calendar.tick("03:30")
    check = site.engine.read(lambda session: fleet.missed_slots("missed_slots", session))
    assert (check.status, "2 of 'report'" in check.detail, "schedule backfill" in check.fix) == ("note", True, True)
    for command in (("list",), ("show", "report")):
        assert "missed 2 slots" in (said := site.cli("schedule", *command).stderr) and "backfill report" in said
    assert "2 missed" in Person(web).sign_in(web.token("vic", "viewer")).get("/schedules").text
    assert "Dismissed 2 missed slots" in site.cli("schedule", "dismiss", "report").stdout
    assert site.engine.read(lambda session: fleet.missed_slots("missed_slots", session)).status == "ok"


def test_a_renamed_schedule_fires_once_through_a_rolling_deploy_and_a_rollback(postgres_calendar, site):
    postgres_calendar.deploy(old := reporting())
    postgres_calendar.at("01:00:10")
    postgres_calendar.deploy(new := reporting(name="hourly"))
    postgres_calendar.deploy(old)
    postgres_calendar.tick("01:00:20", "02:00")
    postgres_calendar.deploy(old, take_back=True)
    postgres_calendar.deploy(new)
    postgres_calendar.tick("02:00:10", "03:00")
    assert [each.outcome for each in postgres_calendar.client.schedule("report").backfill("2026-03-28T01:00")] == [
        "exists"
    ] * 3
    assert runs(postgres_calendar) == ["hourly@02:00", "report@01:00", "report@03:00"]
    assert audit(site.engine).findings == []


def test_a_rename_from_a_clock_that_is_behind_does_not_take_a_slot_again(postgres_calendar):
    postgres_calendar.deploy(reporting())
    postgres_calendar.tick("01:00")
    postgres_calendar.at("00:59:59")
    postgres_calendar.deploy(reporting(name="hourly"))
    postgres_calendar.tick("01:00:01")
    assert runs(postgres_calendar) == ["report@01:00"]


def test_a_rename_keeps_the_pause_the_missed_slots_and_the_last_run(postgres_calendar):
    postgres_calendar.deploy(reporting(overlap="skip"))
    postgres_calendar.tick("02:30")
    postgres_calendar.client.schedule("report").pause()
    for name in ("hourly", "often"):
        postgres_calendar.deploy(reporting(name=name, overlap="skip"))
    schedule = postgres_calendar.client.schedule("often")
    assert (schedule.info().state, hours(schedule.missed())) == ("paused", [1])
    schedule.resume()
    schedule.backfill()
    postgres_calendar.tick("03:00")
    assert (postgres_calendar.slots("often"), schedule.missed()) == (["01:00 started", "03:00 overlap"], [])


def test_a_second_schedule_of_a_workflow_replaces_nothing(postgres_calendar):
    postgres_calendar.deploy(app := reporting())
    app.schedule("report", "0 * * * *", name="also")
    postgres_calendar.deploy(app)
    postgres_calendar.deploy(reporting(name="other", input="another tenant"))
    postgres_calendar.tick("01:00")
    assert runs(postgres_calendar) == ["also@01:00", "other@01:00", "report@01:00"]
