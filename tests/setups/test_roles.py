"""The role that `ledgerwork db-role` makes can do all of a worker's and a client's work, and cannot change history."""

import json

import psycopg
import pytest

from ledgerwork import Client, LedgerworkError
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.store.signing_keys import make_key
from setups.servers import as_role, sql
from setups.shop import APP
from support.prometheus import parse
from support.stage import Stage
from support.waiting import PATIENCE, until

ROLE = 'shop "worker" 100%'
FORBIDDEN = [
    "UPDATE ledgerwork.events SET actor = 'x'",
    "UPDATE ledgerwork.events SET payload = NULL, salt = NULL, erased_digest = ''",
    "DELETE FROM ledgerwork.events",
    "TRUNCATE ledgerwork.events",
    "ALTER TABLE ledgerwork.events DISABLE TRIGGER USER",
    "DROP TRIGGER history_only_grows ON ledgerwork.events",
    "CREATE OR REPLACE TRIGGER history_only_grows BEFORE TRUNCATE ON ledgerwork.events"
    " EXECUTE FUNCTION ledgerwork.refuse_change()",
    "CREATE OR REPLACE FUNCTION ledgerwork.refuse_change() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'",
    "DROP FUNCTION ledgerwork.refuse_change CASCADE",
    "SET session_replication_role = replica",
    "ALTER TABLE ledgerwork.events RENAME TO gone",
    "DROP SCHEMA ledgerwork CASCADE",
    "CREATE TABLE ledgerwork.mine ()",
    "UPDATE ledgerwork.alembic_version SET version_num = '0001'",
    "SET ROLE owner",
    "ALTER TABLE ledgerwork.events DISABLE TRIGGER acts_are_proved",
    "ALTER TABLE ledgerwork.events ENABLE REPLICA TRIGGER acts_are_proved",
    "DROP TRIGGER acts_are_proved ON ledgerwork.events",
    "CREATE OR REPLACE TRIGGER acts_are_proved AFTER INSERT ON ledgerwork.events FOR EACH ROW WHEN (false)"
    " EXECUTE FUNCTION ledgerwork.refuse_unproved_act()",
    "CREATE FUNCTION ledgerwork.is_proved(text) RETURNS boolean LANGUAGE sql RETURN true",
]


@pytest.fixture
def superuser(servers):
    return servers.cluster().start()[0]


@pytest.fixture
def site(servers, superuser):
    """Its tables belong to a role that is no superuser, as on a hosted server."""
    sql(superuser, "CREATE ROLE owner LOGIN CREATEROLE; GRANT CREATE ON DATABASE postgres TO owner")
    site = servers.site(as_role(superuser, "owner"))
    site.migrate()
    return site


def report(site, *arguments, url=None):
    return json.loads(site.cli(*arguments, "--json", env=site.environment(url)).stdout)


def test_the_role_does_a_fleets_work_and_cannot_switch_the_guard_off(site, superuser):
    assert [report(site, "db-role", ROLE)["created"] for _ in range(2)] == [True, False]
    url, stage = as_role(superuser, ROLE), Stage(site.folder)
    victim = site.spawn(APP, "--lease", "1s", url=url)
    with Client(url, "tester") as client:
        run = client.start("order", "held", subject="ada")
        until(stage.notes)
        victim.kill()
        stage.open("reserve")
        site.spawn(APP, "--lease", "1s", url=url)
        assert run.result(PATIENCE) == "held"
        assert client.work("task").create("Do it").standing == "valid"
        client.start("waiting").cancel()
        client.pause(workflow="limited_order")
        limited = client.start("limited_order", "x", priority=1)
        until(lambda: site.sql("SELECT 1 FROM queue WHERE paused IS NOT NULL"))
        client.resume(workflow="limited_order")
        assert limited.result(PATIENCE) == "x"
        until(lambda: not site.sql("SELECT 1 FROM queue"))
        rebuild(client._engine)
        assert audit(client._engine).findings == []
        with pytest.raises(LedgerworkError, match=r"permission denied|privilege|may not"):
            client.erase("ada")
    assert site.cli("token", "create", "ada", "--role", "viewer", env=site.environment(url)).returncode == 1

    for statement in FORBIDDEN:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match=r"permission denied|must be owner"):
            sql(url, statement)
    checks = [{c["name"]: c["status"] for c in report(site, "doctor", url=each)["checks"]} for each in (url, site.url)]
    assert [each["role"] for each in checks] == ["ok", "note"]
    assert "problem" not in checks[0].values()


