import asyncio

import pytest
import sqlalchemy
from sqlalchemy import orm

from ledgerwork import AsyncClient, Client, IdConflict, InvalidValue, NotFound, ResultTimeout, RunFailed, SchemaError
from ledgerwork.workers.runtime.registration import register
from support.callers import KINDS, async_connection, sync_connection
from support.waiting import PATIENCE


@pytest.fixture(autouse=True)
def echo(site, app):
    step = app.step(lambda value: value if value != "fail" else 1 / 0, name="echo")
    app.workflow(lambda flow: flow.step(step, value=flow.input), name="echo")
    app.workflow(lambda flow: None, name="other")
    register(site.engine, app, take_back=False)


def ids(site):
    return [row[0] for row in site.sql("SELECT id FROM runs ORDER BY id")]


def test_starting_twice_gives_one_run_and_other_content_is_refused_on_record(site, client):
    run = client.start("echo", {"a": 1, "b": 2}, id="x")
    assert client.start("echo", {"b": 2, "a": 1}, id="x").id == "x"
    for workflow, value in (("echo", {"a": 1.0, "b": 2}), ("other", {"a": 1, "b": 2})):
        with pytest.raises(IdConflict, match="exists already"):
            client.start(workflow, value, id="x")
    assert len(run.history()) == 1
    assert [(event.data["workflow"], repr(event.payload["a"])) for event in run.refusals()] == [
        ("echo", "1.0"),
        ("other", "1"),
    ]


@pytest.mark.parametrize("run_id", ["", "x" * 256, "a\nb", "a\0", "\ud800", 42])
def test_a_bad_id_is_refused(client, run_id):
    with pytest.raises(InvalidValue, match="A run's id"):
        client.start("echo", id=run_id)


def test_start_many_is_all_or_nothing_even_across_statements(site, client):
    client.start("echo", "taken", id="z")
    names = [f"{n:04}" for n in range(2500)]
    with pytest.raises(IdConflict):
        client.start_many("echo", [*names, "other"], ids=[*names, "z"])
    assert ids(site) == ["z"]
    assert [run.id for run in client.start_many("echo", ["b", "a", "b"], ids=["b", "a", "b"])] == ["b", "a", "b"]
    assert (ids(site), client.start_many("echo", [])) == (["a", "b", "z"], [])


def test_waiting_names_what_the_run_is_waiting_for(client):
    with pytest.raises(ResultTimeout, match=r"is queued after 0\.05 s\. No live worker has step echo@1"):
        client.start("echo").result("50ms")
    with pytest.raises(NotFound):
        client.run("nobody")


def test_runs_are_listed_newest_first_and_filtered(client):
    for name in ("echo", "other", "echo"):
        last = client.start(name)
    assert [run.workflow for run in client.runs()] == ["echo", "other", "echo"]
    assert [run.id for run in client.runs("echo", "queued", limit=1)] == [last.id]
    assert [run.workflow for run in client.runs(status="succeeded")] == ["other"]


@pytest.mark.fresh
def test_a_database_without_tables_says_what_to_run(site):
    with pytest.raises(SchemaError, match="Run `ledgerwork migrate`"):
        Client(site.url, schema="nothing_here").start("echo")


@pytest.mark.parametrize("kind", KINDS)
def test_a_start_commits_or_rolls_back_with_the_callers_transaction(site, client, kind):
    with sync_connection(site, kind) as connection:
        client.start("echo", 1, id="dropped", connection=connection)
        assert ids(site) == []
        connection.rollback()
        client.start_many("echo", ["100% :a", 2], ids=["kept", "too"], connection=connection)
        with pytest.raises(IdConflict):
            client.start("echo", "other", id="kept", connection=connection)
        with pytest.raises(NotFound):
            client.start("missing", connection=connection)
        assert ids(site) == []
        connection.commit()
    assert (ids(site), client.run("kept").history()[0].payload) == (["kept", "too"], "100% :a")


def test_a_sessions_own_pending_mistake_is_raised_by_its_own_flush(site, client):
    @orm.registry().mapped
    class Order:
        __tablename__, __table_args__ = "orders", {"schema": site.schema}
        id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)

    site.sql("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)")
    with sync_connection(site, "session") as session:
        session.add(Order(id=1))
        client.start("echo", 1, connection=session)
        with pytest.raises(sqlalchemy.exc.IntegrityError):
            session.commit()
    assert ids(site) == []


def test_a_scoped_session_is_joined_and_a_connection_in_pipeline_mode_is_refused(site, client):
    with sync_connection(site, "session") as session:
        client.start("echo", 1, id="kept", connection=orm.scoped_session(lambda: session))
        assert ids(site) == []
        session.commit()
    with site.connect() as connection, connection.pipeline(), pytest.raises(InvalidValue, match="pipeline mode"):
        client.start("echo", 2, connection=connection)
    assert ids(site) == ["kept"]


def test_a_refusal_outlives_the_callers_rollback(site, client):
    run = client.start("echo", 1, id="x")
    with sync_connection(site, "psycopg") as connection:
        with pytest.raises(IdConflict):
            client.start("echo", 2, id="x", connection=connection)
        connection.rollback()
    assert [event.payload for event in run.refusals()] == [2]


def test_on_an_autocommit_connection_a_start_is_its_own_transaction(site, client):
    with site.connect() as connection:
        client.start("echo", id="x", connection=connection)
        assert ids(site) == ["x"]
    with pytest.raises(InvalidValue, match="not str"):
        client.start("echo", connection="postgresql://")


@pytest.mark.parametrize("kind", KINDS)
def test_the_async_client_joins_async_transactions(site, app, kind):
    async def scenario():
        async with AsyncClient(site.url, schema=site.schema) as client, async_connection(site, kind) as connection:
            await client.start("echo", 1, id="dropped", connection=connection)
            await connection.rollback()
            run = await client.start("echo", 2, id="kept", connection=connection)
            assert ids(site) == []
            await connection.commit()
            return await run.result(PATIENCE)

    site.worker(app)
    assert (asyncio.run(scenario()), ids(site)) == (2, ["kept"])


def test_the_async_client_mirrors_the_sync_one(site, app, client):
    async def scenario():
        async with AsyncClient(site.url, schema=site.schema) as mirror:
            good, bad = await mirror.start_many("echo", ["ok", "fail"])
            with pytest.raises(RunFailed):
                await bad.result(PATIENCE)
            with pytest.raises(NotFound):
                await mirror.run("nobody").result()
            assert await mirror.run(good.id).result(PATIENCE) == "ok"
            assert (await bad.status(), await mirror.inbox(), bool(await good.cancel())) == ("failed", [], False)
            return mirror, good

    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    site.worker(app)
    mirror, run = asyncio.run(scenario())
    assert (public(mirror), public(run)) == (public(client), public(client.run(run.id)))
