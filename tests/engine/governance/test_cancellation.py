"""Cancelled work stays cancelled, and so do its runs."""

import threading

import pytest

from ledgerwork import Context, Fail, Refused, RunCancelled
from ledgerwork.engine.governance import cancellation
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.governance import Profile
from support.governance import Log
from support.waiting import PATIENCE, reaches, until


class Shop:
    """It charges, waits for the signal `go`, and ships. `nested` does that in two children."""

    def __init__(self, app):
        self.done = []

        @app.step(effect="idempotent")
        def charge():
            self.done.append("charge")

        charge.compensate(lambda: self.done.append("refund"))

        @app.step
        def ship():
            self.done.append("ship")

        @app.workflow
        def order(flow):
            return flow.step(ship).after(flow.wait_for("go").after(flow.step(charge)))

        @app.workflow
        def nested(flow):
            return [flow.call(order).named("left"), flow.call(order).named("right")]

        self.charge, self.order = charge, order


@pytest.fixture
def shop(app):
    return Shop(app)


def statuses(site):
    return [status for (status,) in site.sql("SELECT status FROM runs ORDER BY id")]


def approve_raw(admin, work):
    return admin.publish("DECISION", {"decision": "approve"}, work, references={"human_approves": work})


def by_ingest(site, client):
    ((start,),) = site.sql("SELECT id FROM objects WHERE type = 'TRANSITION'")
    transition = ("active", "cancel", "cancelled")
    client.ingest(
        {"x": Log().add("stop", "TRANSITION", "tester/admin", "t", f"follows:{start}", transition=transition)}
    )


def by_a_new_profile(site, client):
    assert site.cli("work", "move", "t", "cancel", "--identity", "pat", "--role", "admin").returncode == 1
    document = client.profile().document
    document["extensions"]["assignments"] += [{"identity": "pat", "role": "admin", "actions": ["*"]}]
    client.set_profile(Profile(document))


WAYS = {
    "verb": lambda site, client: client.work("t").move("cancel"),
    "command": lambda site, client: site.cli("work", "move", "t", "cancel", "--identity", "tester"),
    "publish": lambda site, client: client.publish("TRANSITION", work="t", action="cancel"),
    "publish with a cause": lambda site, client: client.publish("ISSUE", "Not needed", "t", action="cancel"),
    "ingest": by_ingest,
    "profile": by_a_new_profile,
}


@pytest.mark.parametrize("way", WAYS)
def test_cancelling_work_cancels_its_runs_and_their_children_in_the_same_commit(site, client, app, shop, eve, way):
    worker = site.worker(app)
    for id in ("t", "other"):
        client.work(id).create()
    run = eve.start("nested", id="a", work="t")
    until(lambda: statuses(site) == ["waiting"] * 3 and len(shop.done) == 2)
    site.stop(worker)
    eve.start("order", id="b", work="t")
    eve.start("order", id="c", work="other")

    WAYS[way](site, client)
    assert statuses(site) == ["cancelled"] * 4 + ["queued"]
    assert run.info().reason == client.run("b").info().reason == "The work t is cancelled."
    assert shop.done == ["charge"] * 2
    assert site.sql("SELECT creator, standing FROM objects WHERE type = 'FAILURE'") == [("eve", "valid")]
    rebuild(site.engine)
    assert run.info().reason == "The work t is cancelled."


def test_an_attempt_to_cancel_that_is_refused_stops_no_run(site, client, app, shop, eve):
    site.worker(app)
    client.work("t").create()
    run = eve.start("order", work="t")
    until(lambda: shop.done)
    assert not eve.work("t").move("cancel").valid
    run.signal("go")
    reaches(run, "succeeded")


def test_a_running_step_is_told_and_the_agents_seat_goes_to_the_next_task(site, client, app, eve):
    begun = []

    @app.step
    def write(ctx: Context, work):
        begun.append(work)
        if work == "a":
            until(lambda: ctx.cancelled)

    flow = app.workflow(lambda flow: flow.step(write, work=flow.input["work"]), name="write")
    app.dispatch("writer", flow, identity="eve")
    site.worker(app, poll="50ms")
    client.work("a").create(to="writer")
    until(lambda: begun)
    client.work("b").create(to="writer")
    client.work("a").move("cancel")
    until(lambda: statuses(site) == ["cancelled", "succeeded"])
    assert [work.state for work in client.works()] == ["cancelled", "review"]


def test_its_effects_can_be_undone_afterwards_and_a_fork_does_not_go_on(site, client, app, shop, eve):
    site.worker(app)
    client.work("t").create()
    run = eve.start("order", work="t")
    until(lambda: "signal" in (run.info().reason or ""))
    client.work("t").move("cancel")
    run.cancel(compensate=True)
    until(lambda: shop.done == ["charge", "refund"] and not site.sql("SELECT 1 FROM queue"))
    with pytest.raises(RunCancelled):
        run.fork("charge").result(PATIENCE)
    assert shop.done == ["charge", "refund"]


