"""Long runs, with snapshots every few events. The audit at the end of each test compares them with a replay."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from ledgerwork import Client, Fail
from ledgerwork.core import replay
from ledgerwork.core.errors import BrokenStream
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import containers
from ledgerwork.core.runs.steps.journal import Journal
from ledgerwork.core.snapshots import codec, tree
from ledgerwork.engine import postgres_unit
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.engine.unit_of_work import Busy
from ledgerwork.projections import pages, snapshots
from ledgerwork.store.connections.database import Database
from ledgerwork.workers import worker
from ledgerwork.workers.execution.calls import Call
from support.waiting import PATIENCE, reaches, until

SIGNALS = 60


@pytest.fixture(autouse=True)
def often(monkeypatch):
    for name, events in {"FIRST_EVENTS": 8, "EVERY_EVENTS": 4, "PORTION_EVENTS": 6}.items():
        monkeypatch.setattr(snapshots, name, events)
    monkeypatch.setattr(snapshots, "_ROOT_OBJECTS_AN_EVENT", 1000)
    monkeypatch.setattr(snapshots, "_ROOT_BYTES_AN_EVENT", 10_000)
    monkeypatch.setattr(codec, "MOST_INLINE", 2)
    monkeypatch.setattr(codec, "_MEMBERS_AN_ENTRY", 1)
    monkeypatch.setattr(containers, "_SMALL", 2)
    monkeypatch.setattr(tree, "WIDTH", 4)
    monkeypatch.setattr(worker, "_CACHE_BYTES", 1)


@pytest.fixture
def folded(monkeypatch):
    """The events that have been replayed."""
    events, evolve = [], replay.evolve
    monkeypatch.setattr(replay, "evolve", lambda state, event: events.append(event) or evolve(state, event))
    return events


@pytest.fixture
def new_client(site):
    clients = []
    yield lambda: clients.append(Client(site.url, schema=site.schema)) or clients[-1]
    for client in clients:
        client.close()


@pytest.fixture
def long_run(site, app):
    """A run that keeps its signals until it is told to go, and then gives the first."""
    keeper = app.workflow(lambda flow: flow.wait_for("note").after(flow.wait_for("go")), name="keeper")
    run = site.client.start(keeper, id="long", subject="ada")
    for number in range(SIGNALS):
        run.signal("note", f"private {number}", key=f"key {number}")
    return run


def stored(site):
    return site.sql("SELECT (SELECT count(*) FROM snapshots), (SELECT count(*) FROM snapshot_pages)")[0]


def findings(site):
    return [(finding.kind, finding.detail) for finding in audit(site.engine).findings]


def repeats(client):
    return {client.run("long").signal("note", f"private {n}", key=f"key {n}") for n in range(0, SIGNALS, 3)}


def as_worker(site):
    return Engine(site.engine.database, "worker", site.engine.limits, wait=False)


def state_of(tx):
    tx.open(["long"])
    try:
        return tx.run("long")
    except Busy:
        return None


WRONG = [("tables", "Its rows in snapshots differ from a replay.")]


def test_a_new_client_replays_only_the_events_since_the_snapshot(long_run, new_client, folded):
    assert new_client().run("long").signal("note", "more", key="new") == "kept"
    assert len(folded) < 2 * snapshots.EVERY_EVENTS
    assert repeats(new_client()) == {"duplicate"}


@pytest.fixture
def large_root(long_run, monkeypatch):
    """The root counts as so large that no further snapshot falls due."""
    monkeypatch.setattr(snapshots, "_ROOT_BYTES_AN_EVENT", 1)
    return long_run


def test_a_client_that_has_replayed_a_long_tail_spares_the_next_one(large_root, new_client, folded):
    for _ in range(20):
        large_root.signal("note")
    new_client().run("long").signal("note")
    assert len(folded) >= 20
    folded.clear()
    new_client().run("long").signal("note")
    assert len(folded) < snapshots.EVERY_EVENTS


def test_a_worker_whose_state_is_newer_than_the_snapshot_replays_only_what_it_has_missed(site, large_root, folded):
    engine = as_worker(site)
    for _ in range(3):
        before = engine.transact(state_of).seq
        for _ in range(10):
            large_root.signal("note")
        folded.clear()
        assert engine.transact(state_of).seq - before == len(folded) >= 10


def test_a_short_run_has_no_snapshot_and_looks_for_none(site, app, new_client, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(snapshots.Snapshots, "load", None)
    step = app.step(lambda item: item + 1, name="add")
    app.workflow(lambda flow: flow.map(step, over=range(5)), name="short")
    site.worker(app)
    assert new_client().start("short").result(PATIENCE) == [1, 2, 3, 4, 5]
    assert stored(site) == (0, 0)


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        ("TRUNCATE snapshots, snapshot_pages", []),
        ("TRUNCATE snapshots", []),
        ("TRUNCATE snapshot_pages", WRONG),
        ("DELETE FROM snapshot_pages WHERE get_byte(digest, 0) % 2 = 0", WRONG),
        ("UPDATE snapshot_pages SET body = (SELECT body FROM snapshot_pages LIMIT 1)", WRONG),
        ("UPDATE snapshots SET body = substr(body, 2)", WRONG),
        ("UPDATE snapshots SET seq = seq - 1", WRONG),
    ],
)
def test_a_damaged_snapshot_is_reported_and_replaced_and_misleads_nobody(site, long_run, new_client, damage, found):
    site.sql(damage)
    assert findings(site) == found
    assert repeats(new_client()) == repeats(site.client) == {"duplicate"}
    assert long_run.info().standing == "valid" and stored(site)[0] == 1


def test_the_audit_finds_an_untrue_snapshot_and_a_rebuild_removes_it_for_good(site, long_run):
    def forge(tx):
        found = tx.loader.snapshots.load("long")
        keys = found.state.messages.signal_keys
        messages = replace(found.state.messages, signal_keys=keys.remove(min(keys)))
        tx.loader.snapshots.save(replace(found, state=replace(found.state, messages=messages)), tx.now)

    site.engine.transact(forge)
    assert findings(site) == WRONG
    misled = as_worker(site)
    misled.transact(state_of)
    rebuild(site.engine)
    assert stored(site)[0] == 0
    for _ in range(3 * snapshots.EVERY_EVENTS):
        misled.transact(lambda tx: state_of(tx) and tx.apply("long", commands.Signal("note", b"1", None)))
    assert stored(site)[0] == 1 and findings(site) == []


def test_a_snapshot_that_the_events_do_not_follow_from_sets_no_run_aside(site, long_run, new_client):
    def forge(tx):
        found = tx.loader.snapshots.load("long")
        tx.loader.snapshots.save(replace(found, state=replace(found.state, seq=0)), tx.now)

    site.engine.transact(forge)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snapshots, "EVERY_EVENTS", 100)
        long_run.signal("note")
    assert repeats(new_client()) == {"duplicate"}


def test_a_snapshot_hides_no_loss_of_events(site, long_run, new_client):
    site.forge("DELETE FROM events WHERE stream = 'run/long' AND seq > 30")
    with pytest.raises(BrokenStream, match="no longer holds event"):
        new_client().run("long").signal("note")
    assert {kind for kind, _ in findings(site)} <= {"broken", "quarantined"}
    assert long_run.info().standing == "quarantined"
    with pytest.raises(BrokenStream, match="quarantined"):
        new_client().run("long").signal("note")
    assert site.client.erase("ada").erased == ["long"] and stored(site) == (0, 0)


def test_erasure_verifies_the_events_beneath_a_snapshot(site, long_run):
    site.forge("UPDATE events SET actor = 'mallory' WHERE stream = 'run/long' AND seq = 9")
    assert site.client.erase("ada").erased == ["long"] and stored(site) == (0, 0)


def test_a_payload_that_is_blanked_with_no_erasure_breaks_a_run_that_is_loaded_in_portions(site, long_run, new_client):
    blank = "erased_digest = sha256(salt || convert_to(payload::text, 'UTF8')), payload = NULL, salt = NULL"
    site.forge(f"UPDATE events SET {blank} WHERE stream = 'run/long' AND seq = 20")
    site.sql("TRUNCATE snapshots")
    with pytest.raises(BrokenStream, match="no erasure is on record"):
        new_client().run("long").signal("note")


def test_erasure_deletes_snapshots_and_an_earlier_state_writes_no_value_back(site, long_run):
    earlier = as_worker(site)
    state = earlier.transact(state_of)
    long_run.cancel()
    assert site.client.erase("ada", force=True).erased == ["long"] and stored(site) == (0, 0)
    with pytest.raises(pages.SnapshotLost):
        list(state.steps.values())
    for engine in (earlier, as_worker(site)):
        after = until(lambda: engine.transact(state_of))  # noqa: B023
        assert after.erased_at and len(after.steps) > SIGNALS and "private" not in repr([*after.steps.values()])


def test_a_state_stays_right_while_another_process_writes_newer_snapshots(site, long_run):
    state = (engine := as_worker(site)).transact(state_of)
    for number in range(20):
        long_run.signal("note", key=f"later {number}")
    long_run.cancel()
    rebuilt = [state.steps[signal].delivery for signal in state.fifo("signal", "note")]
    assert len(rebuilt) == len(state.messages.signal_keys) == SIGNALS and not any(each.late for each in rebuilt)
    assert engine.transact(state_of).finished == "cancelled"


@pytest.mark.parametrize("lost", ["snapshots", "snapshots, run_states"])
def test_a_worker_loads_a_run_over_many_transactions_and_replays_each_event_once(
    site, long_run, folded, monkeypatch, lost
):
    clock = iter(range(10**6))  # each reading takes a second
    monkeypatch.setattr(postgres_unit, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(postgres_unit, "LOADING_SECONDS", 1.5)
    site.sql(f"TRUNCATE {lost}")
    folded.clear()
    engine, transactions = as_worker(site), 1
    while not (state := engine.transact(state_of)):
        transactions += 1
    assert transactions > 5 and len(folded) == state.seq


def test_a_worker_serves_other_runs_while_it_loads_a_long_one(site, app, monkeypatch):
    step = app.step(lambda: site.sql("SELECT coalesce(max(seq), 0) FROM snapshots")[0][0], name="look")
    later = site.client.start(
        app.workflow(lambda flow: flow.step(step).after(flow.wait_for("go")), name="later"), id="later"
    )
    site.engine.transact(
        lambda tx: [tx.open(["later"]), *(tx.apply("later", commands.Signal("x", b"1", None)) for _ in range(50))]
    )
    later.signal("go")
    short = site.client.start(app.workflow(lambda flow: flow.step(step), name="short"))
    site.sql("TRUNCATE snapshots")
    monkeypatch.setattr(postgres_unit, "LOADING_SECONDS", 0.005)
    site.worker(app, concurrency=1)
    assert short.result(PATIENCE) < 40 < later.result(PATIENCE)


def test_releases_keep_their_own_snapshots_and_an_outdated_one_is_deleted(site, long_run, new_client, monkeypatch):
    site.sql("UPDATE snapshots SET format = 'other', body = 'x'; UPDATE snapshot_pages SET format = 'other'")
    assert repeats(new_client()) == {"duplicate"} and stored(site)[0] == 2 and findings(site) == []
    site.sql("UPDATE snapshots SET written_at = now() - interval '2 hours'")
    for _ in range(2 * snapshots.EVERY_EVENTS):
        long_run.signal("note")
    formats = site.sql("SELECT format FROM snapshots UNION SELECT format FROM snapshot_pages")
    assert formats == [(pages.current_format(),)]


def test_one_connection_is_enough_and_a_callers_rollback_takes_its_snapshots_with_it(site, long_run, new_client):
    alone = new_client()
    alone._engine = Engine(Database(site.engine.database.address, 1), "alone", site.engine.limits)
    assert repeats(alone) == {"duplicate"}
    site.sql("TRUNCATE snapshots, snapshot_pages")
    run = new_client().run("long")
    with site.connect(autocommit=False) as connection:
        assert [run.signal("note", key=key, connection=connection) for key in ("new", "new")] == ["kept", "duplicate"]
        connection.rollback()
    assert stored(site) == (0, 0) and run.signal("note", key="new") == "kept"


def test_a_step_whose_inputs_have_gone_with_the_snapshot_is_started_again(site, app, monkeypatch):
    add = app.step(lambda item: item + 1, name="add")
    total = app.step(lambda first, rest: first + sum(rest), name="total")

    @app.workflow
    def job(flow):
        first = flow.step(add, item=100)
        return flow.step(total, first=first, rest=flow.map(add, over=range(12)).each(concurrency=1).after(first))

    begin, emptied = Call.begin, []

    def empty_first(call):
        if call.job.step.id.node == "total" and not emptied:
            emptied.append(site.sql("TRUNCATE snapshots, snapshot_pages"))
            cache.pages.age(), cache.pages.age()
            call.job.state.steps.tree._leaf = {}
        return begin(call)

    monkeypatch.setattr(Call, "begin", empty_first)
    cache = site.worker(app)._committer._engine._cache
    run = site.client.start(job)
    assert run.result(PATIENCE) == 101 + 78
    assert [attempt.outcome for attempt in run.attempts() if attempt.node == "total"] == ["not_started", "succeeded"]


def test_every_feature_works_on_states_that_come_from_snapshots(site, app, new_client):
    done, broken = [], {"last"}
    book = app.step(lambda item: done.append(f"book {item}") or item, name="book")
    book.compensate(lambda item: done.append(f"unbook {item}"))
    talk = app.step(lambda ctx: [ctx.step(f"turn {n}", lambda n: n, n=n) for n in range(6)], name="talk")
    app.workflow(lambda flow: flow.map(book, over=["a", "b", "c"]), name="child")

    @app.step
    def last(booked, said):
        if broken:
            raise Fail("refused")
        return [booked, said]

    @app.workflow(on_dead_end="block")
    def job(flow):
        heard = flow.loop(lambda _: flow.wait_for("word"), until=lambda word: word == "end")
        booked = [flow.map(book, over=range(6)).after(heard), flow.call("child").after(heard)]
        result = flow.step(last, booked=booked, said=flow.step(talk).after(heard))
        flow.wait_for("close").after(result)
        return result

    def stopped(run_id):
        run = site.client.start(job, id=run_id, subject="ada")
        for word in ("one", "two", "three", "end"):
            new_client().run(run_id).signal("word", word, key=word)
        reaches(run, "blocked")
        return run

    site.worker(app)
    first, second = stopped("first"), stopped("second")
    assert len(done) == 18 and stored(site)[0] >= 2 and findings(site) == []
    broken.clear()
    new_client().run("first").retry()
    fork = new_client().run("second").fork("last")
    rebuild(site.engine)
    fork.signal("close")
    assert fork.result(PATIENCE) == [[[0, 1, 2, 3, 4, 5], ["a", "b", "c"]], [0, 1, 2, 3, 4, 5]] and len(done) == 18
    until(lambda: "close" in (first.info().reason or ""))
    new_client().run("first").cancel(compensate=True)
    reaches(first, "cancelled")
    assert sorted(done[18:]) == [f"unbook {item}" for item in "012345abc"] and findings(site) == []
    assert {"first", second.id, fork.id} <= {*site.client.erase("ada", force=True).erased}
    assert stored(site) == (0, 0)


def test_a_function_is_replayed_retried_and_continued_from_snapshots(site, app, new_client):
    paid, broken = [], [True]
    pay = app.step(lambda item: paid.append(item) or item, name="pay", effect="once")

    @app.durable(on_dead_end="block")
    async def account(ctx, total: int = 0):
        for _ in range(6):
            total += await ctx.step(pay, item=await ctx.wait_for("item"))
        assert not broken
        return total if total > 20 else await ctx.continue_as_new(total=total)

    site.worker(app)
    run = site.client.start(account)
    for item in range(12):
        new_client().run(run.id).signal("item", item)
    reaches(run, "blocked")
    broken.clear()
    run.retry()
    assert (run.result(PATIENCE), paid) == (66, [*range(12)])


@pytest.mark.parametrize("durable", [True, False], ids=["function", "step"])
def test_code_that_catches_a_failed_read_of_a_page_does_not_go_on(site, app, monkeypatch, durable):
    done, match, failed = [], Journal.match, []

    def fail_once(journal, name, digest):
        if not failed:
            failed.append(name)
            raise pages.SnapshotLost("A page is gone.")
        return match(journal, name, digest)

    def careful(ctx):
        try:
            ctx.step("first", lambda: done.append("first"))
        except Exception:
            ctx.step("instead", lambda: done.append("instead"))

    monkeypatch.setattr(Journal, "match", fail_once)
    step = app.step(careful, name="step")
    job = app.durable(careful) if durable else app.workflow(lambda flow: flow.step(step), name="job")
    site.worker(app)
    site.client.start(job).result(PATIENCE)
    assert (failed, done) == (["first"], ["first"])
