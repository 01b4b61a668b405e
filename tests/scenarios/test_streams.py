"""`ctx.stream` and `run.stream`."""

import asyncio
import threading
from decimal import Decimal
from itertools import islice

import pytest

from ledgerwork import AsyncClient, Context, InvalidValue, ResultTimeout, Retry, RunErased, RunFailed
from support.waiting import PATIENCE, until


def values(run, name="out", after=None):
    return [chunk.value for chunk in run.stream(name, after, timeout=PATIENCE)]


@pytest.fixture
def talk(app):
    @app.step
    def say(ctx: Context, words: list):
        for word in words:
            ctx.stream("out").write(word)

    return app.workflow(lambda flow: flow.step(say, words=flow.input), name="talk")


def test_chunks_keep_their_order_and_their_repeats(world, app, talk):
    words = ["ha", "ha", "", None, "nul \0 and \n", {"price": 1.5}, 2**70, *range(450)]
    run = world.serve(app).start(talk, words)
    chunks = [*run.stream("out", timeout=PATIENCE)]
    assert [chunk.value for chunk in chunks] == words
    assert [chunk.position for chunk in chunks] == [*range(1, len(words) + 1)]
    assert {(chunk.node, chunk.attempt) for chunk in chunks} == {("say", 1)}
    assert values(run, after=chunks[199].position) == words[200:]
    assert values(run, "another") == []
    assert not [event for event in run.history() if "chunk" in event.type or "stream" in event.type]


def test_a_retried_step_writes_under_a_higher_attempt(world, app):
    @app.step(retry=Retry(max_attempts=2, backoff="1ms"))
    async def say(ctx: Context):
        ctx.stream("out").write(Decimal("1.10"))
        if ctx.attempt == 1:
            raise ConnectionError
        ctx.stream("out").write("end")

    run = world.serve(app).start(app.workflow(lambda flow: flow.step(say), name="talk"))
    chunks = [(chunk.attempt, chunk.value) for chunk in run.stream("out", timeout=PATIENCE)]
    assert chunks == [(1, "1.10"), (2, "1.10"), (2, "end")]


def test_a_replay_writes_nothing_again_and_a_plain_callable_s_tries_count_as_attempts(world, app):
    tries = []

    @app.durable
    async def chat(ctx: Context):
        def flaky():
            ctx.stream("out").write("try")
            tries.append(1)
            if len(tries) == 1:
                raise ConnectionError

        ctx.stream("out").write("hello")
        await ctx.wait_for("go")
        await ctx.with_options(retry=Retry(max_attempts=2, backoff="1ms")).step(flaky)
        ctx.stream("out").write("asking")
        await ctx.wait_for("go")
        ctx.stream("out").write("bye")

    run = world.serve(app).start(chat)
    for last in ("hello", "asking"):
        next(chunk for chunk in run.stream("out", timeout=PATIENCE) if chunk.value == last)
        world.reaches(run, "waiting")
        world.restart(app)
        run.signal("go")
    chunks = [(chunk.value, chunk.attempt) for chunk in run.stream("out", timeout=PATIENCE)]
    assert chunks == [("hello", 1), ("try", 1), ("try", 2), ("asking", 1), ("bye", 1)]


def test_a_stream_ends_when_its_run_fails_and_a_quiet_one_times_out(world, app):
    @app.durable
    async def doomed(ctx: Context):
        ctx.stream("out").write("about to")
        await ctx.wait_for("go")
        raise ValueError

    run = world.serve(app).start(doomed)
    assert next(run.stream("out", timeout=PATIENCE)).value == "about to"
    with pytest.raises(ResultTimeout, match="nothing more to the stream 'out'"):
        next(run.stream("out", 1, timeout=0.05))
    with pytest.raises(InvalidValue, match="after is the position"):
        run.stream("out", "1")
    run.signal("go")
    assert values(run) == ["about to"]


def test_a_chunk_past_the_limit_fails_its_step_at_that_line(world, app, talk):
    run = world.serve(app).start(talk, ["a" * 65_534, "a" * 65_535])
    with pytest.raises(RunFailed, match="65,536"):
        run.result(PATIENCE)
    assert values(run) == ["a" * 65_534]


