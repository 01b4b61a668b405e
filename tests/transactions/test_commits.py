"""What a transactional step commits, and what it does not, on each driver."""

import asyncio
import threading
from contextlib import asynccontextmanager, suppress

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from ledgerwork import App, Context, Fail, InvalidValue, Retry, RunFailed
from support.fleet import failure, let_pass, outcomes, results, single
from support.stock import GIVE_BACK, TAKE, UNITS, fill, units_in
from support.waiting import PATIENCE, reaches, until


def start(site, app, step):
    single(app, step)
    site.worker(app)
    return site.client.start("flow")


@pytest.mark.parametrize("driver", ["psycopg_async", "asyncpg"])
def test_an_async_step_commits_or_rolls_back_on_the_engine_of_its_lifespan(site, depot, driver):
    @asynccontextmanager
    async def lifespan():
        engine = depot.engine_for(driver)
        yield {"engine": engine}
        await engine.dispose()

    app = App(lifespan=lifespan)

    @app.transaction(lambda deps: deps["engine"])
    async def take(session, units: int, then: str) -> int:
        left = await session.scalar(TAKE, {"units": units})
        if then == "fail":
            raise Fail("changed my mind")
        if then == "commit":
            await session.commit()
        if then == "sql":
            await session.execute(sa.text("COMMIT"))
        return left

    @app.durable
    async def order(ctx: Context, then: str):
        return await ctx.step(take, units=3, then=then)

    worker = site.worker(app)
    assert site.client.start(order, {"then": "return"}).result(PATIENCE) == 7
    for then, said in {"fail": "changed my mind", "commit": "must not commit", "sql": "must not commit"}.items():
        assert said in str(failure(site.client.start(order, {"then": then})))
    assert depot.units == 7
    site.stop(worker)


def test_orm_objects_are_flushed_and_a_message_commits_with_them(site, app, depot):
    class Base(DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)

    Base.metadata.create_all(depot.engine)
    heard = []
    app.subscriber("placed", name="hear")(lambda payload: heard.append(payload))

    @app.transaction(depot.engine)
    def place(ctx: Context, session) -> int:
        session.add(first := Order())
        session.flush()
        session.add(Order())
        ctx.emit("placed", first.id)
        return first.id

    assert start(site, app, place).result(PATIENCE) == 1
    assert depot.sql("SELECT id FROM orders ORDER BY id") == [(1,), (2,)]
    assert until(lambda: heard) == [1]


def test_an_error_rolls_back_and_is_never_an_unknown_effect(site, app, depot):
    @app.transaction(depot.engine, retry=Retry(max_attempts=2, backoff=0))
    def take(session):
        session.execute(TAKE, {"units": 1})
        session.execute(TAKE, {"units": 50})

    run = start(site, app, take)
    assert "stock_units_check" in str(failure(run))
    assert (depot.units, outcomes(run)) == (10, [("take", "rolled_back")] * 2)
    assert ([effect.state for effect in run.effects()], site.client.inbox()) == (["not_done"], [])


def test_a_result_that_cannot_be_kept_rolls_the_writes_back(site, app, depot):
    @app.transaction(depot.engine)
    def take(session) -> int:
        session.execute(TAKE, {"units": 1})
        return object()

    failure(start(site, app, take))
    assert depot.units == 10


def test_a_step_that_swallows_a_database_error_does_not_succeed_with_nothing_written(site, app, depot):
    @app.transaction(depot.engine)
    def take(session):
        session.execute(TAKE, {"units": 1})
        with suppress(sa.exc.IntegrityError):
            session.execute(TAKE, {"units": 50})
        return "taken"

    assert "put the statement in a savepoint" in str(failure(start(site, app, take)))
    assert depot.units == 10


def test_a_constraint_that_fails_at_the_commit_is_an_ordinary_failure(site, app, depot):
    depot.sql("CREATE TABLE seats (number int UNIQUE DEFERRABLE INITIALLY DEFERRED)")

    @app.transaction(depot.engine)
    def book(session):
        session.execute(sa.text("INSERT INTO seats VALUES (1), (1)"))

    run = start(site, app, book)
    assert "seats_number_key" in str(failure(run))
    assert (run.status().standing, depot.sql("SELECT * FROM seats")) == ("valid", [])


