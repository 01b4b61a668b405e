"""One attempt of a durable function on a worker: it advances the execution, and puts it aside when it has to wait.

The attempt holds a slot and a lease, and a thread only while the function's own code runs.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import Context
from functools import partial

from msgspec.structs import replace

from ledgerwork.core.events.runs import Outcome, StepId
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.commands import Report
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.containers import if_resident
from ledgerwork.projections.pages import SnapshotLost
from ledgerwork.workers.execution.inner_futures import Ending
from ledgerwork.workers.functions import plain_calls
from ledgerwork.workers.functions.bridge import Bridge, Work
from ledgerwork.workers.functions.calls import Plain
from ledgerwork.workers.functions.execution import Turn, cannot_be_replayed
from ledgerwork.workers.functions.link import FunctionLink
from ledgerwork.workers.functions.plain_calls import Runners, Spawn
from ledgerwork.workers.runtime.jobs import Job

log = logging.getLogger("ledgerwork.worker")

# A function waits this long for steps that run on its own worker, and is then put aside. So it never depends on hearing
# of them, and a slow step that kills its worker does not count against the function.
_LINGER_SECONDS = 1.0
# Each may take a thread.
_PLAIN_CALLS_AT_ONCE = 100


class Attempt:
    """Its methods may be called from any thread."""

    def __init__(
        self,
        job: Job,
        link: FunctionLink | Callable[[], FunctionLink],
        bridge: Bridge,
        scope: Context,
        runners: Runners,
    ) -> None:
        """`link` is the function as an earlier attempt has left it, or makes it anew."""
        self.job, self._source, self._bridge, self.scope, self._runners = job, link, bridge, scope, runners
        self.link = link if isinstance(link, FunctionLink) else None
        self.is_put_aside = False
        self._lock = threading.RLock()
        self._state: RunState | None = job.state  # the latest that has committed; None once the attempt is over there
        self._seen, self._since = 0, 0.0  # the state that the function last acted on, and when
        self._is_advancing = self._is_over = self._must_yield = False
        self._uncommitted: commands.Calls | None = None  # the function may not go on before this has committed
        self._report: Report | None = None
        self._to_perform: deque[tuple[Plain, commands.InnerStep]] = deque()
        self._performing: dict[Plain, commands.Calls | None] = {}  # each with its result, until that has committed

    def begin(self) -> None:
        self.job.interrupt = self.look
        self.look()

    def committed(self, state: RunState | None, requests: Iterable[commands.Calls], *, must_yield: bool) -> None:
        """A transaction has changed the run. With `must_yield`, the function is to go back to the queue."""
        with self._lock:
            self._state = state = state if state and self._goes_on_in(state) else None
            self._must_yield = must_yield
            for request in requests:
                if request is self._uncommitted:
                    self._uncommitted, assumed = None, self.job.assumes
                    if state and assumed and (step := if_resident(state.steps, assumed.id)):
                        self._seen = max(self._seen, step.ended_seq)  # its success is no news to the function
                    continue
                for plain, result in self._performing.items():
                    if result is request:
                        del self._performing[plain]
                        break
            self._look()

    def run_ahead(self, step: Job, report: Report) -> Callable[[], None] | None:
        """The step on the function's slot has ended. Returns what lets the function go on before that has committed.

        The function's next requests then commit in the same batch, and only if the step's success has been recorded.
        """
        policy = step.step.policy
        needs_more = policy.calls_steps or policy.on_success or (policy.model and (policy.effect or not report.fits))
        if report.outcome != "succeeded" or step.attempt.kind != "run" or needs_more:
            return None
        with self._lock:
            state, link = self._state, self.link
            if self._is_advancing or self._is_over or self._uncommitted or self._report or self._must_yield:
                return None
            if not (state and link) or state.ending or state.calls.last_end > self._seen:
                return None
            if not (self.job.may_start and link.execution.replay.waits_only_for(step.step.id)):
                return None
            self._is_advancing = True
        step.feeds = self.job
        now = step.attempt.started_at + int((time.monotonic() - step.called_at) * 1e6)  # for `ctx.now()`
        self.job.assumes = assumed = replace(step.step, since=now, outcome="succeeded", output=report.payload)
        return partial(self._bridge.drive, self._advance(state, assumed))

    def _goes_on_in(self, state: RunState) -> bool:
        """After a failover or a restore, the log may lack the attempt or its calls, or have another at its seq."""
        job, ours = self.job, self.job.attempt
        found = if_resident(state.attempts, ours.seq)
        if found is not ours and (not found or found.outcome or found.started_at != ours.started_at):
            return False
        if job.may_have_lost_calls(state):
            return False
        job.calls_recorded = state.calls.count
        return True

    def poll(self, now: float) -> None:
        """A function cannot be put aside during a plain call, so it asks about its other calls and a lapsed lease."""
        job = self.job
        if now < self._since + _LINGER_SECONDS and not (self._performing or job.lapsing) and now < job.leased_until:
            return
        with self._lock:
            is_idle = not (self._is_advancing or self._is_over or self._uncommitted or self._report)
            has_others = is_idle and self.link and next(self.link.execution.replay.elsewhere(), None)
            if is_idle and self._performing and (has_others or not self.job.may_start):
                self._send(commands.Calls(self.job.attempt.seq))
            self._look()

    def look(self) -> None:
        with self._lock:
            self._look()

    def _look(self, spawn: Spawn | None = None) -> None:
        """Do whatever is next, under the lock. `spawn` takes plain calls, in place of the worker's threads."""
        job, state = self.job, self._state
        if self._is_over or self._is_advancing:
            return None
        if job.must_end or job.lapsing:
            return self._end("cancelled")
        if not state:
            return self._end("released")
        if self._uncommitted:
            return None
        if self._performing:
            self._performing = {each: sent for each, sent in self._performing.items() if not each.is_called_off}
        if self._report or state.ending:
            return None if self._performing else self._end(self._report or "cancelled")
        has_more_to_ask = not (self.link and self._seen) or self.link.execution.replay.has_backlog
        if self._must_yield or not job.may_start:
            if self._performing:
                return None
            # Only a function that is put aside is kept in memory, so it is released only if it has calls to make.
            is_settled = job.may_start and not (has_more_to_ask or self._to_perform)
            return self._put_aside() if is_settled else self._end("released")
        if self._to_perform:
            self._perform(spawn or self._runners.spawn)
        if has_more_to_ask or state.calls.last_end > self._seen:
            self._is_advancing = True
            drive = partial(self._bridge.drive, self._advance(state))
            drive() if self._bridge.thread else self._runners.spawn(drive)
        elif not (self._performing or self._lingers(state)):
            self._put_aside()
        return None

    def _put_aside(self) -> None:
        self.is_put_aside = True
        self._end(Report(self.job.attempt.seq, "suspended", seen=self._seen))

    def _lingers(self, state: RunState) -> bool:
        if borrower := self.job.borrower:  # its slot is in use anyway
            return time.monotonic() < borrower.called_at + _LINGER_SECONDS
        if time.monotonic() >= self._since + _LINGER_SECONDS:
            return False
        assert self.link
        replay, here = self.link.execution.replay, self.job.attempt.worker
        steps = (if_resident(state.steps, step_id) for step_id in replay.elsewhere())
        return all(step and step.attempt and state.attempts[step.attempt].worker == here for step in steps)

    def _advance(self, state: RunState, assumed: Step | None = None) -> Work:
        attempt = self.job.attempt.seq
        try:
            if callable(self._source):
                self.link = self._source = self.scope.copy().run(self._source)
            self.job.context, self._source.write_chunk = self._source.context, self.job.write
            turn = yield from self._source.execution.advance(state, attempt, assumed)
        except SnapshotLost:  # a long history is read in portions
            turn = Turn(report=Report(attempt, "released"))
        except GeneratorExit:
            raise
        except BaseException as error:  # not the function's own, so it must not fail the run and undo its effects
            log.exception("The function of run %r cannot be replayed.", state.id, extra={"run_id": state.id})
            turn = Turn(report=Report(attempt, "diverged", divergence=cannot_be_replayed(error)))
        here: list[Callable[[], object]] = []
        with self._lock:
            self._is_advancing, self._seen, self._since, self._report = False, state.seq, time.monotonic(), turn.report
            if turn.plain:
                self._to_perform += turn.plain
            if turn.requests and turn.report and not self._performing:
                self.job.send(commands.Calls(attempt, turn.requests))  # it commits before the report, or with it
            elif turn.requests or (assumed and not turn.report):
                self._send(commands.Calls(attempt, turn.requests))
            # A lone plain call is made on this thread, unless that belongs to the function for as long as it is kept.
            self._look(here.append if len(self._to_perform) == 1 and not self._bridge.thread else None)
        for call in here:
            call()

    def _send(self, request: commands.Calls) -> None:
        self._uncommitted = request
        self.job.send(request)

    def _perform(self, spawn: Spawn) -> None:
        while self._to_perform and len(self._performing) < _PLAIN_CALLS_AT_ONCE:
            plain, request = self._to_perform.popleft()
            if not plain.is_called_off:
                self._performing[plain], plain.send = None, partial(_send_for, self.job, request.step_id)
                plain.write = partial(self.job.write, by=request.step_id)
                plain.call = partial(self.job.resources.invoke, plain.call, plain.is_async)
                plain_calls.perform(plain, self._runners, spawn, partial(self._performed, plain, request))

    def _performed(self, plain: Plain, request: commands.InnerStep, ending: Ending) -> None:
        assert self.link
        if plain.is_called_off:
            return
        result = plain_calls.outcome(plain, request, self.link.execution.values, ending)
        with self._lock:
            if plain in self._performing and not self._is_over:
                if ending.error:
                    self.job.note_failure(ending.error)
                self._performing[plain] = calls = commands.Calls(request.attempt, (result,))
                self.job.send(calls)

    def _end(self, ending: Report | Outcome) -> None:
        job, self._is_over = self.job, True
        for plain in self._performing:
            plain.is_called_off = True
            if stop := plain.stop:
                stop()
        job.in_call, job.interrupt = False, None
        job.send(ending if isinstance(ending, Report) else Report(job.attempt.seq, ending))


def _send_for(job: Job, call: StepId, request: commands.Progress | commands.Spend | commands.SetState) -> None:
    """A sync call that was called off may outlast its attempt. What it spends still counts, under that attempt."""
    request = replace(request, attempt=job.attempt.seq)
    job.send(request if isinstance(request, commands.Spend) else replace(request, by=call))
