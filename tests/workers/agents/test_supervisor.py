"""An agent gets no secret, cannot flood the log, and leaves no process behind however it ends."""

import math
import os
import runpy

import pytest

from ledgerwork import RunFailed
from ledgerwork.workers.agents.folders import Folder
from support.agents import alone, events, is_alive, script, story
from support.pages import python_blocks
from support.waiting import PATIENCE, reaches, until

# One child stays in the group. The other leaves it, drops its environment and is orphaned, as a daemon is.
CHILDREN = """
if not (child := os.fork()):
    time.sleep(60); os._exit(0)
if not (middle := os.fork()):
    os.setsid()
    note(os.posix_spawnp("sleep", ["sleep", "60"], {})); os._exit(0)
os.waitpid(middle, 0); note(child); note(os.getpid())
"""


def survivors(stage):
    assert len(stage.notes()) == 3
    return [pid for pid in stage.notes() if is_alive(pid)]


def time_out(worker):
    """Bring its one step's deadline forward, so that no test depends on how soon an agent gets going."""
    deadlines = worker._slots._deadlines
    for _, _, job in deadlines:
        job.called_at = -math.inf
    deadlines[0] = (0, *deadlines[0][1:])


def test_an_agent_gets_only_the_variables_that_it_is_given(app, harness, monkeypatch):
    secrets = ("LEDGERWORK_DATABASE_URL", "DATABASE_URL", "PGPASSWORD", "SLACK_BOT_TOKEN", "ANTHROPIC_API_KEY")
    for name in secrets:
        monkeypatch.setenv(name, "secret")
    monkeypatch.setenv("WANTED", "yes")
    code = "answer('produced', output=dict(os.environ))"
    workflow = alone(app, app.agent("env", script(code), pass_env=["WANTED", "UNSET"], env={"MODE": "test"}))
    seen = harness(app).client.start(workflow).result()
    assert "secret" not in seen.values() and (seen["WANTED"], seen["MODE"]) == ("yes", "test") and seen["PATH"]


def test_each_item_and_run_has_a_folder_of_its_own(app, harness):
    where = app.agent("where", script("answer('produced', output=os.getcwd())"))
    workflow = app.workflow(lambda flow: flow.map(where, over=[1, 1]), name="both")
    client = harness(app).client
    assert len({folder for run_id in ("a/b", "a_b") for folder in client.start(workflow, id=run_id).result()}) == 4


def test_a_flood_is_cut_to_its_ends_and_an_unread_task_blocks_nothing(app, harness):
    flood = "echo first; head -c 30000000 /dev/zero; echo last; printf 'bad \\377' >&2"
    workflow = alone(app, app.agent("flood", ["sh", "-c", flood], max_output=12))
    run = harness(app).client.start(workflow, "x" * 1_000_000)
    assert run.result()["stdout"] == "first\n\n[... 29,999,999 bytes left out ...]\n\0last\n"
    assert events(run, "session.ended")[0].payload["stderr"] == "bad \ufffd"


def test_children_left_behind_are_ended_before_the_step_succeeds(ran, stage):
    assert ran(CHILDREN + "answer('produced', output=1)").result() == 1
    assert survivors(stage) == []


def test_an_agent_that_hangs_and_ignores_sigterm_is_killed_and_the_worker_carries_on(site, app, declare, stage):
    workflow = declare("signal.signal(15, signal.SIG_IGN); print('stuck', flush=True)" + CHILDREN + "wait_for('never')")
    after = alone(app, app.agent("after", ["true"]))
    worker = site.worker(app, concurrency=1, lease="1h", poll="50ms")
    run = site.client.start(workflow)
    until(lambda: len(stage.notes()) == 3)
    time_out(worker)
    with pytest.raises(RunFailed, match="timed out after 1h"):
        run.result(PATIENCE)
    assert survivors(stage) == [] and run.info().standing == "valid"
    (ended,) = events(run, "session.ended")
    assert (ended.data["exit_status"], ended.payload["stdout"]) == (-9, "stuck\n")
    assert site.client.start(after).result(PATIENCE)["exit_status"] == 0


def test_a_timeout_ends_the_agent_on_the_harness_too(ran):
    with pytest.raises(RunFailed, match="timed out"):
        ran("wait_for('never')", timeout="200ms").result()


