"""One attempt of a closure step (`api/closure_steps.py`), whose code is found in its durable function."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from ledgerwork.api.authoring.durable import FunctionStep
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.context import DIRECT_CALLS, RUNNING, Context, Flake
from ledgerwork.core import payloads
from ledgerwork.core.graphs.policy import handler
from ledgerwork.core.runs.commands import Divergence, Report
from ledgerwork.core.size_limits import Limits
from ledgerwork.projections.pages import FAILED_READS, SnapshotLost
from ledgerwork.workers.execution import stored_exceptions
from ledgerwork.workers.execution.calls import Call
from ledgerwork.workers.execution.inner_values import Given
from ledgerwork.workers.functions.bridge import Bridge, Wakeups
from ledgerwork.workers.functions.calls import Closure
from ledgerwork.workers.functions.entrants import ENTRANT
from ledgerwork.workers.functions.execution import cannot_be_replayed
from ledgerwork.workers.functions.link import FunctionLink
from ledgerwork.workers.functions.unawaited import WATCHER
from ledgerwork.workers.runtime.jobs import Job
from ledgerwork.workers.telemetry.logs import CURRENT, LATEST

# These speak of the function's own attempt, and not of the step's.
_OF_THE_FUNCTION = frozenset({CURRENT, LATEST, FAILED_READS, ENTRANT, WATCHER})


async def _any_closure(ctx: Context) -> Any:
    """Its signature stands for that of every closure step."""


_STEP = Step(_any_closure)


class ClosureCall(Call):
    __slots__ = ("_function_step", "_held")

    _may_call_steps = False

    def __init__(self, job: Job, function: FunctionStep, limits: Limits, held: tuple[Closure, Given] | None) -> None:
        """`held` is the closure, if the function is in this worker's memory, with what the function was given."""
        super().__init__(job, {handler(job.step.policy, "step"): _STEP}, limits, {})
        self._function_step, self._held = function, held

    def begin(self) -> Any:
        return self._call(*self._held) if self._held else self._call_after_replay()

    async def _call_after_replay(self) -> Any:
        job, bridge = self.job, Bridge(Wakeups())
        assert job.step.outer
        function = job.state.steps[job.step.outer]
        link = FunctionLink(job.state, function, self._function_step, self._limits, bridge, resources=job.resources)
        execution = link.execution
        replayed = bridge.begin(execution.advance(job.state, 0))
        try:
            turn = await asyncio.wrap_future(replayed)
        except (asyncio.CancelledError, SnapshotLost):
            return self._report("not_started")
        except Exception as error:  # not the function's own, so it must not fail the run and undo its effects
            return self._not_reached(cannot_be_replayed(error))
        else:
            if closure := execution.replay.closure_for(job.step):
                return await self._call(closure, execution.values.given)
            return self._not_reached(turn.report.divergence if turn.report else None)
        finally:
            replayed.add_done_callback(lambda _: bridge.begin(link.execution.close()))

    def _not_reached(self, found: Divergence | None) -> Report:
        found = found or Divergence("diverged", (self.job.step.id,), payloads.dump("no longer makes that call"))
        return Report(self.job.attempt.seq, "not_started", divergence=found)

    async def _call(self, closure: Closure, given: Given) -> Any:
        job, step = self.job, closure.step
        if not job.may_start:
            return self._report("not_started")
        self._given.stored.extend(given.stored)
        for variable, value in closure.context.items():
            if variable not in _OF_THE_FUNCTION and not step.leaves_out(variable, value):
                variable.set(value)
        DIRECT_CALLS.set("harmless")
        RUNNING.set(context := self._context(_STEP.function))
        call: Callable[[], Any] = partial(step.body, context)
        return await job.resources.invoke(call, True)

    def raised(self, error: BaseException) -> Report:
        """The function gets the exception itself. Once it has flaked too often, that is the cause of the last flake."""
        report = super().raised(error)
        if report.outcome not in ("failed", "flaked") or not isinstance(error, Exception):
            return report
        own, reason = (error.__cause__ or error, "blocked_infra") if isinstance(error, Flake) else (error, "error")
        timing = stored_exceptions.Timing(0, None)
        return replace(report, payload=stored_exceptions.store(own, self._given.stored, self._limits, timing, reason))
