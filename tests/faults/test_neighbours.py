"""Steps do not disturb each other: not by what they leave on a thread, the processes they start, or blocking."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress

import pytest

from ledgerwork import Context
from ledgerwork.workers.agents.supervisor import look_up
from ledgerwork.workers.execution import isolation
from support.fleet import let_pass, outcomes, results
from support.waiting import PATIENCE, reaches, until

APP = "support.apps.neighbours:app"
WAYS = ("sync", "inner", "on_the_loop", "to_thread", "in_executor")
AS_SET_UP = {"local": None, "attribute": None, "variable": "as set up", "precision": 12}
AS_SET_UP |= {"blocked": False, "profiled": False}

linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs what only Linux has.")


def assert_each_step_began_clean(way, found):
    with_no_context = {"variable": None, "precision": 28} if way == "in_executor" else {}
    assert found[0].items() >= (AS_SET_UP | with_no_context).items()
    assert found == [found[0]] * len(found)


@linux
def test_no_step_finds_what_another_left_on_its_thread_or_in_its_context(site, client):
    site.spawn(APP)
    for way in WAYS:
        assert_each_step_began_clean(way, client.start(way).result(PATIENCE))


@linux
def test_nor_does_one_on_the_harness(site):
    code = f"""
import json
from support.apps.neighbours import app
from ledgerwork.testing import Harness
print(json.dumps([Harness(app).client.start(way).result() for way in {WAYS}]))
"""
    done = subprocess.run([sys.executable, "-c", code], env=site.environment(), stdout=subprocess.PIPE, check=True)
    for way, found in zip(WAYS, json.loads(done.stdout), strict=True):
        assert_each_step_began_clean(way, found)


def test_on_a_python_that_hides_its_thread_locals_each_step_has_a_new_thread(site, client, app, monkeypatch):
    monkeypatch.setattr(isolation, "_if_it_works", lambda found: None)
    threads = []
    step = app.step(lambda: threads.append(threading.current_thread()), name="note")
    app.workflow(lambda flow: flow.step(step), name="noting")
    site.worker(app, concurrency=1)
    results(client.start_many("noting", range(5)))
    assert len(set(threads)) == 5


def test_an_async_step_keeps_its_thread_locals_while_others_come_and_go(site, client, app):
    local, has_set, others_ended = threading.local(), threading.Event(), threading.Event()

    @app.step
    async def long():
        local.value = "mine"
        has_set.set()
        await asyncio.to_thread(others_ended.wait, PATIENCE)
        return local.value

    @app.step
    async def short():
        pass

    app.workflow(lambda flow: flow.step(long), name="long")
    app.workflow(lambda flow: flow.step(short), name="short")
    site.worker(app)
    run = client.start("long")
    assert has_set.wait(PATIENCE)
    results(client.start_many("short", range(2)))
    others_ended.set()
    assert run.result(PATIENCE) == "mine"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_has_default_signal_handling_so_leaving_a_busy_one_returns(site, client, method):
    site.spawn(APP)
    assert client.start("pooling", method).result(PATIENCE) is True


def test_a_fork_that_is_terminated_at_once_ends(site, client):
    site.spawn(APP)
    assert client.start("terminating").result(PATIENCE) == [-signal.SIGTERM] * 10


def is_alive(process):
    now = look_up(process.pid)
    return now is not None and now.born == process.born and not now.is_zombie


@linux
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_no_process_of_a_step_outlives_its_worker_and_no_other_is_touched(site, client, stage, ending):
    worker = site.spawn(APP, "--grace", "0s", "--concurrency", "1")
    client.start("parenting")
    until(lambda: len(stage.notes()) == 7)
    site.spawn(APP, "--concurrency", "1")
    client.start("parenting")
    until(lambda: len(stage.notes()) == 14)
    processes = [look_up(int(pid)) for pid in stage.notes()]
    try:
        worker.send_signal(ending)
        until(lambda: not any(map(is_alive, processes[:7])), "its processes to end")
        assert all(map(is_alive, processes[7:]))
    finally:
        for process in filter(is_alive, processes):
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("in_a_task", [False, True])
def test_a_step_that_blocks_the_loop_is_named_and_fails_none_that_waits_to_begin(site, client, stage, in_a_task):
    worker = site.spawn(APP, "--lease", "1m")
    client.start("blocking", in_a_task, id="hog")
    until(stage.notes)
    waiting = client.start("punctual")
    until(waiting.attempts)
    let_pass(site, 0.8)
    until(lambda: "Run 'hog': 'block' is blocking the event loop at " in worker.log.read_text())
    stage.open("unblock")
    assert (waiting.result(PATIENCE), outcomes(waiting)) == (worker.pid, [("punctual", "succeeded")])
    assert [line.count("neighbours.py:") for line in worker.log.read_text().splitlines() if "blocking" in line] == [1]


def test_steps_that_wait_for_a_loop_that_stays_blocked_go_to_another_worker(site, client, stage):
    stuck = site.spawn(APP, "--lease", "3s")
    client.start("blocking", False)
    until(stage.notes)
    waiting = client.start("punctual")
    until(lambda: outcomes(waiting) == [("punctual", "not_started")])
    assert client.start("pooling", "fork").result(PATIENCE)  # its sync steps go on
    other = site.spawn(APP)
    assert waiting.result(PATIENCE) == other.pid
    assert outcomes(waiting) == [("punctual", "not_started"), ("punctual", "succeeded")]
    other.kill()
    other.wait()
    stage.open("unblock")
    assert client.start("punctual").result(PATIENCE) == stuck.pid
    assert stage.notes().count("punctual") == 2


def test_a_stopping_worker_leaves_no_doubt_about_a_step_that_never_began(site, client, stage):
    worker = site.spawn(APP, "--grace", "0s", "--lease", "1m")
    client.start("blocking", False)
    until(stage.notes)
    waiting = client.start("punctual")
    until(waiting.attempts)
    worker.terminate()
    assert (worker.wait(PATIENCE), outcomes(waiting), client.inbox()) == (0, [("punctual", "not_started")], [])


def test_a_worker_whose_loop_is_held_by_a_step_that_has_timed_out_asks_for_a_restart(site, client, app):
    end = threading.Event()

    @app.step(timeout="50ms")
    async def hang():
        end.wait(PATIENCE)

    app.workflow(lambda flow: flow.step(hang), name="hanging")
    worker = site.worker(app, poll="50ms")
    worker.health._longest_batch = 0.5
    client.start("hanging")
    until(lambda: "'hang' has timed out, and has blocked the event loop" in (worker.health.why_dead() or ""))
    end.set()
    until(lambda: worker.health.why_dead() is None)


def test_on_the_harness_too_a_timeout_counts_from_the_call_and_not_from_the_last_word(harness, app):
    @app.step(timeout="100ms")
    def chatter(ctx: Context):
        for number in range(200):
            if not ctx.cancelled:
                ctx.progress(number)
                time.sleep(0.01)

    app.workflow(lambda flow: flow.step(chatter), name="chatty")
    h = harness(app)
    run = h.client.start("chatty")
    h.drain()
    assert outcomes(run) == [("chatter", "timed_out")]


@pytest.mark.parametrize(("ending", "status"), [("result", "succeeded"), ("verdict", "failed")])
def test_a_step_that_holds_the_interpreter_lock_past_its_lease_runs_twice_at_most(site, client, stage, ending, status):
    for _ in range(2):
        site.spawn(APP, "--lease", "1s", "--poll", "50ms")
    run = client.start("holding", ending)
    try:
        until(lambda: "holding 2" in stage.notes())
        let_pass(site, 2)
        stage.open("1")
        until(lambda: run.attempts()[0].late_outcome)
        let_pass(site, 1.5)  # its second lease has long expired, and the first worker is free to take it over
    finally:
        for gate in "123":
            stage.open(gate)
    assert (reaches(run, status).standing, stage.notes()) == ("valid", ["holding 1", "holding 2"])


def test_such_a_step_that_was_parked_meanwhile_goes_on_from_its_answer(site, client, stage):
    for _ in range(2):
        site.spawn(APP, "--lease", "1s", "--poll", "50ms", "--max-crashes", "1")
    run = client.start("holding", "result")
    try:
        reaches(run, "blocked")
    finally:
        stage.open("1")
    assert (run.result(PATIENCE), run.info().standing, client.inbox()) == (1, "valid", [])
    assert stage.notes() == ["holding 1"]


class Connection:
    """It refers to itself, as Django's does, so dropping it does not close it."""

    def __init__(self, files):
        self.itself, self.socket = self, socket.socket()
        files.add(self.socket)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("is_async", [False, True])
