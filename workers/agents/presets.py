"""How each kind of agent is called, and how its answer, session id and cost are read from its output."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from ledgerwork.api.authoring.programs import AgentProgram
from ledgerwork.api.context import to_millionths
from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.names import shorten, well_formed
from ledgerwork.core.size_limits import Limits
from ledgerwork.workers.agents import providers, supervisor, tasks, verdicts
from ledgerwork.workers.agents.folders import Folder
from ledgerwork.workers.agents.json_lines import Event, Lines, dig, events_in
from ledgerwork.workers.agents.monitors import SPELLED
from ledgerwork.workers.agents.progress import COST, PROGRESS_VARIABLE, Totals, tokens_in
from ledgerwork.workers.agents.sandbox import Needs
from ledgerwork.workers.agents.schemas import Lenient, Translation
from ledgerwork.workers.agents.strict_schemas import Strict, Unrestorable, closed
from ledgerwork.workers.agents.verdicts import Answer

INVALID_OUTPUT = "invalid_output"
# An id goes back into a command line, so it must not look like an option.
_SESSION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
_ANNOUNCED_WITHIN_BYTES = 1 << 20
_DENIALS_KEPT = 10
# From here on, a float cannot tell one integer from the next.
_INEXACT = 2**53
_HOW_TO_ANSWER = """\
You are one step of a workflow, and nobody is there to ask. Your task is the JSON below. If it has a \
`remediation`, a later step has sent your earlier work back: deal with its note.

Answer with a verdict. Use `produced`, with your result as `output`, if you did the task. Use `attributed` if \
you cannot: give a short snake_case `fail_reason`, a `note` that says what has to change, and as `target_node` \
the upstream node that can change it, if you know one. Use `blocked_infra` if a tool or a service failed, and \
trying again may help. Your verdict is final, and stops whatever still runs in the background, so first wait for \
any result that you need."""
# For an error of the API that has no status, as when the connection fails or a stream breaks off.
_CLAUDE_OUTAGE = re.compile(
    r"connect|timed out|overloaded|server.side|server error|mid-response|empty or malformed", re.IGNORECASE
)
# Codex gives no code with an error. These are its words for a model that is down, busy or cannot be reached.
_CODEX_OUTAGE = re.compile(
    r"(unexpected status|exceeded retry limit, last status:) (408|429|5\d\d)|stream disconnected before completion"
    r"|.*(experiencing high demand|model is at capacity)|connection failed|error while reading the server response"
    r"|request timed out|rate limit (exceeded|reached)|reconnecting\.\.\. waiting for network",
    re.IGNORECASE,
)


class Said(NamedTuple):
    """What a program printed."""

    answer: Answer | None
    totals: Totals
    denied: tuple[str, ...] = ()  # the tool calls that it was not allowed to make
    words: str = ""  # what it ended with, if that was no verdict


class Plain:
    """Any program: it reads the task as JSON, and answers in the verdict file alone."""

    resumes = False

    def __init__(self, program: AgentProgram, folder: Folder, limits: Limits) -> None:
        self.program, self.folder, self.limits = program, folder, limits

    @property
    def progress_file(self) -> Path:
        return self.folder.outbox / supervisor.PROGRESS

    def command(self, resumed: str | None) -> list[str]:
        return list(self.program.command)

    def environment(self) -> dict[str, str]:
        return tasks.environment(self.program) | {PROGRESS_VARIABLE: str(self.progress_file)}

    def stdin(self, task: dict[str, Any], mistake: str | None) -> bytes:
        """`mistake` is why the last answer of the resumed session could not be used."""
        return payloads.show(task) + b"\n"

    def monitor(self, task: dict[str, Any], resumed: str | None) -> dict[str, Any] | None:
        """The settings with which the supervisor is to follow the program's output."""
        return None

    def needs(self) -> Needs:
        """In a sandbox."""
        return Needs()

    def session_id(self) -> str | None:
        """None until the program is known to be running."""
        return self.folder.token if self.folder.has_begun else None

    def said(self) -> Said:
        return Said(None, {})

    def judge(self, answer: Answer, said: Said) -> Answer:
        """The answer that stands, given the one that the program printed or wrote to its file."""
        return answer