@pytest.mark.parametrize("ending", ["failure", "cancel"])
def test_a_run_that_was_to_be_compensated_still_is(site, client, app, shop, eve, ending):
    begun, release = threading.Event(), threading.Event()

    @app.step
    def slow():
        begun.set()
        assert release.wait(PATIENCE)

    @app.step
    def check():
        assert begun.wait(PATIENCE)
        if ending == "failure":
            raise Fail("no")

    @app.workflow
    def both(flow):
        charged = flow.step(shop.charge)
        return [flow.step(slow).after(charged), flow.step(check).after(charged)]

    site.worker(app)
    client.work("t").create()
    run = eve.start("both", work="t")
    until(lambda: any(step.node == "check" and step.status in ("failed", "succeeded") for step in run.steps()))
    if ending == "cancel":
        run.cancel(compensate=True)
    client.work("t").move("cancel")
    release.set()
    reaches(run, "cancelled")
    assert shop.done == ["charge", "refund"]


def test_a_failed_run_of_cancelled_work_cannot_be_retried(site, client, app, eve):
    @app.step
    def broken():
        raise Fail("no")

    app.workflow(lambda flow: flow.step(broken), name="do")
    site.worker(app)
    client.work("t").create()
    run = eve.start("do", work="t")
    reaches(run, "failed")
    client.work("t").move("cancel")
    with pytest.raises(Refused, match="cannot be retried: the work t is cancelled"):
        run.retry()
    assert (run.status(), len(run.attempts())) == ("failed", 1)


def test_a_run_that_the_cancellation_missed_starts_no_further_step(site, client, app, shop, eve, monkeypatch):
    site.worker(app, poll="50ms")
    client.work("t").create()
    eve.start("nested", work="t")
    until(lambda: statuses(site) == ["waiting"] * 3 and len(shop.done) == 2)
    monkeypatch.setattr(cancellation, "cancel_runs", lambda ledger, works: None)
    client.work("t").move("cancel")
    client.run(site.sql("SELECT max(id) FROM runs")[0][0]).signal("go")
    until(lambda: statuses(site) == ["cancelled"] * 3)
    assert shop.done == ["charge"] * 2


def test_a_quarantined_run_does_not_keep_work_from_being_cancelled(site, client, app, shop, eve):
    site.stop(site.worker(app))
    client.work("t").create()
    for id in "ab":
        eve.start("order", id=id, work="t")
    site.audited = False
    site.forge("UPDATE events SET actor = 'mallory' WHERE stream = 'run/a'")
    assert client.work("t").move("cancel").valid
    assert (client.run("a").info().standing, client.run("b").status()) == ("quarantined", "cancelled")


def test_a_declined_task_stays_declined_after_a_refused_start_and_a_raw_approval(site, client, app, shop, eve, person):
    site.worker(app, poll="50ms")
    early = eve.start("order", work="t")
    person("pat").work("t").create(risk="high")
    for _ in range(2):
        assert not eve.work("t").start().valid
    assert client.work("t").move("cancel").valid
    approve_raw(client, "t")
    assert [(work.state, work.standing) for work in client.works()] == [("cancelled", "valid")]
    for run in (early, eve.start("order", work="t")):
        reaches(run, "cancelled")
    assert shop.done == []
    with pytest.raises(Refused, match="too late to approve"):
        client.work("t").approve(of="t")


def test_an_attempt_without_the_role_does_not_undo_a_cancellation_once_the_role_covers_it(client, eve, person):
    sam = person("sam")
    for id in "ab":
        client.work(id).create()
    eve.work("b").start()
    assert not sam.work("a").start().valid and not sam.work("b").report().valid
    assert client.work("a").move("cancel").valid and client.work("b").move("cancel").valid
    client.publish("GRANT", {"identity": "sam", "role": "executor"})
    assert [work.state for work in client.works()] == ["cancelled"] * 2


def test_work_that_waits_for_a_declined_task_can_be_cancelled_for_good(client, eve, person):
    person("pat").work("risky").create(risk="high")
    client.work("t").create(depends_on=["risky"])
    client.work("risky").move("cancel")
    assert client.work("t").move("cancel").valid
    approve_raw(client, "risky")
    assert [(work.state, work.standing) for work in client.works()] == [("cancelled", "valid")] * 2


def test_work_that_is_done_and_needs_no_acceptance_is_not_taken_for_cancelled(site, client, app, shop, eve):
    document = client.profile().document
    document["acceptance"]["states_requiring_acceptance"] = []
    client.set_profile(Profile(document))
    client.grant("tester", "reviewer")
    site.worker(app)
    client.work("t").create()
    run = eve.start("order", work="t")
    until(lambda: shop.done)
    assert eve.work("t").report().valid and client.work("t").accept().valid
    run.signal("go")
    reaches(run, "succeeded")


def test_a_run_that_a_function_starts_outlives_it_and_is_cancelled_with_its_work(site, client, app, shop, eve, person):
    @app.durable
    async def starter(ctx):
        return await ctx.start(shop.order)

    site.worker(app)
    client.work("t").create()
    started = client.run(eve.start(starter, work="t").result(PATIENCE))
    until(lambda: shop.done and started.status() == "waiting")
    fork = started.fork("go")
    person("rae", "reviewer").work("t").reject("Again")
    client.work("t").move("cancel")
    assert (fork.status(), fork.info().reason) == ("cancelled", "The work t is cancelled.")
    assert site.sql("SELECT type FROM objects WHERE creator = 'eve' AND type <> 'TRANSITION'") == [("REPORT",)]
