"""The presets, against stand-ins: they call each program as documented, and record its session and its cost."""

import json

import pytest

from ledgerwork import App, Budget, Limits, Retry, RunFailed
from support.agents import alone, events, stand_in

DONE, FLAKE = {"verdict": "produced", "output": "done"}, {"verdict": "blocked_infra"}


@pytest.fixture
def start(harness, tmp_path):
    def start(preset, *turns, budget=None, **options):
        app = App(limits=Limits(payload_bytes=50_000))
        command = stand_in(preset.removesuffix("-code"))
        agent = app.agent("coder", command, preset=preset, env={"STAGE": tmp_path}, **options)
        workflow = alone(app, agent, budget=budget)
        return harness(app).client.start(workflow, list(turns))

    return start


def calls(stage):
    return [json.loads(note) for note in stage.notes()]


def costs(run):
    return [event.data.get("cost") for event in events(run, "session.ended")]


def costing(total, verdict):
    return {"verdict": verdict, "result": {"total_cost_usd": total}}


def test_claude_code_gets_the_prompt_and_its_key_and_its_answer_survives_a_flood(start, stage, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "its own")
    turn, schema = costing(0.5, DONE) | {"chatter": 500}, {"type": "string"}
    run = start("claude-code", turn, prompt="Write the code.", flags=["--model", "small"], output_schema=schema)
    assert run.result() == "done"
    (call,) = calls(stage)
    assert call["prompt"].startswith("Write the code.\n") and (call["model"], call["key"]) == ("small", "its own")
    assert schema in call["schema"]["properties"]["output"]["anyOf"]
    assert run.attempts()[0].session_id == call["session_id"] and costs(run) == [500_000]


def test_a_resumed_session_costs_the_difference_and_a_killed_one_is_unknown(start, stage):
    turns = costing(0.25, FLAKE), {"dies": True}, costing(1.0, FLAKE), costing(0.125, DONE)  # the last starts at zero
    run = start("claude-code", *turns, retry=Retry(max_attempts=2))
    assert run.result() == "done"
    first, *later = calls(stage)
    assert [call["resume"] for call in later] == [first["session_id"]] * 3
    assert costs(run) == [250_000, None, 750_000, 125_000]
    assert sum(event.data["cost"] for event in events(run, "run.spent")) == 1_125_000


def test_a_session_that_cannot_be_resumed_is_begun_anew(start, stage):
    assert start("claude-code", {"verdict": FLAKE}, {"forgotten": True}, {"verdict": DONE}).result() == "done"
    assert [bool(call["resume"]) for call in calls(stage)] == [False, True, False]


def test_an_agents_cost_counts_against_the_budget(start, stage):
    with pytest.raises(RunFailed, match="budget of cost"):
        start("claude-code", costing(3, FLAKE), costing(4, DONE), budget=Budget(cost=2)).result()
    assert len(calls(stage)) == 1


@pytest.mark.parametrize(
    ("preset", "turn", "reason", "words"),
    [
        ("claude-code", {"verdict": DONE, "result": {"is_error": True, "result": "529"}}, "agent_failed", "529"),
        ("claude-code", {"result": {"subtype": "error_max_turns"}}, "error_max_turns", "error_max_turns"),
        ("claude-code", {"result": {"result": "All done!"}}, "no_verdict", "no verdict"),
        ("codex", {"fails": "Out of quota"}, "agent_failed", "Out of quota"),
        ("codex", {"verdict": {"verdict": "attributed", "fail_reason": "thin", "note": "Which?"}}, "thin", "Which"),
    ],
)
def test_a_failure_is_never_taken_for_a_result(start, preset, turn, reason, words):
    with pytest.raises(RunFailed, match=words) as failed:
        start(preset, turn).result()
    assert failed.value.error["reason"] == reason


def test_codex_resumes_its_thread_and_tokens_are_recorded_as_differences(start, stage):
    first = {"verdict": FLAKE, "usage": {"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}}
    second = {"verdict": DONE, "usage": {"input_tokens": 250, "cached_input_tokens": 90, "output_tokens": 15}}
    run = start("codex", first, second, flags=["--model", "small"])
    assert run.result() == "done"
    assert [(call["resume"], call["model"]) for call in calls(stage)] == [(None, "small"), ("thread-1", "small")]
    assert [attempt.session_id for attempt in run.attempts()] == ["thread-1", "thread-1"]
    tokens = [event.data["tokens"] for event in events(run, "session.ended")]
    assert tokens == [first["usage"], {"input_tokens": 150, "cached_input_tokens": 90, "output_tokens": 5}]
    assert costs(run) == [None, None]


def test_an_id_that_looks_like_an_option_never_reaches_a_command_line(start, stage):
    assert start("codex", {"verdict": FLAKE, "id": "--model=large"}, {"verdict": DONE}).result() == "done"
    assert [call["resume"] for call in calls(stage)] == [None, None]
