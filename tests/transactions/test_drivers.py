"""On each driver, a step's writes commit with its result or not at all."""

from contextlib import suppress
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from ledgerwork import Fail
from support.fleet import failure, outcomes, results
from support.stock import TAKE, UNITS, fill, units_in
from support.waiting import PATIENCE

ENDINGS = {
    "commit": lambda session: session.commit(),
    "commit in SQL": lambda session: session.execute(sa.text("COMMIT")),
    "roll back in SQL": lambda session: session.execute(sa.text("ROLLBACK")),
    "commit the connection": lambda session: session.connection().commit(),
    "commit the driver's connection": lambda session: session.connection().connection.commit(),
    "close": lambda session: session.close(),
    "reset": lambda session: session.reset(),
    "invalidate": lambda session: session.invalidate(),
}


@pytest.fixture(params=["psycopg", "psycopg2", "psycopg_async", "asyncpg", "sqlite", "sqlite+aiosqlite"])
def shop(request, site, app, tmp_path):
    """`shop.serve(body)` runs a sync body as a step on this driver."""
    driver, options = request.param, {"poolclass": sa.NullPool}
    if driver.startswith("sqlite"):
        fill(reader := sa.create_engine(f"sqlite:///{tmp_path}/shop.db", **options))
        engine = reader if driver == "sqlite" else create_async_engine(f"{driver}:///{tmp_path}/shop.db", **options)
    else:
        depot = request.getfixturevalue("depot")
        reader, engine = depot.engine, depot.engine_for(driver, **options)

    def serve(body):
        async def on_the_loop(session, how):
            return await session.run_sync(body, how)

        step = app.transaction(engine, name="take")(on_the_loop if isinstance(engine, AsyncEngine) else body)
        app.workflow(lambda flow: flow.step(step, how=flow.input), name="flow")
        site.worker(app)

    return SimpleNamespace(serve=serve, units=lambda: units_in(reader))


def test_a_step_that_ends_its_transaction_keeps_no_write_from_before_or_after(site, shop):
    def take(session, how):
        session.execute(TAKE, {"units": 1})
        with suppress(*[Exception] * how["catches"]):
            ENDINGS[how["ending"]](session)
        session.execute(TAKE, {"units": 2})

    shop.serve(take)
    for how in ({"ending": ending, "catches": catches} for ending in ENDINGS for catches in (0, 1)):
        run = site.client.start("flow", how)
        error = str(failure(run))
        assert (shop.units(), run.status().standing, outcomes(run)) == (10, "valid", [("take", "rolled_back")]), how
        assert how["catches"] or "A transactional step must not" in error, how


def test_a_savepoint_that_comes_first_commits_nothing_and_a_step_may_roll_back_and_go_on(site, shop):
    def take(session, how):
        with session.begin_nested():
            session.execute(TAKE, {"units": 5})
        if how == "fail":
            raise Fail("changed my mind")
        session.rollback()
        with suppress(sa.exc.IntegrityError), session.begin_nested():
            session.execute(TAKE, {"units": 50})
        return session.scalar(TAKE, {"units": 1})

    shop.serve(take)
    failure(site.client.start("flow", "fail"))
    assert (site.client.start("flow", "go on").result(PATIENCE), shop.units()) == (9, 9)


def test_steps_that_lock_read_and_write_lose_no_update(site, shop):
    def take(session, how):
        lock = " FOR UPDATE" * (session.get_bind().dialect.name == "postgresql")
        left = session.scalar(sa.text(UNITS.text + lock)) - 1
        session.execute(sa.text("UPDATE stock SET units = :left"), {"left": left})
        return left

    shop.serve(take)
    assert (sorted(results(site.client.start_many("flow", [None] * 10))), shop.units()) == ([*range(10)], 0)
