"""The fleet's gauges are right, cost a bounded amount, and never pass a failure off as a zero."""

from contextlib import closing

import pytest

from ledgerwork import Limit, Retry
from ledgerwork.ops import metrics
from ledgerwork.ops.metrics import FleetCollector
from ledgerwork.projections.read import channel_metrics
from ledgerwork.store.connections.database import Database
from ledgerwork.store.connections.settings import find_address
from ledgerwork.store.diagnostics import gauges
from support import launcher
from support.fleet import Workload
from support.prometheus import get, parse, samples, served_at
from support.proxy import Proxy
from support.waiting import PATIENCE, reaches, until


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(metrics, "_TIMEOUT_SECONDS", PATIENCE)


def read(site, *more):
    with closing(FleetCollector(site.engine.database, more)) as collector:
        return samples(collector)


def test_the_gauges_show_the_queue_the_inbox_and_the_outbox(site, client, app):
    emit = app.step(lambda ctx: ctx.emit("paid", 1), name="emit")
    charge = app.step(lambda: 1 / 0, name="charge", effect="once")
    elsewhere = app.step(lambda: 1, name="elsewhere", queue='g"pu')
    app.subscriber("paid", name="mail", retry=Retry(2, "1h"))(lambda message: 1 / 0)
    for step in (emit, charge, elsewhere):
        app.workflow((lambda only: lambda flow: flow.step(only))(step), name=step.name)
    site.worker(app, queues=["default"])
    client.start_many("elsewhere", range(3))
    client.start("emit").result(PATIENCE)
    reaches(client.start("charge"), "blocked")
    until(lambda: site.sql("SELECT 1 FROM attempts WHERE role = 'delivery' AND outcome = 'failed'"))

    found = read(site)
    ages = [found.pop(key) for key in list(found) if key[0].endswith("_seconds") and key[1] != "default"]
    assert (len(ages), min(ages) > 0, found.pop(("queue_dead_rows",)) >= 0) == (3, True, True)
    assert {key: value for key, value in found.items() if value} == {
        ("database_up",): 1,
        ("log_guarded",): 1,
        ("workers",): 1,
        ("queue_depth", 'g"pu'): 3,
        ("inbox_items", "unknown_effect"): 1,
        ("unknown_effects",): 1,
        ("outbox_pending", "mail"): 1,
    }


def test_the_gauges_know_priorities_limits_and_pauses(site, client, app):
    site.migrate()
    step = app.step(lambda: None, name="limited", limit=Limit(1))
    client.start_many(app.workflow(lambda flow: flow.step(step), name="limited"), range(4))
    for priority in (-5, 0, 0, 7):
        client.start(Workload().quick, priority=priority)
    client.pause(queue="default")
    found = read(site)
    assert (found["queue_depth", "default"], found["limited_steps",]) == (4, 4)
    assert found["queue_age_seconds", "default"] > found["paused_seconds", "default"] > 0


def test_quarantined_streams_and_work_items_count_in_the_inbox(site, client):
    site.migrate()
    client.work("risky").create("Drop the table", risk="high")
    client.start(Workload().quick, id="r")
    site.forge("UPDATE events SET actor = 'x' WHERE stream = 'run/r'")
    site.cli("audit")
    found = {key[1]: value for key, value in read(site).items() if key[0] == "inbox_items"}
    assert found == {"pending_human": 1, "quarantined": 1}


def test_a_reading_touches_no_more_rows_when_the_backlog_grows(site, client, app, monkeypatch):
    monkeypatch.setattr(gauges, "MOST_COUNTED", 5)
    site.migrate()
    asking = app.workflow(lambda flow: flow.approval("May I?", role="admin"), name="asking")
    step = app.step(lambda: None, name="limited", limit=Limit(1))
    limited = app.workflow(lambda flow: flow.step(step), name="limited")

    def rows_read(session):
        counter = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class
            WHERE relnamespace = '{s}'::regnamespace"""
        session.execute(f"BEGIN; {metrics.settings()}")
        before = session.execute(counter)[0][0]
        sizes = [each.size for query in (gauges.queues, gauges.inbox) for each in query(session) if each.size]
        sizes.append(gauges.limited(session))
        return sizes, session.execute(counter)[0][0] - before

    readings = []
    for more in (20, 400):
        client.start_many(Workload().quick, range(more))
        client.start_many(asking, range(more))
        client.start_many(limited, range(more))
        site.sql("VACUUM ANALYZE queue, run_inbox, turns")
        readings.append(site.engine.read(rows_read))
    (small, few), (large, many) = readings
    assert (small, large, many <= few) == ([5, 5, 5], [5, 5, 5], True), readings


def test_scrapes_share_a_reading_and_an_outage_leaves_the_gauges_out(site, monkeypatch):
    site.migrate()
    with closing(Proxy(site.url)) as proxy:
        collector = FleetCollector(Database(find_address(proxy.url, site.schema)))
        monkeypatch.setattr(metrics, "_FRESH_SECONDS", 3600)
        first = samples(collector)
        proxy.refuse()
        assert (samples(collector), first["database_up",]) == (first, 1)
        monkeypatch.setattr(metrics, "_FRESH_SECONDS", 0)
        assert samples(collector) == {("database_up",): 0, ("failed_measures",): 1}
        proxy.heal()
        assert samples(collector)["database_up",] == 1


def test_a_measure_that_fails_takes_no_other_with_it(site):
    site.migrate()
    found = read(site, lambda session: session.execute("SELECT 1 / 0"))
    assert (found["failed_measures",], found["database_up",], found["workers",]) == (1, 1, 0)


@pytest.mark.fresh
def test_the_command_prints_or_serves_them(site):
    missing = site.cli("metrics")
    assert (missing.returncode, parse(missing.stdout)["database_up",]) == (1, 0)
    assert "Run `ledgerwork migrate`" in missing.stderr
    site.migrate()
    with (log := site.folder / "log").open("w") as output:
        options = {"env": site.environment(), "cwd": site.folder, "stdout": output, "stderr": output}
        process = launcher.Process(["metrics", "--port", "0"], **options)
    try:
        url = served_at(log)
        assert parse(get(f"{url}/metrics")[1])["database_up",] == 1
        taken = site.cli("metrics", "--port", url.rpartition(":")[2])
        assert (taken.returncode, "Choose another host or port" in taken.stderr) == (2, True)
        process.terminate()
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()


def test_no_gauge_has_a_name_or_a_label_that_prometheus_keeps_for_another_type(site, monkeypatch):
    measured = channel_metrics.Measures("slack", [0.1, 0.2, 0.3], 0, 0, None, None, [1, 2, 3], 4, 0, 0)
    monkeypatch.setattr(channel_metrics, "measures", lambda session: [measured])
    with closing(FleetCollector(site.engine.database)) as collector:
        families, found = collector.collect(), samples(collector)
    assert [each.name for each in families if each.name.endswith(("_total", "_count", "_sum", "_bucket"))] == []
    assert {label for each in families for sample in each.samples for label in sample.labels} & {
        "quantile",
        "le",
    } == set()
    assert [found["channel_acknowledge_seconds", "slack", percentile] for percentile in ("50", "99", "100")] == [
        0.1,
        0.2,
        0.3,
    ]
