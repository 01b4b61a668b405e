"""What the real programs answer reaches the step, and no failure of theirs is taken for a result."""

import subprocess

import pytest

from ledgerwork import Retry, RunFailed
from ledgerwork.ops.local_database import Cluster
from setups.agents.model import BreakOff, HangUp, Refuse, Say, Shell, Verdict
from support.agents import alone, events, story
from support.output_schemas import CASES, assert_strict
from support.pages import python_blocks
from support.waiting import PATIENCE

SHELL = ["--allowedTools", "Bash"]
WORK = (
    Shell("echo 'def test_sum(): assert 1 + 1 == 2' > test_sum.py"),
    Shell("pytest -q"),
    Shell("git add test_sum.py && git commit -m 'Test the sum'"),
    Verdict("done"),
)


@pytest.fixture
def checkout(home):
    subprocess.run(["git", "init", "--quiet", home / "checkout"], check=True)
    return home / "checkout"


@pytest.mark.parametrize("sandbox", [False, True])
@pytest.mark.parametrize("name", ["coder", "fixer"])
def test_the_manuals_agents_run_tests_and_commit(app, harness, model, checkout, name, sandbox):
    example = python_blocks("reference/presets.md")[0].replace("cwd=", f"sandbox={sandbox}, cwd=")
    exec(example.replace("/srv/checkout", str(checkout)), page := {"app": app})
    model.script += WORK
    workflow = alone(app, page[name])
    assert harness(app).client.start(workflow).result() == "done"
    assert "1 passed" in model.heard()
    assert subprocess.check_output(["git", "log", "--format=%s"], cwd=checkout, text=True) == "Test the sum\n"


@pytest.mark.parametrize("sandbox", [False, True])
def test_codex_can_write_in_the_default_folder_beside_the_local_database(site, app, model, home, monkeypatch, sandbox):
    (project := home / "project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.delenv("LEDGERWORK_AGENT_FOLDER")
    (cluster := Cluster(project / ".ledgerwork")).start()
    try:
        model.script += [Shell("touch made"), Verdict("done")]
        workflow = alone(app, app.agent("coder", preset="codex", flags=["-s", "workspace-write"], sandbox=sandbox))
        site.worker(app)
        assert site.client.start(workflow).result(PATIENCE) == "done"
        assert [*cluster.folder.glob("agents/*/*/work/made")], model.heard()[-700:]
    finally:
        cluster.stop("immediate")


def test_work_that_claude_was_not_allowed_to_do_is_not_a_success(start, checkout):
    with pytest.raises(RunFailed, match=r"permission_denied.*Bash\(pytest -q\), Bash\(git add"):
        start("claude-code", *WORK, flags=["--permission-mode", "acceptEdits"], cwd=checkout).result()


@pytest.mark.parametrize("case", CASES)
def test_the_output_fits_the_schema_as_it_was_given(start, model, preset, case):
    schema, output, strict_output = CASES[case]
    turn = Verdict(strict_output if preset == "codex" else output)
    assert start(preset, turn, output_schema=schema).result() == output
    if preset == "codex":
        sent = model.requests[0].body["text"]["format"]
        assert sent["strict"]
        assert_strict(sent["schema"])


def test_long_integers_arrive_exactly(start, preset):
    ids = [1234567890123456789, -(2**53) - 1, 10**30 + 1]
    assert start(preset, Verdict(ids), output_schema={"type": "array", "items": {"type": "integer"}}).result() == ids


def test_an_answer_of_codex_that_cannot_be_converted_back_is_told_its_own_fault(start, model):
    schema, output, strict = CASES["model"]
    turns = Verdict(strict | {"extra": {"json": "hello"}}), Verdict(strict)
    assert start("codex", *turns, output_schema=schema, retry=Retry(max_attempts=2)).result() == output
    assert "output.extra: its `json` is not JSON" in model.heard()


def test_claude_ending_with_plain_text_is_said_to_have_done_so(start):
    with pytest.raises(RunFailed, match=r"no verdict as structured output.*I am done\."):
        start("claude-code", *[Say("I am done.")] * 10).result()


def test_an_output_that_breaks_the_schema_goes_back_to_the_model(start, model, preset):
    options = {"output_schema": {"type": "string", "pattern": "^v[0-9]+$"}, "retry": Retry(max_attempts=2)}
    run = start(preset, Verdict("two"), Verdict("v2"), **options)
    assert run.result() == "v2" and run.attempts()[0].error["reason"] == "invalid_output"
    assert "'two' does not match" in model.heard()


def test_a_verdict_ends_the_session_although_a_task_runs_in_the_background(start, model, preset):
    options = {"run_in_background": True} if preset == "claude-code" else {"yield_time_ms": 250}
    run = start(preset, Shell("sleep 1000", options), Verdict("done"), flags=SHELL * (preset == "claude-code"))
    assert run.result() == "done" and story(run) == [("run", "succeeded")] and len(model.requests) == 2


def test_claude_may_wait_for_a_background_task_before_it_answers(start, model, tmp_path):
    def waiting(request):
        if "task-notification" in str(request.body["messages"][-2:]):
            return Verdict("done")
        model.script.append(waiting)
        if len(model.requests) == 3:  # by now it has been told once to give a verdict
            (tmp_path / "go").touch()
        return Say("I am waiting for the task.")

    task = Shell(f"until [ -e {tmp_path}/go ]; do sleep 0.5; done", {"run_in_background": True})
    run = start("claude-code", task, waiting, flags=SHELL)
    assert run.result() == "done" and story(run) == [("run", "succeeded")]


@pytest.mark.parametrize(
    "outage",
    [Refuse(429, "rate_limit_error"), Refuse(500), Refuse(503), Refuse(529, "overloaded_error"), HangUp(), BreakOff()],
    ids=str,
)
def test_an_outage_is_a_flake_and_the_session_is_resumed(start, model, preset, outage):
    def down(request):
        """Claude Code tries again by itself after some outages."""
        if request.body_text.count("You are one step") > 1:
            return Verdict("done")
        model.script.append(down)
        return outage

    run = start(preset, Shell("echo before-the-outage"), down)
    assert run.result() == "done" and story(run) == [("run", "flaked"), ("run", "succeeded")]
    assert "before-the-outage" in model.heard() and events(run, "session.opened")[1].data["resumes"]


def test_a_model_that_does_not_listen_is_a_flake(start, model, preset):
    model.close()
    with pytest.raises(RunFailed) as failed:
        start(preset, max_flakes=1).result()
    assert failed.value.error["reason"] == "blocked_infra"


@pytest.mark.parametrize(
    "refusal", [Refuse(400, "invalid_request_error"), Refuse(401, "authentication_error")], ids=str
)
def test_a_request_that_is_refused_for_good_is_no_flake(start, preset, refusal):
    run = start(preset, *[refusal] * 100)
    with pytest.raises(RunFailed, match="The script says no"):
        run.result()
    assert story(run) == [("run", "failed")]


def test_a_missing_key_is_no_flake(start, preset, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("CODEX_API_KEY")
    run = start(preset)
    with pytest.raises(RunFailed, match=r"Not logged in|CODEX_API_KEY"):
        run.result()
    assert story(run) == [("run", "failed")]
