"""Follows a preset's events while it runs: reports its stage and what it has used, and notices when it has answered.

A monitor lives in the supervisor, which sees all of the output and is there even when no worker is. So this module
imports only the standard library. It reports in the format that any agent uses for its progress file, with two more
keys: `tokens`, and `start` on the totals that a resumed session has brought with it.
"""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Event = dict[str, Any]

# How long a program that has answered may take to save its session and exit.
_EXIT_SECONDS = 5.0
# A longer line is passed over. It is far more than any verdict takes.
_LINE_BYTES = 256 << 20
_RUNNING, _EDITING, _READING, _BROWSING = "Running a command", "Editing files", "Reading files", "Searching the web"


class Lines:
    """Splits a stream into its lines. One that is longer than `most` comes out as None."""

    def __init__(self, most: int) -> None:
        self._most, self._rest, self._is_long = most, bytearray(), False

    def feed(self, chunk: bytes) -> Iterator[bytes | None]:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            is_long = self._is_long or len(self._rest) + len(end) > self._most
            line = None if is_long else bytes(self._rest) + end
            self._rest, self._is_long = bytearray(), False
            yield line
        self._rest += rest
        if len(self._rest) > self._most:
            self._rest, self._is_long = bytearray(), True


def events_in(lines: Lines, chunk: bytes) -> Iterator[Event]:
    for line in lines.feed(chunk):
        if line and line.startswith(b"{"):
            with suppress(ValueError, RecursionError):
                yield json.loads(line)


def dig(value: object, *keys: str) -> Any:
    """The value under these keys, or None if the event has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Monitor:
    def __init__(self, reports: Path, prompt: bytes, settings: dict[str, Any]) -> None:
        self.unsent = bytearray(prompt)  # for the program's standard input
        self.has_more_to_send = False
        self.ends_at = math.inf  # when to end the program, on the monotonic clock
        self._settings, self._reports = settings, reports.open("ab", buffering=0)
        self._lines, self._calls = Lines(_LINE_BYTES), 0

    def feed(self, chunk: bytes) -> None:
        for event in events_in(self._lines, chunk):
            self._hear(event)

    def look(self) -> None:
        """Called many times a second, and once more when the program has ended."""

    def _hear(self, event: Event) -> None:
        raise NotImplementedError

    def _report(self, **fields: object) -> None:
        self._reports.write(json.dumps(fields).encode() + b"\n")

    def _report_tool(self, tool: object, stages: dict[str, str]) -> None:
        """A tool's arguments may hold secrets, and a report may be posted in a chat, so only its name is given."""
        self._calls += 1
        name = str(tool)[:100]
        self._report(stage=stages.get(name, f"Using {name}"), fact={"call": self._calls, **self._settings["fact"]})

    def _end_within(self, seconds: float) -> None:
        self.has_more_to_send, self.ends_at = False, min(self.ends_at, time.monotonic() + seconds)


_CLAUDE_STAGES = {
    **dict.fromkeys(["Bash"], _RUNNING),
    **dict.fromkeys(["Edit", "Write", "NotebookEdit"], _EDITING),
    **dict.fromkeys(["Read", "Glob", "Grep"], _READING),
    **dict.fromkeys(["WebSearch", "WebFetch"], _BROWSING),
    **dict.fromkeys(["Agent", "Task"], "Running a subagent"),
}
# Between two questions about the cost. For a subscriber, the answer also includes the plan's limits, from a server.
_ASK_SECONDS, _ASK_A_SUBSCRIBER_SECONDS = 1.0, 30.0


