"""Values, runs, operations and governance."""

import threading
from datetime import UTC, datetime, timedelta
from functools import reduce

import pytest

from ledgerwork import App, Client, Context, Limits, Retry, RunFailed
from ledgerwork.interfaces.cli.json_arguments import read_json
from ledgerwork.store.schema import roles
from ledgerwork.testing import Harness
from ledgerwork.workers.runtime import slots
from ledgerwork.workers.runtime.registration import register
from ledgerwork.workers.worker import Worker
from support.trials import EVERYTHING, STATED, TRIED, Past, nested, trial
from support.waiting import until

app = App()
echo = app.step(lambda value: value, name="echo")
one = app.step(lambda item=None: 1, name="one")
app.workflow(lambda flow: flow.step(echo, value=flow.input), name="echoing")
app.workflow(lambda flow: flow.map(one, over=flow.input), name="mapping")
app.workflow(lambda flow: flow.sleep(flow.input), name="sleeping")


@app.step
def emit(ctx: Context, n):
    for number in range(n):
        ctx.emit("counted", number)


app.workflow(lambda flow: flow.step(emit, n=flow.input), name="emitting")
app.subscriber("counted", name="hear")(lambda number: None)


@pytest.fixture(scope="module")
def run(site):
    site.worker(app, concurrency=20)
    return lambda workflow, input=None, **options: site.client.start(workflow, input, **options).result(1000)


def alone(step, **options):
    """The result of one step, on the harness."""
    own = App()
    declared = own.step(step, **options)
    own.workflow(lambda flow: flow.step(declared), name="w")
    return Harness(own).client.start("w").result()


@trial("A payload", "the limit is 4,194,304", far=25, large=True)
def test_a_long_text(n, run):
    assert run("echoing", "x" * (n - 2)) == "x" * (n - 2)


