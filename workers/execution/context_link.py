"""Connects a running step to its run, for `ctx.step`, `ctx.progress`, `ctx.stream` and the like."""

from collections.abc import Awaitable, Callable
from typing import Any

from ledgerwork.api.authoring.programs import AgentProgram, CheckProgram
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state.step import Message
from ledgerwork.core.size_limits import Limits
from ledgerwork.workers.agents.attempts import AgentCall
from ledgerwork.workers.agents.checks import run_check
from ledgerwork.workers.execution.inner_steps import Replay
from ledgerwork.workers.runtime.jobs import Job


class Link:
    def __init__(self, job: Job, limits: Limits, replay: Replay | None, is_async: bool) -> None:
        self.job, self._limits, self._calls, self.step_is_async = job, limits, replay, is_async
        self._spent = job.state.spent.cost - job.state.spent.cost_before

    @property
    def is_async(self) -> bool:
        call = self._calls and self._calls.current
        return call.is_async if call else self.step_is_async

    def pause(self, seconds: float) -> float | None:
        return None if self.job.must_end else seconds * self.job.pauses

    def outbox(self, topic: str) -> list[Message] | None:
        """Messages that a plain function emits commit with its result, since a replay does not call it again."""
        call = self._calls and self._calls.current
        return call.messages if call else None

    def progress(self, payload: bytes) -> None:
        call = self._calls and self._calls.current
        self.job.send(commands.Progress(self.job.attempt.seq, payload, call.entry.id if call and call.entry else None))

    def set_state(self, name: str, payload: bytes) -> None:
        if self._calls:
            self._calls.set_state(name, payload)
        else:
            self.job.send(commands.SetState(self.job.attempt.seq, name, payload))

    def write(self, stream: str, ttl_ms: int, payload: bytes) -> None:
        call = self._calls and self._calls.current
        self.job.write(stream, payload, ttl_ms, call.entry.id if call and call.entry else self.job.step.id)

    def spend(self, cost: int) -> None:
        job = self.job
        job.send(commands.Spend(job.attempt.seq, cost))
        self._spent += cost
        budget = job.state.graph.budget
        # A step with an effect is left to finish, since stopping it would leave that effect unknown.
        over = budget and budget.cost is not None and self._spent > budget.cost
        if over and self._calls and not job.step.policy.effect:
            self._calls.interrupt("cancelled")

    def program(self, program: object, inputs: dict[str, Any] | None) -> Any:
        job = self.job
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
            raise PayloadError(
                "ctx.step is for steps. A transaction, reconciler, compensator, hook or subscriber is one call."
            )
        return self._calls
