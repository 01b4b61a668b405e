"""A step's thread, as a greenlet: it runs production's `Call`, and pauses only where the simulation says."""

import sys

from greenlet import getcurrent as current
from greenlet import greenlet

from ledgerwork.api.authoring.transactions import TransactionStep
from ledgerwork.core.graphs.policy import handler
from ledgerwork.core.runs.commands import Report
from ledgerwork.workers.execution.calls import Call
from ledgerwork.workers.execution.transactions import TransactionCall


class Thread(greenlet):
    def __init__(self, worker, job):
        super().__init__()
        self.worker, self.world, self.job = worker, worker.world, job
        self.was_frozen = False  # in its call, so that no heartbeat could say that it was still there

    def run(self):
        program = self.world.program
        is_transactional = isinstance(
            program.handlers.get(handler(self.job.step.policy, self.job.step.id.role)), TransactionStep
        )
        call = (_TransactionCall if is_transactional else _Call)(
            self.job, program.handlers, program.app.limits, program.app.functions
        )
        self.job.called_at = self.world.clock.monotonic()
        answer = call.begin()
        self.job.in_call = False
        if self.worker.alive:
            self.worker.threads.remove(self)
            report = answer if isinstance(answer, Report) else call.returned(answer)
            then = self.job.on_report and self.job.on_report(self.job, report)
            self.worker.post((self.job, report))
            if then:  # a worker's thread goes on at once, unless the system preempts it
                then() if self.world.chance.choice([True, False]) else self.worker.spawn(then)

    def sleep(self, delay):
        self.worker.later(delay, self.switch)
        self.parent.switch()

    def risk(self, where):
        if self.worker.is_struck(where):
            self.sleep(0)  # until it thaws, or for ever


class FunctionThread(Thread):
    """It advances a durable function, closes one, or performs a plain call."""

    def __init__(self, worker, call):
        super().__init__(worker, None)
        self._call = call

    def run(self):
        self._call()


class _Call(Call):
    def raised(self, error):
        """A traceback names this checkout's paths, which no seed should depend on."""
        if isinstance(error, AssertionError):
            raise error  # a check has failed, which is not the step's to report
        return super().raised(error.with_traceback(None))


class _TransactionCall(TransactionCall):
    def _with_error(self, error):
        if isinstance(error, AssertionError):
            raise error
        return super()._with_error(error.with_traceback(None))

    async def _after_failed_commit(self):
        if isinstance(error := sys.exception(), AssertionError):
            raise error
        return await super()._after_failed_commit()


class Future:
    """What `ctx.step` waits on."""

    def __init__(self):
        self._thread = current()

    def result(self):
        return self._thread.parent.switch()[0]

    def set_result(self, reply):
        self._thread.worker.later(0, lambda: self._thread.switch([reply]))
