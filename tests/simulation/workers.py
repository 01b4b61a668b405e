"""A worker: it commits what has finished together with the next starts, and only then runs them."""

from contextvars import Context

from ledgerwork.core.graphs.policy import handler
from ledgerwork.core.runs import commands
from ledgerwork.workers.functions.host import Host
from ledgerwork.workers.functions.plain_calls import Runners
from ledgerwork.workers.runtime.replies import Replies
from ledgerwork.workers.runtime.slots import Slots
from simulation.batch import Batch
from simulation.clock import LEASE, MOMENT
from simulation.threads import FunctionThread, Thread


class Worker:
    def __init__(self, world, name):
        self.world, self.name, self.alive, self.threads = world, name, True, []
        self.slots = Slots(world.chance.choice([1, 2, 8]))
        self._replies = Replies(self.slots.held)
        self._thaws_at, self._is_woken, self._stopping = 0, False, False
        self._remembered = []  # requests that were once worth making
        self._functions = Host(Runners(self.spawn, None), world.program.app.limits)
        self._traces = {}  # what a function had seen when it sent a request, by the id of that request

    def spawn(self, call):
        self._begin(FunctionThread(self, call))

    def _begin(self, thread):
        self.world.threads.append(thread)
        self.later(self.world.chance.up_to(MOMENT), thread.switch)

    def later(self, delay, act):
        def when_awake():
            if self.is_awake:
                act()
            elif self.alive:
                self.later(self._thaws_at - self.world.clock.now, act)

        self.world.clock.later(delay, when_awake)

    @property
    def is_awake(self):
        return self.alive and self._thaws_at <= self.world.clock.now

    def is_struck(self, where):
        world = self.world
        if world.chance.strikes(f"crash {where}"):
            self.exit()
        elif world.chance.strikes(f"freeze {where}"):
            self._thaws_at = world.clock.now + world.chance.up_to(5 * LEASE)
            for thread in self.threads:
                thread.was_frozen = bool(thread)  # it has begun
        return not self.is_awake

    def exit(self):
        self.alive = False
        self.world.replace(self)

    def post(self, finished):
        job, request = finished
        if job.step.policy.durable and job.context and not job.context._durable("now").execution.is_closed:
            self._traces[id(request)] = request, job.context._durable("now").trace.copy()
        self.slots.finish(finished)
        self.wake()

    def wake(self):
        if not self._is_woken:
            self._is_woken = True
            self.later(self.world.chance.up_to(3 * MOMENT), self._run_batch)

    def beat(self):
        """Renew leases, hold off reconcilers, learn of cancels, and stop waiting for what has timed out."""
        database, now = self.world.database, self.world.clock.now
        for job in self.slots.held():
            row, runs = database.queue.get((job.state.id, job.step.id)), job.attempt.kind == "run"
            if row and (row.attempt == job.attempt.seq or (runs and not row.attempt and row.kind == "reconcile")):
                row.due = max(row.due, now + LEASE)
                job.leased_until = (now + LEASE) / 1e6 if row.attempt else job.leased_until
            state = database.run(job.state.id)
            called_off = b'"superseded"' in (state.attempts[job.attempt.seq].error or b"")
            if runs and job.step.id.role == "step" and (state.ending == "cancelled" or called_off):
                job.cancel()
        self.slots.expire(now / 1e6)
        self._functions.poll(now / 1e6)
        if self.slots.finished:
            self.wake()

    def _run_batch(self):
        world, slots, chance = self.world, self.slots, self.world.chance
        self._is_woken = False
        if slots.running and chance.strikes("shutdown"):
            self._stopping = True
        for job in [job for job in slots.held() if job in slots.running] if self._stopping else ():
            slots.abandon(job, "released")
        batch = Batch(world, slots, 0 if self._stopping else slots.free, self._stale_requests())
        if not batch.has_work:
            return
        committed = world.transact(self.name, batch.run, locked=world.is_locked, fails=self._commit_fails)
        if not committed:
            self.wake()
            return
        # Where the answer is lost, a remote worker sends its reports again.
        again = [f for f in batch.finished if isinstance(f[1], commands.Report)] if not self._stopping else []
        again = again if again and chance.strikes("lost commit answer") else []
        left = {*map(id, batch.deferred), *map(id, again)}
        slots.committed([each for each in batch.finished if id(each) not in left])
        self._remembered += batch.worth_remembering
        self.is_struck("after a commit")
        self._tell_functions(batch)
        for job in batch.started:
            slots.start(job)
            job.post = self.post
            if job.step.policy.durable:
                self._functions.start(job, world.program.handlers[handler(job.step.policy, "step")], Context())
            else:
                self._functions.watch(job)
                self.threads.append(thread := Thread(self, job))
                self._begin(thread)
        if batch.asked or self._replies:
            self._replies.update(batch.asked, {run_id: world.database.run(run_id) for run_id in batch.run_ids})
        if slots.finished:
            self.wake()
        elif self._stopping and self.alive:
            self.exit()

    def _tell_functions(self, batch):
        world, functions = self.world, self._functions
        for job, request in batch.in_time:
            if sent := self._traces.pop(id(request), None):
                world.witness.confirm(job, sent[1], request)
        if functions:
            deferred = {id(request) for _, request in batch.deferred}
            finished = [each for each in batch.finished if id(each[1]) not in deferred]
            states = {run_id: world.database.run(run_id) for run_id in batch.run_ids if run_id in functions.running}
            functions.committed(finished, states, lambda *_: world.chance.strikes("outranked function"))
            if world.chance.strikes("dropped function"):
                functions.close()

    def _commit_fails(self):
        """The server ends the transaction of a worker that has frozen in it."""
        return self.is_struck("before a commit") or self.world.chance.strikes("rollback")

    def _stale_requests(self):
        chance = self.world.chance
        if not self._remembered:
            return []
        run_id, request = chance.choice(self._remembered)
        fault = "stale wake-up" if isinstance(request, commands.Claim) else "stale scan for leases"
        return [(run_id, request)] if chance.strikes(fault) else []
