"""A user's program, for `test_type_checkers.py`. Each line that a checker must refuse ends in `# wrong`."""

import asyncio
from dataclasses import dataclass
from typing import Any, assert_type

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from ledgerwork import App, AsyncClient, Client, Context, Debounce, Flow, Retry, SyncContext

app = App()


@dataclass
class Receipt:
    id: str


@app.step(effect="once")
def pay(order: str, cents: int) -> Receipt:
    return Receipt(order)


@app.step
async def remind(order: str) -> bool:
    return True


@app.step
def charge(ctx: Context, cents: int) -> Receipt:
    return Receipt(ctx.idempotency_key)


@app.step(retry=Retry())
async def ship(ctx: Context, order: str) -> int:
    return ctx.attempt


@app.step
async def loose(order: str) -> dict[str, Any]:
    return {}


def price(item: str, count: int = 1) -> float:
    return 1.0


async def fetch(url: str) -> bytes:
    return b""


@app.durable
async def refund(ctx: Context, order: str, cents: int) -> Receipt:
    if cents > 5000:
        await ctx.approval("Refund?", params={"order": order, "cents": cents}, timeout="3d")
    receipt = await ctx.step(pay, order=order, cents=cents)
    outcome, _ = await ctx.first(thanked=ctx.wait_for("thanks"), silent=ctx.sleep("7d"))
    if outcome == "silent":
        await ctx.step(remind, order=order)
    return receipt


@app.durable(name="counting", version=2)
def count(ctx: SyncContext, to: int) -> int:
    return to


@app.durable(queue="slow")
async def name_it(ctx: Context) -> str:
    return ""


@app.durable
async def report(ctx: Context) -> dict[str, Any]:
    return await ctx.step(loose, order="1")


@app.durable
def bare(ctx: SyncContext) -> bytes:
    return b""


@app.workflow
def graph(flow: Flow) -> object:
    return flow.step(pay, order="1", cents=flow.input["cents"])


@app.durable
async def results(ctx: Context) -> None:
    assert_type(await ctx.step(pay, order="1", cents=1), Receipt)
    assert_type(await ctx.step(remind, order="1"), bool)
    assert_type(await ctx.step(charge, cents=1), Receipt)
    assert_type(await ctx.step(ship, order="1"), int)
    assert_type(await ctx.step(price, item="tea"), float)
    assert_type(await ctx.step(fetch, "url"), bytes)
    assert_type(await ctx.step("deposit", pay, order="1", cents=1), Receipt)
    assert_type(await ctx.step("again", ship, order="1"), int)
    assert_type(await ctx.with_options(retry=Retry(), timeout="1s").step(fetch, url="url"), bytes)
    assert_type(await ctx.with_options(timeout="1s").step("priced", price, item="tea"), float)
    paid, shipped = await asyncio.gather(ctx.step(charge, cents=1), ctx.step(ship, order="1"))
    assert_type((paid, shipped), tuple[Receipt, int])
    assert_type(await asyncio.create_task(ctx.step(fetch, "url")), bytes)
    assert_type(await ctx.wait_for("paid", type=Receipt), Receipt)
    assert_type(await ctx.wait_for("paid", "1d", type=list[int]), list[int])
    assert_type(await ctx.wait_for("paid"), Any)
    assert_type((await ctx.approval("Pay?", params=Receipt("1"))).params, Receipt)
    assert_type((await ctx.approval("Pay?")).by, str)
    assert_type(await ctx.call(refund, order="1", cents=1), Receipt)
    assert_type(await ctx.call(count, to=1), int)
    assert_type(await ctx.call(graph, cents=1), Any)
    assert_type(await ctx.call("refund", order="1"), Any)
    assert_type(await ctx.start(refund, order="1", cents=1), str)
    await ctx.start(graph, cents=1)
    assert_type(await refund(ctx, "1", 1), Receipt)


