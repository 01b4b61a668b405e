"""After a crash no second agent starts while the first may live. Workers and supervisors here die by SIGKILL."""

import json
import os
import re
import signal
import subprocess

import pytest
from msgspec.structs import replace

from ledgerwork import RunFailed
from ledgerwork.workers.agents import liveness
from ledgerwork.workers.agents.folders import Folder
from ledgerwork.workers.agents.supervisor import look_up
from support.agents import alone, events, is_alive, script, spent, story
from support.apps.agents import make
from support.fleet import kill
from support.waiting import PATIENCE, reaches, until

PRODUCED = {"verdict": "produced", "output": "done", "cost": 2}


@pytest.fixture
def doomed(site):
    return site.spawn("support.apps.agents:app")


def take_over(site):
    """The dead worker's leases run out, and another worker comes."""
    site.sql("UPDATE queue SET due_at = now() WHERE attempt IS NOT NULL")
    return site.worker(make(site.folder), poll="50ms")


def running(site, stage, input=PRODUCED):
    """A run whose agent is waiting at its gate with its id on record, and that agent's pid."""
    before = len(stage.notes())
    run = site.client.start("waits", input)
    until(lambda: len(stage.notes()) > before and run.attempts()[0].session_id)
    return run, int(stage.notes()[-1])


def shown(site, run):
    """The states in the Sessions table of `ledgerwork show`."""
    return re.findall(r"attempt, no session|session, no report|reported: \w+", site.cli("show", run.id).stdout)


def is_followed(run):
    return ("reconcile", None) in story(run)


def test_a_kill_before_the_agent_starts_shows_as_an_attempt_with_no_session(site, stage, doomed):
    stage.open("go")
    run = site.client.start("unborn", PRODUCED)
    assert doomed.wait(PATIENCE) == -signal.SIGKILL
    assert site.sql("SELECT kind, session_id, outcome FROM attempts") == [("run", None, None)] and not stage.notes()
    take_over(site)
    assert run.result(PATIENCE) == "done" and len(stage.notes()) == 1
    assert story(run) == [("run", "lost"), ("reconcile", "not_done"), ("run", "succeeded")]
    assert shown(site, run) == ["attempt, no session", "reported: produced"]


def test_a_kill_before_the_id_is_stored_starts_no_second_agent(site, stage, doomed):
    run = site.client.start("codex", [{"gate": "go", "verdict": {"verdict": "produced", "output": "done"}}])
    (note,) = until(stage.notes)
    kill(doomed)
    assert site.sql("SELECT session_id FROM attempts") == [(None,)]
    take_over(site)
    until(lambda: is_followed(run))
    assert is_alive(json.loads(note)["pid"]) and run.info().standing == "partial"
    stage.open("go")
    assert run.result(PATIENCE) == "done" and stage.notes() == [note]
    assert story(run) == [("run", "lost"), ("reconcile", "succeeded")]
    assert run.attempts()[0].session_id == "thread-1" and run.info().standing == "valid"


def test_what_became_of_each_agent_while_no_worker_lived_is_found_out(site, stage, doomed):
    complaint = {"verdict": "attributed", "fail_reason": "thin", "note": "Which?"}
    (finished, first), (complained, second) = running(site, stage), running(site, stage, complaint)
    site.client.start("tests", PRODUCED)
    until(lambda: len(stage.notes()) == 3)
    kill(doomed)
    until(lambda: not is_alive(stage.notes()[2]), "the check to end with its worker")
    assert shown(site, finished) == ["session, no report"]
    stage.open("go")
    until(lambda: not (is_alive(first) or is_alive(second)))
    take_over(site)
    assert finished.result(PATIENCE) == "done"
    with pytest.raises(RunFailed, match="thin: Which"):
        complained.result(PATIENCE)
    assert [len(events(run, "session.opened")) for run in (finished, complained)] == [1, 1]
    assert [event.data["cost"] for event in events(finished, "run.spent")] == [2_000_000]


def test_a_worker_that_takes_over_counts_no_cost_twice_and_keeps_to_the_budget(site, stage, doomed):
    within, beyond = site.client.start("reports"), site.client.start("overspends")
    until(lambda: spent(within) == spent(beyond) == 1_000_000)
    kill(doomed)
    stage.open("on")
    take_over(site)
    with pytest.raises(RunFailed, match="budget of cost"):
        beyond.result(PATIENCE)
    until(lambda: spent(within) == 3_000_000)
    stage.open("go")
    assert within.result(PATIENCE) == "done" and (spent(within), spent(beyond)) == (4_000_000, 3_000_000)
    assert [event.payload["stage"] for event in events(within, "run.progress")] == ["first", "second"]
    assert beyond.info().standing == "valid"


def test_a_survivor_is_ended_if_its_supervisor_died_too_or_its_run_is_cancelled(site, stage, doomed):
    (orphaned, orphan), (early, first), (late, second) = (running(site, stage) for _ in range(3))
    kill(doomed)
    os.kill(look_up(orphan).parent, signal.SIGKILL)
    early.cancel()
    take_over(site)
    until(lambda: len(stage.notes()) == 4)
    assert not is_alive(orphan)
    until(lambda: is_followed(late))
    late.cancel()
    for run, pid in ((early, first), (late, second)):
        until(lambda: (run.info().status, run.info().standing) == ("cancelled", "valid"))  # noqa: B023
        assert not is_alive(pid)
    stage.open("go")
    assert orphaned.result(PATIENCE) == "done"


