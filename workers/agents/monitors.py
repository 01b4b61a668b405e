"""Follows a preset's events while it runs: reports its stage and what it has used, and notices when it has answered.

A monitor lives in the supervisor, which sees all of the output and is there even when no worker is. So this module
imports only the standard library. It reports in the format that any agent uses for its progress file, with two more
keys: `tokens`, and `start` on the totals that a resumed session has brought with it.
"""

import json
import math
import time
from pathlib import Path
from typing import Any

from ledgerwork.workers.agents.codex_usage import Usage
from ledgerwork.workers.agents.json_lines import LONGEST_EVENT_BYTES, Event, Lines, dig, event_of

# In a session's folder: Claude's last verdict as its model spelled it, in a JSON string.
SPELLED = "spelled.json"
# How long a program that has answered may take to save its session and exit.
_EXIT_SECONDS = 5.0
_RUNNING, _EDITING, _READING, _BROWSING = "Running a command", "Editing files", "Reading files", "Searching the web"
_DELEGATING = "Running a subagent"


class Monitor:
    def __init__(self, reports: Path, prompt: bytes, settings: dict[str, Any]) -> None:
        self.unsent = bytearray(prompt)  # for the program's standard input
        self.has_more_to_send = False
        self.ends_at = math.inf  # when to end the program, on the monotonic clock
        self._settings, self._reports = settings, reports.open("ab", buffering=0)
        self._lines, self._calls = Lines(LONGEST_EVENT_BYTES), 0

    def feed(self, chunk: bytes) -> bytes:
        """Gives the output that is worth keeping. The pieces of a message are not, since it also comes whole."""
        kept = bytearray()
        for line in self._lines.feed(chunk):
            if event := event_of(line):
                self._hear(event)
            if line is not None and dig(event, "type") != "stream_event":
                kept += line + b"\n"
        return bytes(kept)

    def look(self) -> None:
        """Called many times a second."""

    def finish(self) -> bytes:
        """Called when the program has ended. Gives the rest of its output."""
        return self._lines.unfinished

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
    **dict.fromkeys(["Agent", "Task"], _DELEGATING),
}
# Between two questions about the cost. For a subscriber, the answer also includes the plan's limits, from a server.
_ASK_SECONDS, _ASK_A_SUBSCRIBER_SECONDS = 1.0, 30.0


class ClaudeMonitor(Monitor):
    """Claude Code prints its cost only with a result, so we keep its input open, and ask it after each message."""

    def __init__(self, reports: Path, prompt: bytes, settings: dict[str, Any]) -> None:
        super().__init__(reports, b"", settings)
        self.has_more_to_send, self._has_tasks, self._has_result = True, False, False
        self._asks_left, self._ask_at, self._pause, self._asked = 0, 0.0, _ASK_SECONDS, 0
        self._spelled = reports.with_name(SPELLED)
        self._verdicts: dict[str, list[str]] = {}  # the pieces of each that is arriving, by its place in the message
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
        elif kind == "stream_event":
            if not event.get("parent_tool_use_id"):
                self._hear_piece(event.get("event"))
        elif event.get("subtype") == "background_tasks_changed":
            self._has_tasks = bool(event.get("tasks"))
        elif event.get("subtype") != "init":
            self._asks_left = 2  # a message is printed just before its cost is known
            blocks = dig(event, "message", "content")
            for block in blocks if kind == "assistant" and isinstance(blocks, list) else ():
                if dig(block, "type") == "tool_use" and block.get("name") != "StructuredOutput":
                    self._report_tool(block.get("name"), _CLAUDE_STAGES)

    def _hear_piece(self, piece: object) -> None:
        """Claude Code reads every number as a float. Only the pieces that it passes on have the model's own digits."""
        kind, place = dig(piece, "type"), str(dig(piece, "index"))
        if kind == "message_start":
            self._verdicts.clear()
        elif kind == "content_block_start" and dig(piece, "content_block", "name") == "StructuredOutput":
            self._verdicts[place] = []
        elif kind == "content_block_delta" and place in self._verdicts:
            self._verdicts[place].append(str(dig(piece, "delta", "partial_json") or ""))
        elif kind == "content_block_stop" and place in self._verdicts:
            self._spelled.write_text(json.dumps("".join(self._verdicts.pop(place))))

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


_CODEX_STAGES = {
    "command_execution": _RUNNING,
    "file_change": _EDITING,
    "web_search": _BROWSING,
    "collab_tool_call": _DELEGATING,
}
# Codex would wait for ever for a model that takes no connections. It has tried this often after 15 seconds.
_MOST_RECONNECTS = 3


class CodexMonitor(Monitor):
    """Codex prints its tokens only when it succeeds, so we read them from the files in which it saves its session."""

    def __init__(self, reports: Path, prompt: bytes, settings: dict[str, Any]) -> None:
        super().__init__(reports, prompt, settings)
        self._thread, self._reconnects, self._begun = settings["resumes"], 0, set[str]()
        self._usage, self._tokens = Usage(Path(settings["sessions"])), dict[str, int]()
        self._report_tokens(is_start=True)

    def look(self) -> None:
        self._report_tokens()

    def finish(self) -> bytes:
        self._report_tokens(is_last=True)
        return super().finish()

    def _hear(self, event: Event) -> None:
        kind, tool = event.get("type"), dig(event, "item", "type")
        self._reconnects = self._reconnects + 1 if "waiting for network" in str(event.get("message")) else 0
        if self._reconnects >= _MOST_RECONNECTS:
            self._end_within(0)
        elif kind == "thread.started":
            self._thread = event.get("thread_id")
        elif kind in ("turn.completed", "turn.failed"):
            self._end_within(_EXIT_SECONDS)
        elif tool in (*_CODEX_STAGES, "mcp_tool_call") and (item := str(dig(event, "item", "id"))) not in self._begun:
            self._begun.add(item)
            self._report_tool(tool if tool in _CODEX_STAGES else dig(event, "item", "tool") or tool, _CODEX_STAGES)

    def _report_tokens(self, *, is_start: bool = False, is_last: bool = False) -> None:
        if self._thread and (tokens := self._usage.read(self._thread, is_last=is_last)) != self._tokens:
            self._tokens = tokens
            self._report(tokens=tokens, start=is_start)


MONITORS: dict[str, type[Monitor]] = {"claude-code": ClaudeMonitor, "codex": CodexMonitor}
