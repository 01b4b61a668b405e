"""The worked queries give the right answers. The harness makes the history, since a test must set its clock."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from ledgerwork import App, Context, Fail
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.store import bulk, log
from ledgerwork.testing import Harness
from support.pages import blocks


def shop(spend_time):
    app, open_for = App(), {"teapot"}

    @app.step(effect="once")
    def charge(cents: int) -> str:
        return f"charged {cents}"

    @charge.compensate(effect="idempotent")
    def refund() -> str:
        return "refunded"

    @app.step
    def ship(ctx: Context, item: str) -> None:
        spend_time(seconds=len(item))
        ctx.spend(0.25)
        if item not in open_for:
            raise Fail("out_of_stock")

    @app.workflow
    def order(flow):
        charged = flow.step(charge, cents=flow.input["cents"]).key(flow.input["invoice"])
        return flow.step(ship, item=flow.input["item"]).after(charged)

    @app.durable
    async def payout(ctx: Context, cents: int) -> None:
        await ctx.approval("Pay this supplier?", params={"cents": cents})

    return app, open_for


def test_each_worked_query_gives_the_right_answer(site):
    site.sql("SET TIME ZONE 'UTC'")
    [(this_month, last_month)] = site.sql("SELECT m, m - interval '1 month' FROM date_trunc('month', now()) m")
    monday, tuesday = (last_month.astimezone(UTC) + timedelta(days=days) for days in (0, 1))

    def spend_time(seconds):
        h._memory.now += seconds * 1_000_000

    def go_to(time: datetime):
        h.advance(time - h.now)

    def order(invoice, cents, item, subject="ada"):
        run = h.client.start("order", {"invoice": invoice, "cents": cents, "item": item}, subject=subject)
        h.outage("3s")
        h.drain()
        return run

    def payout(cents):
        run = h.client_as("max").start("payout", {"cents": cents}, id=f"payout-{cents}")
        h.drain()
        return run

    app, open_for = shop(spend_time)
    h = Harness(app, now=monday - timedelta(hours=1))
    h.client.grant("fay", "admin")
    fay = h.client_as("fay")
    fay.run(payout(1).id).approve("approval")
    go_to(monday)
    order("a", 1000, "teapot")
    order("a", 1000, "teapot")  # the same invoice, which is charged once
    order("b", 70, "teapot", subject="bob")
    samovar = order("c", 500, "samovar")
    go_to(tuesday)
    open_for.add("samovar")
    samovar.retry()
    h.drain()
    approved, rejected, late = map(payout, (2, 3, 4))
    fay.run(approved.id).approve("approval")
    fay.run(rejected.id).reject("approval")
    decided_at = h.now
    go_to(this_month + timedelta(microseconds=1000))
    fay.run(late.id).approve("approval")
    h.drain()

    records = [record for stream, each in h._memory.records.items() for record in each]
    site.engine.transact(lambda tx: bulk.write(tx.session, {log.APPEND: records}))
    rebuild(site.engine)
    queries = (query.replace("ledgerwork.", "") for query in blocks("how-to/query-history.md", "sql"))
    failures, slowest, money, in_doubt, decisions, then = map(site.sql, queries)
    assert failures == [
        ("order", monday.date(), 4, 1, 25),
        ("order", tuesday.date(), 1, 0, 0),
        ("payout", tuesday.date(), 2, 1, 50),
        ("payout", this_month.date(), 1, 0, 0),
    ]
    seconds = timedelta(seconds=1)
    assert [row for row in slowest if row[0] == "order"] == [
        ("order", "ship", 4, 6 * seconds, 7 * seconds, 0 * seconds),
        ("order", "charge", 4, 0 * seconds, 0 * seconds, 3 * seconds),
    ]
    assert (money, in_doubt) == ([("ada", 2000, 500, 0)], [])
    assert decisions == [(decided_at, "fay", "owner", "Pay this supplier?", {"cents": 2}, "max", "payout-2")]
    assert then == [
        ("order", "succeeded", 4, Decimal("1.25")),
        ("payout", "failed", 1, 0),
        ("payout", "succeeded", 2, 0),
        ("payout", "waiting", 1, 0),
    ]
