"""Feeds committed batches to metrics and traces. A batch that is rolled back is never counted."""

from __future__ import annotations

import time
from contextvars import Context
from typing import TYPE_CHECKING

from ledgerwork.core.runs.commands import Report
from ledgerwork.engine.tracing import find_tracer
from ledgerwork.workers.execution.isolation import Contexts
from ledgerwork.workers.runtime.batch import Batch
from ledgerwork.workers.runtime.jobs import Job
from ledgerwork.workers.telemetry.logs import CURRENT

if TYPE_CHECKING:
    from ledgerwork.workers.telemetry.metrics import Meter


class Observer:
    """Used by the coordinator alone. Each job has `begun` from its start until its first report has committed."""

    def __init__(self, meter: Meter | None) -> None:
        self._meter, self._contexts = meter, Contexts()
        self._look_for_tracer()

    def _look_for_tracer(self) -> None:
        """An app may set its provider at any time, as when its first step sets a framework up."""
        self._tracer = find_tracer()
        if self._tracer:
            from ledgerwork.workers.telemetry import spans

            self._spans = spans

    def scope(self, job: Job, now: float) -> Context:
        """The context in which to make the job's call."""
        scope, job.begun = self._contexts.new(), now
        scope.run(CURRENT.set, job)
        if self._tracer:
            job.span = self._spans.begin(self._tracer, job.state, job.attempt)
            scope.run(self._spans.make_current, job.span)
        return scope

    def committed(self, batch: Batch) -> None:
        meter, now = self._meter, time.monotonic()
        if not self._tracer:
            self._look_for_tracer()
        if not (meter or self._tracer):
            return
        for job, report in batch.recorded:
            if type(report) is not Report:
                continue
            begun, job.begun = job.begun, None
            if meter and begun is None:
                meter.late_reports += 1
            elif meter and begun is not None:
                step = job.step.policy.step
                meter.attempts[step, job.attempt.kind, report.outcome] += 1
                meter.attempt_seconds[step].add(now - begun)
            if job.span and begun is not None:
                self._spans.end(job.span, report.outcome, report.payload)
        if self._tracer:
            # A worker that dies exports nothing, so its attempts get their spans from whoever takes over.
            for state, attempt in batch.lost:
                span = self._spans.begin(self._tracer, state, attempt, since_ns=attempt.started_at * 1000)
                self._spans.end(span, "lost")
        if meter:
            meter.leases_lost += len(batch.lost)
            meter.commit_seconds.add(now - batch.began)
            for state in batch.ended_runs():
                meter.runs_ended[state.graph.name, state.finished or ""] += 1
