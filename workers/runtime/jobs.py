"""A job: an attempt that has committed, and that this worker is to run."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ledgerwork.api.context import Context
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs.commands import FromAttempt, InnerStep, SessionNote
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import Attempt

if TYPE_CHECKING:
    from opentelemetry.trace import Span


@dataclass(slots=True, eq=False)
class Job:
    """Shared by the coordinator, the heartbeat and the thread that runs it. Each field has one writer."""

    state: RunState
    step: Step
    attempt: Attempt
    leased_until: float  # on this machine's monotonic clock, and never later than the database's word
    alone: bool = False
    post: Callable[["Finished"], object] | None = None  # to the coordinator
    asks: dict[int, "Future[Reply]"] = field(default_factory=dict)  # by the id of the request

    begun: float | None = None
    called_at: float = -math.inf  # from when its timeout counts. Infinity while it waits for a thread or the loop
    span: "Span | None" = None
    context: Context | None = None
    interrupt: Callable[[], object] | None = None  # set while an async step can be cancelled
    task: object = None  # in which an async step runs
    in_call: bool = True
    cancelled: bool = False
    abandoned: bool = False  # it timed out or was handed over, so it holds no slot
    lapsing: bool = False  # we cannot record its result, so its lease is left to expire for a worker that can
    child_was_stopped: bool = False  # it has failed because a process of its own was asked to stop
    has_program: bool = False  # it watches a subprocess, which it ends before it reports
    leaving: bool = False  # such a job is to do that now, and hand its step over
    agent_folder: Path | None = None  # in place of the usual one

    @property
    def must_end(self) -> bool:
        return self.cancelled or self.abandoned or self.leaving

    @property
    def timeout_ms(self) -> int | None:
        policy = self.step.policy
        return (
            policy.reconcile.timeout_ms if self.attempt.kind == "reconcile" and policy.reconcile else policy.timeout_ms
        )

    @property
    def may_start(self) -> bool:
        """False for a worker that was frozen between the commit and the call: another may have the step."""
        return time.monotonic() < self.leased_until and not (self.cancelled or self.abandoned)

    def send(self, request: FromAttempt) -> None:
        """It commits before the attempt's own report does, or with it."""
        assert self.post
        self.post((self, request))

    def ask(self, request: InnerStep | SessionNote) -> "Future[Reply]":
        future = self.asks[id(request)] = Future()
        self.send(request)
        return future

    def cancel(self) -> None:
        self.cancelled = True
        self.stop(tell=True)

    def stop(self, *, tell: bool) -> None:
        """Cancel an async step. With `tell`, also set `ctx.cancelled` for a sync one to see."""
        if tell and (context := self.context):
            context.cancelled = True
        if interrupt := self.interrupt:
            self.interrupt = None
            interrupt()


Finished = tuple[Job, FromAttempt]
# The run's state and the inner step in it, or None if the attempt that asked may not go on.
Reply = tuple[RunState, StepId] | None
