"""`app.worker()` in the user's own process, and the app's lifespan."""

import asyncio
import gc
import logging
import signal
import socket
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import httpx
import pytest

from ledgerwork import App, AsyncClient, Context, InvalidValue, RunFailed, UsageError
from support.fleet import outcomes, single
from support.waiting import PATIENCE, until


@pytest.fixture
def embed(site):
    return lambda app, **options: app.worker(site.url, schema=site.schema, **options)


def of_the_host():
    loggers = [logging.getLogger(name) for name in ("", "ledgerwork", "ledgerwork.worker")]
    return (
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD)],
        [(logger.level, [*logger.handlers], logger.propagate) for logger in loggers],
        (gc.get_threshold(), gc.isenabled(), gc.get_freeze_count()),
    )


def test_async_steps_run_on_the_callers_loop_and_share_what_the_lifespan_made(site, embed):
    events = []

    @asynccontextmanager
    async def lifespan():
        events.append("entered")
        yield SimpleNamespace(queue=asyncio.Queue(), loop=asyncio.get_running_loop())
        events.append("left")

    app = App(lifespan=lifespan)

    @app.step
    async def fetch(ctx: Context):
        assert asyncio.get_running_loop() is ctx.deps.loop
        return await ctx.deps.queue.get()

    @app.durable
    async def relay(ctx: Context):
        async def plain():
            return await ctx.deps.queue.get()

        return [await ctx.step(fetch), await ctx.step(plain)]

    async def main():
        loop, before = asyncio.get_running_loop(), of_the_host()
        async with embed(app) as worker, AsyncClient(site.url, schema=site.schema) as client:
            assert (worker.deps.loop, worker.why_unready(), events) == (loop, None, ["entered"])
            run = await client.start(relay)
            for word in "ab":
                await worker.deps.queue.put(word)
            assert await run.result(PATIENCE) == ["a", "b"]
            assert of_the_host() == before
            assert not (await asyncio.to_thread(threading.current_thread)).name.startswith("ledgerwork")
        assert (events, of_the_host(), vars(loop).get("run_in_executor")) == (["entered", "left"], before, None)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["sync", "async", "instance"])
def test_a_sync_program_embeds_a_worker_with_any_lifespan(site, embed, kind):
    events = []

    @contextmanager
    def on_a_thread():
        yield "made"
        events.append("left")

    @asynccontextmanager
    async def on_the_loop(app):
        yield "made"
        events.append("left")

    app = App(lifespan={"sync": on_a_thread, "async": on_the_loop, "instance": on_a_thread()}[kind])

    async def later(ctx: Context):
        return ctx.deps

    steps = app.step(later), app.step(lambda ctx: ctx.deps, name="now")
    both, before = app.workflow(lambda flow: [flow.step(step) for step in steps], name="both"), of_the_host()
    with embed(app, name="inside", concurrency=2, lease="7s"):
        run = site.client.start(both)
        assert (run.result(PATIENCE), of_the_host()) == (["made", "made"], before)
        assert {attempt.worker for attempt in run.attempts()} == {"inside"}
    assert events == ["left"]


@pytest.mark.parametrize(("grace", "outcome"), [("1m", "succeeded"), (0, "released")])
def test_leaving_the_block_drains_before_the_lifespan_ends(site, embed, grace, outcome):
    events = []

    @asynccontextmanager
    async def lifespan():
        yield asyncio.Event(), asyncio.Event()
        events.append("left")

    app = App(lifespan=lifespan)

    @app.step
    async def slow(ctx: Context):
        has_begun, may_end = ctx.deps
        has_begun.set()
        try:
            await may_end.wait()
        finally:
            events.append("ended")

    single(app, slow)
    run = None

    async def release(worker):
        while worker.why_unready() is None:
            await asyncio.sleep(0.01)
        worker.deps[1].set()

    async def main():
        nonlocal run
        async with embed(app, grace=grace) as worker:
            run = site.client.start("flow")
            await worker.deps[0].wait()
            releasing = grace and asyncio.create_task(release(worker))
        assert not releasing or releasing.done()

    asyncio.run(main())
    assert (events, outcomes(run)) == (["ended", "left"], [("slow", outcome)])


def test_a_second_embedding_is_refused_and_the_first_goes_on_and_a_later_one_works(site, app, embed):
    single(app, app.step(lambda: "done", name="work"))
    for _ in range(2):
        with embed(app):
            with pytest.raises(UsageError, match="has a worker in this process already"), embed(app):
                pass
            assert site.client.start("flow").result(PATIENCE) == "done"