@pytest.mark.parametrize("chosen", ["by the engine", "by the step"])
def test_serialization_failures_are_retried_and_use_up_no_attempt(site, app, depot, chosen):
    engine = depot.engine_for("psycopg", **{"isolation_level": "SERIALIZABLE"} if chosen == "by the engine" else {})
    all_have_read, calls = threading.Barrier(4), []

    @app.transaction(engine)
    def take(session):
        if chosen == "by the step":
            session.execute(sa.text("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"))
        left = session.scalar(UNITS) - 1
        calls.append(left)
        if len(calls) <= 4:
            all_have_read.wait(PATIENCE)
        session.execute(sa.text("UPDATE stock SET units = :left"), {"left": left})
        return left

    single(app, take)
    site.worker(app)
    runs = site.client.start_many("flow", [None] * 4)
    assert (sorted(results(runs)), depot.units) == ([6, 7, 8, 9], 6)
    assert len(calls) > 4
    assert {tuple(outcomes(run)) for run in runs} == {(("take", "succeeded"),)}
    engine.dispose()


def test_a_connection_that_was_cut_in_the_pool_only_delays_the_step(site, app, depot):
    engine = depot.engine_for("psycopg")
    take = app.transaction(engine, name="take")(lambda session: session.scalar(TAKE, {"units": 1}))
    assert start(site, app, take).result(PATIENCE) == 9
    with engine.connect() as connection:
        backend = connection.scalar(sa.text("SELECT pg_backend_pid()"))
    site.sql("SELECT pg_terminate_backend(%s, 10000)", backend)
    assert site.client.start("flow").result(PATIENCE) == 8
    engine.dispose()


def test_a_step_that_has_timed_out_loses_its_locks_and_cannot_commit_later(site, app, depot):
    may_return, has_returned = threading.Event(), threading.Event()

    @app.transaction(depot.engine, timeout="500ms")
    def take(session):
        session.execute(TAKE, {"units": 1})
        may_return.wait(PATIENCE)
        has_returned.set()

    run = start(site, app, take)
    reaches(run, "failed")
    until(lambda: [effect.state for effect in run.effects()] == ["not_done"], "the lookup")
    depot.sql("SELECT * FROM stock FOR UPDATE NOWAIT")
    may_return.set()
    until(lambda: has_returned.is_set() and not depot.engine.pool.checkedout(), "the step to end")
    assert (depot.units, run.status().standing) == (10, "valid")


def test_a_step_that_waits_for_a_connection_is_not_timed_out_and_not_called_after_a_cancel(site, app, depot):
    engine, calls = depot.engine_for("psycopg", pool_size=1, max_overflow=0), []

    @app.transaction(engine, timeout="1s")
    def take(ctx: Context, session):
        calls.append(ctx.run_id)
        return session.scalar(TAKE, {"units": 1})

    first = start(site, app, take)
    first.result(PATIENCE)
    with engine.connect():
        patient, cancelled = site.client.start_many("flow", [None, None])
        until(lambda: patient.attempts() and cancelled.attempts())
        cancelled.cancel()
        let_pass(site, 1.5)
    assert (patient.result(PATIENCE), cancelled.wait(PATIENCE), calls) == (8, "cancelled", [first.id, patient.id])
    engine.dispose()


def test_an_async_step_that_is_cancelled_rolls_back(site, app, depot):
    engine, has_written = depot.engine_for("asyncpg", poolclass=sa.NullPool), threading.Event()

    @app.transaction(engine)
    async def take(session):
        await session.execute(TAKE, {"units": 1})
        has_written.set()
        await asyncio.Event().wait()

    run = start(site, app, take)
    assert has_written.wait(PATIENCE)
    run.cancel()
    assert (run.wait(PATIENCE), run.status().standing, depot.units) == ("cancelled", "valid", 10)
    assert [effect.state for effect in run.effects()] == ["not_done"]
    depot.sql("SELECT * FROM stock FOR UPDATE NOWAIT")


