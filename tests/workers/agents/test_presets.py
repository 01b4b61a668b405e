"""The presets, against stand-ins: they call each program as documented, and record its session and its cost."""

import json

import pytest

from ledgerwork import App, Budget, InvalidValue, Limits, Retry, RunFailed
from support.agents import alone, events, spent, stand_in, story
from support.output_schemas import CASES

DONE, FLAKE = {"verdict": "produced", "output": "done"}, {"verdict": "blocked_infra"}


@pytest.fixture
def start(harness, tmp_path):
    def start(preset, *turns, budget=None, **options):
        app = App(limits=Limits(payload_bytes=50_000))
        command = stand_in(preset.removesuffix("-code"))
        agent = app.agent(
            "coder",
            command,
            preset=preset,
            env={"STAGE": tmp_path, "HOME": tmp_path, "CODEX_HOME": tmp_path},
            **options,
        )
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
        ("claude-code", {"result": {"result": "All done!"}}, "no_verdict", "as structured output.*All done!"),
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


def test_claude_inherits_the_way_to_its_model_and_only_the_cloud_that_it_uses(start, stage, monkeypatch):
    needed = {
        "ANTHROPIC_BASE_URL": "https://gateway.example.com",
        "ANTHROPIC_AUTH_TOKEN": "token",
        "CLAUDE_CODE_USE_VERTEX": "1",
        "CLAUDE_CODE_USE_BEDROCK": "0",
        "CLOUD_ML_REGION": "europe-west1",
        "GOOGLE_APPLICATION_CREDENTIALS": "/srv/key.json",
    }
    withheld = dict.fromkeys(["AWS_SECRET_ACCESS_KEY", "ANTHROPIC_ADMIN_KEY", "GOOGLE_MAPS_KEY", "CODEX_API_KEY"])
    given = needed | dict.fromkeys(withheld, "secret") | {"HTTPS_PROXY": "http://ada:p@ss@proxy.example.com:3128"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    start("claude-code", {"verdict": DONE, "variables": [*given]}).result()
    assert calls(stage)[0]["environment"] == needed | withheld | {"HTTPS_PROXY": "http://proxy.example.com:3128"}


def test_a_background_task_neither_hides_the_verdict_nor_keeps_the_session_alive(start):
    second = {"subtype": "success", "is_error": False, "result": "The task has ended.", "total_cost_usd": 0.75}
    run = start("claude-code", costing(0.5, DONE) | {"background": True, "later": [second]})
    assert run.result() == "done" and story(run) == [("run", "succeeded")] and spent(run) == 750_000


def api_error(status, words):
    return {"result": {"is_error": True, "terminal_reason": "api_error", "api_error_status": status, "result": words}}


@pytest.mark.parametrize(
    ("preset", "turn", "outcome"),
    [
        ("claude-code", api_error(529, "API Error: 529"), "flaked"),
        ("claude-code", api_error(None, "API Error: Connection dropped (ECONNRESET)."), "flaked"),
        ("claude-code", api_error(401, "Failed to authenticate."), "failed"),
        ("claude-code", api_error(None, "Not logged in"), "failed"),
        ("codex", {"fails": "unexpected status 503 Service Unavailable: later"}, "flaked"),
        ("codex", {"fails": "exceeded retry limit, last status: 429 Too Many Requests"}, "flaked"),
        ("codex", {"offline": True}, "flaked"),
        ("codex", {"fails": "unexpected status 401 Unauthorized: 503"}, "failed"),
    ],
)
def test_an_outage_is_a_flake_and_a_refusal_is_not(start, preset, turn, outcome):
    run = start(preset, turn, {"verdict": DONE}, retry=Retry(max_attempts=2))
    assert run.result() == "done" and story(run)[0] == ("run", outcome)


DENIED = {"permission_denials": [{"tool_name": "Bash", "tool_use_id": "1", "tool_input": {"command": "git commit"}}]}


def test_a_denied_call_fails_the_step_unless_denials_are_accepted(start, stage):
    turn = {"verdict": DONE, "result": DENIED}
    with pytest.raises(RunFailed, match=r"permission_denied.*Bash\(git commit\).*--allowedTools"):
        start("claude-code", turn, turn, retry=Retry(max_attempts=2)).result()
    assert len(calls(stage)) == 1
    run = start("claude-code", turn, accept_denials=True)
    assert run.result() == "done" and events(run, "session.ended")[0].payload["denied"] == ["Bash(git commit)"]


@pytest.mark.parametrize("preset", ["claude-code", "codex"])
def test_an_output_that_does_not_fit_is_refused_and_the_model_is_told_why(start, stage, preset):
    schema, output, strict = CASES["model"]
    right = strict if preset == "codex" else output
    turns = ({"verdict": DONE | {"output": each}} for each in (right | {"code": "ab"}, None, right))
    run = start(preset, *turns, output_schema=schema, retry=Retry(max_attempts=3))
    assert run.result() == output and [each.error["reason"] for each in run.attempts()[:2]] == ["invalid_output"] * 2
    assert "output.code: 'ab' does not match" in calls(stage)[1]["prompt"]


def stages(run):
    return [(event.payload["stage"], event.payload["fact"]) for event in events(run, "run.progress")]


def test_a_budget_stops_claude_while_it_runs_and_its_tools_are_its_stages(start):
    run = start(
        "claude-code", {"tools": ["Bash", "mcp__shop__find"], "so_far": 3, "hangs": True}, budget=Budget(cost=2)
    )
    with pytest.raises(RunFailed, match="budget of cost"):
        run.result()
    assert stages(run) == [("Running a command", {"call": 1}), ("Using mcp__shop__find", {"call": 2})]
    assert (spent(run), costs(run), story(run)) == (3_000_000, [3_000_000], [("run", "cancelled")])


def test_a_budget_stops_codex_at_the_prices_of_its_tokens(start):
    so_far = {"input_tokens": 1_000_000, "cached_input_tokens": 500_000, "output_tokens": 100_000}
    turn, prices = (
        {"tools": ["file_change"], "so_far": so_far, "hangs": True},
        {"input": 2, "cached_input": 0.2, "output": 10},
    )
    run = start("codex", turn, prices=prices, budget=Budget(cost=2))
    with pytest.raises(RunFailed, match="budget of cost"):
        run.result()
    assert stages(run) == [("Editing files", {"call": 1})] and spent(run) == 2_100_000
    assert events(run, "session.ended")[0].data["tokens"] == so_far


@pytest.mark.parametrize(("saved", "total"), [(0, 2_500_000), (1, 1_500_000), (1.25, 1_500_000)])
def test_a_resumed_session_counts_on_from_what_its_program_had_saved(start, saved, total):
    killed, resumed = {"so_far": 1, "dies": True}, costing(1.5, DONE) | {"start": saved, "tools": ["Read"]}
    run = start("claude-code", killed, resumed, retry=Retry(max_attempts=2))
    assert run.result() == "done" and spent(run) == sum(costs(run)) == total
    assert stages(run) == [("Reading files", {"call": 1, "attempt": 2})]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"output_schema": {"type": "text"}}, "not a valid JSON Schema at .*type"),
        ({"output_schema": {"items": {"$ref": "https://example.com/item.json"}}}, "refers to 'https"),
        ({"output_schema": {"$ref": "#/$defs/Gone"}}, "refers to"),
        ({"prices": {"input": 1}}, "a million tokens"),
        ({"prices": {"input": 1, "output": float("nan")}}, "price nan"),
        ({"accept_denials": True}, "only for preset='claude-code'"),
    ],
)
def test_a_wrong_option_is_refused_when_the_agent_is_declared(app, options, words):
    with pytest.raises(InvalidValue, match=words):
        app.agent("coder", preset="codex", **options)


