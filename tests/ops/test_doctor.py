"""Each fault makes its own check fail and no other, and the fix that is given mends it."""

from contextlib import ExitStack
from importlib import import_module

import pytest

from ledgerwork import Limit, Retry
from ledgerwork.engine.operations import schedules
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.migrations.runner import migrate
from ledgerwork.ops.doctor import examine, postgres
from ledgerwork.store import log
from ledgerwork.store.schema.revision import REVISIONS
from ledgerwork.workers.runtime.registration import register
from support.fleet import Workload
from support.waiting import PATIENCE, until


def problems(site, oldest_seconds=3600, lag_seconds=3600):
    checks = examine(lambda: site.engine.database, oldest_seconds, lag_seconds)
    return {check.name: check for check in checks if check.status == "problem"}


def command_in(check):
    return check.fix.split("`")[1]


@pytest.mark.parametrize(
    ("setting", "value", "check"),
    [
        ("fsync", "off", "fsync"),
        ("full_page_writes", "off", "full_page_writes"),
        ("synchronous_commit", "off", "synchronous_commit"),
        ("autovacuum", "off", "dead_rows"),
        ("synchronous_standby_names", "absent", "standby"),
    ],
)
def test_a_setting_that_hurts(own_site, setting, value, check):
    assert problems(own_site) == {}
    own_site.configure(setting, value)
    found = problems(own_site)
    assert (list(found), setting in found[check].fix) == ([check], True)


@pytest.fixture
def neon(own_site):
    """As Neon sets up a compute. Its library defines `neon.safekeepers`, for which a view stands in here."""
    own_site.sql(
        "CREATE SCHEMA neon; CREATE VIEW neon.pg_settings AS SELECT name, setting FROM pg_catalog.pg_settings"
        " UNION ALL SELECT 'neon.safekeepers', 'safekeeper-1:5454,safekeeper-2:5454,safekeeper-3:5454'"
    )
    own_site.configure("fsync", "off")
    own_site.configure("synchronous_standby_names", "walproposer")
    own_site.sql("SET LOCAL synchronous_commit = local; ALTER ROLE CURRENT_USER SET search_path = neon, pg_catalog")
    yield own_site
    own_site.sql("SET LOCAL synchronous_commit = local; ALTER ROLE CURRENT_USER RESET ALL; DROP SCHEMA neon CASCADE")


def test_neon_passes_without_fsync_or_a_standby_that_can_be_seen(neon):
    neon.configure("full_page_writes", "off")
    assert problems(neon) == {}


@pytest.mark.parametrize(
    ("setting", "value", "checks"),
    [
        ("synchronous_commit", "off", ["synchronous_commit", "standby"]),
        ("synchronous_commit", "local", ["standby"]),
        ("synchronous_standby_names", None, ["standby"]),
    ],
)
def test_neon_fails_when_commits_do_not_wait_for_its_safekeepers(neon, setting, value, checks):
    neon.configure(setting, value)
    found = problems(neon)
    assert (list(found), setting in found["standby"].fix) == (checks, True)


