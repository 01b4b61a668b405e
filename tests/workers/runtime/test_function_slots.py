"""A durable function that holds a worker's slot: it gives way, hears its timers, and is handed over unharmed."""

import asyncio
import subprocess
import threading
import time

import pytest

from ledgerwork import Retry
from ledgerwork.core.runs import commands
from ledgerwork.engine.operations.audit import audit
from ledgerwork.workers.functions.host import Host
from ledgerwork.workers.runtime import batch, combining
from support.fleet import outcomes
from support.waiting import PATIENCE, until


@pytest.mark.parametrize("plain", [False, True], ids=["app steps", "plain calls"])
@pytest.mark.parametrize("priority", [5, 0], ids=["a higher priority", "after its turn"])
def test_a_busy_function_gives_way(site, client, app, plain, priority, monkeypatch):
    monkeypatch.setattr(batch, "_TURN_MICROSECONDS", 10**12 if priority else 200_000)
    urgent_ran = threading.Event()
    look = (lambda: urgent_ran.is_set()) if plain else app.step(lambda: urgent_ran.is_set(), name="look")

    @app.durable
    async def busy(ctx):
        while not await ctx.step(look):
            pass

    app.durable(name="urgent")(lambda ctx: ctx.step(urgent_ran.set))
    site.worker(app, concurrency=1, poll="50ms")
    run = client.start(busy)
    until(lambda: len(run.steps()) > 2)
    client.start("urgent", priority=priority).result(PATIENCE)
    run.result(PATIENCE)


def test_a_timer_ends_a_plain_call_that_hangs_although_no_slot_is_free(site, client, app):
    @app.durable
    async def fetch(ctx):
        return (await ctx.first(hangs=ctx.step(asyncio.sleep, 3600), late=ctx.sleep("50ms")))[0]

    site.worker(app, concurrency=1)
    assert client.start(fetch).result(PATIENCE) == "late"


def test_a_plain_call_whose_subprocess_is_stopped_with_the_worker_is_made_again(site, client, app):
    begun, stopping = threading.Event(), threading.Event()

    def convert():
        if not begun.is_set():
            begun.set()
            stopping.wait(PATIENCE)
            subprocess.run(["sh", "-c", "kill -TERM $$"], check=True)
        return "converted"

    app.durable(name="video")(lambda ctx: ctx.step(convert))
    worker = site.worker(app, grace="1h")
    run = client.start("video")
    assert begun.wait(PATIENCE)
    worker.stop()
    stopping.set()
    until(lambda: outcomes(run) != [("video", None)])
    site.worker(app)
    assert run.result(PATIENCE) == "converted"


def test_a_function_that_has_run_ahead_of_a_result_that_is_not_recorded_makes_no_call(site, client, app, monkeypatch):
    paid, prices, record = [], iter([1, 2]), batch.Batch._record_all
    quote = app.step(lambda: next(prices), name="quote", retry=Retry(max_attempts=2, backoff=0))
    pay = app.step(lambda cents: paid.append(cents), name="pay", effect="once")

    def unless_the_first_quote(job, request):
        if job.step.id.node == "quote" and request.payload == b"1":
            until(lambda: job.state.id in ran_ahead)
            job.feeds, request = None, commands.Report(request.attempt, "released")
        return job, request

    def lose_the_first_quote(self, chunk):
        record(self, [unless_the_first_quote(*finished) for finished in chunk])

    ran_ahead = set()

    @app.durable
    async def buy(ctx):
        cents = await ctx.step(quote)
        ran_ahead.add(ctx.run_id)
        await ctx.step(pay, cents=cents)
        return cents

    monkeypatch.setattr(batch.Batch, "_record_all", lose_the_first_quote)
    site.worker(app)
    assert (client.start(buy).result(PATIENCE), paid) == (2, [2])


def test_a_history_is_the_same_whether_or_not_its_decisions_are_combined(site, client, app, monkeypatch):
    add_one = app.step(lambda n: n + 1, name="add_one")
    combined, may_combine, collect = [], batch.Batch._may_combine, Host.wait_for_threads

    @app.durable
    async def count(ctx):
        return await ctx.step(add_one, n=await ctx.step(add_one, n=await ctx.step(add_one, n=0)))

    def history():
        run = client.start(count)
        assert run.result(PATIENCE) == 3
        return [(event.type, event.refs) for event in run.history()]

    def let_the_function_run_ahead(self):
        until(lambda: not any(attempt._is_advancing for attempt in self.running.values()))
        collect(self)

    monkeypatch.setattr(Host, "wait_for_threads", let_the_function_run_ahead)
    monkeypatch.setattr(
        batch.Batch, "_may_combine", lambda *given: combined.append(may_combine(*given)) or combined[-1]
    )
    site.worker(app)
    together = history()
    assert any(combined)
    monkeypatch.setattr(batch.Batch, "_may_combine", lambda *_: False)
    monkeypatch.setattr(combining, "first_step", lambda *_: None)
    assert history() == together
    assert audit(site.engine).findings == []


def test_the_time_after_a_step_includes_that_step(site, client, app):
    slow = app.step(lambda: time.sleep(0.2), name="slow")

    @app.durable
    async def timed(ctx):
        began = ctx.now()
        await ctx.step(slow)
        ended = ctx.now()
        await ctx.sleep("1ms")
        return (ended - began).total_seconds() >= 0.2 and ctx.now() >= ended

    site.worker(app)
    assert client.start(timed).result(PATIENCE)
