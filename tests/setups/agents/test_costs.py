"""The real programs' stages and costs are on record while they run, and each cost is counted once."""

import json
import os
import signal

import pytest

from ledgerwork import App, Budget, Retry, RunFailed
from setups.agents.model import Refuse, Say, Shell, Use, Verdict
from support.agents import alone, events, spent
from support.fleet import kill
from support.waiting import PATIENCE, until

# At these prices an answer of the script costs as much as Claude Code reckons for it.
OPTIONS = {
    "claude-code": {"flags": ["--allowedTools", "Bash", "--model", "claude-opus-5-6"]},
    "codex": {"flags": ["--sandbox", "workspace-write"], "prices": {"input": 4, "output": 20}},
}
ANSWER = 60_000

APP = App()
for name, options in OPTIONS.items():
    alone(APP, APP.agent(name, preset=name, **options))


def after(stage, gate, turn):
    return lambda request: stage.wait_for(gate) or turn


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_budget_stops_a_session_that_would_go_on(start, stage, preset, sandbox):
    turns = *[Shell("echo again")] * 3, after(stage, "never", Verdict("done"))
    run = start(preset, *turns, budget=Budget(cost=0.15), sandbox=sandbox, **OPTIONS[preset])
    with pytest.raises(RunFailed, match="budget of cost"):
        run.result()
    assert spent(run) == 3 * ANSWER and events(run, "session.ended")[0].data["ending"] == "interrupted"
    assert [event.payload["stage"] for event in events(run, "run.progress")] == ["Running a command"] * 3


def test_sessions_that_resume_each_other_count_each_answer_once(start, preset):
    turns = Shell("echo one"), Refuse(503), Shell("echo two"), Verdict(verdict="blocked_infra"), Verdict("done")
    run = start(preset, *turns, **OPTIONS[preset])
    assert run.result() == "done" and spent(run) == 4 * ANSWER
    assert [event.data["cost"] for event in events(run, "session.ended")] == [ANSWER, 2 * ANSWER, ANSWER]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_cost_of_a_program_that_was_killed_is_counted_once(site, app, stage, model, home, preset, number):
    workflow = alone(app, app.agent("coder", preset=preset, retry=Retry(max_attempts=2), **OPTIONS[preset]))
    model.script += [
        *[Shell("echo one")] * 2,
        after(stage, "never", Verdict()),
        *[Shell("echo two")] * 2,
        Verdict("done"),
    ]
    site.worker(app, poll="50ms")
    run = site.client.start(workflow)
    until(lambda: spent(run) == 2 * ANSWER and len(model.requests) == 3)
    (leader,) = home.glob("agents/*/*/visit-*/leader.json")
    os.killpg(json.loads(leader.read_text())["pid"], number)
    assert run.result(PATIENCE) == "done" and spent(run) == 5 * ANSWER


def test_a_worker_that_takes_over_goes_on_reporting_and_repeats_nothing(site, stage, model, preset):
    model.script += [Shell("echo one"), after(stage, "on", Shell("echo two")), after(stage, "end", Verdict("done"))]
    doomed = site.spawn("setups.agents.test_costs:APP")
    run = site.client.start(preset)
    until(lambda: spent(run) == ANSWER)
    kill(doomed)
    stage.open("on")
    site.sql("UPDATE queue SET due_at = now() WHERE attempt IS NOT NULL")
    site.worker(APP, poll="50ms")
    until(lambda: spent(run) == 2 * ANSWER)
    stage.open("end")
    assert run.result(PATIENCE) == "done" and spent(run) == 3 * ANSWER
    assert [event.payload["fact"] for event in events(run, "run.progress")] == [{"call": 1}, {"call": 2}]