class ClaudeMonitor(Monitor):
    """Claude Code prints its cost only with a result, so we keep its input open, and ask it after each message."""

    def __init__(self, reports: Path, prompt: bytes, settings: dict[str, Any]) -> None:
        super().__init__(reports, b"", settings)
        self.has_more_to_send, self._has_tasks, self._has_result = True, False, False
        self._asks_left, self._ask_at, self._pause, self._asked = 0, 0.0, _ASK_SECONDS, 0
        if settings["resumes"]:
            self._ask("start")
        self._send({"type": "user", "message": {"role": "user", "content": prompt.decode(errors="replace")}})

    def look(self) -> None:
        if self._asks_left and self.has_more_to_send and time.monotonic() >= self._ask_at:
            self._asks_left, self._asked = self._asks_left - 1, self._asked + 1
            self._ask(f"cost-{self._asked}")

    def _hear(self, event: Event) -> None:
        kind = event.get("type")
        if kind == "control_response":
            self._hear_cost(event.get("response"))
        elif kind == "control_request":  # unanswered, it would wait for ever
            refusal = {"subtype": "error", "request_id": event.get("request_id"), "error": "Nobody is there to ask."}
            self._send({"type": "control_response", "response": refusal})
        elif kind == "result":
            self._hear_result(event)
        elif event.get("subtype") == "background_tasks_changed":
            self._has_tasks = bool(event.get("tasks"))
        elif event.get("subtype") != "init":
            self._asks_left = 2  # a message is printed just before its cost is known
            blocks = dig(event, "message", "content")
            for block in blocks if kind == "assistant" and isinstance(blocks, list) else ():
                if dig(block, "type") == "tool_use" and block.get("name") != "StructuredOutput":
                    self._report_tool(block.get("name"), _CLAUDE_STAGES)

    def _hear_result(self, result: Event) -> None:
        self._has_result = True
        if result.get("structured_output") is not None or result.get("is_error"):
            # It would wait for its background tasks, and pay for another turn as each one ends.
            self._end_within(0 if self._has_tasks else _EXIT_SECONDS)
        elif not self._has_tasks:
            self.has_more_to_send = False
        self._report(cost=result.get("total_cost_usd"))

    def _hear_cost(self, response: object) -> None:
        if (cost := dig(response, "response", "session", "total_cost_usd")) is None:
            return  # this version cannot say, so we ask no more
        if dig(response, "response", "rate_limits_available"):
            self._pause = _ASK_A_SUBSCRIBER_SECONDS
        is_start = dig(response, "request_id") == "start"
        self._ask_at = 0 if is_start else time.monotonic() + self._pause
        self._report(cost=cost, start=is_start and not self._has_result)

    def _ask(self, name: str) -> None:
        self._ask_at, request = math.inf, {"subtype": "get_usage", "skip_behaviors": True}
        self._send({"type": "control_request", "request_id": name, "request": request})

    def _send(self, message: Event) -> None:
        self.unsent += json.dumps(message).encode() + b"\n"


_CODEX_STAGES = {"command_execution": _RUNNING, "file_change": _EDITING, "web_search": _BROWSING}
_SEARCH_SECONDS = 0.5
# Codex would wait for ever for a model that takes no connections. It has tried this often after 15 seconds.
_MOST_RECONNECTS = 3


class CodexMonitor(Monitor):
    """Codex prints its tokens only when it succeeds, so we read them from the file in which it saves its session."""

    def __init__(self, reports: Path, prompt: bytes, settings: dict[str, Any]) -> None:
        super().__init__(reports, prompt, settings)
        self._thread, self._search_at, self._reconnects = settings["resumes"], 0.0, 0
        self._saved: int | None = None
        self._saved_lines, self._begun = Lines(_LINE_BYTES), set[str]()
        if tokens := self._read_tokens():
            self._report(tokens=tokens, start=True)

    def look(self) -> None:
        if tokens := self._read_tokens():
            self._report(tokens=tokens)

    def _hear(self, event: Event) -> None:
        kind, tool = event.get("type"), dig(event, "item", "type")
        self._reconnects = self._reconnects + 1 if "waiting for network" in str(event.get("message")) else 0
        if self._reconnects >= _MOST_RECONNECTS:
            self._end_within(0)
        elif kind == "thread.started":
            self._thread = event.get("thread_id")
        elif kind in ("turn.completed", "turn.failed"):
            self._search_at = 0
            self._end_within(_EXIT_SECONDS)
        elif tool in (*_CODEX_STAGES, "mcp_tool_call") and (item := str(dig(event, "item", "id"))) not in self._begun:
            self._begun.add(item)
            self._report_tool(dig(event, "item", "tool") or tool, _CODEX_STAGES)

    def _read_tokens(self) -> object:
        """The latest totals, if any have been saved since the last call."""
        tokens = None
        with suppress(OSError):
            if self._saved is None and self._thread and time.monotonic() >= self._search_at:
                self._search_at = time.monotonic() + _SEARCH_SECONDS
                for path in Path(self._settings["sessions"]).glob("*/*/*/rollout-*.jsonl"):
                    if path.stem.endswith(f"-{self._thread}") and path.is_file():
                        self._saved = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            while self._saved is not None and (chunk := os.read(self._saved, 1 << 20)):
                for event in events_in(self._saved_lines, chunk):
                    tokens = dig(event, "payload", "info", "total_token_usage") or tokens
        return tokens


MONITORS: dict[str, type[Monitor]] = {"claude-code": ClaudeMonitor, "codex": CodexMonitor}
