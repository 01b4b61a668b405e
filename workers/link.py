"""The line from a running step back to its run: `ctx.step`, `ctx.progress` and `ctx.spend`."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn

from ledgerwork.api.codecs import ANY, Codec
from ledgerwork.api.context import Fail
from ledgerwork.api.functions import result_codec
from ledgerwork.api.programs import AgentProgram, CheckProgram
from ledgerwork.api.steps import Step
from ledgerwork.core import payloads
from ledgerwork.core.errors import InnerStepFailed, PayloadError
from ledgerwork.core.events.runs import Outcome, StepId
from ledgerwork.core.limits import Limits
from ledgerwork.core.runs import commands, inner
from ledgerwork.core.runs.sharing import derive
from ledgerwork.core.runs.status import describe
from ledgerwork.workers.agents.checks import run_check
from ledgerwork.workers.agents.sessions import AgentCall
from ledgerwork.workers.jobs import Job, Reply


class Interrupted(BaseException):
    """Ends an attempt from inside `ctx`. Like a cancellation, it passes `except Exception`."""


class Link:
    def __init__(self, job: Job, limits: Limits) -> None:
        self._job, self._limits = job, limits
        self._state = job.state
        self._spent = job.state.cost_spent - job.state.cost_before
        self.interrupted: Outcome | None = None  # how the attempt ends, even if the step swallows the exception
        self.verdicts: list[Fail] = []  # of inner steps, and so silent on this step's own effect

    @property
    def job(self) -> Job:
        return self._job

    def progress(self, payload: bytes) -> None:
        self._job.send(commands.Progress(self._job.attempt.seq, payload))

    def spend(self, cost: int) -> None:
        job = self._job
        job.send(commands.Spend(job.attempt.seq, cost))
        self._spent += cost
        budget = job.state.graph.budget
        # A step with an effect is left to finish, since stopping it would leave that effect unknown.
        if budget and budget.cost is not None and self._spent > budget.cost and self._may_stop:
            self._interrupt("cancelled")

    @property
    def _may_stop(self) -> bool:
        return self._job.step.id.role == "step" and self._job.attempt.kind == "run" and not self._job.step.policy.effect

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
        request, codec, ended = self._prepare(name, fn, inputs)
        if ended is None:
            if request.policy is None:
                value = fn(**inputs)
                request = self._with_result(
                    request, codec, asyncio.run(_wait(value)) if inspect.isawaitable(value) else value
                )
            ended = self._take(self._job.ask(request).result())
        return self._result(name, ended, codec)

    async def step_async(self, name: str, fn: Callable[..., Any], inputs: dict[str, Any]) -> Any:
        request, codec, ended = self._prepare(name, fn, inputs)
        if ended is None:
            if request.policy is None:
                value = fn(**inputs) if inspect.iscoroutinefunction(fn) else await asyncio.to_thread(fn, **inputs)
                request = self._with_result(request, codec, await value if inspect.isawaitable(value) else value)
            future: Future[Reply] = self._job.ask(request)
            ended = self._take(await asyncio.shield(asyncio.wrap_future(future)))
        return self._result(name, ended, codec)

    def _prepare(
        self, name: str, fn: Callable[..., Any], inputs: dict[str, Any]
    ) -> tuple[commands.InnerStep, Codec, StepId | None]:
        """The request to make, and the inner step's id if its result is on record already."""
        job = self._job
        if job.step.id.role != "step" or job.attempt.kind != "run":
            raise PayloadError("ctx.step is for steps. A reconciler, compensator or subscriber is one call.")
        if self.interrupted or job.cancelled or job.abandoned:
            self._interrupt(self.interrupted or "cancelled")
        step = fn if isinstance(fn, Step) else None
        if step and (problem := step.function.check_inputs(inputs)):
            raise PayloadError(problem)
        codecs = step.function.codecs if step else {}
        plain = {key: payloads.decode(codecs.get(key, ANY).encode(v, key, self._limits)) for key, v in inputs.items()}
        encoded = payloads.encode(plain, "the inputs", self._limits)
        digest = derive(step and step.name, payloads.canonical(encoded).decode())
        found = inner.find(self._state, self._state.steps[job.step.id], name, digest)
        request = commands.InnerStep(job.attempt.seq, name, digest, encoded, step.policy if step else None)
        return (
            request,
            step.function.returns if step else result_codec(fn),
            found.id if found.status == "ended" else None,
        )

    def _with_result(self, request: commands.InnerStep, codec: Codec, value: object) -> commands.InnerStep:
        output = codec.encode(value, f"the result of {request.name!r}", self._limits)
        return commands.InnerStep(request.attempt, request.name, request.digest, output)

    def _take(self, reply: Reply) -> StepId:
        if reply is None:
            self._interrupt("cancelled")
        state, step_id = reply
        if state.seq > self._state.seq:
            self._state = state
        if state.steps[step_id].outcome is None:
            self._interrupt("suspended")  # it waits for a timer, a person or another worker, and we hold a slot
        return step_id

    def _result(self, name: str, step_id: StepId, codec: Codec) -> Any:
        """Always from the record, so that the first attempt sees just what a later one will."""
        step = self._state.steps[step_id]
        if step.outcome == "succeeded":
            return codec.restore_if_encoded(payloads.decode(step.output or payloads.NULL))
        if step.outcome != "failed":
            self._interrupt("cancelled")
        error = payloads.decode(step.error or b"{}")
        if step.last_run and self._state.attempts[step.last_run].outcome == "verdict":
            self.verdicts.append(verdict := Fail(error["reason"], error.get("note"), error.get("target")))
            raise verdict
        raise InnerStepFailed(f"The inner step {name!r} failed: {describe(step.error)}", name, error)

    def _interrupt(self, outcome: Outcome) -> NoReturn:
        self.interrupted = outcome
        raise Interrupted


async def _wait(awaitable: Any) -> Any:
    return await awaitable