class _Cli(Plain):
    """A coding agent's command line, which takes a prompt, prints events as JSON lines, and can resume a session."""

    resumes = True
    title: ClassVar[str]
    id_field: ClassVar[str]
    translation: ClassVar[type[Translation]]
    sessions_name: ClassVar[str]  # of the folder in which it saves its sessions, below that of its settings
    variables: ClassVar[Callable[[Mapping[str, str]], re.Pattern[str]]]
    settings_folder: ClassVar[Callable[[Mapping[str, str]], Path]]
    model_needs: ClassVar[Callable[[Mapping[str, str]], Needs]]

    @property
    def progress_file(self) -> Path:
        return self.folder.path / supervisor.PROGRESS

    def environment(self) -> dict[str, str]:
        wanted = type(self).variables(os.environ | self.program.env)
        also = {name: value for name, value in os.environ.items() if wanted.fullmatch(name)}
        for name in filter(providers.PROXIES.fullmatch, os.environ):
            # Only the supervisor of a sandbox sees these, so there the password is safe.
            also[name] = os.environ[name] if self.program.sandbox else providers.without_password(os.environ[name])
        return tasks.environment(self.program, also)

    def stdin(self, task: dict[str, Any], mistake: str | None) -> bytes:
        parts = (self.program.prompt, _HOW_TO_ANSWER, mistake and f"Your last answer was refused. {mistake}")
        return "".join(f"{part}\n\n" for part in parts if part).encode() + super().stdin(task, None)

    def monitor(self, task: dict[str, Any], resumed: str | None) -> dict[str, Any]:
        # A later attempt's calls are new ones, so its reports must not pass for repeats.
        fact = {name: task[name] for name in ("visit", "attempt") if task[name] > 1}
        return {"preset": self.program.preset, "resumes": resumed, "fact": fact, "sessions": str(self._sessions()[1])}

    def needs(self) -> Needs:
        needs, (theirs, ours) = type(self).model_needs(self.environment()), self._sessions()
        if ours != theirs:
            ours.mkdir(exist_ok=True)
            needs.scratch.append(theirs.parent)
            needs.kept[theirs] = ours
        return needs

    def session_id(self) -> str | None:
        events = self._events(_ANNOUNCED_WITHIN_BYTES)
        ids = (event.get(self.id_field) for event in events if not event.get("is_error"))  # that may name no session
        return next((found for found in ids if isinstance(found, str) and _SESSION_ID.fullmatch(found)), None)

    def judge(self, answer: Answer, said: Said) -> Answer:
        if answer.verdict == "produced" and self._output and (problem := self._output.problem(answer.output)):
            return replace(_misfit(problem), cost=answer.cost)
        if (answer.verdict, answer.fail_reason) == ("failed", verdicts.NO_VERDICT):
            words = f" Its last words were: {shorten(said.words, 2000)}" if said.words else ""
            return verdicts.failure(verdicts.NO_VERDICT, f"{self.title} gave no verdict as structured output.{words}")
        return answer

    def _sessions(self) -> tuple[Path, Path]:
        """Where the program saves its sessions, and where that is for us. In a sandbox, each node has its own."""
        theirs, sandbox = type(self).settings_folder(self.environment()) / self.sessions_name, self.program.sandbox
        is_shared = not sandbox or any(theirs.is_relative_to(path) for path in sandbox.writable)
        return theirs, theirs if is_shared else self.folder.path.with_name("sessions")

    def _events(self, most: int = -1) -> Iterator[Event]:
        printed = self.folder.read("stdout", most)
        return events_in(Lines(len(printed)), printed + b"\n")

    @cached_property
    def _output(self) -> Translation | None:
        return None if self.program.output_schema is None else self.translation(self.program.output_schema)

    def _schema(self) -> str:
        text, output = {"type": ["string", "null"]}, self._output
        fields = {
            "verdict": {"type": "string", "enum": ["produced", "attributed", "blocked_infra"]},
            "output": {"anyOf": [output.schema, {"type": "null"}]} if output else text,
            "fail_reason": text,
            "note": text,
            "target_node": text,
        }
        return json.dumps(closed(fields) | ({"$defs": output.definitions} if output and output.definitions else {}))


def _misfit(problem: str) -> Answer:
    return verdicts.failure(INVALID_OUTPUT, f"The output does not fit output_schema. {problem}")