def test_every_answer_of_codex_and_its_subagents_is_counted_once_even_if_it_is_killed(start):
    """Each thread's file has its session, and then the thread that got each answer."""
    ours = "thread-1"
    first = {ours: [ours, ours], "fork": [ours, ours, "fork", "fork"], "stranger": ["stranger", "stranger"]}
    second = {ours: [ours, ours], "fork": [ours, "fork"], "later": [ours, "later"]}
    turns = {"threads": first, "dies": True}, {"threads": second, "verdict": DONE, "usage": {"input_tokens": 10}}
    run = start("codex", *turns, prices={"input": 1, "output": 1}, retry=Retry(max_attempts=2))
    assert run.result() == "done" and costs(run) == [30, 30]


def test_codex_has_no_subagents_if_it_saves_nothing(start, stage):
    start("codex", {"verdict": DONE}, flags=["--ephemeral"]).result()
    assert calls(stage)[0]["c"] == ["agents.enabled=false"]


def numbered(digits, **more):
    return {"verdict": DONE | {"output": {"ids": ["?"]}}, "number": digits, **more}


@pytest.mark.parametrize(("number", "streams"), [(1234567890123456789, True), (2**53 - 1, False)])
def test_claudes_numbers_keep_the_models_digits(start, number, streams):
    run = start("claude-code", numbered(str(number), streams=streams), output_schema={"type": "object"})
    assert run.result() == {"ids": [number]}
    assert "stream_event" not in events(run, "session.ended")[0].payload["stdout"]


@pytest.mark.parametrize(
    ("turn", "words"),
    [
        (numbered(str(-(2**53) - 1), streams=False), "may have rounded"),
        (numbered("0.12345678901234567890123"), "would become"),
    ],
)
def test_a_number_that_cannot_be_had_exactly_fails_the_step(start, turn, words):
    with pytest.raises(RunFailed, match=f"cannot be used.*{words}"):
        start("claude-code", turn, output_schema={"type": "object"}).result()


def test_an_output_that_cannot_be_converted_back_is_refused_for_its_own_fault(start):
    schema, _, strict = CASES["model"]
    with pytest.raises(RunFailed, match=r"output_schema. output\.extra: its `json` is not JSON"):
        turn = {"verdict": DONE | {"output": strict | {"extra": {"json": "hello"}}}}
        start("codex", turn, output_schema=schema).result()
