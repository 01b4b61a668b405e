"""Declaring the steps that run a program: agents and checks. A worker runs them through `ctx.link`."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast, get_args
from urllib.parse import unquote

from msgspec.structs import replace

from ledgerwork.api.authoring.options import check_bool, check_choice, check_options
from ledgerwork.api.authoring.sandboxes import Sandbox, texts
from ledgerwork.api.authoring.sandboxes import Text as Text
from ledgerwork.api.authoring.steps import Step, StepOptions
from ledgerwork.api.context import Context
from ledgerwork.core.durations import to_ms
from ledgerwork.core.errors import InvalidValue, UsageError
from ledgerwork.core.graphs.policy import ReconcilePolicy
from ledgerwork.core.size_limits import Limits, positive_int

Preset = Literal["claude-code", "codex"]
Status = Literal["PASS", "FAIL", "PARTIAL", "NOT_RUN"]
Cwd = Callable[[dict[str, Any]], Text]

JUNIT = "{junit}"
_COMMANDS = {"claude-code": ["claude"], "codex": ["codex"]}
_ONLY_FOR = {"prices": "codex", "accept_denials": "claude-code"}
# The default, so that a program that hangs does not run for ever.
_TIMEOUT = "1h"
_OUTPUT_BYTES = 64 * 1024
# No request is in flight, so the reconciler starts almost at once. Its pauses double, which gives a worker on the
# agent's own host about 13 seconds to pick it up.
_RECOVERY = ReconcilePolicy(max_asks=8, settle_ms=100)


class Prices(TypedDict):
    """The cost of a million tokens. Cached input costs as much as other input, unless it has a price."""

    input: float
    cached_input: NotRequired[float]
    output: float


class ProgramOptions(StepOptions, total=False):
    cwd: Text | Cwd | None
    env: Mapping[str, Text]
    pass_env: Collection[str]
    max_output: int
    sandbox: bool | Sandbox | None
    privileged: bool


class AgentOptions(ProgramOptions, total=False):
    require_verdict: bool
    preset: Preset | None
    prompt: str
    flags: Sequence[Text]
    output_schema: dict[str, Any] | None
    prices: Prices | None
    accept_denials: bool


class CheckOptions(ProgramOptions, total=False):
    accept: Collection[Status]
    reports: str | None


@dataclass(frozen=True, kw_only=True)
class Program:
    command: tuple[str, ...]
    cwd: Path | Cwd | None
    env: dict[str, str]
    pass_env: tuple[str, ...]
    max_output: int
    sandbox: Sandbox | None
    privileged: bool


@dataclass(frozen=True, kw_only=True)
class AgentProgram(Program):
    require_verdict: bool
    preset: Preset | None
    prompt: str
    flags: tuple[str, ...]
    output_schema: dict[str, Any] | None
    prices: Prices | None
    accept_denials: bool


@dataclass(frozen=True, kw_only=True)
class CheckProgram(Program):
    accept: tuple[str, ...]
    reports: str | None
    seconds: float | None


class Agent(Step[..., Any]):
    """A program that writes a verdict. It is a "once" effect, whose reconciler recovers the last attempt."""

    def __init__(self, name: str, command: Sequence[Text] | None, limits: Limits, /, **options: Unpack[AgentOptions]):
        check_options(options, AgentOptions)
        preset, prompt, schema = options.get("preset"), options.get("prompt", ""), options.get("output_schema")
        if preset is not None:
            check_choice("preset", preset, get_args(Preset))
        elif stray := options.keys() & {"prompt", "flags", "output_schema"}:
            raise InvalidValue(f"{min(stray)}= is for a preset. Give the agent preset='claude-code' or 'codex'.")
        for option, only in _ONLY_FOR.items():
            if options.get(option) is not None and preset != only:
                raise InvalidValue(f"{option}= is only for preset={only!r}.")
        if not isinstance(prompt, str):
            raise InvalidValue(f"prompt= must be text, not {type(prompt).__name__}.")
        self.program = AgentProgram(
            require_verdict=check_bool("require_verdict", options.get("require_verdict", preset is not None)),
            preset=preset,
            prompt=prompt,
            flags=texts(options.get("flags", ()), "flags"),
            output_schema=None if schema is None else _schema(schema),
            prices=None if (prices := options.get("prices")) is None else _prices(prices),
            accept_denials=check_bool("accept_denials", options.get("accept_denials", False)),
            **_common(_COMMANDS[preset] if preset and command is None else command, options, limits),
        )
        given = {"timeout": _TIMEOUT, "repeatable": True, "evidence": "report"} | _step_options(options)
        super().__init__(_function(self.program), **cast(StepOptions, given | {"name": name, "effect": "once"}))
        self.function.takes_json = True
        self.reconcile(lambda ctx: _run_program(ctx, self.program, None))
        self.policy = replace(self.policy, reconcile=_RECOVERY, agent=True)


class Check(Step[..., Any]):
    """A test command, judged by its JUnit XML."""

    def __init__(self, name: str, command: Sequence[Text], limits: Limits, /, **options: Unpack[CheckOptions]):
        check_options(options, CheckOptions)
        accept, reports = ("PASS", *texts(options.get("accept", ()), "accept")), options.get("reports")
        for status in accept:
            check_choice("accept", status, get_args(Status))
        if reports is not None and not (isinstance(reports, str) and reports and not PurePath(reports).is_absolute()):
            raise InvalidValue(f"reports={reports!r} must be a pattern below cwd, such as 'build/TEST-*.xml'.")
        # The timeout is the program's and not the step's, so that a suite that hangs is NOT_RUN, with its output.
        given = {"evidence": "check"} | _step_options(options)
        timeout = given.pop("timeout", _TIMEOUT)
        seconds = None if timeout is None else to_ms(timeout, "timeout") / 1000
        common = _common(command, options, limits)
        self.program = CheckProgram(accept=accept, reports=reports, seconds=seconds, **common)
        super().__init__(_function(self.program), **cast(StepOptions, given | {"name": name}))
        self.function.takes_json = True


def _function(program: Program) -> Callable[..., Any]:
    def run(ctx: Context | None = None, input: Any = None, upstream: Any = None, **params: Any) -> Any:
        return _run_program(ctx, program, {"input": input, "upstream": upstream, **params})

    return run


def _run_program(ctx: Context | None, program: Program, inputs: dict[str, Any] | None) -> Any:
    if not (isinstance(ctx, Context) and ctx.link):
        raise UsageError("An agent or a check runs only as a step of a run. In a test, use a Harness.")
    return ctx.link.program(program, inputs)


def _step_options(options: Mapping[str, Any]) -> dict[str, Any]:
    if "effect" in options:
        raise InvalidValue('effect= cannot be chosen: an agent is a "once" effect, and a check has none.')
    return {name: value for name, value in options.items() if name in StepOptions.__annotations__}


def _common(command: object, options: Mapping[str, Any], limits: Limits) -> dict[str, Any]:
    words, cwd, env = texts(command, "command"), options.get("cwd"), options.get("env", {})
    if not words or not words[0]:
        raise InvalidValue("command= needs a program to run, as in command=['python', '/srv/agent.py'].")
    if cwd is None and "/" in words[0]:  # the program will run in another directory
        words = (str(Path(words[0]).absolute()), *words[1:])
    if not isinstance(env, Mapping):
        raise InvalidValue("env= maps names to values. To hand on the worker's own variables, name them in pass_env=.")
    names, passed = texts(list(env), "env"), texts(options.get("pass_env", ()), "pass_env")
    if wrong := [name for name in (*names, *passed) if not name or "=" in name]:
        raise InvalidValue(f"{wrong[0]!r} cannot be the name of an environment variable.")
    # stdout and stderr must fit in one payload, and JSON may escape one byte as six.
    most = max(limits.payload_bytes // 16, 1)
    max_output = positive_int(options.get("max_output", min(_OUTPUT_BYTES, most)), "max_output")
    if max_output > most:
        raise InvalidValue(f"max_output={max_output:,} is too much for a payload; the limit is {most:,}.")
    return {
        "command": words,
        "cwd": cwd if cwd is None or callable(cwd) else Path(texts([cwd], "cwd")[0]).absolute(),
        "env": dict(zip(names, texts(list(env.values()), "env"), strict=True)),
        "pass_env": passed,
        "max_output": max_output,
        "sandbox": _sandbox(options),
        "privileged": check_bool("privileged", options.get("privileged", False)),
    }


def _sandbox(options: Mapping[str, Any]) -> Sandbox | None:
    given = options.get("sandbox")
    if not (given is None or isinstance(given, bool | Sandbox)):
        raise InvalidValue(f"sandbox={given!r} must be True, False or a Sandbox.")
    if given and options.get("privileged"):
        raise InvalidValue("A program in a sandbox cannot be privileged. Leave out sandbox= or privileged=.")
    return Sandbox() if given is True else given or None


def _prices(given: object) -> Prices:
    if not (isinstance(given, Mapping) and Prices.__required_keys__ <= given.keys() <= Prices.__annotations__.keys()):
        raise InvalidValue(
            'prices= gives the cost of a million tokens, as in {"input": 2, "cached_input": 0.2, "output": 8}.'
        )
    for name, price in given.items():
        if type(price) not in (int, float) or not 0 <= price < 10**12:
            raise InvalidValue(f"prices= gives {name} the price {price!r}, which is not a number from 0 to a trillion.")
    return cast(Prices, dict(given))


def _schema(schema: object) -> dict[str, Any]:
    # Slow to import, and only agents with an output schema need it.
    from jsonschema import Draft202012Validator, SchemaError, validators

    try:
        copied = json.loads(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError):
        copied = None
    if not isinstance(copied, dict):
        raise InvalidValue("output_schema= must be a JSON Schema as a dict, such as Model.model_json_schema().")
    draft: Any = validators.validator_for(copied, default=Draft202012Validator)
    try:
        draft.check_schema(copied, format_checker=None)  # a pattern need not be one that Python reads
    except SchemaError as error:
        raise InvalidValue(
            f"output_schema= is not a valid JSON Schema at {error.json_path}: {error.message}."
        ) from None
    _check_references(copied, copied)
    return copied


def _check_references(node: object, schema: dict[str, Any]) -> None:
    reference = node.get("$ref") if isinstance(node, dict) else None
    if isinstance(reference, str) and not isinstance(schema_at(schema, reference), dict | bool):
        raise InvalidValue(f"output_schema= refers to {reference!r}, which is not a part of it such as #/$defs/Item.")
    for each in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _check_references(each, schema)


def schema_at(schema: dict[str, Any], reference: str) -> Any:
    """The part of the schema that a `$ref` points to, or None."""
    start, *parts = unquote(reference).split("/")
    found: Any = schema if start == "#" else None
    try:
        for part in parts:
            found = found[int(part) if isinstance(found, list) else part.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return found
