"""However an agent ends, the step has one clear outcome."""

import json
import os
import re

import pytest

from ledgerwork import App, Limits, Retry, RunFailed, UsageError
from ledgerwork.workers.agents import verdicts
from support.agents import alone, events, script, story
from support.work_graphs import document, save


def error_of(run):
    with pytest.raises(RunFailed) as failed:
        run.result(0)
    return failed.value.error


def test_an_agent_gets_its_task_and_its_output_reaches_the_next_step(app, harness, tmp_path):
    echo = app.agent("echo", script("answer('produced', output=task, cost=0.25)"))
    text = f"$(touch {tmp_path}/ran); `touch {tmp_path}/ran` \0 'é' 漢"

    @app.workflow
    def twice(flow):
        first = flow.step(echo, input=flow.input, size=2**80).named("first")
        return flow.step(echo, upstream={"first": first["params"]}, text=first["input"])

    run = harness(app).client.start(twice, text, id="../a run")
    task = run.result()
    assert task.pop("idempotency_key") == run.effects()[1].key
    assert task == {
        **{"agent": "echo", "run_id": "../a run", "node": "echo", "path": "", "visit": 1, "attempt": 1},
        **{"input": None, "upstream": {"first": {"size": 2**80}}, "remediation": None, "params": {"text": text}},
    }
    assert not (tmp_path / "ran").exists()
    assert [event.data["cost"] for event in events(run, "run.spent")] == [250_000, 250_000]
    ids = [event.data["session_id"] for event in events(run, "session.started")]
    assert [attempt.session_id for attempt in run.attempts()] == ids and len(set(ids)) == 2


def test_an_attributed_verdict_is_final_and_is_heeded_whatever_the_exit_status(ran):
    run = ran(
        "answer('attributed', fail_reason='thin', note='Which?', target_node='nobody'); sys.exit(3)", retry=Retry()
    )
    error = error_of(run)
    assert (error["reason"], error["note"], error["target"]) == ("thin", "Which?", "nobody")
    assert story(run) == [("run", "verdict")]


def test_a_flake_is_retried_in_the_same_folder_with_a_verdict_file_of_its_own(ran):
    run = ran("""
        open(os.path.basename(verdict_file) + ".seen", "w").close()
        answer("blocked_infra") if task["attempt"] == 1 else answer("produced", output=sorted(os.listdir()))
    """)
    assert run.result() == ["attempt-1.json.seen", "attempt-2.json.seen"]
    assert story(run) == [("run", "flaked"), ("run", "succeeded")]


def test_without_a_verdict_the_exit_status_decides_and_the_retry_policy_applies(ran):
    run = ran("print('hello'); sys.exit(task['attempt'] == 1 and 'no luck')", retry=Retry(max_attempts=2))
    assert run.result() == {"exit_status": 0, "stdout": "hello\n"}
    assert story(run) == [("run", "failed"), ("run", "succeeded")]
    assert run.attempts()[0].error["message"] == "It exited with status 1. no luck"


@pytest.mark.parametrize(
    ("code", "options", "reason", "words"),
    [
        ("pass", {"require_verdict": True}, "no_verdict", "wrote no verdict"),
        ('write(b\'{"verdict": "produced", "outp\')', {}, "invalid_verdict", "attempt-1.json .* is not JSON"),
        ("os.kill(0, signal.SIGKILL)", {}, "agent_failed", "signal 9"),
        ("pass", {"cwd": "/no/such/folder"}, "agent_failed", "could not be started.*/no/such/folder"),
    ],
)
def test_an_agent_that_gives_no_usable_answer_fails_with_the_cause(ran, code, options, reason, words):
    run = ran(code, **options)
    error = error_of(run)
    assert error["reason"] == reason and re.search(words, error["message"])
    assert run.info().standing == "valid"


def test_a_program_that_does_not_exist_is_named(app, harness):
    workflow = alone(app, app.agent("ghost", ["no-such-program"]))
    with pytest.raises(RunFailed, match=r"could not be started.*no-such-program"):
        harness(app).client.start(workflow).result()


def read(tmp_path, data, **limits):
    (path := tmp_path / "attempt-1.json").write_bytes(data)
    return verdicts.read_file(path, Limits(**limits))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_verdict_with_a_bom_or_crlf_reads_like_a_clean_one(tmp_path, encoding):
    text = json.dumps({"verdict": "produced", "output": "größe\n漢", "extra": 1}, indent=2, ensure_ascii=False)
    assert read(tmp_path, text.replace("\n", "\r\n").encode(encoding)) == verdicts.Answer("produced", "größe\n漢")


def test_no_part_of_a_verdict_is_a_verdict(tmp_path):
    whole = '{"verdict": "produced", "output": ["é", 12]}'.encode()
    assert {read(tmp_path, whole[:length]).fail_reason for length in range(len(whole))} == {"invalid_verdict"}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{"verdict": "done"}', "'done'.*Choose produced"),
        (b'["produced"]', "Expected `object`"),
        (b'{"output": 1}', "missing required field `verdict`"),
        (b'{"verdict": "attributed", "note": "why"}', "fail_reason"),
        (b'{"verdict": "attributed", "fail_reason": "x", "target_node": 7}', "target_node"),
        (b'{"verdict": "produced", "output": {"score": NaN}}', "holds NaN"),
        (b'{"verdict": "blocked_infra", "verdict": "produced"}', "'verdict' twice"),
        (b'{"verdict": "produced", "cost": -1}', "cost"),
        (b'{"verdict": "produced", "cost": 1e40}', "cost"),
        (b'{"verdict": "\\ud800"}', "cannot be used"),
        (b'{"verdict": "produced", "output": "' + b"x" * 2000 + b'"}', "takes 2,002 bytes.*limit is 1,000"),
        (b" " * 100_000, "takes 100,000 bytes; the limit is 1,000"),
        (b"[" * 50_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_verdict_is_refused_with_the_cause(tmp_path, data, words):
    answer = read(tmp_path, data, payload_bytes=1000)
    assert (answer.verdict, answer.fail_reason) == ("failed", "invalid_verdict") and re.search(words, answer.note)


def test_a_pipe_in_place_of_the_verdict_does_not_hang_the_worker(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in verdicts.read_file(tmp_path / "pipe", Limits()).note


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("python agent.py", {}, "list of strings. No shell"),
        (None, {}, "list of strings"),
        ([], {}, "needs a program"),
        (["a", 1], {}, "holds 1"),
        (["a"], {"env": ["KEY"]}, "pass_env"),
        (["a"], {"pass_env": "KEY"}, "list of strings"),
        (["a"], {"effect": None}, "cannot be chosen"),
        (["a"], {"prompt": "Do it."}, "for a preset"),
        (["a"], {"max_output": 10**9}, "limit is 262,144"),
        (["a"], {"timeot": "1s"}, "Did you mean 'timeout'"),
        (None, {"preset": "claude_code"}, "Did you mean 'claude-code'"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(command, options, words):
    with pytest.raises(UsageError, match=words):
        App().agent("agent", command, **options)


@pytest.mark.parametrize(("node", "status"), [("validator", "failed"), ("triager", "failed"), ("impl", "succeeded")])
def test_a_judge_of_a_work_graph_that_gives_no_verdict_has_failed(app, harness, tmp_path, node, status):
    app.agent(node, script("print('Looks fine to me.')"))
    app.load(save(tmp_path, document(node)))
    test = harness(app)
    run = test.client.start("team")
    test.advance("1h")
    assert [step.status for step in run.steps() if step.node == node] == [status]