@trial("A payload", "the limit is 4,194,304", far=25, margin=0.001, large=True)
def test_many_small_values(n, run):
    assert run("echoing", [{}] * (n // 3)) == [{}] * (n // 3)


@trial("A payload", "the limit is 4,194,304", far=10**9, margin=0.001, large=True)
def test_a_value_that_holds_one_list_many_times(n, run):
    rows = [[0] * 499] * min(n // 1000, 5000)
    assert run("echoing", [rows] * min(n // 10**7 + 1, 10**6)) == [rows]


@trial("A payload's nesting", "the limit is 100", far=1000)
def test_nesting(n, run):
    assert run("echoing", nested(n)) == nested(n)


@trial("`LEDGERWORK_MAX_DEPTH`", "at most 200")
def test_the_deepest_setting(n):
    own = App(limits=Limits(depth=n))
    step = own.step(lambda value: value, name="echo")
    own.workflow(lambda flow: flow.step(step, value=flow.input), name="w")
    assert Harness(own).client.start("w", nested(n)).result() == nested(n)


@trial("JSON that a command reads", "16,777,216", far=100, large=True)
def test_a_file_given_to_a_command(n, tmp_path):
    with (tmp_path / "input.json").open("wb") as file:
        file.write(b"1".ljust(min(n, 2**25)))
        file.truncate(n)
    assert read_json(f"@{file.name}", "The input") == 1


@trial("An id or a name", "1 to 255", far=100_000)
def test_an_id(n, run):
    assert run("echoing", 1, id="\N{ROCKET}" * n, subject="\N{ROCKET}" * n) == 1


@trial("A duration", "100 years", far=10**20)
def test_a_sleep(n, run, client):
    sleeper = client.start("sleeping", n * 86_400)
    assert sleeper.status() == "waiting" or sleeper.result(0)
    assert sleeper.info().wake_at - sleeper.info().created_at == timedelta(days=n)


@trial("A count", "2,147,483,647", far=10**20)
def test_a_count(n):
    assert alone(lambda: 1, retry=Retry(max_attempts=n), max_flakes=n) == 1


@trial("A cost", "a trillion", far=10**20)
def test_a_cost(n):
    assert alone(lambda ctx: ctx.spend(n)) is None


@trial("A priority", "-1000 to 1000", far=10**20)
def test_a_priority(n, run):
    assert run("echoing", 1, priority=n) == run("echoing", 1, priority=-n) == 1


@trial("A graph", "10,000", large=True)
def test_a_chain_in_python(n, run, client):
    def chain(flow):
        return reduce(lambda last, _: flow.step(echo, value=last), range(n), flow.input)

    assert client.start(App().workflow(chain), 7).result(1000) == 7


@trial("A graph", "10,000", large=True)
def test_a_fan_in_python(n, run, client):
    fan = App().workflow(lambda flow: [flow.step(one) for _ in range(n)], name="fan")
    assert client.start(fan).result(1000) == [1] * n


@trial("A map", "the limit is 100,000", far=20, large=True)
def test_a_map(n, run):
    assert run("mapping", [0] * n) == [1] * n


TRIED.add(_CALLS := "A durable function's calls")


def test_a_function_is_blocked_past_its_calls_until_a_worker_with_a_higher_limit_retries_it(site):
    """Going past the limit costs as much as reaching it, so only `make limits` uses the stated number."""
    assert Limits().calls == STATED[_CALLS]
    most = STATED[_CALLS] if EVERYTHING else 20

    def serve(calls):
        own = App(limits=Limits(calls=calls))

        @own.durable(queue="drawing")
        async def draw(ctx, n):
            return len([ctx.random() for _ in range(n)])

        return site.worker(own), draw

    worker, draw = serve(most)
    at, past = site.client.start_many(draw, [{"n": most}, {"n": most + 1}])
    assert at.result(1000) == most
    until(lambda: past.status() == "blocked")
    assert f"more than {most:,} calls" in past.status().reason
    site.stop(worker)

    worker, _ = serve(most + 1)
    past.retry()
    assert past.result(1000) == most + 1
    site.stop(worker)


@trial("A step's messages", "the limit is 10,000", far=10**6, large=True)
def test_messages(n, run, site):
    run("emitting", n)
    while site.sql("SELECT pg_sleep(0.5) FROM queue WHERE role = 'delivery' LIMIT 1"):
        pass


@trial("An inner step's path", "the limit is 500", far=2)
def test_an_inner_path(n):
    name = "é" * (n // 2) + "x" * (n % 2) if n < 510 else "\N{ROCKET}" * (n // 4)
    assert alone(lambda ctx: ctx.step(name, lambda: 1)) == 1


@trial("An error's text", "cut", far=1000)
def test_an_error(n):
    def fail():
        raise ValueError("x" * n)

    with pytest.raises(RunFailed) as raised:
        alone(fail)
    error = raised.value.error
    assert max(len(error["message"]), len(error["traceback"])) < 16_100
    if error["message"] != "x" * n:
        raise Past("cut")


@trial("A lease", "to a day")
def test_a_lease(n, site):
    Worker(app, site.url, schema=site.schema, lease=n)


TRIED.add(_ABANDONED := "Steps that timed out and still run")


@pytest.mark.skipif(not EVERYTHING, reason="it takes a thousand threads: make limits")
def test_a_worker_stops_claiming_when_too_many_steps_hang(site):
    """Not under the cap on memory, which would count each thread's whole stack."""
    own, gate, begun, most = App(), threading.Event(), [], STATED[_ABANDONED]
    hang = own.step(lambda: begun.append(1) or gate.wait(), name="hang", timeout="200ms", queue="hanging")
    hanging = own.workflow(lambda flow: flow.step(hang).fallback(False), name="hanging")
    worker = site.worker(own, concurrency=50)
    try:
        runs = site.client.start_many(hanging, [None] * 3 * most)
        until(lambda: worker._slots.abandoned > most and not worker._slots.running, "the worker to stop claiming")
        assert slots.MOST_ABANDONED == most + 1 <= len(begun) <= most + 50
    finally:
        gate.set()
    assert [each.result(100) for each in runs].count(False) > most
    site.stop(worker)


@trial("A schedule's name", "200 characters|1 to 255")
def test_a_schedules_name(n, site):
    own = App()
    own.schedule(own.workflow(lambda flow: 1, name="w"), "@yearly", name="é" * n)
    register(site.engine, own, take_back=False)
    (slot,) = site.client.schedule("é" * n).backfill("2020-01-01", "2020-01-01")
    assert site.client.run(slot.run_id).result(0) == 1


@trial("A backfill", "at most 10,000 slots", far=1000, large=True)
def test_a_backfill(n, site):
    own, start = App(), datetime(2000, 1, 1, tzinfo=UTC)
    own.schedule(own.workflow(lambda flow: 1, name="w"), "* * * * *", name=f"every-{n}")
    register(site.engine, own, take_back=False)
    assert len(site.client.schedule(f"every-{n}").backfill(start, start + timedelta(minutes=n - 1))) == n


@trial("A schema's name", "up to 63")
def test_a_schemas_name(n, site):
    assert Client(site.url, schema="s" * n)._engine.database.address.schema == "s" * n


@trial("A database role's name", "up to 63 bytes")
def test_a_roles_name(n, site):
    assert site.engine.read(lambda session: roles.statements(session, "r" * n, read_only=True))


@trial("An object or a source", "the limit is 4,194,304", far=25, large=True)
def test_a_source(n, client):
    assert client.ingest({f"of {n}": b"\xff" * n}).stored == 1


@trial("An object or a source", "the limit is 4,194,304", far=25, margin=0.001, large=True)
def test_an_object(n, client):
    assert client.work(f"of {n}").create([{}] * (n // 3)).valid


@trial("A source's nesting", "more than 128 levels", far=10_000)
def test_a_sources_nesting(n, site):
    site.client.work("shallow").create("A task")
    task = next(source.data for source in site.client.sources() if b"shallow" in source.data)
    site.client.ingest({f"{n} deep": task.replace(b'{"title":"A task"}', b"[" * (n - 2) + b"]" * (n - 2))})
    ((detail,),) = site.sql("SELECT detail FROM findings WHERE source_id = %s", f"{n} deep")
    if "nested" in detail:
        raise Past(detail)


@trial("An id or a name in an object", "1 to 512", far=10_000)
def test_a_work_items_id(n, client):
    unlike = "".join(chr(0x20000 + at * 7919 % 40_000) for at in range(min(n, 1000))) * (n // 1000 or 1)
    assert client.work(unlike).create("A task").valid


@trial("An integer in a body", "would be rounded|finite double", far=10**400)
def test_an_integer_in_a_body(n, client):
    assert client.work(f"of {n:x}").create({"n": n}).valid


@trial("A run's labels", "the limit is 20")
def test_labels(n, run):
    run("echoing", labels={f"label-{number}": "x" for number in range(n)})


@trial("A label's name", "63 characters|255")
def test_a_label_s_name(n, run):
    run("echoing", labels={"n" * n: "x"})


@trial("A label's value", "255")
def test_a_label_s_value(n, run):
    run("echoing", labels={"name": "x" * n})


@trial("A chunk of a stream", "the limit is 65,536")
def test_a_chunk(n):
    alone(lambda ctx: ctx.stream("out").write("x" * (n - 2)), name="write")


@trial("A run token's lifetime", "1h")
def test_a_run_token(n, site, run):
    site.client.start("echoing").token(n)