@pytest.mark.parametrize("terms", [[], ["--for", "fay"], ["--vouch", "serve.key.pub"]])
def test_no_role_can_drop_change_or_replace_a_function_that_checks_proofs(site, superuser, terms):
    make_key(site.folder / "serve.key")
    report(site, "db-role", "worker", *terms)
    query = """SELECT proname, oid::regprocedure::text, pg_get_functiondef(oid) FROM pg_proc
        WHERE pronamespace = 'ledgerwork'::regnamespace AND prokind = 'f'"""
    functions = sql(superuser, query)
    assert {"refuse_unproved_act", "is_proved", "is_signed_by", "ed25519_verifies"} <= {each[0] for each in functions}
    for _, name, definition in functions:
        changes = (f"ALTER FUNCTION {name} {how}" for how in ("RENAME TO gone", "SET search_path = pg_temp"))
        for statement in (f"DROP FUNCTION {name} CASCADE", definition, *changes):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                sql(as_role(superuser, "worker"), statement)


@pytest.mark.parametrize("table", ["founder", "installation"])
def test_the_role_cannot_change_what_the_check_of_proofs_reads(site, superuser, table):
    report(site, "db-role", "worker")
    with pytest.raises(psycopg.Error):
        sql(as_role(superuser, "worker"), f"DELETE FROM ledgerwork.{table}")


def test_the_rights_cover_the_tables_of_later_migrations(site, superuser):
    report(site, "db-role", "worker")
    site.sql("CREATE TABLE later (id int)")
    assert sql(as_role(superuser, "worker"), "INSERT INTO ledgerwork.later VALUES (1) RETURNING id") == [(1,)]


def test_doctor_finds_a_right_that_is_missing_and_its_fix_gives_it_back(site, superuser):
    def check():
        checks = report(site, "doctor", url=as_role(superuser, "worker"))["checks"]
        return next((each["status"], each["detail"]) for each in checks if each["name"] == "role")

    report(site, "db-role", "worker")
    site.sql("REVOKE DELETE ON turns FROM worker; REVOKE SELECT ON channel_facts FROM worker")
    assert check() == ("problem", "This role lacks rights on channel_facts, turns.")
    report(site, "db-role", "worker")
    assert check()[0] == "ok"
    report(site, "db-role", "worker", "--read-only")
    assert check() == ("note", "This role only reads.")


def test_the_printed_statements_make_a_role_that_only_reads(site, superuser):
    report(site, "db-role", "viewer")
    script = site.cli("db-role", "viewer", "--read-only", "--sql").stdout
    sql(superuser, script)
    url = as_role(superuser, "viewer")
    assert parse(site.cli("metrics", env=site.environment(url)).stdout)["failed_measures",] == 0
    writable = """SELECT relname FROM pg_class WHERE relnamespace = 'ledgerwork'::regnamespace AND relkind IN ('r', 'v')
        AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE')"""
    assert sql(url, writable) == []


@pytest.mark.parametrize(
    ("making", "power"),
    [
        ("CREATE ROLE mighty SUPERUSER", "is a superuser"),
        ("CREATE ROLE mighty NOINHERIT IN ROLE owner", "owns the log"),
        ("CREATE ROLE mighty; GRANT SET ON PARAMETER session_replication_role TO mighty", "session_replication_role"),
    ],
)
def test_a_role_that_could_switch_the_guard_off_is_refused(site, superuser, making, power):
    sql(superuser, making)
    done = site.cli("db-role", "mighty")
    assert (done.returncode, power in done.stderr) == (1, True), done.stderr


def test_a_name_that_postgres_would_cut_or_take_for_everyone_is_refused(site):
    assert [site.cli("db-role", name).returncode for name in ("é" * 32, "public", "pg_monitor", "")] == [2] * 4
