"""Remote workers: claim, heartbeat, progress, state, chunks, complete and fail."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BeforeValidator, Field

from ledgerwork.api.context import MOST_MESSAGES, NOT_DONE, Fail, Flake, to_millionths
from ledgerwork.api.streams import DEFAULT_TTL, encode_chunk
from ledgerwork.core.durations import LONGEST_MS, to_ms
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.names import check_name, shorten, well_formed
from ledgerwork.core.runs.commands import Report
from ledgerwork.interfaces.http.api.common import LONGEST_WAIT_SECONDS
from ledgerwork.interfaces.http.api.router import Body, Caller, Routes, TheService
from ledgerwork.interfaces.http.api.waiting import polls
from ledgerwork.interfaces.http.problems import Problem
from ledgerwork.projections.read.paging import Number, Text, unpack
from ledgerwork.workers.execution.errors import LONGEST_TEXT
from ledgerwork.workers.remote import tasks
from ledgerwork.workers.remote.gateway import Beat, Progressed, Recorded, offer_of
from ledgerwork.workers.remote.tasks import Lease, Task
from ledgerwork.workers.runtime.jobs import Job

routes = Routes("remote workers")


def _storable(text: object) -> object:
    return well_formed(shorten(text, LONGEST_TEXT)) if isinstance(text, str) else text


# An error's text is repaired rather than refused, or the report would be lost with it.
ErrorText = Annotated[str, BeforeValidator(_storable)]


class Claim(Body):
    steps: Annotated[list[str], Field(min_length=1, max_length=1000)]
    """What the worker can run, each as `name@version`, or as `name` for version 1."""
    queues: Annotated[list[str], Field(min_length=1, max_length=1000)] | None = None
    """Default: all of the token's."""
    max: Annotated[int, Field(ge=1, le=100)] = 1
    lease_ms: Annotated[int, Field(ge=100, le=86_400_000)] = 30_000
    wait: Annotated[float, Field(ge=0, le=LONGEST_WAIT_SECONDS)] = 0
    """Seconds to wait for a task."""


class Held(Body):
    lease: str


class Message(Body):
    topic: str
    payload: Any = None


class Complete(Held):
    output: Any = None
    """The step's result. From a reconciler, the effect's receipt."""
    not_done: bool = False
    """From a reconciler: the effect did not happen."""
    emit: list[Message] = Field([], max_length=MOST_MESSAGES)
    """Messages for subscribers, which commit with the step's success."""


class Progress(Held):
    stage: Annotated[str, Field(min_length=1)] | None = None
    """What the step is doing now."""
    fact: Any = None
    """With `stage`: any value that says more about it."""
    total_cost: Annotated[float, Field(ge=0, lt=10**12)] | None = None
    """All that this attempt has spent so far, and not the latest amount. That makes the request safe to repeat."""


class SetState(Held):
    name: str
    value: Any = None


class Write(Held):
    stream: str
    values: Annotated[list[Any], Field(max_length=1000)]
    offset: Annotated[int, Field(ge=0, lt=2**31)]
    """How many chunks the attempt has written before these. It makes the request safe to repeat."""
    ttl: str = DEFAULT_TTL
    """Counted from the attempt's start."""


@dataclass(frozen=True)
class Accepted:
    """`accepted` is false if the attempt is over, so that nothing was stored."""

    accepted: bool


class Verdict(Body):
    reason: str
    note: ErrorText | None = None
    target: str | None = None


class Failure(Held):
    """With neither `verdict` nor `flake`, the step's effect may have happened, and its retry policy applies."""

    message: ErrorText = ""
    type: ErrorText = "Error"
    traceback: ErrorText | None = None
    verdict: Verdict | None = None
    """Do not retry. It also says that the attempt had no effect."""
    flake: bool = False
    """Its surroundings let it down, and it had no effect: try again in place."""
    retry_after_ms: Annotated[int, Field(ge=0, le=LONGEST_MS)] = 0
    """With `flake`: the least that it waits."""


@dataclass(frozen=True)
class Tasks:
    tasks: list[Task]


@dataclass(frozen=True)
class Reported:
    """`late`: the attempt had timed out or been taken over. `already`: an earlier report stands."""

    recorded: Recorded


