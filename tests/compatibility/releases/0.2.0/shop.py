"""The app whose runs are in the dump. While the file `held` exists, some of its steps never return."""

import json
import os
import time
from pathlib import Path

import psycopg
from pydantic import BaseModel
from sqlalchemy import create_engine, event

from ledgerwork import NOT_DONE, App, Budget, Context, Fail, Limit, Retry, StartRun

app = App()


def is_held():
    return Path("held").exists()


def hold():
    while is_held():
        time.sleep(0.05)


def ledger():
    """The provider's own record. It does not honour keys."""
    return [json.loads(line) for line in Path("ledger.jsonl").read_text().splitlines()]


def perform(ctx, what):
    receipt = {"run": ctx.run_id, "what": what, "key": ctx.idempotency_key}
    with Path("ledger.jsonl").open("a") as file:
        file.write(json.dumps(receipt) + "\n")
    return receipt


@app.step
def echo(value):
    return value


@app.step(effect="once")
def charge(ctx: Context, lost: str = ""):
    """Its worker is lost "before" or "after" the provider acts."""
    if lost == "before":
        hold()
    receipt = perform(ctx, "charge")
    if lost == "after":
        hold()
    return receipt


@charge.reconcile(settle=0)
def find_charge(ctx: Context):
    return next((receipt for receipt in ledger() if receipt["key"] == ctx.idempotency_key), NOT_DONE)


@charge.compensate(effect="idempotent")
def refund(ctx: Context, receipt):
    hold()
    perform(ctx, f"refund of {receipt['what']}")


@app.step(effect="once")
def wire(ctx: Context):
    perform(ctx, "wire")
    raise ConnectionError("no answer")


@app.step(retry=Retry(max_attempts=2, backoff="1d"))
def unsteady(ctx: Context):
    if ctx.attempt == 1:
        raise ConnectionError("try tomorrow")
    return ctx.attempt


@app.step
def broken():
    if is_held():
        raise Fail("bug", note="Mended by the next deploy.")
    return "mended"


@app.step
def double(item: int):
    if item == 3:
        hold()
    return 2 * item


@app.step
def count(n: int):
    if n == 2:
        hold()
    return n + 1


@app.step
def think(ctx: Context):
    first = ctx.step("plain", lambda: perform(ctx, "thought")["what"])
    ctx.progress("thought", {"turn": 1})
    ctx.spend(0.25)
    return [first, ctx.step("pay", charge, lost="after")["what"]]


@app.step(limit=Limit(1, per="customer"))
def serve(customer: str):
    hold()
    return customer


@app.step
def announce(ctx: Context):
    ctx.emit("order.placed", {"n": 1})
    ctx.emit("order.placed", {"n": 2})


@app.subscriber("order.*")
def mail(ctx: Context, order: dict):
    hold()
    perform(ctx, f"mail {order['n']}")


@app.step
def quote(ctx: Context):
    return 100 * ctx.visit


@app.step(effect="once")
def bill(ctx: Context, cents: int):
    return perform(ctx, f"bill {cents}")["what"]


@bill.on_success
def confirm_bill(ctx: Context, cents: int):
    if ctx.run_id == "mid-hook":
        hold()
        ctx.emit("order.billed", {"n": cents})


def rate():
    if is_held():
        raise ConnectionError("no rates today")
    return 1


@app.step
def instalments(ctx: Context):
    try:
        cents = ctx.step("rate", rate)
    except ConnectionError:
        cents = 5
    paid = [ctx.step("pay", bill, cents=cents) for _ in range(2)]
    hold()
    return paid


class Order(BaseModel):
    item: str
    quantity: int = 2


def workflow(name, build, **options):
    return app.workflow(build, name=name, **options)