def test_connections_that_steps_leave_in_a_thread_local_do_not_pile_up(site, client, app, is_async):
    local, files = threading.local(), weakref.WeakSet()

    def query(item):
        local.connection = Connection(files)
        return len(files)

    async def on_the_loop(item):
        return query(item)

    step = app.step(on_the_loop if is_async else query, name="query")
    app.workflow(lambda flow: flow.map(step, over=flow.input).each(concurrency=1), name="querying")
    site.worker(app)
    assert max(client.start("querying", [*range(80)]).result(PATIENCE)) < 40
    until(lambda: len(files) <= 1, "the last connections to be freed")


def test_a_step_whose_process_is_stopped_along_with_the_worker_uses_up_no_attempt(site, client, app):
    children = []

    @app.step
    def convert(ctx):
        children.append(child := subprocess.Popen(["sleep", "60" if ctx.attempt == 1 else "0"]))
        if child.wait():
            raise subprocess.CalledProcessError(child.returncode, child.args)

    app.workflow(lambda flow: flow.step(convert), name="converting")
    worker = site.worker(app)
    failed = client.start("converting")
    until(lambda: children).pop().terminate()
    reaches(failed, "failed")
    run = client.start("converting")
    until(lambda: children)
    worker.stop()
    children.pop().terminate()
    site.worker(app)
    reaches(run, "succeeded")
    assert [attempt.outcome for attempt in run.attempts()] == ["released", "succeeded"]