# Codex offers one of two sets of tools, depending on the model. A subagent may begin with its parent's history.
SPAWNS = {
    "forked": ([], Use("spawn_agent", {"message": "Help.", "task_name": "a"}, "collaboration")),
    "fresh": ([], Use("spawn_agent", {"message": "Help.", "task_name": "a", "fork_turns": "none"}, "collaboration")),
    "older, forked": (
        ["-m", "gpt-5"],
        Use("spawn_agent", {"message": "Help.", "fork_context": True}, "multi_agent_v1"),
    ),
}


def delegating(model, stage, spawn, theirs):
    """The script of a Codex that starts a subagent, which takes these turns, and answers at the gate `end`."""
    ours, theirs = iter([spawn, after(stage, "end", Verdict("done"))]), iter(theirs)

    def turn(request):
        is_theirs = "x-openai-subagent" in request.headers
        taken = next(theirs if is_theirs else ours, after(stage, "never", Say("Done.")))
        return taken(request) if callable(taken) else taken

    return [turn] * 20


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_budget_stops_a_subagent_of_codex(start, model, stage, sandbox):
    turns = delegating(model, stage, SPAWNS["forked"][1], [Shell("echo again")] * 2)
    run = start("codex", *turns, budget=Budget(cost=0.15), sandbox=sandbox, timeout="30s", **OPTIONS["codex"])
    with pytest.raises(RunFailed, match="budget of cost"):
        run.result()
    assert spent(run) == 3 * ANSWER
    assert [event.payload["stage"] for event in events(run, "run.progress")] == ["Running a subagent"]


@pytest.mark.parametrize(("flags", "spawn"), SPAWNS.values(), ids=SPAWNS)
def test_each_answer_of_a_subagent_is_counted_once(site, app, stage, model, flags, spawn):
    workflow = alone(app, app.agent("coder", preset="codex", flags=flags, prices=OPTIONS["codex"]["prices"]))
    turns = [Shell("echo one"), Shell("echo two")]
    model.script += [Shell("echo first"), *delegating(model, stage, spawn, turns)]
    site.worker(app, poll="50ms")
    run = site.client.start(workflow)
    until(lambda: spent(run) >= 4 * ANSWER)
    stage.open("end")
    assert run.result(PATIENCE) == "done" and spent(run) == 5 * ANSWER


def test_codex_is_offered_no_subagents_when_it_saves_no_session(start, model):
    run = start("codex", Verdict("done"), flags=["--ephemeral"], prices=OPTIONS["codex"]["prices"])
    assert run.result() == "done" and spent(run) == ANSWER and "spawn_agent" not in model.requests[0].body_text


def test_an_answer_counts_while_its_command_runs_and_after_a_kill(site, app, model, home, preset):
    workflow = alone(app, app.agent("coder", preset=preset, retry=Retry(max_attempts=2), **OPTIONS[preset]))
    model.script += [Shell("echo one"), Shell("sleep 1000", {"yield_time_ms": 30_000} if preset == "codex" else {})]
    model.script.append(Verdict("done"))
    site.worker(app, poll="50ms")
    run = site.client.start(workflow)
    until(lambda: spent(run) == 2 * ANSWER)
    assert len(model.requests) == 2
    (leader,) = home.glob("agents/*/*/visit-*/leader.json")
    os.killpg(json.loads(leader.read_text())["pid"], signal.SIGKILL)
    assert run.result(PATIENCE) == "done" and spent(run) == 3 * ANSWER


def test_a_subagents_own_subagent_is_counted(start, model, stage):
    spawn = SPAWNS["forked"][1]

    def later(request):
        """Only the third thread gets an answer."""
        threads = [*dict.fromkeys(each.headers["thread-id"] for each in model.requests)]
        return Shell("echo again") if request.headers["thread-id"] in threads[2:] else stage.wait_for("never")

    turns = delegating(model, stage, spawn, [spawn, *[later] * 4])
    run = start("codex", *turns, budget=Budget(cost=0.27), timeout="30s", **OPTIONS["codex"])
    with pytest.raises(RunFailed, match="budget of cost"):
        run.result()
    assert spent(run) == 5 * ANSWER