plain = workflow("plain", lambda flow: flow.step(echo, value=flow.input))
pay = workflow("pay", lambda flow: flow.step(charge, lost=flow.input["lost"])["what"])
workflow("typed", lambda flow: flow.step(echo, value=flow.input["quantity"]), input=Order)
workflow("keyed", lambda flow: flow.step(charge).key(flow.input)["run"])
workflow("saga", lambda flow: flow.fail("no_stock").after(flow.step(charge)))
workflow("wired", lambda flow: flow.step(wire))
workflow("retrying", lambda flow: flow.step(unsteady))
workflow("buggy", lambda flow: flow.step(broken))
workflow("degraded", lambda flow: flow.step(broken).fallback("default"))
workflow("dead_end", lambda flow: flow.step(broken).after(flow.step(charge)), on_dead_end="block")
workflow("requoted", lambda flow: flow.step(broken).after(flow.step(bill, cents=flow.step(quote))))
workflow("billing", lambda flow: flow.step(bill, cents=3))
workflow("in_parts", lambda flow: flow.step(instalments))
workflow("mapped", lambda flow: flow.map(double, over=flow.input).each(concurrency=1))
workflow("looping", lambda flow: flow.loop(lambda n: flow.step(count, n=n), carry=0, until=lambda n: n >= 4))
workflow("parent", lambda flow: flow.call(pay, lost="after"))
workflow("inner", lambda flow: flow.step(think), budget=Budget(attempts=20, cost=1))
workflow("limited", lambda flow: flow.step(serve, customer=flow.input))
workflow("announcing", lambda flow: flow.step(announce))
workflow("sleeping", lambda flow: flow.step(echo, value="awake").after(flow.sleep("3d")))
workflow("waiting", lambda flow: [first := flow.wait_for("paid"), flow.wait_for("shipped").after(first)])
workflow("impatient", lambda flow: flow.wait_for("paid", timeout="7d").fallback("gave up"))
workflow("payout", lambda flow: flow.approval("Pay?", params=flow.input, role="finance"))
workflow("later", lambda flow: flow.step(echo, value=flow.input))
workflow("chosen", lambda flow: flow.branch(flow.input, {"a": lambda: flow.step(count, n=2)}, otherwise=lambda: 0))
writing = workflow("writing", lambda flow: flow.step(count, n=2))


@app.durable
async def deposit(ctx: Context):
    paid = await ctx.step(charge)
    _, parcel = await ctx.first(shipped=ctx.wait_for("shipped"), returned=ctx.wait_for("returned"))
    return [paid["what"], parcel]


@app.durable
async def expense(ctx: Context, cents: int):
    approved = await ctx.approval("Pay?", params={"cents": cents}, role="finance")
    return [approved.by, await ctx.step(bill, **approved.params)]


@app.durable(signals={"ordered": Order})
async def account(ctx: Context, bills: list[str]):
    order = await ctx.wait_for("ordered")
    bills = [*bills, await ctx.step(bill, cents=order.quantity)]
    if len(bills) < 3:
        await ctx.continue_as_new(bills=bills)
    return bills


app.dispatch("writer", writing, identity="eve")
app.schedule(plain, "0 0 1 1 *", name="yearly", missed="skip")


@app.on_webhook("orders")
def ordered(body):
    return StartRun(plain, body, "hooked")


@app.step
def requirements(ctx: Context):
    if ctx.remediation:
        hold()
    return ctx.remediation and ctx.remediation.note


VERDICTS = """
grep -q '"requirements":null' && answer='"attributed", "fail_reason": "input_underspecified", "note": "Which currency?"'
echo '{"verdict":' "${answer:-\\"produced\\"}" ', "output": "a design"}' > "$LEDGERWORK_VERDICT_FILE"
"""
app.agent("design", command=["sh", "-c", VERDICTS])
app.load("team.yaml")
app.load("priced.bloge")


@app.transaction(
    create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(os.environ["LEDGERWORK_DATABASE_URL"]))
)
def take_stock(ctx: Context, session):
    """It is held just after its commit, so its result is only in the table of transactions."""
    event.listen(session, "after_commit", lambda _: hold())
    return perform(ctx, "stock")["what"]


@app.durable
async def cart(ctx: Context, item: str):
    ctx.set_state("item", item)
    ctx.stream("log", ttl="36500d").write("opened")
    await (await ctx.receive("price")).reply(5)
    request = await ctx.receive("buy")
    await request.reply(await ctx.step(take_stock))
    return item
