"""A durable function that holds a worker's slot: it gives way, hears its timers, and is handed over unharmed."""

import asyncio
import subprocess
import threading

import pytest

from ledgerwork.workers.runtime import batch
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
