import random
from datetime import timedelta
from zoneinfo import ZoneInfo

from ledgerwork.core.events.streams import SCHEDULE
from ledgerwork.store import log
from support.apps.reports import reporting
from support.waiting import PATIENCE, until

TICKS = 2


def test_five_schedulers_that_restart_around_each_tick_start_one_run_for_each_slot(site, client):
    site.migrate()
    site.sql("CREATE TABLE shift AS SELECT date_trunc('minute', now()) + '1 min 1 s' - now() AS ahead")
    rng = random.Random(6)

    def spawn():
        return site.spawn(
            "support.apps.shifted_clock:app", "--poll", "50ms", "--lease", "1s", "--max-crashes", 99, wait=False
        )

    def ready():
        return all("is ready" in worker.log.read_text() for worker in workers)

    workers, schedule = [spawn() for _ in range(5)], client.schedule("tick")
    for _ in range(TICKS):
        until(ready, "five workers")
        slot = schedule.info().next_at
        # All five are made to meet at the schedule's lock. Some die waiting, and the others race when it is freed.
        with site.connect(autocommit=False) as holder:
            holder.execute(
                "SELECT pg_advisory_xact_lock(%s)", [number := log.lock_number(site.schema, SCHEDULE + "tick")]
            )
            site.sql("UPDATE shift SET ahead = %s - now() - '50 ms'::interval", slot)
            waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND objid::bigint = %s"
            until(lambda: site.sql(waiting, number % 2**32)[0][0] >= 5, "five schedulers")  # noqa: B023
            rng.shuffle(workers)
            workers[0].kill()
        workers[1].kill()
        workers[2].terminate()
        workers[:3] = [spawn() for _ in range(3)]
        until(lambda: schedule.info().last_slot >= slot if schedule.info().last_slot else False)  # noqa: B023
    until(ready, "five workers")

    slots = schedule.slots()[::-1]
    assert len(slots) >= TICKS
    assert [each.slot - slots[0].slot for each in slots] == [timedelta(minutes=n) for n in range(len(slots))]
    assert sorted(run.id for run in client.runs()) == [each.run_id for each in slots]
    site.sql("UPDATE shift SET ahead = ahead + '5 s'")
    for each in slots:
        assert client.run(each.run_id).result(PATIENCE) == each.slot.astimezone(ZoneInfo("Asia/Kathmandu")).isoformat()


def test_an_old_worker_fires_by_the_new_terms_and_a_broken_schedule_stops_no_other(site, postgres_calendar, caplog):
    old = reporting("0 0 1 1 *")
    old.schedule("report", "* * * * *", name="broken")
    postgres_calendar.deploy(old)
    postgres_calendar.deploy(reporting(input="new"))
    site.forge("UPDATE events SET actor = 'mallory' WHERE stream = 'schedule/broken'")
    postgres_calendar.at("01:00:05")
    site.worker(old, poll="50ms")
    until(lambda: postgres_calendar.slots() == ["01:00 started"] and "'broken' could not be fired" in caplog.text)
    assert site.sql("SELECT input FROM runs") == [("new",)]
