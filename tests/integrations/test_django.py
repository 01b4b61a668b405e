"""The Django integration, in real `manage.py` processes. The tests share one project, and mostly one worker."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import django
import pytest
from psycopg.conninfo import make_conninfo

from ledgerwork import NotFound, RunFailed
from ledgerwork.store.signing_keys import KEY_VARIABLE, make_key
from support import processes
from support.databases import site_in_own_database
from support.logins import Logins
from support.served import proofs_of
from support.site import TESTS
from support.stage import Stage
from support.waiting import PATIENCE, until

APP = "depot.workflows:app"
NEEDS_POOL = pytest.mark.skipif(django.VERSION < (5, 1), reason="this Django has no pool")
MIGRATE = """
from django.core.management import call_command
for alias in ("default", "other", "lite"):
    call_command("migrate", database=alias, run_syncdb=True)
"""


class Project:
    def __init__(self, site, other):
        self.site, self.other, self.client, self.stage = site, other, site.client, Stage(site.folder)
        env = os.environ | {"DEPOT_URL": site.url, "DEPOT_OTHER_URL": other.url, "PYTHONPATH": str(TESTS)}
        self.manage = partial(processes.run, site, env, "manage.py")
        self.running = partial(processes.running, site, env, "manage.py", "ledgerwork")

    def result(self, workflow, **input):
        return self.client.start(workflow, input).result(PATIENCE)

    def taken(self, name, using="default"):
        if using == "lite":
            with closing(sqlite3.connect(self.site.folder / "lite.db")) as lite:
                rows = lite.execute("SELECT taken FROM depot_item WHERE name = ?", [name]).fetchall()
        else:
            site = self.other if using == "other" else self.site
            rows = site.sql("SELECT taken FROM public.depot_item WHERE name = %s", name)
        return rows[0][0] if rows else None

    def backends(self, alias, column="state"):
        where = "datname = current_database() AND application_name = %s"
        return [each for (each,) in self.site.sql(f"SELECT {column} FROM pg_stat_activity WHERE {where}", alias)]


@pytest.fixture(scope="module")
def project(server_url, tmp_path_factory):
    folder = shutil.copytree(TESTS / "support/django_project", tmp_path_factory.mktemp("django") / "project")
    with site_in_own_database(server_url, folder) as site, site_in_own_database(server_url, folder) as other:
        other.audited = False
        project = Project(site, other)
        project.manage("shell", "-c", MIGRATE)
        assert site.client.runs() == [], "`migrate` has made our tables"
        with project.running("worker", APP, "--queue", "default") as project.worker:
            project.worker.says("is ready")
            yield project


@pytest.mark.parametrize("using", ["brief", "kept", pytest.param("pooled", marks=NEEDS_POOL)])
def test_no_kind_of_step_keeps_a_connection_and_a_cut_one_fails_no_later_run(project, using):
    for _ in range(2):
        assert (project.result("read_async", using=using), project.result("read_sync", using=using)) == (0, 0)
        until(lambda: project.backends(f"depot {using}") == (["idle"] * 2 if using == "pooled" else []))
        assert all(project.backends(f"depot {using}", f"pg_terminate_backend(pid, {PATIENCE * 1000})"))


@pytest.mark.parametrize("how", ["well", "nested", "cut"])
def test_a_transactional_step_commits_once(project, how):
    assert (project.result("attempt", name=how, how=how), project.taken(how)) == ("done", 1)


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("raise", "out of luck"),
        ("caught", "an `atomic` block of its own"),
        ("set_rollback", "do not call set_rollback"),
        ("commit", "forbidden when an 'atomic' block is active"),
        ("commit_in_sql", "must not commit"),
        ("model", "depot.models.Item, which cannot be stored"),
    ],
)
def test_a_transactional_step_that_fails_keeps_nothing_and_says_why(project, how, said):
    with pytest.raises(RunFailed, match=said):
        project.result("attempt", name=how, how=how)
    assert project.taken(how) is None


def test_select_for_update_loses_no_update_among_runs(project):
    runs = project.client.start_many("take_from", [{"name": "contended", "using": "default"}] * 6)
    assert sorted(run.result(PATIENCE) for run in runs) == [1, 2, 3, 4, 5, 6]


def test_a_hook_that_raises_after_the_commit_is_logged_and_the_step_has_succeeded(project):
    assert (project.result("attempt", name="hook", how="hook"), project.taken("hook")) == ("done", 1)
    assert project.stage.notes().count("hook of hook") == 1
    project.worker.says("(?s)An on_commit hook has failed.*ZeroDivisionError")


def test_a_start_in_a_transactional_step_commits_or_rolls_back_with_it(project):
    project.result("attempt", name="starter", how="start")
    project.client.run("from-starter")
    with pytest.raises(RunFailed, match="changed_my_mind"):
        project.result("attempt", name="quitter", how="start_and_raise")
    with pytest.raises(NotFound):
        project.client.run("from-quitter")


@pytest.mark.parametrize("using", ["default", "other", "lite"])
def test_a_step_and_its_compensator_commit_in_the_database_of_their_alias(project, using):
    assert (project.result("take_from", name="kept", using=using), project.taken("kept", using)) == (1, 1)
    with pytest.raises(RunFailed):
        project.result("take_from", name="undone", using=using, then_fail=True)
    assert project.taken("undone", using) == 0


def test_a_worker_killed_just_before_or_after_the_commit_takes_once_and_two_processes_take_over(project):
    with project.running("worker", APP, "--queue", "risky") as victim:
        runs = project.client.start_many("risky", [{"name": "before"}, {"name": "after"}])
        until(lambda: {"before", "after"} <= {*project.stage.notes()})
        victim.kill()
    assert (project.taken("before"), project.taken("after")) == (None, 1)
    project.stage.open("killed")
    project.site.sql("UPDATE queue SET due_at = now() WHERE queue = 'risky'")  # in place of waiting out the lease
    with project.running("worker", APP, "--queue", "risky", "--processes", "2") as pool:
        assert [run.result(PATIENCE) for run in runs] == [1, 1]
        pool.says("(?s)is ready.*is ready")
    assert (project.taken("before"), project.taken("after"), pool.returncode) == (1, 1, 0)


def test_a_command_uses_djangos_database_and_takes_djangos_options(project):
    run = project.client.start("echo")
    printed = project.manage("ledgerwork", "runs", "--settings", "depot.settings", "--json")
    assert run.id in [each["id"] for each in json.loads(printed)]


def test_get_client_vouches_for_a_user_with_the_projects_role_and_key(project):
    site, code = (
        project.site,
        "from ledgerwork.integrations.django import get_client; get_client('tester').grant('a', 'b')",
    )
    with Logins(site) as logins:
        role = logins.role(vouches_with=make_key(site.folder / "web.key"))
        url = make_conninfo(site.url, user=role, password=role)
        env = os.environ | {"DEPOT_URL": url, "DEPOT_OTHER_URL": site.url, "PYTHONPATH": str(TESTS)}
        processes.run(site, env | {KEY_VARIABLE: "web.key"}, "manage.py", "shell", "-c", code)
        assert proofs_of(site, "tester")[-1][1:] == (f"server/{role}", "application")


def test_a_projects_own_tests_pass_and_their_databases_are_dropped(project):
    printed = project.manage("test", "--noinput")
    assert "Ran 18 tests" in printed
    name = project.site.sql("SELECT current_database()")[0][0]
    assert project.site.sql("SELECT 1 FROM pg_database WHERE datname = %s", f"test_{name}") == []
