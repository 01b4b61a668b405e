"""A person on call can close a quarantine, and that never hides other damage."""

import asyncio
import json
import shlex

import pytest

from ledgerwork import AsyncClient, BrokenStream, InvalidValue, NotFound
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from support.fleet import Workload

RUN = "it's 1"
STREAM = f"run/{RUN}"


@pytest.fixture
def broken(site, client):
    site.migrate()
    client.start_many(Workload().quick, [1, 2], ids=[RUN, "sound"])
    site.forge("UPDATE events SET payload = '7' WHERE stream = %s", STREAM)
    assert kinds(site) == ["broken"]


def kinds(site, **options):
    return [finding.kind for finding in audit(site.engine, **options).findings]


def test_the_command_in_the_inbox_lets_the_audit_pass_and_the_run_stays_stopped(site, client, broken):
    assert "ledgerwork acknowledge" in site.cli("audit").stdout
    [item] = client.inbox()
    command = shlex.split(item.reason.split("`")[1])
    assert site.cli(*command[1:], "--identity", "ada").returncode == 0

    done = site.cli("audit", "--json")
    [listed] = json.loads(done.stdout)["acknowledged"]
    assert (done.returncode, listed["stream"], client.inbox()) == (0, STREAM, [])
    assert listed["detail"].endswith("does not match its hash. Acknowledged by ada.")
    assert site.sql("SELECT stream, acknowledged_by, note FROM quarantines") == [(STREAM, "ada", "TEXT")]
    report = rebuild(site.engine)
    assert (report.quarantined, report.acknowledged, client.run(RUN).info().standing) == ([], [RUN], "quarantined")
    with pytest.raises(BrokenStream):
        client.run(RUN).cancel()
    site.audited = True


@pytest.mark.parametrize(
    "more",
    [
        "UPDATE events SET payload = '8' WHERE stream = %s",
        "DELETE FROM events WHERE stream = %s",
        "INSERT INTO events SELECT at, 2, version, stream, type, actor, refs, data, payload, salt, NULL, hash"
        " FROM events WHERE stream = %s",
    ],
)
def test_further_damage_fails_the_audit_and_returns_to_the_inbox(site, client, broken, more):
    client.acknowledge(RUN, "A bad disk.")
    site.forge(more, STREAM)
    assert (kinds(site), kinds(site)) == (["changed"], ["quarantined"])
    [item] = client.inbox()
    assert "has changed since tester acknowledged" in item.reason
    client.acknowledge(RUN, "The same disk.")
    assert (kinds(site), client.inbox()) == ([], [])


def test_an_acknowledgement_counts_against_saved_heads_only_once_they_hold_it(site, client, broken):
    before, after = {}, {}
    kinds(site, save=before.__setitem__)
    client.acknowledge(RUN, "Anyone who can write the log could have written this.")
    assert kinds(site, against=before.items(), save=after.__setitem__) == ["quarantined"]
    assert kinds(site, against=after.items()) == []


def test_a_shared_stream_that_has_been_restored_is_used_again(site, client, app):
    app.workflow(lambda flow: flow.sleep(1), name="quick")
    site.stop(site.worker(Workload().app))
    site.forge("UPDATE events SET actor = actor || '!' WHERE stream = 'workflow/quick'")
    assert kinds(site) == ["broken"]
    site.forge("UPDATE events SET actor = rtrim(actor, '!') WHERE stream = 'workflow/quick'")
    client.acknowledge("workflow/quick", "Restored from the backup.")
    site.stop(site.worker(app))
    assert client.start("quick").info().version == app.workflows["quick"].graph.digest
    site.audited = True


def test_it_is_recorded_once_and_only_for_a_quarantine_with_a_note(site, client, broken):
    async def again():
        async with AsyncClient(site.url, schema=site.schema) as other:
            return await other.acknowledge(STREAM, "Again.")

    assert client.acknowledge(RUN, "Once.") == asyncio.run(again()) == STREAM
    assert site.sql("SELECT count(*) FROM events WHERE type = 'quarantine.acknowledged'") == [(1,)]
    with pytest.raises(NotFound, match="'sound' is quarantined"):
        client.acknowledge("sound", "No.")
    for stream, note in ((RUN, " "), (RUN, None), ("a\0", "x"), (7, "x")):
        with pytest.raises(InvalidValue):
            client.acknowledge(stream, note)
