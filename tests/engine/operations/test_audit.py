import psycopg
import pytest

from ledgerwork import BrokenStream, Fail, Retry
from ledgerwork.core.events.chain import Head, verify
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.projections.write.rows import PARTS
from ledgerwork.store import log
from support.checkpoints import rewrite
from support.waiting import PATIENCE, reaches, until


@pytest.fixture
def history(site, client, app):
    """Runs that have ended, are blocked and are waiting, with effects and deliveries. No worker is left."""

    @app.step(effect="once", retry=Retry(2, 0))
    def charge(ctx, how):
        ctx.emit("charged", how)
        return 1 / (how != "unknown")

    @app.step(retry=Retry(2, "1h"))
    def ship(how):
        if how != "good":
            raise Fail("lost") if how == "failed" else OSError()

    charge.compensate(lambda: None)
    app.subscriber("charged", retry=Retry(1), name="mail")(lambda how: 1 / (how == "good"))
    app.workflow(lambda flow: flow.step(ship, how=flow.input).after(flow.step(charge, how=flow.input)), name="order")
    worker = site.worker(app)
    endings = {"good": "succeeded", "failed": "failed", "unknown": "blocked", "later": "waiting"}
    for how, status in endings.items():
        reaches(client.start("order", how, id=how), status)
    until(lambda: not site.sql("SELECT 1 FROM deliveries WHERE state = 'pending'"))
    site.stop(worker)


def findings(site, **options):
    return [(finding.kind, finding.stream) for finding in audit(site.engine, **options).findings]


def standings(site):
    return dict(site.sql("SELECT id, standing FROM runs"))


def empty_tables(site):
    site.sql(f"TRUNCATE run_states, {', '.join(part.table for part in PARTS)}")


@pytest.mark.parametrize("change", ["UPDATE events SET actor = 'x'", "DELETE FROM events", "TRUNCATE events"])
def test_the_database_refuses_to_change_history(site, change):
    site.migrate()
    with pytest.raises(psycopg.Error, match="History only grows"):
        site.sql(change)


def test_rebuilt_tables_equal_the_live_ones(site, history):
    live, queue = site.tables(), site.sql("SELECT * FROM queue")
    assert all(live.values())
    empty_tables(site)
    assert {kind for kind, _ in findings(site)} == {"tables"}
    assert rebuild(site.engine).runs == 4
    assert (site.tables(), site.sql("SELECT * FROM queue"), findings(site)) == (live, queue, [])


def test_a_run_whose_rows_are_gone_can_still_be_acted_on(site, client, history):
    empty_tables(site)
    client.run("unknown").resolve("charge", 1)
    assert [step.status for step in client.run("unknown").steps()] == ["succeeded", "queued"]
    rebuild(site.engine)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE runs SET status = 'succeeded' WHERE id = 'later'",
        "UPDATE effects SET receipt = '2' WHERE run_id = 'later'",
        "DELETE FROM queue",
        "INSERT INTO step_states VALUES ('later', 'extra', '', 1, 'failed', 1, false)",
    ],
)
def test_a_changed_table_is_found_and_rebuild_mends_it(site, history, change):
    live = site.tables()
    site.sql(change)
    assert findings(site) == [("tables", "run/later")]
    rebuild(site.engine)
    assert site.tables() == live


def test_rows_with_no_history_are_found_and_removed(site, history):
    site.sql("INSERT INTO step_states VALUES ('ghost', 'x', '', 1, 'failed', 1, false)")
    assert (findings(site), rebuild(site.engine).removed) == ([("tables", "run/ghost")], ["ghost"])


@pytest.mark.parametrize(
    "forgery",
    [
        *(
            f"UPDATE events SET {change} WHERE stream = 'run/later' AND seq = 3"
            for change in (
                "payload = '2.0'",
                "payload = NULL",
                "payload = NULL, salt = NULL",
                "data = '{}'",
                "refs = '[]'",
                "actor = 'someone'",
                "at = at + interval '1 microsecond'",
                "at = 'infinity'",
                "type = 'effect.newer'",
                "version = 2",
                "hash = ''",
                "seq = -1",
            )
        ),
        "UPDATE events SET payload = '1' WHERE stream = 'run/later' AND seq = 1",
        "DELETE FROM events WHERE stream = 'run/later' AND seq = 2",
        "DELETE FROM events WHERE stream = 'run/later' AND seq > 2",
    ],
)
def test_a_forged_stream_is_quarantined_and_the_others_are_left_alone(site, client, history, forgery):
    before = standings(site)
    site.forge(forgery)
    assert findings(site) == [("broken", "run/later")]
    assert standings(site) == before | {"later": "quarantined"}
    assert ("quarantined", "later") in [(item.kind, item.run_id) for item in client.inbox()]
    assert site.sql("SELECT count(*) FROM queue") == [(0,)]
    for act in (
        client.run("later").cancel,
        client.run("later").result,
        lambda: client.start("order", "later", "later"),
    ):
        with pytest.raises(BrokenStream, match="quarantined"):
            act()
    live = site.tables()
    empty_tables(site)
    assert rebuild(site.engine).quarantined == ["later"]
    assert (site.tables(), findings(site)) == (live, [("quarantined", "run/later")])


def test_a_worker_verifies_what_it_loads(site, client, app, history):
    forged, sound = client.start_many("order", ["good", "good"], ids=["forged", "sound"])
    site.forge("UPDATE events SET payload = '\"failed\"' WHERE stream = 'run/forged'")
    site.worker(app)
    sound.result(PATIENCE)
    until(lambda: forged.info().standing == "quarantined")
    assert len(forged.history()) == 1


def test_a_forged_graph_stops_its_runs(site, history):
    site.forge("UPDATE events SET payload = '{}' WHERE stream LIKE 'graph/%'")
    assert [kind for kind, _ in findings(site)] == ["broken"] * 5
    assert set(standings(site).values()) == {"quarantined"}


@pytest.mark.parametrize("how", ["cut short", "deleted", "rewritten"])
def test_saved_heads_catch_what_a_chain_cannot(site, client, history, how):
    saved = {}
    assert findings(site, save=saved.__setitem__) == []
    client.run("unknown").cancel()
    assert findings(site, against=saved.items()) == []
    if how == "rewritten":
        rewrite(site, "run/good")
    else:
        site.forge("DELETE FROM events WHERE stream = 'run/good' AND seq > %s", 2 if how == "cut short" else 0)
    empty_tables(site)
    rebuild(site.engine)
    assert findings(site) == []
    [finding] = audit(site.engine, against=saved.items()).findings
    assert (finding.stream, how in finding.detail, standings(site)["good"]) == ("run/good", True, "quarantined")
    assert findings(site) == [("quarantined", "run/good")]


def test_the_chain_still_verifies_without_a_payload_if_its_digest_is_kept(site, history):
    site.forge(
        "UPDATE events SET erased_digest = sha256(salt || convert_to(payload::text, 'UTF8')),"
        " payload = NULL, salt = NULL WHERE stream = 'run/good' AND payload IS NOT NULL"
    )
    records = site.engine.read(lambda session: log.read(session, {"run/good": 0}))["run/good"]
    assert [event.payload for event in verify(records, Head())] == [None] * len(records)
