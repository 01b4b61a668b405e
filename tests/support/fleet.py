"""Ways to run a step, to look at runs, attempts and leases, and a small workload for tests of faults."""

import threading

import pytest

from ledgerwork import App, Context, RunFailed
from support.waiting import PATIENCE, until


def outcomes(run):
    return [(attempt.node, attempt.outcome) for attempt in run.attempts()]


def results(runs):
    return [run.result(PATIENCE) for run in runs]


def statuses(run):
    return {step.node: step.status for step in run.steps()}


def failure(run):
    with pytest.raises(RunFailed) as raised:
        run.result(PATIENCE)
    return raised.value


def single(app, step, **options):
    app.workflow(lambda flow: flow.step(step), name="flow", **options)


def kill(worker):
    worker.kill()
    worker.wait()


def serve(world, app, fn, **options):
    step = app.step(fn, name="pay", **options)
    app.workflow(lambda flow: flow.step(step), name="job")
    return world.serve(app).start("job")


def let_pass(site, seconds):
    """Wait until that much time has gone by on the database's clock, which is the one that leases go by."""
    site.sql("SELECT pg_sleep(%s)", seconds)


def waiters(site):
    """How many backends wait for a lock in a statement on this site's schema."""
    query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND strpos(query, %s) > 0"
    return site.sql(query, site.schema)[0][0]


class Workload:
    """Two workflows for workers on threads: `quick` echoes its input, and `held` does so once `gate` is set."""

    def __init__(self):
        self.app, self.gate, self.calls = App(), threading.Event(), []

        @self.app.step
        def echo(ctx: Context, value):
            self.calls.append(ctx.run_id)
            return value

        @self.app.step
        def hold(ctx: Context, value):
            self.calls.append(ctx.run_id)
            self.gate.wait()
            return value

        self.quick = self.app.workflow(lambda flow: flow.step(echo, value=flow.input), name="quick")
        self.held = self.app.workflow(lambda flow: flow.step(hold, value=flow.input), name="held")

    def begun(self, *runs):
        until(lambda: {run.id for run in runs} <= set(self.calls), "the steps to begin")