class ClaudeCode(_Cli):
    title, id_field, translation, sessions_name = "Claude Code", "session_id", Lenient, "projects"
    variables, settings_folder, model_needs = (
        providers.claude_variables,
        providers.claude_folder,
        providers.claude_needs,
    )

    def command(self, resumed: str | None) -> list[str]:
        session = ["--resume", resumed] if resumed else ["--session-id", self.folder.token]
        formats = [
            "--input-format",
            "stream-json",
            "--output-format",
            "stream-json",
            "--verbose",
            "--include-partial-messages",
        ]
        return [*self.program.command, "-p", *formats, "--json-schema", self._schema(), *session, *self.program.flags]

    def said(self) -> Said:
        """Each background task that ends gives the model another turn, and so there may be several results."""
        results = [event for event in self._events() if event.get("type") == "result"]
        if not results:
            return Said(None, {})
        totals: Totals = {}
        for result in results:
            with suppress(PayloadError):  # the cost is optional
                totals[COST] = max(totals.get(COST, 0), to_millionths(result.get("total_cost_usd")))
        lists = (each for result in results if isinstance(each := result.get("permission_denials"), list))
        denied = tuple(dict.fromkeys(_spell_call(call) for each in lists for call in each))[:_DENIALS_KEPT]
        for result in reversed(results):
            if not _is_error(result) and (structured := result.get("structured_output")) is not None:
                return Said(self._exact(structured), totals, denied)
        if _is_error(last := results[-1]):
            return Said(_claude_error(last), totals, denied)
        return Said(None, totals, denied, str(last.get("result") or ""))

    def _exact(self, structured: object) -> Answer:
        """Claude Code rounds numbers, so the verdict is read from the model's own text if that is the same one."""
        source = "Claude Code's structured output"
        with suppress(ValueError, RecursionError):
            spelled = json.loads(self.folder.read(SPELLED))
            if _as_floats(spelled) == _as_floats(json.dumps(structured)):
                return verdicts.parse(spelled, source, self.limits)
        answer = verdicts.check(structured, source, self.limits)
        if answer.verdict == "produced" and (number := next(_large_numbers(answer.output), None)):
            why = f"Claude Code may have rounded the number {number}, and did not pass on the model's own digits."
            return verdicts.unusable(source, why)
        return answer

    def judge(self, answer: Answer, said: Said) -> Answer:
        if not said.denied:
            return super().judge(answer, said)
        denials = f"Claude Code was not allowed to make these calls: {', '.join(said.denied)}."
        if answer.verdict != "produced":
            return replace(answer, note=f"{answer.note or ''} {denials}".strip())
        if self.program.accept_denials:
            return super().judge(answer, said)
        advice = "So its work may be incomplete. Allow them with --allowedTools in flags=, or set accept_denials=True."
        return Answer("attributed", fail_reason="permission_denied", note=f"{denials} {advice}", cost=answer.cost)


def _as_floats(text: str) -> object:
    """The value as JavaScript would read and print it."""

    def read(digits: str) -> float | None:
        return number if math.isfinite(number := float(digits)) else None

    return json.loads(text, parse_int=read, parse_float=read)


def _large_numbers(value: object) -> Iterator[float]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _large_numbers(each)
    elif isinstance(value, int | float) and abs(value) >= _INEXACT:
        yield value


def _is_error(result: Event) -> bool:
    return bool(result.get("is_error")) or result.get("subtype") != "success"  # either can come without the other


def _claude_error(result: Event) -> Answer:
    subtype, status = str(result.get("subtype")), result.get("api_error_status")
    note = (
        f"Claude Code reported an error: {shorten(str(result.get('result') or result.get('errors') or subtype), 2000)}"
    )
    if isinstance(status, int):
        is_outage = status in (408, 429) or status >= 500
    else:
        is_outage = result.get("terminal_reason") == "api_error" and bool(_CLAUDE_OUTAGE.search(note))
    if is_outage:
        return Answer("blocked_infra", note=well_formed(note))
    return verdicts.failure(subtype if re.fullmatch(r"error_[a-z_]{1,60}", subtype) else "agent_failed", note)


def _spell_call(denial: object) -> str:
    about = next(filter(None, (dig(denial, "tool_input", key) for key in ("command", "file_path", "url"))), None)
    return well_formed(shorten(str(dig(denial, "tool_name")), 100) + (f"({shorten(str(about), 200)})" if about else ""))


class Codex(_Cli):
    title, id_field, translation, sessions_name = "Codex", "thread_id", Strict, "sessions"
    variables, settings_folder, model_needs = providers.codex_variables, providers.codex_folder, providers.codex_needs

    def command(self, resumed: str | None) -> list[str]:
        schema = self.folder.path / "schema.json"
        schema.write_text(self._schema())
        ours = ["exec", "--json", "--skip-git-repo-check", "--output-schema", str(schema)]
        if "--ephemeral" in (*self.program.command, *self.program.flags):  # nothing would say what subagents use
            ours += ["-c", "agents.enabled=false"]
        return [*self.program.command, *ours, *self.program.flags, *(["resume", resumed] if resumed else [])]

    def said(self) -> Said:
        message: object = None
        last: Event = {}  # an error is final only if the turn does not complete after it
        for event in self._events():
            if event.get("type") == "item.completed" and dig(event, "item", "type") == "agent_message":
                message = dig(event, "item", "text")
            elif event.get("type") in ("turn.completed", "turn.failed", "error"):
                last = event
            if last.get("type") == "error" and "item" in event:  # it has got over that one
                last = {}
        if not last:
            return Said(None, {})
        if last["type"] != "turn.completed":
            detail = shorten(str(dig(last, "error", "message") or last.get("message") or last.get("error")), 2000)
            failure = verdicts.failure("agent_failed", f"Codex reported an error: {detail}")
            return Said(Answer("blocked_infra", note=failure.note) if _CODEX_OUTAGE.match(detail) else failure, {})
        return Said(self._restored(message) if isinstance(message, str) else None, tokens_in(last.get("usage")))

    def _restored(self, message: str) -> Answer:
        restore = self._output.restore if self._output else lambda value: value
        try:
            return verdicts.parse(message, "Codex's last message", self.limits, restore)
        except Unrestorable as error:
            return _misfit(str(error))


DIALECTS: dict[str | None, type[Plain]] = {None: Plain, "claude-code": ClaudeCode, "codex": Codex}
