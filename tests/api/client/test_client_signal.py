"""A signal that is sent in the caller's transaction shares its fate."""

import asyncio

import pytest

from ledgerwork import AsyncClient
from support.callers import KINDS, async_connection, sync_connection
from support.waiting import PATIENCE


@pytest.fixture
def run(site, app):
    same = app.step(lambda value: value, name="same")
    app.workflow(lambda flow: flow.step(same, value=flow.wait_for("paid")), name="paying")
    site.worker(app)
    return site.client.start("paying")


def seen(run):
    """What any other connection sees."""
    return run.status(), [event.payload for event in run.history() if event.type.startswith("signal.re")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_signal_commits_or_rolls_back_with_the_callers_transaction(site, run, kind):
    with sync_connection(site, kind) as connection:
        assert run.signal("paid", "dropped", key="k", connection=connection) == "delivered"
        connection.rollback()
        assert [run.signal("paid", "kept", key="k", connection=connection) for _ in "12"] == ["delivered", "duplicate"]
        assert seen(run) == ("waiting", [])
        connection.commit()
    assert (run.result(PATIENCE), seen(run)) == ("kept", ("succeeded", ["kept"]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_signal_commits_or_rolls_back_with_an_async_transaction(site, run, kind):
    async def scenario():
        async with AsyncClient(site.url, schema=site.schema) as client, async_connection(site, kind) as connection:
            handle = client.run(run.id)
            assert await handle.signal("paid", "dropped", key="k", connection=connection) == "delivered"
            await connection.rollback()
            assert await handle.signal("paid", "kept", key="k", connection=connection) == "delivered"
            assert seen(run) == ("waiting", [])
            await connection.commit()

    asyncio.run(scenario())
    assert (run.result(PATIENCE), seen(run)) == ("kept", ("succeeded", ["kept"]))
