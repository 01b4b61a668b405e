"""How each kind of agent is called, and how its answer, session id and cost are read from its output."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, ClassVar

from ledgerwork.api.authoring.programs import AgentProgram
from ledgerwork.api.context import to_millionths
from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.names import shorten
from ledgerwork.core.size_limits import Limits
from ledgerwork.workers.agents import verdicts
from ledgerwork.workers.agents.folders import Folder
from ledgerwork.workers.agents.verdicts import Answer

COST = "cost"
# An id goes back into a command line, so it must not look like an option.
_SESSION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
_ANNOUNCED_WITHIN_BYTES = 1 << 20
_TOKENS = ("input_tokens", "cached_input_tokens", "output_tokens")
_HOW_TO_ANSWER = """\
You are one step of a workflow, and nobody is there to ask. Your task is the JSON below. If it has a \
`remediation`, a later step has sent your earlier work back: deal with its note.

Answer with a verdict. Use `produced`, with your result as `output`, if you did the task. Use `attributed` if \
you cannot: give a short snake_case `fail_reason`, a `note` that says what has to change, and as `target_node` \
the upstream node that can change it, if you know one. Use `blocked_infra` if a tool or a service failed, and \
trying again may help."""


# The answer that an agent printed, and its totals of cost and tokens.
Said = tuple[Answer | None, dict[str, int]]


class Plain:
    """Any program: it reads the task as JSON, and answers in the verdict file alone."""

    variables: ClassVar[tuple[str, ...]] = ()
    resumes = False

    def __init__(self, program: AgentProgram, folder: Folder, limits: Limits) -> None:
        self.program, self.folder, self.limits = program, folder, limits

    def command(self, resumed: str | None) -> list[str]:
        return list(self.program.command)

    def stdin(self, task: dict[str, Any]) -> bytes:
        return payloads.show(task) + b"\n"

    def session_id(self) -> str | None:
        """None until the program is known to be running."""
        return self.folder.token if self.folder.has_begun else None

    def said(self) -> Said:
        return None, {}


class _Cli(Plain):
    """A coding agent's command line, which takes a prompt, prints events as JSON lines, and can resume a session."""

    resumes = True
    id_field: ClassVar[str]

    def stdin(self, task: dict[str, Any]) -> bytes:
        return f"{self.program.prompt}\n\n{_HOW_TO_ANSWER}\n\n".lstrip().encode() + super().stdin(task)

    def session_id(self) -> str | None:
        events = self._events(_ANNOUNCED_WITHIN_BYTES)
        ids = (event.get(self.id_field) for event in events if not event.get("is_error"))  # that may name no session
        return next((found for found in ids if isinstance(found, str) and _SESSION_ID.fullmatch(found)), None)

    def _events(self, most: int = -1) -> Iterator[dict[str, Any]]:
        for line in self.folder.read("stdout", most).splitlines():
            if line.startswith(b"{"):
                with suppress(ValueError, RecursionError):  # where a flood was cut, or the line is not yet whole
                    yield json.loads(line)

    def _schema(self) -> str:
        """Every field is required and no other is allowed, as strict structured output demands."""
        text = {"type": ["string", "null"]}
        output = self.program.output_schema
        fields = {
            "verdict": {"type": "string", "enum": ["produced", "attributed", "blocked_infra"]},
            "output": text if output is None else {"anyOf": [output, {"type": "null"}]},
            "fail_reason": text,
            "note": text,
            "target_node": text,
        }
        shared = {"$defs": output["$defs"]} if output and "$defs" in output else {}  # references start at the root
        return json.dumps(
            {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False, **shared}
        )


class ClaudeCode(_Cli):
    variables = ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR")
    id_field = "session_id"

    def command(self, resumed: str | None) -> list[str]:
        session = ["--resume", resumed] if resumed else ["--session-id", self.folder.token]
        ours = ["-p", "--output-format", "stream-json", "--verbose", "--json-schema", self._schema()]
        return [*self.program.command, *ours, *session, *self.program.flags]

    def said(self) -> Said:
        results = [event for event in self._events() if event.get("type") == "result"]
        if not results:
            return None, {}
        result, totals = results[-1], {}
        with suppress(PayloadError):  # the cost is optional
            totals[COST] = to_millionths(result.get("total_cost_usd"))
        subtype = str(result.get("subtype"))
        if result.get("is_error") or subtype != "success":  # either can come without the other
            reason = subtype if re.fullmatch(r"error_[a-z_]{1,60}", subtype) else "agent_failed"
            detail = shorten(str(result.get("result") or result.get("errors") or subtype), 2000)
            return verdicts.failure(reason, f"Claude Code reported an error: {detail}"), totals
        if (structured := result.get("structured_output")) is None:
            return None, totals
        return verdicts.check(structured, "Claude Code's structured output", self.limits), totals


class Codex(_Cli):
    variables = ("CODEX_API_KEY", "CODEX_HOME")
    id_field = "thread_id"

    def command(self, resumed: str | None) -> list[str]:
        schema = self.folder.path / "schema.json"
        schema.write_text(self._schema())
        ours = ["exec", "--json", "--skip-git-repo-check", "--output-schema", str(schema)]
        return [*self.program.command, *ours, *self.program.flags, *(["resume", resumed] if resumed else [])]

    def said(self) -> Said:
        message: object = None
        last: dict[str, Any] = {}  # an error is final only if the turn does not complete after it
        for event in self._events():
            kind, item = event.get("type"), event.get("item")
            if kind == "item.completed" and isinstance(item, dict) and item.get("type") == "agent_message":
                message = item.get("text")
            elif kind in ("turn.completed", "turn.failed", "error"):
                last = event
        if not last:
            return None, {}
        if last["type"] != "turn.completed":
            error = last.get("error", last)
            detail = shorten(str(error.get("message") if isinstance(error, dict) else error), 2000)
            return verdicts.failure("agent_failed", f"Codex reported an error: {detail}"), {}
        usage = last["usage"] if isinstance(last.get("usage"), dict) else {}
        totals = {name: count for name in _TOKENS if type(count := usage.get(name)) is int and 0 <= count < 2**63}
        answer = verdicts.parse(message, "Codex's last message", self.limits) if isinstance(message, str) else None
        return answer, totals


DIALECTS: dict[str | None, type[Plain]] = {None: Plain, "claude-code": ClaudeCode, "codex": Codex}
