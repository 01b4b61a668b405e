"""Control flow survives dead workers and races, shares a worker fairly, and stores no more than it must."""

import os
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.apps import constructs
from support.fleet import let_pass, results
from support.waiting import PATIENCE, reaches, until

APP = "support.apps.constructs:app"


@pytest.mark.parametrize(
    ("name", "items", "result"),
    [
        ("map", range(8), [1, 2, 3, 4, 5, 6, 7, 8]),
        ("branch", range(3, 8), 8),
        ("loop", range(8), 8),
        ("call", range(3, 8), 8),
        ("sleep", range(4, 7), 7),
        ("wait_for", range(4, 7), [7, "in full"]),
        ("inner", range(8), 8),
    ],
)
def test_a_run_outlives_a_worker_killed_inside_a_construct(site, client, stage, name, items, result):
    site.migrate()
    run = client.start(constructs.app.workflows[name])
    assert site.spawn(APP, "--lease", "2s", wait=False).wait(PATIENCE) == -signal.SIGKILL
    before = Counter(map(int, stage.notes()))
    outputs = "SELECT output FROM steps WHERE status = 'succeeded' AND (node ^@ 'work' OR path ^@ 'turn')"
    finished = {output - 1 for (output,) in site.sql(outputs)}
    assert finished and constructs.FATAL not in finished
    if name == "wait_for":
        assert run.signal("paid", "in full") == "delivered"

    site.spawn(APP, "--poll", "100ms", wait=False)
    assert run.result(PATIENCE) == result
    after = Counter(map(int, stage.notes())) - before
    assert after == Counter(set(items) - finished)
    types = Counter(event.type for event in run.history())
    assert types["wait.began"] == (name in ("sleep", "wait_for"))
    assert len(client.runs()) == 1 + (name == "call")


@pytest.mark.parametrize(
    ("book", "undo", "calls"), [(5, 3, "0 5 5 3 1"), (2, 5, "0 2 5 5 1")], ids=["in a node", "in a compensation"]
)
def test_a_bloge_saga_outlives_a_killed_worker_and_repeats_only_the_call_that_was_cut_off(
    site, client, stage, book, undo, calls
):
    site.migrate()
    run = client.start(constructs.saga, {"book": book, "undo": undo})
    assert site.spawn(APP, "--lease", "1s", wait=False).wait(PATIENCE) == -signal.SIGKILL
    site.spawn(APP, "--poll", "100ms", wait=False)
    ended = reaches(run, "failed")
    assert (ended.failed_node, ended.standing, stage.notes()) == ("last", "valid", calls.split())
    assert [effect.state for effect in run.effects()] == ["compensated"] * 2


@pytest.fixture
def paying(load):
    """The wait begins when `load.gate` has let the first step return."""
    hold, echo = load.held.steps[0], load.quick.steps[0]

    @load.app.workflow
    def paying(flow):
        return flow.step(echo, value=flow.wait_for("paid").after(flow.step(hold, value=None)))

    return paying


def resumed_once(run):
    types = Counter(event.type for event in run.history())
    attempts = [attempt.node for attempt in run.attempts()]
    return (types["signal.received"], types["signal.closed"], attempts) == (1, 1, ["hold", "echo"])


def test_a_signal_before_during_or_after_its_wait_begins_resumes_the_run_once(site, client, load, paying):
    site.worker(load.app, lease="30s")
    before, during, after = runs = client.start_many(paying, range(3))
    load.begun(*runs)
    assert before.signal("paid", "before") == "kept"
    with site.connect(autocommit=False) as connection:
        assert during.signal("paid", "during", connection=connection) == "kept"
        load.gate.set()
        reaches(after, "waiting")
        let_pass(site, 0.3)  # the worker comes to begin the wait, and finds the run held
    assert after.signal("paid", "after") == "delivered"
    assert results(runs) == ["before", "during", "after"]
    assert all(map(resumed_once, runs))