def test_on_another_host_the_run_is_partial_until_someone_can_tell(site, stage, doomed, agent_folder, monkeypatch):
    (run, pid), (settled, _) = running(site, stage), running(site, stage)
    kill(doomed)
    away = agent_folder.rename(agent_folder.with_name("agents-away"))
    with monkeypatch.context() as patch:
        elsewhere = replace(liveness.here(), host="other", machine="other", boot="other")
        patch.setattr(liveness, "here", lambda: elsewhere)
        patch.setattr("ledgerwork.core.runs.steps.failure_policy._LONGEST_BETWEEN_ASKS_MS", 1)
        take_over(site)
        assert [reaches(each, "blocked").standing for each in (run, settled)] == ["partial", "partial"]
    assert is_alive(pid) and len(stage.notes()) == 2
    assert "may still be running" in run.info().reason and len(site.client.inbox()) == 2
    away.rename(agent_folder)
    settled.resolve("waits", "by hand")
    run.retry("waits")
    stage.open("go")
    assert (run.result(PATIENCE), settled.result(PATIENCE), len(stage.notes())) == ("done", "by hand", 2)


def test_a_frozen_worker_that_wakes_after_a_takeover_starts_no_agent(site, app, stage, tmp_path):
    def freeze(task):
        if task["attempt"] == 1:
            stage.open("frozen")
            stage.wait_for("thaw")
        return tmp_path

    workflow = alone(app, app.agent("slow", script("note(task['attempt'])"), env={"STAGE": tmp_path}, cwd=freeze))
    worker = site.worker(app, lease="2s", poll="50ms")
    run = site.client.start(workflow)
    until(lambda: stage.is_open("frozen"))
    worker._slots.held()[0].lapsing = True  # its heartbeats stop, as in a frozen process
    run.result(PATIENCE)
    stage.open("thaw")
    until(lambda: run.attempts()[0].late_outcome)
    assert run.attempts()[0].late_outcome == "not_started" and stage.notes() == ["2"]


def test_a_supervisor_that_starts_after_it_was_given_up_runs_nothing(tmp_path):
    assert Folder(tmp_path, "token").follow(lambda: False) is None
    (late := Folder(tmp_path, "token")).start(["touch", "ran"], b"", tmp_path, os.environ, keep=1, seconds=None)
    assert late.follow(lambda: False).why == "stopped" and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_on_the_harness_runs_the_agent_once(app, harness, declare, stage, when):
    workflow = declare("note('ran'); answer('produced', output=7)")
    test = harness(app)
    test.crash("agent", when)
    assert test.client.start(workflow).result() == 7 and stage.notes() == ["ran"]


def test_a_stub_stands_in_for_an_agent(app, harness, declare, stage):
    workflow = declare("note('ran')")
    test = harness(app)
    test.stub("agent", lambda input: input + 1)
    assert test.client.start(workflow, 1).result() == 2
    assert test.calls("agent") == [{"input": 1}] and not stage.notes()


@pytest.fixture
def stranger():
    process = subprocess.Popen(["sleep", "60"], process_group=0)
    yield process
    kill(process)


def test_a_stranger_with_the_agents_old_pid_is_left_alone(stranger):
    born = look_up(stranger.pid).born
    liveness.end_survivors("token", liveness.Leader(stranger.pid, born - 1))
    assert is_alive(stranger.pid)
    liveness.end_survivors("token", liveness.Leader(stranger.pid, born))
    assert not is_alive(stranger.pid)


def test_a_group_that_may_be_a_strangers_is_neither_killed_nor_passed_over(stranger):
    member = subprocess.Popen(["sleep", "60"], process_group=stranger.pid)
    leader = liveness.Leader(stranger.pid, look_up(stranger.pid).born)
    kill(stranger)
    try:
        with pytest.raises(liveness.CannotTell):
            liveness.end_survivors("token", leader)
        assert is_alive(member.pid)
    finally:
        kill(member)


@pytest.mark.parametrize(
    ("then", "seconds_ago", "is_over"),
    [
        ({}, 0, True),
        ({"boot": "earlier"}, 10**9, True),
        ({"boot": "a clone's"}, 0, False),
        ({"boot": "another's", "host": "other"}, 10**9, False),
        ({"boot": "another's", "machine": "other"}, 10**9, False),
        ({"processes": "another container's"}, 10**9, False),
    ],
)
def test_silence_means_death_only_where_we_can_see_or_after_a_reboot(tmp_path, monkeypatch, then, seconds_ago, is_over):
    now = replace(liveness.here(), machine="this")
    monkeypatch.setattr(liveness, "here", lambda: now)
    folder = Folder(tmp_path, "token")
    if is_over:
        assert folder.make_sure(replace(now, **then), seconds_ago).why == "lost"
    else:
        with pytest.raises(liveness.CannotTell, match="may still be running"):
            folder.make_sure(replace(now, **then), seconds_ago)
