"""Programs that take the documented options of Claude Code and Codex, and print their documented events.

The task's input is a list with what to do in each attempt.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

STAGE = Path(os.environ["STAGE"])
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
        notes.write(json.dumps(vars(options) | seen) + "\n")
    while "gate" in turn and STAGE.exists() and not (STAGE / f"gate-{turn['gate']}").exists():
        time.sleep(0.02)


def claude(parser):
    parser.add_argument("-p", action="store_true", required=True)
    parser.add_argument("--output-format", choices=["stream-json"], required=True)
    parser.add_argument("--verbose", action="store_true", required=True)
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
    emit("system", subtype="init", session_id=session_id)
    for _ in range(turn.get("chatter", 1)):
        emit("assistant", message={"content": [{"type": "text", "text": "x" * 1000}]}, session_id=session_id)
    if turn.get("dies"):
        os.kill(os.getpid(), 9)
    result = {"subtype": "success", "is_error": False, "result": "", "num_turns": 1} | turn.get("result", {})
    result |= {"structured_output": verdict} if "verdict" in turn else {}
    emit("result", session_id=session_id, **result)
    sys.exit(result["is_error"])


def codex(parser):
    parser.add_argument("command", choices=["exec"])
    parser.add_argument("--json", action="store_true", required=True)
    parser.add_argument("--skip-git-repo-check", action="store_true", required=True)
    parser.add_argument("--output-schema", required=True)
    arguments, resumed = (sys.argv[2:-2], sys.argv[-1]) if sys.argv[-2] == "resume" else (sys.argv[2:], None)
    options = parser.parse_args(arguments, argparse.Namespace(resume=resumed))
    begin(options, json.loads(Path(options.output_schema).read_text()), "CODEX_API_KEY")
    emit("thread.started", thread_id=resumed or turn.get("id", f"thread-{task['attempt']}"))
    emit("turn.started")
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
