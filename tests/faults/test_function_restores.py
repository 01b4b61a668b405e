"""After a restore, a durable function repeats nothing that the lost commits may have done."""

import asyncio
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from ledgerwork import NOT_DONE
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.engine.operations.restore import after_restore
from ledgerwork.projections.write.rows import PARTS
from support.fleet import outcomes, results
from support.waiting import PATIENCE, reaches, until

WAYS = ("step", "plain", "read", "uuid", "call", "start", "continue", "gather", "message")


@pytest.fixture
def bank(app):
    """Its provider finds a payment by its key, and would make it twice. The payees come in another order each time."""
    bank = SimpleNamespace(ledger=[], by_key={}, payees=["ann", "bob"])

    @app.step(effect="once")
    def pay(ctx, run, to, token=None):
        bank.ledger.append((run, to))
        return bank.by_key.setdefault(ctx.idempotency_key, to)

    pay.reconcile(settle=0)(lambda ctx: bank.by_key.get(ctx.idempotency_key, NOT_DONE))
    read = app.step(lambda: bank.payees, name="read")

    @app.subscriber("owed", effect="once")
    def settle(payload):
        bank.ledger.append(tuple(payload))

    @app.durable
    async def leg(ctx, run, to, token=None):
        return await ctx.step(pay, run, to)

    @app.durable
    async def payroll(ctx, way, left=None):
        run = ctx.run_id
        if left is None:
            await ctx.step(pay, run, "first")
            await ctx.wait_for("go")
        if way == "continue":
            left = await ctx.step(read) if left is None else left
            await ctx.step(pay, run, left[0])
            if left[1:]:
                await ctx.continue_as_new(way=way, left=left[1:])
            return
        if way == "gather":
            await asyncio.gather(ctx.step(pay, run, "ann"), ctx.call(leg, run, "bob"))
            return
        payees = (
            ["ann", "bob"]
            if way in ("step", "uuid")
            else await ctx.step(read if way == "read" else lambda: bank.payees)
        )
        for to in payees:
            if way == "message":
                ctx.emit("owed", [run, to])
            elif way in ("call", "start"):
                await getattr(ctx, way)(leg, run=run, to=to, token=str(ctx.uuid()))
            else:
                await ctx.step(pay, run, to, str(ctx.uuid()) if way == "uuid" else None)

    bank.payroll = payroll
    return bank


def lose_all_after(site, backup):
    site.forge("DELETE FROM events WHERE stream || ' ' || seq <> ALL(%s)", [each for (each,) in backup])
    site.sql(f"TRUNCATE run_states, {', '.join(part.table for part in PARTS)}")
    rebuild(site.engine)
    site.audited = True


def back_up(site):
    return site.sql("SELECT stream || ' ' || seq FROM events")


def rests(site):
    until(lambda: not site.sql("SELECT 1 FROM queue"), "the queue to empty")


@pytest.mark.parametrize("since", ["the signal", "the start"])
def test_no_effect_of_a_function_is_repeated_however_it_was_reached(site, client, app, bank, since):
    site.stop(site.worker(app))
    runs = [client.start(bank.payroll, {"way": way}, way) for way in WAYS]
    if since != "the start":
        worker = site.worker(app)
        rests(site)
        site.stop(worker)
    backup = back_up(site)
    for run in runs:
        run.signal("go", key="once")
    backup = back_up(site) if since == "the signal" else backup
    worker = site.worker(app)
    results(runs)
    rests(site)
    site.stop(worker)
    paid = Counter((way, to) for way in WAYS for to in ("first", "ann", "bob"))
    assert Counter(bank.ledger) == paid

    lose_all_after(site, backup)
    after_restore(site.engine)
    bank.payees.reverse()
    for run in runs:
        run.signal("go", key="once")
    site.worker(app)
    rests(site)
    while unknown := [item for item in client.inbox() if item.kind == "unknown_effect"]:
        for item in unknown:
            client.run(item.run_id).resolve(item.node, "paid")
        rests(site)
    assert Counter(bank.ledger) == paid
    assert {run.status for run in client.runs()} == {"succeeded"}


@pytest.mark.parametrize("lost", ["its attempt", "a call"])
def test_a_worker_goes_on_when_the_log_loses_part_of_a_function_that_it_is_running(site, client, app, lost):
    begun, go, backups = threading.Event(), threading.Event(), {}

    @app.durable
    async def slow(ctx, last=False):
        if not last:
            await ctx.wait_for("go")
            await ctx.continue_as_new(last=True)
        await ctx.step(lambda: backups.update({"a call": back_up(site)}))
        await ctx.step(lambda: begun.set() or go.wait(PATIENCE))

    site.worker(app, poll="50ms")
    reaches(run := client.start(slow), "waiting")
    backups["its attempt"] = back_up(site)
    run.signal("go", key="once")
    assert begun.wait(PATIENCE)
    lose_all_after(site, backups[lost])
    after_restore(site.engine)
    run.signal("go", key="once")
    go.set()
    run.result(PATIENCE)
    assert outcomes(run)[-1] == ("slow", "succeeded")