def test_a_failing_lifespan_raises_its_own_error_and_leaves_no_worker_behind(site, embed):
    @asynccontextmanager
    async def lifespan():
        raise ConnectionRefusedError("no cache")
        yield

    app = App(lifespan=lifespan)

    async def main():
        async with embed(app):
            pass

    with pytest.raises(ConnectionRefusedError, match="no cache"):
        asyncio.run(main())
    with pytest.raises(ConnectionRefusedError, match="no cache"), embed(app):
        pass
    assert site.sql("SELECT name FROM workers") == []


def test_a_lifespan_whose_task_fails_stops_its_worker_with_that_error(site, embed):
    may_fail = threading.Event()

    async def refresh():
        await asyncio.to_thread(may_fail.wait, PATIENCE)
        raise ConnectionResetError

    @asynccontextmanager
    async def lifespan():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(refresh())
            yield

    with pytest.raises(ExceptionGroup) as raised, embed(App(lifespan=lifespan)) as worker:
        may_fail.set()
        until(worker.why_unready)
    assert raised.group_contains(ConnectionResetError)


def test_metrics_are_served_for_each_embedding_in_turn(site, app, embed, no_proxy):
    single(app, app.step(lambda: None, name="work"))
    for _ in range(2):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with embed(app, metrics_port=port):
            site.client.start("flow").result(PATIENCE)
            until(lambda port=port: 'step="work"} 1.0' in httpx.get(f"http://127.0.0.1:{port}/metrics").text)


def test_the_command_enters_the_lifespan_or_says_where_it_failed(site):
    (site.folder / "living.py").write_text("""
import os
from contextlib import contextmanager
from ledgerwork import App

@contextmanager
def lifespan():
    yield os.environ["GREETING"]
    print("left the lifespan")

app = App(lifespan=lifespan)
app.durable(lambda ctx: ctx.deps, name="greet")
""")
    failed = site.cli("worker", "living:app")
    assert failed.returncode != 0
    assert "lifespan failed at its start" in failed.stderr
    assert "living.py:8: KeyError: 'GREETING'" in failed.stderr
    worker = site.spawn("living:app", env={"GREETING": "hello"})
    assert site.client.start("greet").result(PATIENCE) == "hello"
    worker.terminate()
    assert (worker.wait(PATIENCE), "left the lifespan" in worker.log.read_text()) == (0, True)


def test_mistaken_lifespans_and_options_are_named(app):
    def generator():
        yield

    with pytest.raises(InvalidValue, match="Decorate it with @contextmanager"):
        App(lifespan=generator)
    with pytest.raises(InvalidValue, match="not a dict"):
        App(lifespan={"engine": None})
    with pytest.raises(InvalidValue, match="concurrency"):
        app.worker(concurency=3)


def test_the_harness_gives_deps_and_never_enters_the_lifespan(harness):
    app = App(lifespan=lambda: pytest.fail("entered"))
    single(app, app.step(lambda ctx: ctx.deps.rate, name="read"))
    assert harness(app, deps=SimpleNamespace(rate=3)).client.start("flow").result() == 3
    with pytest.raises(RunFailed, match=r"Harness\(app, deps=...\)"):
        harness(app).client.start("flow").result()


def test_the_async_harness_runs_steps_on_the_tests_loop(async_harness, app):
    @app.step
    async def fetch(ctx: Context):
        ctx.stream("log").write("fetching")
        return await ctx.deps

    @app.durable
    async def relay(ctx: Context):
        await ctx.sleep("1d")
        ctx.set_state("word", await ctx.step(fetch))
        await (await ctx.receive("ask")).reply("answer")

    async def main():
        test = async_harness(app, deps=asyncio.create_task(asyncio.sleep(0.01, "word")))
        run = await test.client.start(relay)
        await test.drain()
        assert await run.states() == {}
        await test.advance("1d")
        assert (await run.state("word"), await run.request("ask")) == ("word", "answer")
        assert [chunk.value async for chunk in run.stream("log")] == ["fetching"]

    asyncio.run(main())


@pytest.mark.parametrize("act", [lambda: asyncio.current_task().cancel(), sys.exit])
def test_a_step_that_cancels_itself_or_exits_only_fails_and_its_host_goes_on(site, app, embed, act):
    @app.step
    async def odd():
        act()
        await asyncio.sleep(0)

    async def main():
        async with embed(app) as worker:
            assert (await asyncio.to_thread(site.client.start("flow").wait, PATIENCE)) == "failed"
            assert worker.why_unready() is None

    single(app, odd)
    asyncio.run(main())
