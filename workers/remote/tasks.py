"""Builds a remote worker's tasks, and turns its answers into reports.

Both use the same `Call` as a local worker, with a stand-in step that returns its arguments.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.context import Context
from ledgerwork.core import payloads, typed
from ledgerwork.core.events.runs import Kind
from ledgerwork.core.graphs.policy import handler
from ledgerwork.core.progress import encode_stage
from ledgerwork.core.runs.commands import Progress, Report
from ledgerwork.core.runs.state.step import target_of
from ledgerwork.core.size_limits import Limits
from ledgerwork.workers.execution.calls import Call
from ledgerwork.workers.runtime.jobs import Job


class Lease(NamedTuple):
    """Names an attempt. It is no secret and gives no right: the attempt must be the caller's own."""

    run_id: str
    seq: int
    started_at: int  # a database that was restored from a backup may use the seq again
    presence: str


@dataclass(frozen=True)
class Task:
    """An attempt that has committed. Renew its lease well within `lease_ms`, until it is reported."""

    lease: str
    kind: Kind
    step: str
    version: str
    queue: str
    inputs: dict[str, Any]
    receipt: Any  # for a compensation: that of the effect to undo
    idempotency_key: str
    run_id: str
    node: str
    path: str
    visit: int
    attempt: int
    degraded: list[str]
    remediation: dict[str, Any] | None
    schedule: str | None
    slot: datetime | None
    lease_ms: int
    timeout_ms: int | None


def _hand_back(ctx: Context, **inputs: Any) -> Any:
    return ctx, inputs


_STAND_IN: Step[..., Any] = Step(_hand_back)
_STAND_IN.function.takes_json = True
_STAND_IN.reconciler = _STAND_IN.compensator = _STAND_IN.function


def _call(job: Job, limits: Limits) -> Call:
    return Call(job, {handler(job.step.policy, job.step.id.role): _STAND_IN}, job.state.graph.limits or limits, {})


def task(job: Job, lease: str, limits: Limits) -> Task | Report:
    """The job's task, or a report if it cannot start, as when its inputs cannot be evaluated."""
    if isinstance(handed := _call(job, limits).begin(), Report):
        return handed
    ctx, inputs = handed
    step, attempt = job.step, job.attempt
    undone = job.state.steps[target_of(step.id)].effect if attempt.kind == "compensate" else None
    return Task(
        lease,
        attempt.kind,
        step.policy.step,
        step.policy.version,
        step.policy.queue,
        inputs,
        typed.shown(payloads.load((undone and undone.receipt) or payloads.NULL), reveal=True),
        ctx.idempotency_key,
        ctx.run_id,
        ctx.node,
        step.id.path,
        ctx.visit,
        ctx.attempt,
        ctx.degraded,
        ctx.remediation and ctx.remediation._asdict(),
        ctx.schedule,
        ctx.slot,
        attempt.lease_ms,
        job.timeout_ms,
    )


def progress(job: Job, stage: str, fact: object, limits: Limits) -> Progress:
    """The worker has the step's secrets as plain text, and a stage may be posted in a chat, so they are masked."""
    payload = _call(job, limits).masked(encode_stage(stage, fact, job.state.graph.limits or limits))
    return Progress(job.attempt.seq, payload)


def returned(job: Job, value: object, messages: Iterable[tuple[str, object]], limits: Limits) -> Report:
    """A value that cannot be stored still shows that the effect happened. A message that cannot be stored raises."""
    ctx = Context(limits=job.state.graph.limits or limits)
    for topic, payload in messages:
        ctx.emit(topic, payload)
    call = _call(job, limits)
    report = call.returned(value)
    if job.attempt.kind == "compensate" and report.payload:  # it has no return type to say what is secret
        report = replace(report, payload=call.masked(report.payload))
    return replace(report, messages=tuple(ctx.messages)) if report.outcome == "succeeded" else report


def raised(job: Job, error: BaseException, told: dict[str, str], limits: Limits) -> Report:
    """`error` stands for the kind of failure, and `told` holds the details that the worker sent."""
    call = _call(job, limits)
    report = call.raised(error)
    recorded = payloads.decode(report.payload or b"{}")
    recorded.pop("traceback", None)
    return replace(report, payload=call.masked(payloads.dump(recorded | told)))
