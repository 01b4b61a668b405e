"""Whatever a step does, it gets an outcome and the worker keeps its slots."""

import asyncio
import sys
import threading

import pytest

from support.fleet import outcomes, results
from support.waiting import PATIENCE, reaches

SLOTS = 4


def raising(error):
    def step():
        raise error

    return step


def raising_later(error):
    async def step():
        await asyncio.sleep(0)
        raise error

    return step


async def exit_in_a_task():
    async def leave():
        sys.exit(3)

    await asyncio.create_task(leave())


async def stop_the_loop():
    asyncio.get_running_loop().stop()
    await asyncio.sleep(0.01)
    raise RuntimeError


async def cancel_every_task():
    for task in asyncio.all_tasks():
        task.cancel()
    await asyncio.sleep(0)


def assert_all_slots_work(site, client, app, step, count):
    """Run the step that often, and then as many at once as there are slots. Gives the first runs."""
    together = threading.Barrier(SLOTS)

    @app.step
    async def meet():
        return await asyncio.to_thread(together.wait, PATIENCE)

    app.workflow(lambda flow: flow.step(step), name="bad")
    app.workflow(lambda flow: flow.step(meet), name="meet")
    site.worker(app, concurrency=SLOTS)
    runs = client.start_many("bad", range(count))
    for run in runs:
        reaches(run, "failed")
    assert sorted(results(client.start_many("meet", range(SLOTS)))) == list(range(SLOTS))
    return runs


@pytest.mark.parametrize(
    ("function", "recorded"),
    [
        *(
            pytest.param(kind(error), error.__name__, id=f"{kind.__name__} {error.__name__}")
            for kind in (raising, raising_later)
            for error in (SystemExit, KeyboardInterrupt, asyncio.CancelledError)
        ),
        (exit_in_a_task, "SystemExit"),
        pytest.param(lambda: exit_in_a_task(), "SystemExit", id="exit in a task behind a sync wrapper"),
        (stop_the_loop, "RuntimeError"),
        (cancel_every_task, "CancelledError"),
    ],
)
def test_a_step_that_tries_to_end_more_than_itself_only_fails(site, client, app, function, recorded):
    for run in assert_all_slots_work(site, client, app, app.step(function, name="bad"), 2 * SLOTS):
        assert [(a.outcome, a.error["type"]) for a in run.attempts()] == [("failed", recorded)]


@pytest.mark.parametrize("kind", ["sync", "async", "async on a thread"])
def test_twenty_timeouts_cost_no_slot(site, client, app, kind):
    end = threading.Event()

    async def sleep():
        await (asyncio.sleep(3600) if kind == "async" else asyncio.to_thread(end.wait))

    step = app.step((lambda: end.wait()) if kind == "sync" else sleep, name="slow", timeout="50ms")
    try:
        runs = assert_all_slots_work(site, client, app, step, 20)
    finally:
        end.set()
    assert [outcomes(run) for run in runs] == [[("slow", "timed_out")]] * 20


def test_quick_steps_share_threads_and_slow_ones_never_wait_for_each_other(site, client, app):
    together = threading.Barrier(50)
    quick = app.step(lambda: threading.get_native_id(), name="quick")
    slow = app.step(lambda: together.wait(PATIENCE), name="slow")
    app.workflow(lambda flow: flow.step(quick), name="quick")
    app.workflow(lambda flow: flow.step(slow), name="slow")
    site.worker(app, concurrency=500)
    assert len({*results(client.start_many("quick", range(500)))}) < 250
    assert sorted(results(client.start_many("slow", range(50)))) == list(range(50))
