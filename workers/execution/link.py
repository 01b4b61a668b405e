"""The line from a running step back to its run: `ctx.step`, `ctx.progress` and `ctx.spend`."""

from collections.abc import Awaitable, Callable
from typing import Any

from ledgerwork.api.authoring.programs import AgentProgram, CheckProgram
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state.step import Message
from ledgerwork.core.size_limits import Limits
from ledgerwork.workers.agents.attempts import AgentCall
from ledgerwork.workers.agents.checks import run_check
from ledgerwork.workers.execution.inner_steps import Given, Replay
from ledgerwork.workers.runtime.jobs import Job


class Link:
    def __init__(self, job: Job, limits: Limits, given: Given, is_async: bool) -> None:
        self._job, self._limits, self.step_is_async = job, limits, is_async
        self._spent = job.state.spent.cost - job.state.spent.cost_before
        self._calls = Replay(job, limits, given) if job.step.id.role == "step" and job.attempt.kind == "run" else None

    @property
    def interruption(self) -> commands.Report | None:
        """How the attempt ends, even if the step has swallowed the exception that was to end it."""
        return self._calls.interruption if self._calls else None

    @property
    def is_async(self) -> bool:
        within = self._calls.is_within_async if self._calls else None
        return self.step_is_async if within is None else within

    def has_passed_on(self, verdict: BaseException) -> bool:
        """Whether it is an inner step's, and so silent on this step's own effect."""
        return self._calls is not None and self._calls.has_raised(verdict)

    @property
    def job(self) -> Job:
        return self._job

    @property
    def outbox(self) -> list[Message] | None:
        return self._calls.outbox if self._calls else None

    def progress(self, payload: bytes) -> None:
        self._job.send(commands.Progress(self._job.attempt.seq, payload))

    def spend(self, cost: int) -> None:
        job = self._job
        job.send(commands.Spend(job.attempt.seq, cost))
        self._spent += cost
        budget = job.state.graph.budget
        # A step with an effect is left to finish, since stopping it would leave that effect unknown.
        over = budget and budget.cost is not None and self._spent > budget.cost
        if over and self._calls and not job.step.policy.effect:
            self._calls.interrupt("cancelled")

    def program(self, program: object, inputs: dict[str, Any] | None) -> Any:
        job = self._job
        assert job.context
        job.has_program = True
        if isinstance(program, CheckProgram):
            return run_check(job, program, job.context, inputs or {})
        assert isinstance(program, AgentProgram)
        call = AgentCall(job, program, self._limits)
        return call.recover() if inputs is None else call.run(job.context, inputs)

    def step(self, name: str, fn: Callable[..., Any], inputs: dict[str, Any]) -> Any:
        return self._replay().call(name, fn, inputs)

    def step_async(self, name: str, fn: Callable[..., Any], inputs: dict[str, Any]) -> Awaitable[Any]:
        return self._replay().call_async(name, fn, inputs)

    def _replay(self) -> Replay:
        if self._calls is None:
            raise PayloadError("ctx.step is for steps. A reconciler, compensator, hook or subscriber is one call.")
        return self._calls

    def ended(self, report: commands.Report, error: BaseException | None) -> commands.Report:
        """The report, with what the attempt's inner steps add to it."""
        return self._calls.ended(report, error) if self._calls else report
