"""The durable functions of one worker: those that are running, and those that are put aside and kept in memory.

A function that is kept goes on where it was, without a replay. That is only a cache: any worker can replay it instead.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from ledgerwork.api.authoring.durable import FunctionStep
from ledgerwork.core.graphs.expressions import Functions
from ledgerwork.core.graphs.policy import handler
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.step import Attempt as AttemptState
from ledgerwork.core.size_limits import Limits
from ledgerwork.projections.pages import SnapshotLost
from ledgerwork.workers.execution.calls import Call, Handlers
from ledgerwork.workers.execution.transactions import call_for
from ledgerwork.workers.functions.attempt import Attempt
from ledgerwork.workers.functions.bridge import Bridge, Wakeups
from ledgerwork.workers.functions.closure_calls import ClosureCall
from ledgerwork.workers.functions.link import FunctionLink
from ledgerwork.workers.functions.plain_calls import Runners
from ledgerwork.workers.runtime.jobs import Finished, Job
from ledgerwork.workers.telemetry.logs import LATEST

# A function that waits after fewer calls is replayed. That costs little, and shows at once if it is not deterministic.
_FEWEST_CALLS_KEPT = 32
# A function that is kept holds its variables and its run's state, and a thread if it is sync.
_MOST_KEPT, _MOST_CALLS_KEPT, _KEPT_SECONDS = 1000, 200_000, 600.0
POLL_SECONDS = 0.25
_MOST_WAIT_SECONDS = 0.04


class _Kept(NamedTuple):
    link: FunctionLink
    attempt: AttemptState
    since: float
    latest: list[Job]


class Host:
    """Used by one thread, the worker's coordinator."""

    def __init__(self, runners: Runners, limits: Limits) -> None:
        self._runners, self._limits = runners, limits
        self._attempts: dict[Job, Attempt] = {}  # until their reports have committed
        self.running: dict[str, Attempt] = {}  # the latest of those for each run
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._calls_kept = 0
        self._in_use: dict[Job, FunctionLink] = {}  # the functions whose closures these steps are running
        self._to_close: set[FunctionLink] = set()  # once they are not in use
        self._polled_at = 0.0
        self._wakeups = Wakeups()

    def __bool__(self) -> bool:
        return bool(self._attempts or self._in_use)

    def start(self, job: Job, step: FunctionStep, scope: Context) -> None:
        runners, kept = self._runners, self._take(job.state.id)
        if kept and not _may_go_on(kept, job):
            self._close(kept.link)
            kept = None
        if earlier := self.running.get(job.state.id):  # it has lost its lease
            earlier.committed(job.state, [], must_yield=False)
        latest = kept.latest if kept else []
        latest[:] = [job]
        scope.run(LATEST.set, latest)
        bridge = kept.link.execution.bridge if kept else Bridge(self._wakeups)
        options: dict[str, Any] = {"pauses": runners.pauses, "resources": job.resources}
        make = partial(FunctionLink, job.state, job.step, step, self._limits, bridge, **options)
        attempt = Attempt(job, kept.link if kept else make, bridge, scope, runners)
        self._attempts[job] = self.running[job.state.id] = attempt
        attempt.begin()

    def call_for(self, job: Job, handlers: Handlers, functions: Functions) -> Call:
        """A function is not closed while its closure runs, since that would close the clients which it has opened."""
        step = job.step.policy.closure_of and handlers[handler(job.step.policy, "step")]
        if not isinstance(step, FunctionStep):
            return call_for(job, handlers, self._limits, functions)
        holder = self.running.get(job.state.id) or self._kept.get(job.state.id)
        link, held = holder and holder.link, None
        is_current = link and link.execution.function.epoch == job.step.epoch
        if link and is_current and (closure := link.execution.replay.closure_for(job.step)):
            self._in_use[job], held = link, (closure, link.execution.values.given)
        return ClosureCall(job, step, self._limits, held)

    def watch(self, step: Job) -> None:
        """This step is about to run on the slot of a function, which may run ahead when the step ends."""
        if step.lender and (attempt := self._attempts.get(step.lender)):
            step.on_report = attempt.run_ahead

    def committed(
        self,
        finished: Iterable[Finished],
        states: Mapping[str, RunState | None],
        yields: Callable[[RunState, Job], bool],
    ) -> None:
        """`finished` has committed, and `states` are those of the running functions' runs in that transaction."""
        requests: dict[Job, list[commands.Calls]] = {}
        for job, request in finished:
            if type(request) is commands.Calls:
                requests.setdefault(job, []).append(request)
            elif job in self._attempts and type(request) is commands.Report:
                self._ended(self._attempts[job])
            elif job in self._in_use and type(request) is commands.Report and not job.in_call:
                self._release(self._in_use.pop(job))
        for run_id, state in states.items():
            if attempt := self.running.get(run_id):
                job = attempt.job
                attempt.committed(state, requests.get(job, ()), must_yield=state is not None and yields(state, job))

    def _ended(self, attempt: Attempt) -> None:
        job, link = attempt.job, attempt.link
        if job.in_call:  # the worker has reported it as handed over, and its own report is to follow
            return
        del self._attempts[job]
        if self.running.get(job.state.id) is attempt:
            del self.running[job.state.id]
        if not link:
            return
        replay = link.execution.replay
        is_at_work = replay.working == len(replay.open) or replay.has_closures
        is_worth_keeping = link.execution.calls >= _FEWEST_CALLS_KEPT or is_at_work
        if attempt.is_put_aside and is_worth_keeping and job.state.id not in self._kept:
            self._kept[job.state.id] = _Kept(link, job.attempt, time.monotonic(), attempt.scope[LATEST])
            self._calls_kept += link.execution.calls
            while len(self._kept) > 1 and (len(self._kept) > _MOST_KEPT or self._calls_kept > _MOST_CALLS_KEPT):
                self._drop_oldest()
        else:
            self._close(link)

    def wait_for_threads(self) -> None:
        """Sync functions give up the GIL at each call. Without this wait, their calls would commit a few at a time."""
        until = time.monotonic() + _MOST_WAIT_SECONDS
        while len(self._wakeups) > 1 and time.monotonic() < until:
            time.sleep(_MOST_WAIT_SECONDS / 20)

    def poll(self, now: float) -> None:
        """Call it at least every `POLL_SECONDS` while functions are running."""
        if now >= self._polled_at + POLL_SECONDS:
            self._polled_at = now
            for attempt in self._attempts.values():
                attempt.poll(now)
            while self._kept and next(iter(self._kept.values())).since < now - _KEPT_SECONDS:
                self._drop_oldest()

    def close(self) -> None:
        while self._kept:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        if kept := self._take(next(iter(self._kept))):
            self._close(kept.link)

    def _take(self, run_id: str) -> _Kept | None:
        if kept := self._kept.pop(run_id, None):
            self._calls_kept -= kept.link.execution.calls
        return kept

    def _release(self, link: FunctionLink) -> None:
        if link in self._to_close:
            self._to_close.remove(link)
            self._close(link)

    def _close(self, link: FunctionLink) -> None:
        if self._in_use and link in self._in_use.values():
            self._to_close.add(link)
        elif (execution := link.execution).loop.tasks:  # their `finally` blocks are users' code
            self._runners.spawn(partial(execution.bridge.drive, execution.close()))


def _may_go_on(kept: _Kept, job: Job) -> bool:
    """Whether the run has only gone forward since the function was put aside, as far as this copy can follow."""
    try:
        execution, last = kept.link.execution, job.state.attempts.get(kept.attempt.seq)
    except SnapshotLost:
        return False
    is_on_record = last and (last.worker, last.started_at, last.outcome) == (
        kept.attempt.worker,
        kept.attempt.started_at,
        "suspended",
    )
    is_same_epoch = (job.step.id, job.step.epoch) == (execution.function.id, execution.function.epoch)
    is_next = job.attempt.number == kept.attempt.number + 1
    return bool(is_on_record and is_same_epoch and (is_next or execution.replay.journal.is_exhausted))