@routes.post("/worker/claim", "worker")
async def claim_tasks(request: Request, service: TheService, caller: Caller, given: Claim) -> Tasks:
    """Start attempts of steps that are due. They have committed when they are handed out."""
    if not {*(queues := given.queues or caller.queues)} <= {*caller.queues}:
        raise Problem(403, f"The token is for these queues only: {', '.join(caller.queues)}.")
    offer = offer_of(queues, [_versioned(step) for step in given.steps])
    presence = await run_in_threadpool(service.gateway.announce, caller, offer, given.lease_ms + int(given.wait * 1000))
    async for _ in polls(request, given.wait):
        if found := await run_in_threadpool(service.gateway.claim, caller, offer, given.max, given.lease_ms, presence):
            return Tasks(found)
    return Tasks([])


def _versioned(step: str) -> tuple[str, str]:
    name, _, version = step.rpartition("@") if "@" in step else (step, "", "1")
    return check_name(name, "A step's name"), check_name(version, "A step's version")


@routes.post("/worker/heartbeat", "worker")
def renew_lease(service: TheService, caller: Caller, given: Held) -> Beat:
    """Renew a lease, and learn whether the attempt is still wanted."""
    return service.gateway.renew(caller, _lease(given))


@routes.post("/worker/progress", "worker")
def report_progress(service: TheService, caller: Caller, given: Progress) -> Progressed:
    """Report a stage, the attempt's cost so far, or both. It is safe to repeat, and does not renew the lease."""
    if given.stage is None and (given.fact is not None or given.total_cost is None):
        raise InvalidValue("Give `stage`, `total_cost` or both. `fact` goes with `stage`.")
    total_cost = to_millionths(given.total_cost or 0)
    return service.gateway.progress(caller, _lease(given), given.stage, given.fact, total_cost)


@routes.post("/worker/state", "worker")
def set_run_state(service: TheService, caller: Caller, given: SetState) -> Accepted:
    """Set a value of the run's state."""
    return Accepted(service.gateway.set_state(caller, _lease(given), check_name(given.name, "name"), given.value))


@routes.post("/worker/chunks", "worker")
def write_chunks(service: TheService, caller: Caller, given: Write) -> Accepted:
    """Add chunks to one of the run's streams. Send them in their order, and before the attempt's report."""
    name, ttl_ms, values = check_name(given.stream, "stream"), to_ms(given.ttl, "ttl"), map(encode_chunk, given.values)
    return Accepted(service.gateway.write(caller, _lease(given), name, dict(enumerate(values, given.offset)), ttl_ms))


@routes.post("/worker/complete", "worker")
def complete_task(service: TheService, caller: Caller, given: Complete) -> Reported:
    """Report that the call returned. It is safe to repeat."""

    def ending(job: Job) -> Report:
        if given.not_done and (job.attempt.kind != "reconcile" or given.output is not None):
            raise InvalidValue("`not_done` is a reconciler's answer, and goes without an output.")
        messages = [(message.topic, message.payload) for message in given.emit]
        return tasks.returned(job, NOT_DONE if given.not_done else given.output, messages, service.engine.limits)

    return Reported(service.gateway.report(caller, _lease(given), ending))


@routes.post("/worker/fail", "worker")
def fail_task(service: TheService, caller: Caller, given: Failure) -> Reported:
    """Report that the call raised. It is safe to repeat."""
    if given.verdict and given.flake:
        raise InvalidValue("Give `verdict` or `flake`, not both.")
    if given.retry_after_ms and not given.flake:
        raise InvalidValue(
            "`retry_after_ms` goes with `flake`. Otherwise the step's retry policy says how long to wait."
        )
    flake = Flake(retry_after=given.retry_after_ms / 1000)
    error = Fail(**dict(given.verdict)) if given.verdict else flake if given.flake else Exception()
    fields = {"type": given.type, "message": given.message, "traceback": given.traceback}
    details = {name: text for name, text in fields.items() if text}
    lease, limits = _lease(given), service.engine.limits
    return Reported(service.gateway.report(caller, lease, lambda job: tasks.raised(job, error, details, limits)))


def _lease(given: Held) -> Lease:
    lease = Lease(*unpack(given.lease, tuple[Text, Number, int, Text], "lease"))
    check_name(lease.run_id, "The lease")
    check_name(lease.presence, "The lease")
    return lease
