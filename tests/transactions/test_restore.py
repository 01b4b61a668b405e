"""Ledgerwork's database is restored from a backup, and the user's is not."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from ledgerwork import Context, Fail
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.projections.write.rows import PARTS
from support.stock import GIVE_BACK, TAKE
from support.waiting import PATIENCE, reaches


@pytest.fixture
def shop(site, app, far_depot):
    shop = SimpleNamespace(is_paid=False)
    take = app.transaction(far_depot.engine, name="take")(lambda session: session.scalar(TAKE, {"units": 2}))

    @take.compensate
    def give_back(session):
        session.execute(GIVE_BACK, {"units": 2})

    @app.step
    def pay():
        if not shop.is_paid:
            raise Fail("declined")

    @app.durable
    async def order(ctx: Context):
        await ctx.step(take)
        await ctx.wait_for("go")
        await ctx.step(pay)

    @contextmanager
    def losing():
        site.sql("CREATE TABLE backup AS SELECT stream, seq FROM events")
        worker = site.worker(app)
        yield
        site.stop(worker)
        site.forge("DELETE FROM events WHERE (stream, seq) NOT IN (SELECT * FROM backup)")
        site.sql(f"TRUNCATE run_states, {', '.join(part.table for part in PARTS)}")
        rebuild(site.engine)
        assert site.cli("restored").returncode == 0
        site.worker(app)

    site.stop(site.worker(app))
    shop.losing = losing
    return shop


@pytest.mark.parametrize(("is_paid", "ending", "units"), [(True, "succeeded", 8), (False, "failed", 10)])
def test_a_step_whose_commit_and_compensation_were_lost_takes_stock_again(
    site, shop, far_depot, is_paid, ending, units
):
    run = site.client.start("order")
    run.signal("go")
    with shop.losing():
        reaches(run, "failed")
        shop.is_paid = is_paid
    assert (run.wait(PATIENCE), far_depot.units) == (ending, units)


@pytest.mark.parametrize("was_undone", [True, False])
def test_a_compensator_is_looked_up_and_waits_for_no_person(site, app, shop, far_depot, was_undone):
    worker = site.worker(app)
    reaches(run := site.client.start("order"), "waiting")
    site.stop(worker)
    with shop.losing():
        if was_undone:
            run.signal("go")
            reaches(run, "failed")
    run.signal("other")  # so that the events fall at other places than the lost ones
    run.signal("go")
    assert (run.wait(PATIENCE), far_depot.units) == ("failed", 10)
    assert [effect.state for effect in run.effects() if effect.node == "take"] == ["compensated"]
