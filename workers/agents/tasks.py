"""What a program is given: its task, its environment, and a place to work."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from ledgerwork.api.authoring.programs import Program
from ledgerwork.api.context import Context
from ledgerwork.workers.runtime.jobs import Job

# What a program needs to find its tools and to read text. Any other variable may be a secret.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|TMPDIR|LANG|LANGUAGE|LC_[A-Z]+|VIRTUAL_ENV|LD_LIBRARY_PATH|SSL_CERT_(FILE|DIR)"
)


def task_of(job: Job, ctx: Context, inputs: dict[str, Any]) -> dict[str, Any]:
    params = to_jsonable_python(inputs, by_alias=True)
    return {
        "agent": job.step.policy.step,
        "run_id": ctx.run_id,
        "node": ctx.node,
        "path": job.step.id.path,
        "visit": ctx.visit,
        "attempt": ctx.attempt,
        "idempotency_key": ctx.idempotency_key,
        "input": params.pop("input"),
        "upstream": params.pop("upstream") or {},
        "remediation": ctx.remediation and ctx.remediation._asdict(),
        "params": params,
    }


def environment(program: Program, also: Mapping[str, str] | None = None) -> dict[str, str]:
    named = set(program.pass_env)
    inherited = {name: value for name, value in os.environ.items() if name in named or _INHERITED.fullmatch(name)}
    return {**(also or {}), **inherited, **program.env}


def chosen_cwd(program: Program, task: dict[str, Any]) -> Path | None:
    return Path(program.cwd(task)).absolute() if callable(program.cwd) else program.cwd
