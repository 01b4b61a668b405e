"""The real programs' stages and costs are on record while they run, and each cost is counted once."""

import json
import os
import signal

import pytest

from ledgerwork import App, Budget, Retry, RunFailed
from setups.agents.model import Refuse, Shell, Verdict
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
