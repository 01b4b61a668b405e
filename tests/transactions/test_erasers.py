"""Erasure reaches a transactional step's own database, whatever has become of the run's history."""

import threading

import pytest

from ledgerwork import NOT_DONE, Context, InvalidValue
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.policy import Policy, eraser_of
from ledgerwork.core.runs import commands
from support.fleet import single
from support.waiting import PATIENCE, until


def results(site, depot):
    return dict(depot.sql(f"SELECT run_id, result FROM {site.schema}.transactions WHERE result IS NOT NULL"))


def declare(app, depot, kind="graph"):
    name = app.transaction(depot.engine, name="name")(lambda session: "Mireille")

    def flow(ctx: Context):
        return ctx.step(name)

    app.durable(flow) if kind == "function" else single(app, name)


def finish(site, *run_ids):
    for run_id in run_ids:
        site.client.start("flow", id=run_id, subject=run_id).result(PATIENCE)


def change_an_event(site, run_id):
    """The second event, so that none of the steps is in the part that verifies."""
    site.forge("UPDATE events SET actor = 'someone' WHERE stream = %s AND seq = 2", f"run/{run_id}")


def lose_the_steps(site, run_id):
    site.forge("DELETE FROM events WHERE stream = %s AND seq > 2", f"run/{run_id}")


@pytest.mark.parametrize(
    ("kind", "damage", "has_worker"),
    [("function", change_an_event, False), ("graph", lose_the_steps, False), ("function", lose_the_steps, True)],
)
def test_a_quarantined_runs_results_are_deleted_and_are_pending_until_then(
    site, app, far_depot, kind, damage, has_worker
):
    declare(app, far_depot, kind)
    worker = site.worker(app)
    finish(site, "her", "him")
    if not has_worker:
        site.stop(worker)
    damage(site, "her")

    report = site.client.erase("her")
    assert (report.erased, report.pending) == (["her"], [] if has_worker else ["her"])
    if not has_worker:
        site.worker(app)
        until(lambda: "her" not in results(site, far_depot), "the worker to finish the erasure")
    assert results(site, far_depot) == {"him": '"Mireille"'}
    assert {run.id for run in site.client.runs()} == {"her", "him"}


def test_events_that_are_damaged_past_reading_do_not_stop_the_erasure(site, app, far_depot):
    declare(app, far_depot)
    site.worker(app)
    finish(site, "her")
    site.forge("UPDATE events SET data = %s WHERE stream = 'run/her' AND seq = 1", '{"workflow": "f", "graph": "gone"}')
    site.forge("UPDATE events SET data = '[]' WHERE stream = 'run/her' AND type = 'step.succeeded'")
    odd = """{"node": "name", "step": "name", "key": "it's"}"""
    site.forge("UPDATE events SET data = %s WHERE stream = 'run/her' AND type = 'attempt.started'", odd)
    assert (site.client.erase("her").pending, results(site, far_depot)) == ([], {})


def test_a_quarantined_run_in_our_own_database_needs_no_worker(site, app, depot):
    declare(app, depot)
    worker = site.worker(app)
    finish(site, "her")
    site.stop(worker)
    change_an_event(site, "her")
    assert (site.client.erase("her").pending, results(site, depot)) == ([], {})


@pytest.mark.parametrize("place", ["depot", "far_depot"])
def test_an_attempt_that_is_under_way_stores_no_result_after_its_quarantined_run_is_erased(site, app, request, place):
    depot, entered, erased = request.getfixturevalue(place), threading.Event(), threading.Event()

    @app.transaction(depot.engine)
    def name(session):
        entered.set()
        erased.wait(PATIENCE)
        return "Mireille"

    single(app, name)
    worker = site.worker(app, grace="30s")
    site.client.start("flow", id="her", subject="her")
    assert entered.wait(PATIENCE)
    change_an_event(site, "her")
    report = site.client.erase("her")
    erased.set()
    site.stop(worker)
    assert (report.erased, report.pending, results(site, depot)) == (["her"], [], {})


def test_a_result_is_deleted_although_a_person_has_said_that_its_step_did_not_commit(site, app, far_depot):
    declare(app, far_depot)
    worker = site.worker(app)
    finish(site, "him")
    site.stop(worker)
    run, step = site.client.start("flow", id="her", subject="her"), StepId("name")

    def lose_an_attempt(tx):
        tx.open(["her"])
        claimed = tx.apply("her", commands.Claim(step, 1000)).state.steps[step]
        tx.apply("her", commands.Report(claimed.attempt, "timed_out"))
        return claimed.effect.key

    key = site.engine.transact(lose_an_attempt)
    far_depot.sql(f"INSERT INTO {site.schema}.transactions VALUES ('{key}', 'her', 1, true, false, '1', NULL)")
    run.resolve("name", NOT_DONE)
    run.cancel()
    assert site.client.erase("her", force=True).pending == ["her"]
    site.worker(app)
    until(lambda: [*results(site, far_depot)] == ["him"], "the eraser")


def test_an_eraser_that_fails_leaves_its_runs_pending_and_is_redelivered_from_the_inbox(site, app, far_depot):
    engines = [far_depot.engine]
    single(app, app.transaction(lambda deps: engines[0], name="name")(lambda session: "Mireille"))
    site.worker(app)
    finish(site, "her", "him")
    engines.clear()
    assert site.client.prune(0).pending == ["her", "him"]
    (item,) = until(site.client.inbox, "the failed delivery")
    assert (item.kind, site.client.prune(0, force=True).erased) == ("delivery_failed", [])

    engines.append(far_depot.engine)
    assert site.cli("rebuild").returncode == 0
    site.client.redeliver(f"{item.run_id}:1")
    until(lambda: not (results(site, far_depot) or site.client.inbox()), "the second delivery")
    with pytest.raises(InvalidValue, match="kept for erasures"):
        site.client.start("flow", id=item.run_id)


def test_an_eraser_that_is_queued_in_the_erased_run_itself_deletes_that_runs_results(site, app, far_depot):
    """Erasures that were stored before hidden runs carried them."""
    declare(app, far_depot)
    site.worker(app)
    finish(site, "her", "him")
    send = commands.SendEraser(eraser_of(Policy(step="name")), b"null")
    site.engine.transact(lambda tx: (tx.open(["her"]), tx.apply("her", send)))
    until(lambda: [*results(site, far_depot)] == ["him"], "the eraser")