def test_signals_that_race_their_waits_and_their_own_repeats_count_once(site, client, load, paying):
    for _ in range(2):
        site.worker(load.app, lease="30s", concurrency=2)
    runs = client.start_many(paying, range(60))

    def send(number):
        if number == 10:
            load.gate.set()
        return runs[number // 2].signal("paid", number // 2, key="payment")

    with ThreadPoolExecutor(4) as senders:
        answers = list(senders.map(send, range(120)))
    assert results(runs) == list(range(60))
    pairs = {tuple(sorted(pair)) for pair in zip(answers[::2], answers[1::2], strict=True)}
    assert pairs <= {("delivered", "duplicate"), ("duplicate", "kept")}
    assert (all(map(resumed_once, runs)), client.inbox()) == (True, [])


def test_workers_on_children_of_shared_parents_and_cancels_never_deadlock(site, client, app):
    booked, undone = set(), set()
    book = app.step(lambda ctx: booked.add(ctx.run_id), name="book")
    book.compensate(lambda ctx: undone.add(ctx.run_id))

    @app.workflow
    def leg(flow):
        flow.sleep("20ms").after(flow.step(book))
        return flow.input["item"]

    @app.workflow
    def trip(flow):
        return flow.map(leg, over=range(25)).each(concurrency=10, on_failure="continue")

    def deadlocks():
        return site.sql("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()")

    def cancel(run, compensate):
        until(lambda: sum(child.startswith(run.id) for child in list(booked)) >= 3)
        return run.cancel(compensate)

    def cancel_children():
        chance = random.Random(7)
        for _ in range(15):
            if children := client.runs("leg", limit=30):
                client.run(chance.choice(children).id).cancel(compensate=True)

    before = deadlocks()
    workers = [site.worker(app, lease="30s", concurrency=3, poll="100ms") for _ in range(4)]
    trips = client.start_many(trip, range(6))
    with ThreadPoolExecutor(5) as people:
        meddling = people.submit(cancel_children)
        cancels = list(people.map(cancel, trips[:4], [True, True, False, False]))
        meddling.result()
    until(lambda: all(run.finished_at for run in client.runs()) and not site.sql("TABLE queue"), "every run to end")

    assert [run.status() for run in trips[:4]] == ["cancelled" if won else "succeeded" for won in cancels]
    for run, won in zip(trips[:2], cancels, strict=False):
        assert not (won and [child for child in booked - undone if child.startswith(run.id)])
    for outputs in results(trips[4:]):
        endings = [each["output"] if each["ok"] else each["error"]["reason"] for each in outputs]
        assert len(endings) == 25 and all(ending in (item, "cancelled") for item, ending in enumerate(endings))
    for worker in workers:  # a backend reports its counts as it exits
        site.stop(worker)
    client.close()
    assert deadlocks() == before


@pytest.mark.parametrize("open_items", [4, 50], ids=["as many items as slots", "more items than slots"])
def test_a_large_map_does_not_starve_another_run(site, client, app, open_items):
    items, arrived, served = [], threading.Event(), threading.Event()

    @app.step
    def crunch(item):
        items.append(item)
        arrived.wait()
        served.wait(0.01)

    look = app.step(lambda: served.set() or len(items), name="look")
    app.workflow(lambda flow: flow.map(crunch, over=range(5000)).each(concurrency=open_items), name="large")
    app.workflow(lambda flow: flow.step(look), name="small")
    site.worker(app, lease="30s", concurrency=4)
    large = client.start("large")
    until(lambda: len(items) == 4, "the map to fill every slot")
    small = client.start("small")
    arrived.set()
    assert small.result(PATIENCE) < 1000
    large.cancel()
    reaches(large, "cancelled")


@pytest.mark.parametrize("name", ["flow.loop", "ctx.step"])
@pytest.mark.fresh
def test_a_loop_of_400_turns_stores_under_two_and_a_half_times_the_bytes_of_200(site, client, app, name):
    speak = app.step(lambda turn: {"turn": turn + 1, "said": os.urandom(100).hex()}, name="speak")

    @app.step
    def converse(ctx, turns):
        history = []
        for turn in range(turns):
            history.append(ctx.step(f"turn {turn}", lambda history: os.urandom(100).hex(), history=history))
        return len(history)

    @app.workflow(name="flow.loop")
    def looping(flow):
        body, done = lambda last: flow.step(speak, turn=last["turn"]), lambda last: last["turn"] == flow.input
        return flow.loop(body, carry={"turn": 0}, until=done, max_loops=400)["turn"]

    app.workflow(lambda flow: flow.step(converse, turns=flow.input), name="ctx.step")
    site.worker(app, lease="30s")
    runs = client.start_many(name, [200, 400])
    assert results(runs) == [200, 400]
    stored = """SELECT (SELECT sum(octet_length(t::text)) FROM events t WHERE stream = 'run/' || id)
        + (SELECT sum(octet_length(t::text)) FROM steps t WHERE run_id = id)
        + (SELECT sum(octet_length(t::text)) FROM attempts t WHERE run_id = id) FROM runs ORDER BY input"""
    (short,), (long,) = site.sql(stored)
    assert 200 * 200 < short < long < 2.5 * short