def test_a_run_is_cancelled_only_when_all_of_its_agents_processes_are_gone(site, app, declare, stage, agent_folder):
    workflow = declare(CHILDREN + "wait_for('never')")
    site.worker(app)
    run = site.client.start(workflow)
    until(lambda: len(stage.notes()) == 3 and run.attempts()[0].session_id)
    run.cancel()
    assert reaches(run, "cancelled").standing == "valid"
    assert survivors(stage) == [] and story(run) == [("run", "cancelled")]
    assert site.sql("SELECT session_id FROM attempts") == [(events(run, "session.opened")[0].data["token"],)]
    assert not list(agent_folder.rglob("std*"))


def test_an_edge_ends_the_agents_of_the_old_visit_before_the_new_one_starts(site, app, stage, tmp_path):
    def agent(name, code):
        return app.agent(name, script(code), env={"STAGE": tmp_path})

    plan = agent("plan", "answer('produced', output=task['remediation'])")
    slow = agent("slow", "note(os.getpid()); task['visit'] > 1 or wait_for('never')")
    picky = agent("picky", "wait_for('go'); task['visit'] > 1 or answer('attributed', fail_reason='thin', note='Why?')")

    @app.workflow
    def team(flow):
        first = flow.step(plan)
        flow.step(slow).after(first)
        flow.step(picky).after(first).on_failure(to=first)
        return first

    site.worker(app)
    run = site.client.start(team, subject="ada")
    (old,) = until(stage.notes)
    stage.open("go")
    assert run.result(PATIENCE) == {"node": "picky", "reason": "thin", "note": "Why?", "target": None}
    assert not is_alive(old) and len(stage.notes()) == 2 and run.info().standing == "valid"
    site.client.erase("ada")
    assert {event.payload for event in events(run, "session.ended")} == {None}


def test_a_worker_that_stops_ends_its_agent_so_that_any_host_can_go_on(site, app, declare, stage):
    workflow = declare("note(os.getpid()); task['attempt'] > 1 or wait_for('never'); answer('produced', output=2)")
    worker = site.worker(app)
    run = site.client.start(workflow)
    (first,) = until(stage.notes)
    site.stop(worker)
    assert not is_alive(first) and run.info().standing == "valid"
    site.worker(app)
    assert run.result(PATIENCE) == 2 and story(run) == [("run", "released"), ("run", "succeeded")]


def test_the_agent_in_the_manual_runs_as_it_is_written(harness, tmp_path):
    module, writer, *_ = python_blocks("reference/agents.md")
    (tmp_path / "team.py").write_text(module)
    (tmp_path / "writer.py").write_text(writer)
    client = harness(runpy.run_path(tmp_path / "team.py")["app"]).client
    assert client.start("write", {"topic": "tea"}).result() == "All about tea."
    with pytest.raises(RunFailed, match="input_underspecified: Name a topic"):
        client.start("write", {}).result()


def test_a_verdict_stands_although_its_agent_then_hangs(site, app, declare, stage):
    workflow = declare("answer('produced', output=3); note('answered'); wait_for('never')")
    worker = site.worker(app, poll="50ms")
    run = site.client.start(workflow)
    until(stage.notes)
    time_out(worker)
    assert run.result(PATIENCE) == 3 and story(run)[0] == ("run", "timed_out")


def test_an_agent_that_outlives_its_supervisor_is_ended_and_tried_again(ran, stage):
    run = ran("""
        if task["attempt"] == 1:
            note(os.getpid()); write(b'{"verd'); os.kill(os.getppid(), signal.SIGKILL); wait_for("never")
    """)
    assert story(run) == [("run", "flaked"), ("run", "succeeded")] and not is_alive(stage.notes()[0])
    assert "keeper process died" in run.attempts()[0].error["message"]


def test_a_supervisor_ends_its_program_in_time_with_no_worker_to_ask_it(tmp_path):
    (folder := Folder(tmp_path, "token")).start(["sleep", "60"], b"", tmp_path, os.environ, keep=1, seconds=0.05)
    ended = folder.follow(lambda: False)
    assert (ended.why, ended.status) == ("timeout", -15)