def test_a_reader_gets_a_chunk_while_its_step_still_runs_and_a_stalled_reader_holds_nothing_up(site, app, talk):
    seen = threading.Event()

    @app.step
    def slow(ctx: Context):
        ctx.stream("out").write("first")
        assert seen.wait(PATIENCE)
        for number in range(1000):
            ctx.stream("out").write(number)

    flow = app.workflow(lambda flow: flow.step(slow), name="slowly")
    site.worker(app)
    reader = (run := site.client.start(flow)).stream("out", timeout=PATIENCE)
    assert next(reader).value == "first"
    seen.set()
    run.result(PATIENCE)
    assert values(site.client.start(talk, ["other"])) == ["other"]
    assert [chunk.value for chunk in reader] == [*range(1000)]


def test_steps_on_two_workers_share_a_stream_and_a_live_reader_misses_nothing(site, app):
    @app.step
    async def count(ctx: Context, item: int):
        for number in range(100):
            ctx.stream("out").write([item, number])
            await asyncio.sleep(0.001)

    flow = app.workflow(lambda flow: flow.map(count, over=flow.input), name="many")
    for _ in range(2):
        site.worker(app, concurrency=3)
    chunks = [*site.client.start(flow, [*range(6)]).stream("out", timeout=PATIENCE)]
    assert [chunk.position for chunk in chunks] == [*range(1, 601)]
    for item in range(6):
        assert [chunk.value[1] for chunk in chunks if chunk.value[0] == item] == [*range(100)]
    assert len({chunk.node for chunk in chunks}) == 6


def test_the_async_client_asks_and_follows(site, app):
    @app.durable
    async def echo(ctx: Context):
        ctx.set_state("ready", True)
        request = await ctx.receive("say")
        ctx.stream("out").write(request.payload)
        await request.reply(request.payload * 2)

    async def main():
        async with AsyncClient(site.url, schema=site.schema) as client:
            run = await client.start(echo)
            assert await run.state("ready", PATIENCE) is True
            with pytest.raises(ResultTimeout):
                await anext(run.stream("out", timeout=0.01))
            assert await run.request("say", "ha", timeout=PATIENCE) == "haha"
            assert [chunk.value async for chunk in run.stream("out", timeout=PATIENCE)] == ["ha"]
            assert (await run.wait(PATIENCE), await run.states()) == ("succeeded", {"ready": True})

    site.worker(app)
    asyncio.run(main())


def test_chunks_expire_and_their_positions_are_not_used_again(site, app):
    @app.durable
    async def log(ctx: Context):
        ctx.stream("out", ttl="1ms").write("brief")
        await ctx.wait_for("go")
        ctx.stream("out").write("lasting")

    site.worker(app, poll="20ms")
    run = site.client.start(log)
    until(lambda: site.sql("SELECT 1 FROM chunk_heads") and not site.sql("SELECT 1 FROM chunks"), "the sweep")
    run.signal("go")
    assert [(chunk.position, chunk.value) for chunk in run.stream("out", timeout=PATIENCE)] == [(2, "lasting")]


def test_erasure_takes_chunks_state_replies_and_labels(site, app):
    @app.durable
    async def chat(ctx: Context):
        request = await ctx.receive("ask")
        ctx.stream("out").write("Mireille")
        ctx.set_state("name", "Mireille")
        await request.reply("Mireille")

    site.worker(app)
    run = site.client.start(chat, subject="her", labels={"name": "Mireille"})
    run.request("ask", key="k", timeout=PATIENCE)
    run.result(PATIENCE)
    assert site.client.erase("her").erased == [run.id]
    for (table,) in site.sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", site.schema):
        assert not site.sql(f"SELECT 1 FROM {table} t WHERE strpos(t::text, 'Mireille') > 0"), table
    assert (run.states(), run.info().labels, site.client.runs(labels={"name": "Mireille"})) == ({}, {}, [])
    for ask in (lambda: run.state("name", 0), lambda: [*islice(run.stream("out"), 1)]):
        with pytest.raises(RunErased):
            ask()
