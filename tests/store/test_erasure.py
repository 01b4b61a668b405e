import psycopg
import pytest
from msgspec.structs import asdict, replace

from ledgerwork.core.events.chain import Head, verify
from ledgerwork.core.events.erasure import Erased
from ledgerwork.core.replay import fold_for
from ledgerwork.core.runs import commands
from ledgerwork.engine.operations.audit import audit
from ledgerwork.projections.write.rows import Rows
from simulation.world import World
from support.waiting import PATIENCE

VALUES = ("input", "inputs", "inputs_left_out", "output", "error", "receipt", "reason")
BLANK = "erased_digest = sha256(salt || convert_to(payload::text, 'UTF8')), payload = NULL, salt = NULL"


@pytest.fixture
def run(site, client, app):
    app.workflow(lambda flow: flow.input, name="echo")
    site.worker(app)
    run = client.start("echo", "secret", "r", subject="ada")
    run.result(PATIENCE)
    return run


def refused(site, change, where="stream = 'run/r' AND seq = 1"):
    with pytest.raises(psycopg.Error, match="History only grows"):
        site.sql(f"UPDATE events SET {change} WHERE {where}")


def findings(site):
    return [(finding.kind, finding.detail) for finding in audit(site.engine).findings]


def test_a_payload_is_blanked_only_beneath_a_tombstone_and_only_to_its_own_digest(site, client, run):
    refused(site, BLANK)
    with site.connect() as connection, pytest.raises(psycopg.Error, match="History only grows"):
        connection.execute("CREATE TEMP TABLE events AS SELECT 'run/r' AS stream, 99 AS seq, 'payloads.erased' AS type")
        connection.execute(f"UPDATE \"{site.schema}\".events SET {BLANK} WHERE stream = 'run/r' AND seq = 1")

    site.engine.transact(lambda tx: (tx.open(["r"]), tx.apply("r", commands.Erase("erase"))))
    assert "still has its payload" in findings(site)[0][1]
    for change in (
        "payload = '1'",
        "payload = NULL",
        "salt = NULL",
        f"{BLANK}, actor = 'x'",
        BLANK.replace("salt ||", ""),
    ):
        refused(site, change)

    assert client.erase("ada").erased == ["r"]  # it finishes what the tombstone says
    for change in ("payload = '1'", "erased_digest = NULL", BLANK):
        refused(site, change)


def test_no_tombstone_opens_a_graph_to_erasure(site, run):
    site.audited = False
    ((stream,),) = site.sql("SELECT stream FROM events WHERE type = 'graph.stored'")
    copied = "at, 2, version, stream, %s, actor, refs, data, NULL, NULL, NULL, hash"
    site.sql(f"INSERT INTO events SELECT {copied} FROM events WHERE stream = %s", Erased.type, stream)
    refused(site, BLANK, f"stream = '{stream}' AND seq = 1")


def test_a_payload_that_was_blanked_behind_the_guard_breaks_its_stream(site, client, run):
    site.forge(f"UPDATE events SET {BLANK} WHERE stream = 'run/r' AND seq = 3")
    assert findings(site) == [("broken", "Event 3 of run/r has lost its payload, and no erasure is on record.")]
    assert (client.erase("ada").erased, run.info().standing) == (["r"], "quarantined")


def test_any_history_replays_to_the_same_outcomes_without_its_payloads():
    def outcomes(state):
        rows = Rows(plain_too=True)
        rows.add_whole(state, Head())
        return {
            table: sorted(repr([cell for name, cell in asdict(row).items() if name not in VALUES]) for row in found)
            for table, found in rows.written.items()
        }

    for seed in range(60):
        (world := World(seed)).run()
        for state in world.database.runs():
            fold, bare = fold_for(f"run/{state.id}", world.database.graph), None
            for event in verify(world.database.records[f"run/{state.id}"], Head()):
                bare = fold(bare, replace(event, payload=None))
            assert outcomes(bare) == outcomes(state), seed
