"""What one transaction of a worker does: record reports, take over leases, and start what is due."""

from contextlib import suppress
from itertools import zip_longest

from msgspec.structs import replace

from ledgerwork.core.errors import NotFound
from ledgerwork.core.runs import commands
from ledgerwork.engine.unit_of_work import Busy
from ledgerwork.workers.runtime import combining
from ledgerwork.workers.runtime.jobs import Job
from ledgerwork.workers.runtime.replies import Asked
from simulation.clock import LEASE


class Batch:
    def __init__(self, world, slots, free, stale):
        self._world, self._free, self._stale = world, free, stale
        self._mine = {(job.state.id, job.step.id): job for job in slots.held()}
        self._due = world.due() if free else []
        self.finished, self.has_work = list(slots.finished), bool(slots.finished or self._due or stale)
        self.started, self.deferred, self.asked, self.worth_remembering = [], [], [], []
        self.in_time = []  # what the open attempts of durable functions have sent

    def run(self, tx):
        self._tx, busy = tx, set()
        held = None
        for finished, following in zip_longest(self.finished, self.finished[1:]):
            run_id, after, held = finished[0].state.id, held, None
            try:
                if run_id in busy:
                    raise Busy("A run's reports commit in order.")
                is_pair = following and combining.ran_ahead_on(following, finished)
                if is_pair and combining.is_sure_to_succeed(self._open(run_id), finished):
                    held = finished
                else:
                    self._record(*finished, after and after[1])
            except Busy:
                busy.add(run_id)
                self.deferred += filter(None, (after, finished))
        for run_id, request in self._stale:
            with suppress(Busy):
                self._act_on_old_news(run_id, request)
        self._continue()
        for _, place in self._due:
            with suppress(Busy):
                self._take(*place)
        self._continue()
        self.run_ids = tx.run_ids
        return True

    def _open(self, run_id):
        self._tx.open([run_id])
        return self._tx.run(run_id)

    def _record(self, job, request, after):
        is_open = not (state := self._open(job.state.id)).attempts[request.attempt].outcome
        if not after and job.has_assumed_wrongly(state):
            is_open, request = False, commands.Report(request.attempt, "released")
        is_calls = isinstance(request, commands.Calls)
        answer = self._make_calls(state, job, request, after) if is_calls else self._tx.apply(state.id, request).answer
        if job.step.policy.durable and is_open:
            self.in_time.append((job, request))
        if isinstance(request, commands.InnerStep):
            self.asked.append(Asked(job, request, answer))
        with suppress(Busy):
            if answer and not _needs_its_row(self._tx.run(job.state.id).steps[answer]):
                self._start(job.state.id, answer, on_loan=True)

    def _make_calls(self, state, function, calls, after):
        call = combining.first_step(state, calls)
        claim = call and commands.Claim(call.step_id, LEASE // 1000)
        decided = self._tx.apply(state.id, replace(calls, after=after, claim=claim)).state
        if call and (step := decided.steps.get(call.step_id)) and step.attempt > state.seq:
            self._add_job(decided, step, claim).lender = function

    def _act_on_old_news(self, run_id, request):
        """The state machine must refuse what no longer holds, with no help from the queue."""
        state = self._open(run_id)
        if isinstance(request, commands.TakeOver):
            if state.attempts[request.attempt].outcome:
                assert not self._tx.apply(run_id, request).events, "an attempt that has ended is taken over"
        elif self._free and not _needs_its_row(state.steps[request.step_id]):
            self._claim(run_id, request.step_id)

    def _continue(self):
        for run_id in self._tx.run_ids:
            with suppress(Busy, NotFound):
                for step in self._tx.newly_due(self._tx.run(run_id)) if self._free else ():
                    if not (_needs_its_row(step) or step.work.kept_by):
                        self._start(run_id, step.id)

    def _take(self, run_id, step_id):
        row, mine = self._world.database.queue[run_id, step_id], self._mine.get((run_id, step_id))
        if not self._free or (mine and (mine.attempt.seq == row.attempt or row.kind == "reconcile")):
            return
        step = self._open(run_id).steps[step_id]
        if row.attempt and row.attempt == step.attempt:
            self._tx.apply(run_id, commands.TakeOver(row.attempt, self._world.max_crashes))
        elif not row.attempt and step.work and step.awaits_permit == (row.kind == "limited"):
            self._start(run_id, step_id)
            if step.work.kept_by and not self._tx.records:
                row.looked_at = len(self._world.database.log)

    def _start(self, run_id, step_id, *, on_loan=False):
        if self._tx.run(run_id).steps[step_id].work and (self._free or on_loan):
            self._free += self._claim(run_id, step_id) and on_loan

    def _claim(self, run_id, step_id):
        request, before = commands.Claim(step_id, LEASE // 1000), self._tx.run(run_id).steps[step_id].attempt
        state = self._tx.apply(run_id, request).state
        step = state.steps[step_id]
        if step.attempt in (0, before):
            return False
        self._add_job(state, step, request)
        self._free -= 1
        return True

    def _add_job(self, state, step, claim):
        self.started.append(job := Job(state, step, state.attempts[step.attempt], (self._tx.now + LEASE) / 1e6))
        take_over = commands.TakeOver(step.attempt, self._world.max_crashes)
        self.worth_remembering += [(state.id, claim), (state.id, take_over)]
        return job


def _needs_its_row(step):
    """Only the queue knows whether a limit has room, or whether a worker is still in a reconciler's call."""
    return step.limit_place or (step.work and step.work.kind == "reconcile")
