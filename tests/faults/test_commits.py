"""A process dies, or a connection is lost, at the moment of a commit."""

from functools import partial

import pytest

from ledgerwork import Client, DatabaseUnavailable
from ledgerwork.engine.operations.audit import audit
from support.fleet import let_pass, outcomes, results
from support.waiting import PATIENCE, until

APP = "support.apps.faults:app"
either_way = pytest.mark.parametrize("delivered", [False, True], ids=["commit lost", "answer lost"])


@either_way
def test_a_kill_in_the_middle_of_a_commit_leaves_all_of_it_or_none(site, client, proxy, stage, delivered):
    worker = site.spawn(APP, "--lease", "1s", url=proxy.url)
    run = client.start("gated", "go")
    until(stage.notes)
    before = run.history()
    proxy.at_commit(delivered=delivered, then=lambda: (worker.kill(), worker.wait()))
    stage.open("go")
    assert proxy.struck.wait(PATIENCE)

    assert run.history()[: len(before)] == before
    assert len(run.history()) == len(before) + 2 * delivered
    assert outcomes(run) == ([("wait", "succeeded"), ("note", None)] if delivered else [("wait", None)])
    assert site.sql("SELECT node FROM queue") == [("note" if delivered else "wait",)]
    assert audit(site.engine).findings == []

    heir = site.spawn(APP, "--lease", "1s")
    assert run.result(PATIENCE) == (worker if delivered else heir).pid
    assert stage.notes().count(f"{run.id} note") == 1


@either_way
@pytest.mark.parametrize("commit", ["opening", "ending"])
def test_a_kill_in_a_governed_commit_leaves_the_run_and_its_work_in_step(site, client, proxy, stage, commit, delivered):
    def story():
        return [type for (type,) in site.sql("SELECT type FROM objects WHERE creator = 'eve' ORDER BY type")]

    site.migrate()
    worker = site.spawn(APP, "--lease", "1s", url=proxy.url)
    client.grant("eve", "executor")
    client.work("t").create()
    kill = partial(proxy.at_commit, delivered=delivered, then=lambda: (worker.kill(), worker.wait()))
    if commit == "opening":
        kill()
    with Client(site.url, "eve", schema=site.schema) as eve:
        run = client.run(eve.start("waiting", "go", work="t").id)
    if commit == "ending":
        until(stage.notes)
        kill()
    stage.open("go")
    assert proxy.struck.wait(PATIENCE)

    stages = [
        ("queued", "open", []),
        ("running", "active", ["TRANSITION"]),
        ("succeeded", "review", ["REPORT", "TRANSITION", "TRANSITION"]),
    ]
    assert (run.status(), client.work("t").show().state, story()) == stages[(commit == "ending") + delivered]
    assert audit(site.engine).findings == []

    site.spawn(APP, "--lease", "1s")
    run.result(PATIENCE)
    lost = outcomes(run).count(("wait", "lost"))
    assert story() == ["RECOVERY"] * lost + ["REPORT", "TRANSITION", "TRANSITION"]
    assert site.sql("SELECT state, standing FROM work WHERE id = 't'") == [("review", "valid")]


@pytest.mark.parametrize("charged", [True, False], ids=["after the charge", "before the charge"])
def test_a_worker_killed_around_a_charge_leaves_one_charge(site, client, stage, provider, charged):
    worker = site.spawn(APP, "--lease", "1s", name="victim")
    if charged:
        stage.open("charge")
    run = client.start("order", 1999)
    until(provider.charges if charged else stage.notes)
    worker.kill()
    worker.wait()
    stage.open("charge")
    stage.open("return")
    site.spawn(APP, "--lease", "2s", name="heir")

    assert [run.result(PATIENCE)] == provider.charges()
    assert provider.charges() == [{"id": "ch_1", "cents": 1999, "key": run.effects()[0].key}]
    after = [("reconcile", "succeeded")] if charged else [("reconcile", "not_done"), ("run", "succeeded")]
    assert [(a.kind, a.outcome) for a in run.attempts() if a.node == "charge"] == [("run", "lost"), *after]
    assert (run.info().standing, run.effects()[0].state) == ("valid", "confirmed")


@either_way
@pytest.mark.parametrize("commit", ["claim", "result"])
def test_a_worker_looks_up_a_commit_that_got_no_answer(site, client, proxy, load, delivered, commit):
    site.worker(load.app, proxy.url)
    if commit == "claim":
        proxy.at_commit(delivered=delivered)
    run = client.start("held", 7)
    load.begun(run)
    if commit == "result":
        proxy.at_commit(delivered=delivered)
    load.gate.set()
    assert proxy.struck.wait(PATIENCE)
    assert run.result(PATIENCE) == 7
    assert (load.calls, outcomes(run)) == ([run.id], [("hold", "succeeded")])


@either_way
def test_a_client_looks_up_a_commit_that_got_no_answer(site, proxy, load, delivered):
    client = Client(proxy.url, schema=site.schema)
    proxy.at_commit(delivered=delivered)
    runs = client.start_many(load.quick, [1, 2, 3])
    assert proxy.struck.is_set()
    assert site.sql("SELECT id, seq FROM run_states ORDER BY id") == sorted((run.id, 1) for run in runs)
    site.worker(load.app)
    assert results(runs) == [1, 2, 3]


@either_way
def test_evidence_whose_commit_got_no_answer_is_published_once(site, client, proxy, load, delivered):
    client.work("t").create()
    proxy.at_commit(delivered=delivered)
    assert Client(proxy.url, client.identity, schema=site.schema).work("t").move("cancel").valid
    assert proxy.struck.is_set()
    assert [each.type for each in client.work("t").show().objects] == ["TASK", "TRANSITION"]


def test_a_client_that_cannot_look_a_commit_up_says_that_it_does_not_know(site, client, proxy, load, impatient):
    client.start(load.quick, 0)
    proxy.at_commit(delivered=True, then=proxy.refuse)
    with pytest.raises(DatabaseUnavailable, match="unknown whether run/order-1 was written"):
        Client(proxy.url, schema=site.schema).start(load.quick, 1, id="order-1")
    assert [event.type for event in client.start(load.quick, 1, id="order-1").history()] == ["run.started"]


def test_a_commit_ten_seconds_after_a_later_one_is_not_skipped(site, client, load):
    site.worker(load.app, listen=False)  # so that no notification can point it out
    with site.connect(autocommit=False) as slow:
        early = client.start("quick", "early", connection=slow)
        assert results(client.start_many("quick", range(20))) == list(range(20))
        let_pass(site, 10)
        assert early.id not in load.calls
    assert early.result(PATIENCE) == "early"
