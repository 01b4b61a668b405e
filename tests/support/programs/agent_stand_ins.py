"""Programs that take the options of Claude Code and Codex, and print events of the shapes that the real ones print.

The task's input is a list with what to do in each attempt.
"""

import argparse
import json
import os
import sys
import time
from decimal import Decimal
from pathlib import Path

STAGE = Path(os.environ["STAGE"])
questions = []  # the control requests that Claude Code has yet to answer
if sys.argv[1] == "claude":
    while (message := json.loads(sys.stdin.readline()))["type"] != "user":
        questions.append(message)
    prompt = message["message"]["content"]
else:
    prompt = sys.stdin.read()
task = json.loads(prompt.splitlines()[-1])
turn = task["input"][task["attempt"] - 1]
verdict = dict.fromkeys(["output", "fail_reason", "note", "target_node"]) | turn.get("verdict", {})


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def begin(options, schema, key):
    assert sorted(schema["required"]) == sorted(schema["properties"]) and schema["additionalProperties"] is False
    with (STAGE / "notes").open("a") as notes:
        seen = {"pid": os.getpid(), "prompt": prompt, "key": os.environ.get(key), "schema": schema}
        seen["environment"] = {name: os.environ.get(name) for name in turn.get("variables", ())}
        notes.write(json.dumps(vars(options) | seen) + "\n")
    if "gate" in turn:
        wait_for(turn["gate"])


def wait_for(gate):
    while STAGE.exists() and not (STAGE / f"gate-{gate}").exists():
        time.sleep(0.02)


def tell_cost(question, total):
    assert question["request"]["subtype"] == "get_usage"
    told = {"subtype": "success", "response": {"session": {"total_cost_usd": total}, "rate_limits_available": False}}
    refused = {"subtype": "error", "error": "Unsupported control request subtype: get_usage"}
    emit("control_response", response={"request_id": question["request_id"]} | (refused if total is None else told))


def as_javascript_does(digits):
    return int(Decimal(repr(float(digits))))


def stream_verdict(spelled):
    pieces = [{"type": "content_block_start", "content_block": {"type": "tool_use", "name": "StructuredOutput"}}]
    for at in range(0, len(spelled), 7):
        pieces.append({"type": "content_block_delta", "delta": {"partial_json": spelled[at : at + 7]}})
    for piece in (*pieces, {"type": "content_block_stop"}):
        emit("stream_event", event=piece | {"index": 0}, parent_tool_use_id=None)


def save(thread, *events):
    (day := Path(os.environ["CODEX_HOME"], "sessions/2027/01/02")).mkdir(parents=True, exist_ok=True)
    with (day / f"rollout-2027-01-02T00-00-00-{thread}.jsonl").open("a") as saved:
        saved.writelines(json.dumps({"type": kind, "payload": payload}) + "\n" for kind, payload in events)


