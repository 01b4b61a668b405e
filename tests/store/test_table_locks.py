"""No command stalls the fleet behind an open transaction. One that needs a table to itself says who has it."""

import math
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledgerwork import DatabaseUnavailable
from ledgerwork.migrations.runner import migrate
from ledgerwork.store.schema import revision, table_locks
from ledgerwork.store.schema.revision import REVISIONS
from support.fleet import Workload
from support.waiting import PATIENCE, until

BEFORE_FORKS = "0008"  # the next revision alters run_states, and only reads the log


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(table_locks, "_FIRST_PAUSE_SECONDS", 0.05)


@pytest.fixture
def outdated(site):
    migrate(site.engine.database, BEFORE_FORKS)
    yield site
    site.migrate()


def reading(site, relation):
    reader = site.connect(autocommit=False)
    reader.execute(f"SET application_name = report; SELECT 'Wilhelmina' FROM {relation}")
    return reader


def waiting_for(site, relation):
    query = "SELECT pid FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
    return until(lambda: site.sql(query, relation), "a wait for the lock")[0][0]


def change(site, work, deadline=math.inf):
    database = site.engine.database
    with database.session() as session:
        session.execute("BEGIN")
        table_locks.change_tables(database, session, lambda: work(session), deadline)
        session.commit()


@pytest.mark.fresh
def test_migrations_let_others_through_while_a_reader_is_open_and_one_does_the_work_once_it_ends(outdated):
    with ThreadPoolExecutor() as threads, reading(outdated, "run_states") as reader:
        migrations = [threads.submit(migrate, outdated.engine.database, wait_seconds=600) for _ in range(2)]
        for _ in range(2):
            waiting_for(outdated, "run_states")
            outdated.sql(f"SET LOCAL lock_timeout = '{PATIENCE}s'; DELETE FROM run_states WHERE false")
        assert not any(migration.done() for migration in migrations)
        reader.rollback()
        assert sorted(migration.result(PATIENCE) for migration in migrations) == [BEFORE_FORKS, REVISIONS[-1]]


@pytest.mark.fresh
def test_migrate_gives_up_with_nothing_changed_and_names_only_who_is_in_its_way(outdated):
    with reading(outdated, "events"), reading(outdated, "effects") as reader:
        done, pid = outdated.cli("migrate", "--wait", "0s"), reader.info.backend_pid
    assert (done.returncode, re.findall(r"pid (\d+)", done.stderr)) == (1, [str(pid)]), done.stderr
    assert re.search(
        r"\.effects is locked by pid \d+ \(\w+, report, idle in transaction, open for \d+ s\)", done.stderr
    )
    assert (f"pg_terminate_backend({pid})" in done.stderr, "Wilhelmina" in done.stderr) == (True, False)
    assert outdated.engine.database.read(revision.revision) == BEFORE_FORKS
    assert (
        outdated.sql("SELECT 1 FROM pg_attribute WHERE attrelid = 'run_states'::regclass AND attname = 'fork_of'") == []
    )


@pytest.mark.fresh
def test_a_migration_that_someone_cancels_is_not_tried_again(outdated, monkeypatch):
    monkeypatch.setattr(table_locks, "_WAIT_MS", 600_000)
    with ThreadPoolExecutor() as threads, reading(outdated, "run_states"):
        migration = threads.submit(migrate, outdated.engine.database)
        outdated.sql("SELECT pg_cancel_backend(%s)", waiting_for(outdated, "run_states"))
        with pytest.raises(DatabaseUnavailable, match="user request"):
            migration.result(PATIENCE)


def test_renewing_the_installation_names_its_reader_too(site):
    before = site.sql("SELECT id FROM installation")
    with reading(site, "installation") as reader:
        done = site.cli("installation", "--renew", "--wait", "0s")
        assert f"installation is locked by pid {reader.info.backend_pid} " in done.stderr
    assert (done.returncode, site.sql("SELECT id FROM installation")) == (1, before)


def test_no_other_command_waits_for_those_who_read_or_write(own_site):
    load = Workload()
    worker = own_site.worker(load.app)
    own_site.client.start(load.quick, 1).result(PATIENCE)
    own_site.stop(worker)
    names = own_site.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = current_schema")
    commands = ["migrate", "rebuild", "audit", "restored", "db-role unhindered", "prune --older-than 0s --yes"]
    with own_site.connect(autocommit=False) as writer:
        writer.execute(f"LOCK {', '.join(name for (name,) in names)} IN ROW EXCLUSIVE MODE")
        for command in commands:
            done = own_site.cli(*command.split())
            assert done.returncode == 0, done.stderr
    assert own_site.sql("SELECT count(erased_at) FROM runs") == [(1,)]
    own_site.sql("DROP OWNED BY unhindered; DROP ROLE unhindered")


def test_a_change_waits_long_enough_for_autovacuum_to_give_way(own_site):
    own_site.sql(
        "CREATE TABLE slow WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1, fillfactor = 10)"
        " AS SELECT generate_series(1, 50000) n"
    )
    own_site.sql("DELETE FROM slow; SELECT pg_stat_force_next_flush()")
    own_site.configure("autovacuum_naptime", "1s")
    until(lambda: own_site.sql("SELECT 1 FROM pg_stat_progress_vacuum WHERE relid = 'slow'::regclass"), "autovacuum")
    change(own_site, lambda session: session.execute("DROP TABLE {s}.slow"), time.monotonic() + PATIENCE)
    assert own_site.sql("SELECT to_regclass('slow')") == [(None,)]


def test_a_change_whose_process_freezes_loses_its_locks(site, monkeypatch):
    def freeze(session):
        session.execute("LOCK {s}.run_states")
        site.sql(f"SET LOCAL lock_timeout = '{PATIENCE}s'; SELECT FROM run_states")

    monkeypatch.setattr(table_locks, "_IDLE_MS", 200)
    with pytest.raises(DatabaseUnavailable, match="was lost"):
        change(site, freeze)
