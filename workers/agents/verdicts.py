"""An agent's answer: read from its verdict file, or inferred from how its program ended."""

import json
import os
import signal
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ledgerwork.api.context import to_millionths
from ledgerwork.core import payloads
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.events.agent_sessions import Ending
from ledgerwork.core.json_input import parse_json, short_integer
from ledgerwork.core.names import check_name, shorten, well_formed
from ledgerwork.core.size_limits import Limits
from ledgerwork.workers.agents.folders import Exit

VERDICT_VARIABLE = "LEDGERWORK_VERDICT_FILE"
INVALID_VERDICT, NO_VERDICT = "invalid_verdict", "no_verdict"
# Room for the keys around an output that is itself within the limit.
_ENVELOPE_BYTES = 64 * 1024
# A file that is over the limit is still read for its cost, up to this size.
_SALVAGE_BYTES = 64 << 20


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    """A session's result. It is the first part of the payload of `session.ended`."""

    verdict: Ending
    output: Any = None
    fail_reason: str | None = None
    note: str | None = None
    target_node: str | None = None
    cost: float | None = None


class _Written(Answer, frozen=True):
    verdict: Literal["produced", "attributed", "blocked_infra"]
    cost: Annotated[float, msgspec.Meta(ge=0)] | None = None


def failure(reason: str, note: str) -> Answer:
    return Answer("failed", fail_reason=reason, note=well_formed(note))


def read_file(path: Path, limits: Limits, *, follow_links: bool = True) -> Answer | None:
    """None if there is no file. A verdict that cannot be used keeps its cost, which was spent all the same."""
    most = limits.payload_bytes + _ENVELOPE_BYTES
    try:
        status = path.stat(follow_symlinks=follow_links)
        if not stat.S_ISREG(status.st_mode):
            return unusable(path.name, "it is not a regular file.")
        text = path.read_bytes() if status.st_size <= max(most, _SALVAGE_BYTES) else b""
        if status.st_size > most:
            answer = unusable(path.name, f"it takes {status.st_size:,} bytes; the limit is {limits.payload_bytes:,}.")
        else:
            answer = parse(text, path.name, limits)
        return msgspec.structs.replace(answer, cost=cost_in(text)) if answer.verdict == "failed" else answer
    except FileNotFoundError:
        return None
    except OSError as error:
        return unusable(path.name, f"{os.strerror(error.errno or 0)}.")


def cost_in(text: bytes) -> float | None:
    """The valid cost in a JSON object, whatever else is wrong with the object."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text.decode("utf-8-sig", errors="replace"), parse_int=float, strict=False)
        if isinstance(value, dict) and isinstance(cost := value.get("cost"), float):
            to_millionths(cost)
            return cost
    return None


def parse(
    text: bytes | str, source: str, limits: Limits, restore: Callable[[Any], Any] = lambda value: value
) -> Answer:
    """`restore` gives the output from the form in which the program had to write it."""
    try:
        value = parse_json(text, "it", read_int=short_integer)
    except InvalidValue as error:
        return unusable(source, str(error))
    if isinstance(value, dict) and value.get("verdict") == "produced":
        value["output"] = restore(value.get("output"))
    return check(value, source, limits)


def check(value: object, source: str, limits: Limits) -> Answer:
    try:
        written = msgspec.convert(value, _Written)
        payloads.encode(written.output, "output", limits)
        to_millionths(written.cost or 0)
        if written.verdict == "attributed":
            check_name(written.fail_reason or "", "An attributed verdict's fail_reason")
    except (ValueError, msgspec.ValidationError) as error:
        choices = " Choose produced, attributed or blocked_infra." if "`$.verdict`" in str(error) else ""
        return unusable(source, f"{shorten(str(error), 400).rstrip('.')}.{choices}")
    reason, note, target = (well_formed(text) if text else None for text in msgspec.structs.astuple(written)[2:5])
    return Answer(written.verdict, written.output, reason, note, target, written.cost)


def unusable(source: str, why: str) -> Answer:
    return failure(INVALID_VERDICT, f"The verdict in {source} cannot be used: {why}")


def conclude(said: Answer | None, ended: Exit, evidence: dict[str, str], *, required: bool) -> Answer:
    """A valid verdict stands however the program ended. A `failed` one counts only if the program exited by itself."""
    if said and (said.verdict != "failed" or ended.why == "exited"):
        return said
    if ended.why in ("stopped", "lost"):
        return Answer("interrupted", note=describe(ended))
    if ended.why == "timeout":
        return failure("timeout", describe(ended))
    if ended.status != 0:
        last_words = evidence["stderr"].strip()[-2000:]
        return failure("agent_failed", f"{describe(ended)} {last_words}".strip())
    if required:
        return failure(NO_VERDICT, f"It exited with status 0, and wrote no verdict to {VERDICT_VARIABLE}.")
    return Answer("produced", {"exit_status": 0, "stdout": evidence["stdout"]})


def describe(ended: Exit) -> str:
    if ended.why == "exited" and ended.status is not None and ended.status < 0:
        return f"It was ended by signal {-ended.status} ({signal.strsignal(-ended.status)})."
    return {
        "exited": f"It exited with status {ended.status}.",
        "timeout": "It timed out, and was ended.",
        "stopped": "It was stopped before it had finished.",
        "not_started": f"It could not be started: {ended.error}.",
        "lost": f"Its keeper process died, and the program is gone too. {ended.error}".strip(),
    }[ended.why]
