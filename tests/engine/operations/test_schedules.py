from datetime import UTC, datetime, timedelta

import pytest

from ledgerwork import InvalidValue, NotFound, Refused
from support.apps.reports import reporting

HOUR = "report@2026-03-28T0{}:00:00Z".format


def started(calendar):
    return sorted(run.id for run in calendar.client.runs())


def test_a_slot_gets_one_run_and_none_before_its_time(calendar):
    calendar.deploy(reporting(timezone="Asia/Tokyo"))
    calendar.tick("00:59:59.999999")
    assert started(calendar) == []
    calendar.tick("01:00", "01:00", "01:30", "02:00:01")
    assert started(calendar) == [HOUR(1), HOUR(2)]
    assert calendar.client.run(HOUR(1)).history()[0].payload == {"slot": "2026-03-28T10:00:00+09:00"}
    hour = lambda number: datetime(2026, 3, 28, number, tzinfo=UTC)  # noqa: E731
    assert calendar.client.schedule("report").info().to_dict() == {
        **{"name": "report", "workflow": "report", "cron": "0 * * * *", "timezone": "Asia/Tokyo", "input": None},
        **{"missed": "latest", "overlap": "allow", "tolerance": timedelta(minutes=1), "state": "active"},
        **{"next_at": hour(3), "last_slot": hour(2), "last_run_id": HOUR(2)},
        **{"changed_at": hour(0) + timedelta(seconds=30), "changed_by": "tester"},
    }


@pytest.mark.parametrize(
    ("missed", "back_at", "outcomes"),
    [
        ("latest", "03:20", "missed missed started"),
        ("all", "03:20", "started started started"),
        ("skip", "03:01:01", "missed missed missed"),
        ("skip", "03:01", "missed missed started"),
    ],
)
def test_missed_slots_follow_the_policy_and_are_on_record(calendar, missed, back_at, outcomes):
    calendar.deploy(reporting(missed=missed))
    calendar.tick(back_at, "04:00")
    assert calendar.slots() == [f"0{n}:00 {what}" for n, what in enumerate([*outcomes.split(), "started"], 1)]
    assert len(started(calendar)) == outcomes.count("started") + 1


def test_an_outage_longer_than_one_transaction_still_starts_only_the_latest(calendar):
    calendar.deploy(reporting("* * * * *", tolerance="5s"))
    calendar.tick("02:00:30")
    assert len(calendar.slots()) == 120
    assert started(calendar) == [HOUR(2)]


@pytest.mark.parametrize(
    ("options", "outcomes", "first"),
    [
        ({"overlap": "allow"}, "started started started", "waiting"),
        ({"overlap": "skip"}, "started overlap overlap", "waiting"),
        ({"overlap": "replace"}, "started started started", "cancelled"),
    ],
)
def test_overlap_follows_the_policy(calendar, options, outcomes, first):
    calendar.deploy(reporting(**options))
    calendar.tick("01:00", "02:00", "03:00")
    assert [slot.split()[1] for slot in calendar.slots()] == outcomes.split()
    assert calendar.client.run(HOUR(1)).status() == first
    calendar.client.run(HOUR(1)).cancel()
    calendar.tick("04:00")
    assert calendar.slots()[-1] == "04:00 started"


@pytest.mark.parametrize(
    ("missed", "then"), [("all", ["02:00 started"]), ("latest", ["02:00 missed", "03:00 started"])]
)
def test_a_waiting_slot_starts_when_the_last_run_has_ended(calendar, missed, then):
    calendar.deploy(reporting(overlap="wait", missed=missed))
    calendar.tick("01:00", "02:00", "03:00")
    assert started(calendar) == [HOUR(1)]
    calendar.client.run(HOUR(1)).signal("done")
    calendar.tick("03:10")
    assert calendar.slots()[1:] == then


def test_a_slot_whose_id_is_taken_is_skipped_and_the_schedule_goes_on(calendar):
    calendar.deploy(reporting())
    calendar.client.start("report", "mine", id=HOUR(1))
    calendar.tick("01:00", "02:00")
    assert calendar.slots() == ["01:00 id_taken", "02:00 started"]


def test_a_pause_starts_nothing_and_a_backfill_makes_up_for_it_once(calendar):
    calendar.deploy(reporting(missed="all"))
    schedule = calendar.client.schedule("report")
    calendar.tick("01:00")
    calendar.at("02:10")
    assert (schedule.pause().state, schedule.pause().next_at) == ("paused", None)
    calendar.tick("03:00", "04:30")
    assert schedule.resume().next_at.hour == 5
    calendar.tick("04:31")
    assert calendar.slots() == ["01:00 started", "02:00 paused"]

    planned = schedule.backfill("2026-03-28T01:00", "2030-01-01", dry_run=True)
    assert [each.outcome for each in planned] == ["exists", "started", "started", "started"]
    assert started(calendar) == [HOUR(1)]
    assert schedule.backfill("2026-03-28T01:00") == planned
    assert {each.outcome for each in schedule.backfill("2026-03-28T01:00")} == {"exists"}
    assert [slot.backfill for slot in schedule.slots()] == [True, True, True, False]
    assert (schedule.info().next_at.hour, schedule.info().last_run_id) == (5, HOUR(1))
    calendar.tick("05:00")
    assert started(calendar) == [*map(HOUR, range(1, 6))]


def test_a_backfill_leaves_the_slots_that_the_schedule_has_yet_to_come_to(calendar):
    calendar.deploy(reporting(missed="all"))
    calendar.at("02:30")
    results = calendar.client.schedule("report").backfill("2026-03-28")
    assert [each.outcome for each in results] == ["started", "pending", "pending"]
    calendar.tick("02:31")
    assert started(calendar) == [HOUR(0), HOUR(1), HOUR(2)]


def test_wrong_requests_are_refused_and_start_nothing(calendar, monkeypatch):
    monkeypatch.setattr("ledgerwork.engine.operations.backfill.MOST_SLOTS", 24)
    calendar.deploy(reporting())
    schedule = calendar.client.schedule("report")
    for times, message in {
        ("yesterday",): "is not a time",
        ("2027-01-01",): "in the future",
        ("2026-02-02", "2026-02-01"): "after the end",
        ("2026-01-01",): "at most 24 slots. End this one at 2026-01-01T23:00",
    }.items():
        with pytest.raises(InvalidValue, match=message):
            schedule.backfill(*times)
    with pytest.raises(NotFound, match="Did you mean 'report'"):
        calendar.client.schedule("reprot").pause()
    schedule.remove()
    with pytest.raises(Refused, match="has been removed"):
        schedule.resume()
    assert started(calendar) == []