def test_an_ordinary_server_with_neons_settings_is_not_taken_for_it(own_site, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c neon.safekeepers=safekeeper-1:5454")
    own_site.configure("fsync", "off")
    own_site.configure("synchronous_standby_names", "walproposer")
    assert list(problems(own_site)) == ["fsync", "standby"]


def test_a_server_that_is_too_old(own_site, monkeypatch):
    monkeypatch.setattr(postgres, "OLDEST_POSTGRES", 99)
    assert problems(own_site)["server"].fix == "Upgrade to PostgreSQL 99 or later."


def test_a_server_that_is_nearly_out_of_connections(own_site):
    with ExitStack() as held:
        for _ in range(15):
            held.enter_context(own_site.connect())
        assert list(problems(own_site)) == ["connections"]
    until(lambda: not problems(own_site))


@pytest.mark.parametrize(("isolation", "check"), [("REPEATABLE READ", "vacuum"), ("READ COMMITTED", "transactions")])
def test_a_long_transaction(own_site, isolation, check):
    forgotten = own_site.connect()
    forgotten.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT count(*) FROM queue")
    assert problems(own_site) == {}
    found = problems(own_site, oldest_seconds=0)
    assert (list(found), f"pid {forgotten.info.backend_pid} " in found[check].detail) == ([check], True)
    own_site.sql(command_in(found[check]))
    until(lambda: not problems(own_site, oldest_seconds=0))
    forgotten.close()


def test_a_bloated_queue(own_site):
    own_site.configure("autovacuum_naptime", "1d")
    own_site.sql("ALTER TABLE queue SET (autovacuum_enabled = false)")
    with own_site.connect() as connection:
        connection.execute(
            "BEGIN; INSERT INTO queue (run_id, node, path, visit, role, queue, handler, kind, due_at)"
            " SELECT '', '', '', n, '', '', '', '', now() FROM generate_series(1, 100001) n; ROLLBACK"
        )
    for fix in ("ALTER TABLE", "VACUUM"):
        check = until(
            lambda: (found := problems(own_site).get("dead_rows")) and "100,001 dead" in found.detail and found
        )
        assert command_in(check).startswith(fix)
        own_site.sql(command_in(check))
    until(lambda: not problems(own_site))


def test_a_pending_migration(own_site):
    own_site.sql("DROP SCHEMA ledgerwork CASCADE")
    migrate(own_site.engine.database, REVISIONS[-2])
    [check] = problems(own_site).values()
    assert (f"revision {REVISIONS[-2]}" in check.detail, command_in(check)) == (True, "ledgerwork migrate")
    own_site.migrate()
    assert problems(own_site) == {}


def test_a_stalled_outbox(own_site, app):
    emit = app.step(lambda ctx: [ctx.emit("paid", n) for n in range(2)] and None, name="emit")
    app.workflow(lambda flow: flow.step(emit), name="emit")
    app.subscriber("paid", name="mail", retry=Retry(2, "1h"))(lambda message: 1 / 0)
    app.subscriber("paid", name="books")(lambda message: None)
    worker = own_site.worker(app)
    own_site.client.start("emit").result(PATIENCE)
    until(
        lambda: own_site.sql("SELECT count(*) FROM attempts WHERE role = 'delivery' AND outcome IS NOT NULL") == [(3,)]
    )
    assert problems(own_site) == {}
    [check] = problems(own_site, lag_seconds=0).values()
    assert (check.name, "to 'mail' (2, for up to" in check.detail, "books" in check.detail) == ("outbox", True, False)

    # Deliveries from before there was such a column get the same instants, which the closing audit checks.
    own_site.stop(worker)
    own_site.sql("ALTER TABLE deliveries DROP COLUMN emitted_at CASCADE")
    own_site.sql(import_module("ledgerwork.migrations.versions.r0003_monitoring")._EMITTED_AT)


def test_a_backlog_that_live_workers_do_not_get_to(own_site):
    load = Workload()
    own_site.worker(load.app, concurrency=1)
    runs = own_site.client.start_many("held", range(3))
    until(lambda: load.calls)
    [check] = problems(own_site, lag_seconds=0).values()
    assert (check.name, "'default' (2, for up to" in check.detail) == ("backlog", True)
    own_site.client.pause(queue="default")
    checks = {check.name: check.status for check in examine(lambda: own_site.engine.database, lag_seconds=0)}
    assert (checks["backlog"], checks["pauses"]) == ("ok", "note")
    own_site.client.resume(queue="default")
    load.gate.set()
    assert [run.result(PATIENCE) for run in runs] == [0, 1, 2]
    assert problems(own_site, lag_seconds=0) == {}


def test_a_concurrency_key_that_will_never_grant_a_permit(own_site, app):
    step = app.step(lambda: None, name="limited", limit=Limit(1))
    own_site.client.start(app.workflow(lambda flow: flow.step(step), name="limited"), id="r")
    assert problems(own_site) == {}
    own_site.sql("DELETE FROM line_checks; ALTER TABLE turns SET (autovacuum_enabled = false)")
    found = problems(own_site)
    assert (list(found), command_in(found["limits"])) == (["dead_rows", "limits"], "ledgerwork rebuild")
    own_site.sql(command_in(found["dead_rows"]))
    rebuild(own_site.engine)
    assert problems(own_site) == {}


def test_a_quarantine_that_nobody_has_acknowledged(own_site):
    own_site.client.start(Workload().quick, id="r")
    own_site.forge("UPDATE events SET actor = 'x' WHERE stream = 'run/r'")
    audit(own_site.engine)
    [check] = problems(own_site).values()
    assert (check.name, "run/r" in check.detail) == ("quarantines", True)
    own_site.client.acknowledge("r", "A test.")
    assert problems(own_site) == {}


@pytest.mark.parametrize(("overlap", "found"), [("allow", ["schedules"]), ("wait", [])])
def test_a_schedule_that_nobody_fires_unless_it_waits_for_its_last_run(own_site, app, monkeypatch, overlap, found):
    app.schedule(app.workflow(lambda flow: flow.wait_for("go"), name="report"), "0 * * * *", overlap=overlap)
    query = log.TRANSACTION_CONTEXT
    with monkeypatch.context() as patch:
        patch.setattr(log, "TRANSACTION_CONTEXT", query.replace("clock_timestamp()", "(now() - interval '4 hours')"))
        register(own_site.engine, app, take_back=True)
        patch.setattr(log, "TRANSACTION_CONTEXT", query.replace("clock_timestamp()", "(now() - interval '3 hours')"))
        own_site.engine.transact(lambda tx: schedules.fire(tx, name="report"))
    assert list(problems(own_site)) == found
    own_site.client.schedule("report").pause()
    assert problems(own_site) == {}


@pytest.mark.parametrize(
    "damage",
    [
        "ALTER TABLE events DISABLE TRIGGER acts_are_proved",
        "DROP TRIGGER acts_are_proved ON events",
        "CREATE OR REPLACE TRIGGER acts_are_proved AFTER INSERT ON events FOR EACH ROW WHEN (false)"
        " EXECUTE FUNCTION refuse_unproved_act()",
    ],
)
def test_the_trigger_that_proves_acts_is_off_gone_or_changed(own_site, damage):
    definition = (
        "SELECT pg_get_triggerdef(oid), tgenabled FROM pg_trigger WHERE tgrelid = 'events'::regclass ORDER BY 1"
    )
    before = own_site.sql(definition)
    own_site.sql(damage)
    found = problems(own_site)
    assert list(found) == ["acts"]
    assert ("ledgerwork_log_guarded 0" in own_site.cli("metrics").stdout) == ("REPLACE" not in damage)
    own_site.sql(command_in(found["acts"]))
    assert (problems(own_site), own_site.sql(definition)) == ({}, before)