def test_compensation_commits_once_and_a_retry_and_a_fork_take_stock_again(site, app, depot):
    is_paid = threading.Event()

    @app.transaction(depot.engine)
    def take(session, units: int):
        return session.scalar(TAKE, {"units": units})

    @take.compensate
    def give_back(session, units: int):
        session.execute(GIVE_BACK, {"units": units})

    @app.step
    def pay():
        if not is_paid.is_set():
            raise Fail("declined")

    @app.durable
    async def order(ctx: Context):
        left = await ctx.step(take, units=2)
        await ctx.step(pay)
        return left

    site.worker(app)
    run = site.client.start(order)
    for _ in range(2):
        failure(run)
        assert depot.units == 10
        run.retry()
    failure(run)
    is_paid.set()
    run.retry()
    assert (run.result(PATIENCE), run.fork("pay").result(PATIENCE), depot.units) == (8, 8, 8)
    assert (run.fork("take", repeat=True).result(PATIENCE), depot.units) == (6, 6)


def test_each_item_of_a_map_and_each_call_of_a_function_commits_once(site, app, depot):
    take = app.transaction(depot.engine, name="take")(lambda session, item: session.scalar(TAKE, {"units": item}))
    items = app.workflow(lambda flow: flow.map(take, over=[1, 1, 1]), name="items")

    @app.durable
    def twice(ctx: Context):
        return [ctx.step(take, item=1), ctx.step(take, item=1), sorted(ctx.call(items))]

    site.worker(app)
    assert site.client.start(twice).result(PATIENCE) == [9, 8, [5, 6, 7]]


@pytest.mark.parametrize("when", ["before", "after"])
def test_on_the_harness_with_sqlite_a_crash_takes_stock_once_and_a_stub_takes_none(harness, app, tmp_path, when):
    fill(engine := sa.create_engine(f"sqlite:///{tmp_path}/shop.db"))

    @app.transaction(lambda deps: deps)
    def take(session):
        return session.scalar(TAKE, {"units": 1})

    single(app, take)
    test = harness(app, deps=engine)
    test.crash(take, when)
    assert (test.client.start("flow").result(), units_in(engine), len(test.calls(take))) == (9, 9, 1)
    test.stub(take, 3)
    assert (test.client.start("flow").result(), units_in(engine)) == (3, 9)
    engine.dispose()


def test_mistakes_in_a_declaration_are_named(site, app, depot):
    def take(session): ...

    async def take_async(session): ...

    with pytest.raises(InvalidValue, match="the engine to use"):
        app.transaction(take)
    with pytest.raises(InvalidValue, match="was given a sessionmaker"):
        app.transaction(sessionmaker(depot.engine))
    with pytest.raises(InvalidValue, match="needs a parameter named session"):
        app.transaction(depot.engine, name="bare")(lambda: None)
    with pytest.raises(InvalidValue, match="needs no reconciler"):
        app.transaction(depot.engine)(take).reconcile(lambda: None)
    app.transaction(depot.engine)(take_async)
    with (
        pytest.raises(InvalidValue, match="its database needs a plain `def`"),
        app.worker(site.url, schema=site.schema),
    ):
        pass


def test_an_engine_that_commits_each_statement_is_refused_before_any_write(site, app, depot):
    @app.transaction(depot.engine.execution_options(isolation_level="AUTOCOMMIT"))
    def take(session):
        session.execute(TAKE, {"units": 1})

    run = start(site, app, take)
    assert "AUTOCOMMIT" in run.wait(PATIENCE).reason
    with pytest.raises(RunFailed):
        run.result(0)
    assert depot.units == 10


def test_an_engine_with_one_connection_for_all_serves_the_harness_and_is_refused_by_a_worker(site, app, harness):
    engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool, connect_args={"check_same_thread": False})
    fill(engine)
    single(app, app.transaction(engine, name="take")(lambda session: session.scalar(TAKE, {"units": 1})))
    assert sorted(run.result() for run in harness(app).client.start_many("flow", [None] * 3)) == [7, 8, 9]
    with pytest.raises(InvalidValue, match="shares one connection"), app.worker(site.url, schema=site.schema):
        pass
    engine.dispose()


@pytest.mark.parametrize("driver", ["sqlite", "sqlite+aiosqlite"])
def test_an_in_memory_database_is_refused_with_the_reason(site, app, driver):
    async def take(session): ...

    engine = (sa.create_engine if driver == "sqlite" else create_async_engine)(f"{driver}://")
    with pytest.raises(InvalidValue, match=r"in-memory SQLite.* Use a file"):
        app.transaction(engine, name="take")((lambda session: None) if driver == "sqlite" else take)
        with app.worker(site.url, schema=site.schema):
            pass