@app.durable
async def mistakes(ctx: Context) -> None:
    await ctx.step(pay, order=1, cents=1)  # wrong
    await ctx.step(pay, order="1")  # wrong
    await ctx.step(pay, order="1", cents=1, cent=1)  # wrong
    await ctx.step(remind, order=1)  # wrong
    await ctx.step(remind)  # wrong
    await ctx.step(remind, ordr="1")  # wrong
    await ctx.step(charge, cents="1")  # wrong
    await ctx.step(charge)  # wrong
    await ctx.step(charge, cent=1)  # wrong
    await ctx.step(ship, order=1)  # wrong
    await ctx.step(ship)  # wrong
    await ctx.step(ship, ordr="1")  # wrong
    await ctx.step(price, item=1)  # wrong
    await ctx.step(price)  # wrong
    await ctx.step(price, item="tea", cont=2)  # wrong
    await ctx.step(fetch, 1)  # wrong
    await ctx.step("deposit", pay, order=1, cents=1)  # wrong
    await ctx.step("deposit", pay, order="1")  # wrong
    await ctx.step("again", ship, ordr="1")  # wrong
    await ctx.with_options(timeout="1s").step(fetch, url=1)  # wrong
    await ctx.with_options(timeout="1s").step("priced", price)  # wrong
    await ctx.call(refund, order=1, cents=1)  # wrong
    await ctx.call(refund, order="1")  # wrong
    await ctx.call(count, too=1)  # wrong
    await ctx.start(refund, order=1, cents=1)  # wrong
    ctx.step(pay, order="1", cents=1)  # wrong
    ctx.approval("Pay?")  # wrong


@app.durable
def sync(ctx: SyncContext) -> None:
    assert_type(ctx.step(pay, order="1", cents=1), Receipt)
    assert_type(ctx.step(ship, order="1"), int)
    assert_type(ctx.step(fetch, url="url"), bytes)
    assert_type(ctx.step("deposit", charge, cents=1), Receipt)
    assert_type(ctx.step("fetched", fetch, url="url"), bytes)
    assert_type(ctx.with_options(timeout="1s").step(price, item="tea"), float)
    assert_type(ctx.wait_for("paid", type=Receipt), Receipt)
    assert_type(ctx.approval("Pay?", params=Receipt("1")).params, Receipt)
    assert_type(ctx.call(refund, order="1", cents=1), Receipt)
    assert_type(ctx.call(count, to=1), int)
    assert_type(ctx.call(graph, cents=1), Any)
    assert_type(ctx.first(paid=lambda: ctx.wait_for("paid"), late=lambda: ctx.sleep("7d"))[0], str)
    ctx.step(pay, order=1, cents=1)  # wrong
    ctx.step(ship)  # wrong
    ctx.step("priced", price, itm="tea")  # wrong
    ctx.call(refund, order="1")  # wrong
    ctx.start(count, to="1")  # wrong


@app.step
def as_in_the_first_release(ctx: Context, item: str) -> float:
    ctx.step("pay", pay, order=item, cents=1)
    ctx.step("charge", charge, cents=1)
    total: float = ctx.step("price", price, item=item) * 2
    receipt = ctx.step("paid", pay, order=item, cents=1)
    if ctx.step("fetch", fetch, url=receipt.id) == b"free" or not ctx.step("remind", remind, order=item):
        return ctx.step("price", price, item=item)
    return total + len(ctx.step("loose", loose, order=item)["key"])


@app.durable(verison=2)  # wrong
async def misspelt(ctx: Context) -> None: ...


async def starts(client: Client, other: AsyncClient) -> None:
    assert_type(client.start(refund, {"order": "42", "cents": 9900}).result(), Receipt)
    assert_type(client.start(count, {"to": 1}).result(), int)
    assert_type(client.start(report).result(), dict[str, Any])
    assert_type(client.start(name_it).result(), str)
    assert_type(client.start(bare).fork("bare").result(), bytes)
    assert_type(client.start_many(refund, [])[0].result(), Receipt)
    assert_type(client.start("refund", {"order": "42", "cents": 9900}).result(), Any)
    assert_type(client.start(graph).result(), Any)
    assert_type(await (await other.start(refund, {"order": "42", "cents": 9900})).result(), Receipt)
    assert_type(await (await other.start(count, {"to": 1})).result(), int)
    assert_type(await (await other.start("refund")).result(), Any)


@app.transaction(lambda deps: deps)
def take(ctx: Context[Engine], session: Session, units: int) -> int:
    assert_type(ctx.deps, Engine)
    return units


@app.durable
async def inside(ctx: Context[Engine]) -> int:
    request = await ctx.receive("ask", type=Receipt)
    assert_type(request.payload, Receipt)
    await request.reply(assert_type(await ctx.step(take, units=1), int))
    await ctx.step(take, units="1")  # wrong
    return 1


async def embeds(client: AsyncClient) -> None:
    async with app.worker(concurrency=2):
        run = await client.start(inside, labels={"customer": 7}, debounce=Debounce("key", "1s"))
        assert_type([chunk.position async for chunk in run.stream("log")], list[int])
        assert_type(await (await client.signal_with_start(inside, id="1", signal="ask")).result(), int)
    app.worker(concurency=2)  # wrong
