"""A run that a test moves by hand, one request at a time, to stage what a seed has found."""

import weakref
from types import SimpleNamespace

import pytest

from ledgerwork.core.events.chain import Head, verify
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.policy import handler
from ledgerwork.core.runs import commands, laws
from ledgerwork.core.runs.decision import own_error
from ledgerwork.core.runs.steps.journal import Journal
from ledgerwork.engine.operations import start
from ledgerwork.store.schema.rows import InboxRow
from ledgerwork.workers.execution.calls import Call
from ledgerwork.workers.execution.inner_futures import Ending
from ledgerwork.workers.functions import plain_calls
from ledgerwork.workers.functions.bridge import Bridge, Wakeups
from ledgerwork.workers.functions.link import FunctionLink
from ledgerwork.workers.runtime import registration
from ledgerwork.workers.runtime.jobs import Job
from simulation.database import Database

_ERROR = own_error("error", "It broke.")


def _close(executions):
    for execution in executions:
        next(execution.close(), None)


class Script:
    """Starts the app's workflow `flow`. Each request is for the run `r`, unless `run_id` has been set to another."""

    def __init__(self, app, run_ids="r"):
        self._app, self.database, self.run_id = app, Database(), "r"
        self._executions = []
        weakref.finalize(self, _close, self._executions)
        engine = SimpleNamespace(transact=lambda work, needs=None: self.database.transact("asker", work))
        registration.record(engine, app, take_back=True)
        start.start(engine, "flow", [start.NewRun(run_id, b"{}", True) for run_id in run_ids], None)

    @property
    def state(self):
        return self.database.run(self.run_id)

    @property
    def inbox(self):
        return sorted((row.kind, row.reason) for row in self.database.tables[InboxRow].values())

    def step(self, *place, **more):
        return self.state.steps[StepId(*place, **more)]

    def ask(self, request):
        def work(tx):
            tx.open([self.run_id])
            return tx.apply(self.run_id, request)

        is_ruling = isinstance(request, commands.Resolve | commands.Rule)
        decision = self.database.transact("operator" if is_ruling else "worker", work)
        events = list(verify(self.database.records[f"run/{self.run_id}"], Head()))
        assert not laws.violations(self.state.graph, events)
        return decision

    def start(self, *place, **more):
        """Wait until the step is due, claim it, and give its attempt."""
        step = self.step(*place, **more)
        self.database.now = max(self.database.now, step.work.due)
        return self.ask(commands.Claim(step.id, 1000)).state.steps[step.id].attempt

    def end(self, attempt, outcome, value=b"1"):
        payload = {"succeeded": value, "not_done": None}.get(outcome, _ERROR)
        self.ask(commands.Report(attempt, outcome, payload))

    def lose(self, attempt, max_crashes=3):
        self.ask(commands.TakeOver(attempt, max_crashes))

    def queue_inner(self, attempt, step, inputs=b"{}"):
        journal = Journal(self.state, self.state.steps[self.state.attempts[attempt].step_id])
        call = step.name, inputs.decode()
        entry = journal.match(*call) or journal.add(*call, step.policy)
        return self.ask(commands.InnerStep(attempt, entry.id, *call, inputs, step.policy, entry.replaces)).answer

    def replay(self):
        """A new execution of the durable function."""
        function = self.state.latest(self.state.graph.name)
        step = self._app.handlers()[handler(function.policy, "step")]
        self._executions.append(FunctionLink(self.state, function, step, self._app.limits, Bridge(Wakeups())).execution)
        return self._executions[-1]

    def advance(self, kept=None, *, performs=True):
        """One attempt of the durable function, in which it takes one turn and makes that turn's plain calls."""
        function = self.state.current(self.state.graph.name)
        attempt, execution, seen = self.start(*function), kept or self.replay(), self.state.seq
        with pytest.raises(StopIteration) as ended:  # only a sync function makes it yield
            next(execution.advance(self.state, attempt))
        turn = ended.value.value
        results = [
            plain_calls.outcome(plain, request, execution.values, Ending.of(plain.call))
            for plain, request in (turn.plain if performs else ())
        ]
        self.ask(commands.Calls(attempt, (*turn.requests, *results)))
        self.ask(turn.report or commands.Report(attempt, "suspended", seen=seen))

    def call(self, attempt):
        """Run the user's function for an attempt."""
        started = self.state.attempts[attempt]
        job = Job(self.state, self.state.steps[started.step_id], started, float("inf"))
        return Call(job, self._app.handlers(), self._app.limits, {}).begin()