def claude(parser):
    parser.add_argument("-p", action="store_true", required=True)
    parser.add_argument("--input-format", choices=["stream-json"], required=True)
    parser.add_argument("--allowedTools", nargs="+")
    parser.add_argument("--output-format", choices=["stream-json"], required=True)
    parser.add_argument("--verbose", action="store_true", required=True)
    parser.add_argument("--include-partial-messages", action="store_true", required=True)
    parser.add_argument("--json-schema", required=True)
    parser.add_argument("--permission-mode")
    parser.add_argument("--max-budget-usd", type=float)
    session = parser.add_mutually_exclusive_group()
    session.add_argument("--session-id")
    session.add_argument("--resume")
    options = parser.parse_args(sys.argv[2:])
    begin(options, json.loads(options.json_schema), "ANTHROPIC_API_KEY")
    session_id = options.resume or options.session_id
    if turn.get("forgotten"):
        emit("result", subtype="error_during_execution", is_error=True, session_id=session_id)
        sys.exit(f"No conversation found with session ID: {session_id}")
    for question in questions:
        tell_cost(question, turn.get("start"))
    emit("system", subtype="init", session_id=session_id)
    for _ in range(turn.get("chatter", 1)):
        emit("assistant", message={"content": [{"type": "text", "text": "x" * 1000}]}, session_id=session_id)
    for tool in turn.get("tools", ()):
        emit("assistant", message={"content": [{"type": "tool_use", "name": tool, "input": {"command": "secret"}}]})
    if "so_far" in turn:
        tell_cost(json.loads(sys.stdin.readline()), turn["so_far"])
    if turn.get("hangs"):
        wait_for("never")
    if turn.get("dies"):
        os.kill(os.getpid(), 9)
    result = {"subtype": "success", "is_error": False, "result": "", "num_turns": 1} | turn.get("result", {})
    if "verdict" in turn:
        spelled = json.dumps(verdict).replace('"?"', turn.get("number", '"?"'))
        if turn.get("streams", True):
            stream_verdict(spelled)
        result["structured_output"] = json.loads(spelled, parse_int=as_javascript_does)
    if turn.get("background"):
        emit("system", subtype="background_tasks_changed", tasks=[{"task_id": "b1", "task_type": "local_bash"}])
    first, *later = ({"type": "result", "session_id": session_id} | each for each in (result, *turn.get("later", ())))
    print(*map(json.dumps, (first, *later)), sep="\n", flush=True)
    sys.stdin.read()
    if turn.get("background"):
        wait_for("never")
    sys.exit(result["is_error"])


def codex(parser):
    parser.add_argument("command", choices=["exec"])
    parser.add_argument("--json", action="store_true", required=True)
    parser.add_argument("--skip-git-repo-check", action="store_true", required=True)
    parser.add_argument("--output-schema", required=True)
    parser.add_argument("--ephemeral", action="store_true")
    parser.add_argument("-c", action="append")
    arguments, resumed = (sys.argv[2:-2], sys.argv[-1]) if sys.argv[-2] == "resume" else (sys.argv[2:], None)
    options = parser.parse_args(arguments, argparse.Namespace(resume=resumed))
    begin(options, json.loads(Path(options.output_schema).read_text()), "CODEX_API_KEY")
    emit("thread.started", thread_id=(thread := resumed or turn.get("id", f"thread-{task['attempt']}")))
    emit("turn.started")
    for number, tool in enumerate(turn.get("tools", ())):
        for kind in ("item.started", "item.completed"):
            emit(kind, item={"id": f"item_{number}", "type": tool, "command": "secret"})
    if "so_far" in turn:
        save(thread, ("event_msg", {"type": "token_count", "info": {"total_token_usage": turn["so_far"]}}))
    for saved, (session, *answerers) in turn.get("threads", {}).items():
        answers = (("token_usage_record", {"thread_id": each, "usage": {"input_tokens": 10}}) for each in answerers)
        save(saved, ("session_meta", {"id": saved, "session_id": session}), *answers)
    if turn.get("dies"):
        os.kill(os.getpid(), 9)
    for _ in range(3 * turn.get("offline", 0)):
        emit("error", message="Reconnecting... waiting for network (Connection failed: error sending request)")
    if turn.get("hangs") or turn.get("offline"):
        wait_for("never")
    emit("error", message="Reconnecting")
    emit("item.completed", item={"type": "agent_message", "text": "Let me look."})
    if "fails" in turn:
        emit("turn.failed", error={"message": turn["fails"]})
        sys.exit(1)
    emit("item.completed", item={"type": "agent_message", "text": json.dumps(verdict)})
    emit("item.completed", item={"type": "reasoning", "text": "Done."})
    emit("turn.completed", usage=turn.get("usage", {}))


common = argparse.ArgumentParser(allow_abbrev=False)
common.add_argument("--model")
{"claude": claude, "codex": codex}[sys.argv[1]](common)
