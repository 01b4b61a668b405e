"""Real workers that die or freeze around a transactional step's commit. The user's tables are the judge."""

import signal

import pytest
import sqlalchemy as sa

from support.fleet import failure, kill, outcomes, single
from support.proxy import Proxy
from support.stock import TAKE, engine_for
from support.waiting import PATIENCE, until

APP = "support.apps.depot:app"
POINTS = ("before-write", "after-write", "before-commit", "after-commit")


def environment(depot):
    depot.sql("CREATE TABLE moves (run_id text, units int)")
    return {"DEPOT_URL": depot.url, "DEPOT_SCHEMA": depot.schema}


@pytest.mark.parametrize(("fault", "place"), [("kill", "depot"), ("freeze", "depot"), ("freeze", "far_depot")])
def test_stock_changes_exactly_once_wherever_its_worker_stops(site, stage, request, fault, place):
    env = environment(depot := request.getfixturevalue(place))
    first = site.spawn(APP, "--lease", "2s", env=env | {"HOLD": "1"})
    runs = {(id := f"{role}-{at}"): site.client.start("order", id=id) for role in ("take", "undo") for at in POINTS}
    until(lambda: {f"stands {id}" for id in runs} <= {*stage.notes()}, "each run to reach its point")
    kill(first) if fault == "kill" else first.send_signal(signal.SIGSTOP)
    second = site.spawn(APP, "--lease", "2s", env=env)

    for at in POINTS:
        assert runs[f"take-{at}"].result(PATIENCE)["worker"] == (first if at == "after-commit" else second).pid
        assert "declined" in str(failure(runs[f"undo-{at}"]))
    if fault == "freeze":
        stage.open("on")
        first.send_signal(signal.SIGCONT)
        first.terminate()
        first.wait(PATIENCE)

    expected = [(f"take-{at}", -1) for at in POINTS] + [(f"undo-{at}", units) for at in POINTS for units in (-1, 1)]
    assert (sorted(depot.sql("SELECT * FROM moves")), depot.units) == (sorted(expected), 9)
    assert {run.status().standing for run in runs.values()} == {"valid"}
    assert site.client.inbox() == []
    until(lambda: {f"heard {id}" for id in runs} <= {*stage.notes()}, "each message")


@pytest.mark.parametrize("delivered", [True, False])
def test_a_commit_whose_answer_is_lost_is_looked_up(site, app, depot, delivered):
    proxy = Proxy(site.url)
    engine, armed = engine_for(proxy.url, depot.schema), []

    @app.transaction(engine)
    def take(session):
        left = session.scalar(TAKE, {"units": 1})
        if not armed:
            armed.append(session.execute(sa.text("SELECT 'the proxy looks for .events AS t'")))
            proxy.at_commit(delivered=delivered)
        return left

    single(app, take)
    site.worker(app)
    run = site.client.start("flow")
    assert (run.result(PATIENCE), depot.units, proxy.struck.is_set()) == (9, 9, True)
    assert len(outcomes(run)) == (1 if delivered else 2)
    engine.dispose()
    proxy.close()


def test_migrate_makes_the_table_in_another_database_and_erasure_and_pruning_reach_it(site, far_depot):
    env, table = environment(far_depot), f"{site.schema}.transactions"
    done = site.cli("migrate", "--app", APP, env=site.environment() | env)
    assert "in 1 other database" in done.stdout, done.stderr
    assert far_depot.sql(f"SELECT * FROM {table}") == []
    worker = site.spawn(APP, env=env)
    for name in ("her", "him", "old"):
        site.client.start("order", id=name, subject=name).result(PATIENCE)
    until(lambda: not site.sql("SELECT 1 FROM queue"), "the messages")

    def kept():
        return {run_id for (run_id,) in far_depot.sql(f"SELECT run_id FROM {table}")}

    assert (site.client.erase("her").pending, kept()) == ([], {"him", "old"})
    worker.terminate()
    worker.wait(PATIENCE)
    done = site.cli("erase", "--subject", "him")
    assert (done.returncode, "him" in done.stdout + done.stderr, kept()) == (1, True, {"him", "old"})
    site.spawn(APP, env=env)
    until(lambda: kept() == {"old"}, "the worker to finish the erasure")
    assert (site.client.prune(0).erased, kept()) == (["old"], set())


def test_erasure_reaches_the_table_in_our_own_database_with_no_worker(site, app, depot):
    single(app, app.transaction(depot.engine, name="name")(lambda session: "Mireille"))
    worker = site.worker(app)
    site.client.start("flow", subject="her").result(PATIENCE)
    site.stop(worker)
    assert site.sql("SELECT result FROM transactions") == [('"Mireille"',)]
    assert (site.client.erase("her").pending, site.sql("SELECT result FROM transactions")) == ([], [])
