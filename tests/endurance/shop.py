"""The app. Every run has effects, and what it does and returns follows from its number alone."""

import asyncio
import random
import time

from endurance.ledger import Ledger
from ledgerwork import NOT_DONE, App, Context, Fail, Limit, Retry

# Longer than a worker is ever frozen. A call that lands later than this may be a repeat, as the guarantees say.
SETTLE_SECONDS = 8
PATIENT = Retry(max_attempts=4, backoff="50ms")

app, ledger = App(), Ledger()


def call(ctx, what, subject, *, honours_key=False):
    """The provider takes its time. One first request in 50 is lost on the way there, and one on the way back."""
    chance = random.Random(f"{what} {subject} {ctx.attempt}")
    luck = chance.randrange(50) if ctx.attempt == 1 else None
    time.sleep(chance.uniform(0, 0.06))
    if luck == 0:
        raise ConnectionError("the request was lost")
    if not (honours_key and ledger.has(ctx.idempotency_key)):
        ledger.enter(what, subject, ctx.idempotency_key)
    time.sleep(chance.uniform(0, 0.06))
    if luck == 1:
        raise ConnectionError("the answer was lost")
    return ctx.idempotency_key


def find(ctx: Context):
    return ctx.idempotency_key if ledger.has(ctx.idempotency_key) else NOT_DONE


def reconciled(step):
    step.reconcile(settle=SETTLE_SECONDS)(find)
    return step


@reconciled
@app.step(effect="idempotent", retry=PATIENT)
def reserve(ctx: Context, n: int) -> str:
    return call(ctx, "reserve", n, honours_key=True)


@reserve.compensate
def release(ctx: Context, n: int) -> None:
    call(ctx, "release", n, honours_key=True)


@reconciled
@app.step(effect="once", retry=PATIENT)
def charge(ctx: Context, n: int) -> str:
    return call(ctx, "charge", n)


@charge.compensate(effect="idempotent")
def refund(ctx: Context, n: int) -> None:
    call(ctx, "refund", n, honours_key=True)


@app.step
def ship(ctx: Context, n: int, in_stock: bool) -> int:
    if not in_stock:
        raise Fail("sold_out")
    ctx.emit("order.shipped", n)
    return n


@reconciled
@app.subscriber("order.shipped", effect="once", retry=PATIENT)
def mail(ctx: Context, n: int) -> str:
    return call(ctx, "mail", n)


@reconciled
@app.step(effect="once", retry=PATIENT, limit=Limit(2, per="n"))
async def pay(ctx: Context, n: int, item: int) -> str:
    return await asyncio.to_thread(call, ctx, "pay", f"{n}/{item}")


@reconciled
@app.step(effect="once", retry=PATIENT)
def welcome(ctx: Context, customer: int) -> str:
    return call(ctx, "welcome", customer)


@app.step
def think(ctx: Context, n: int) -> int:
    for item in range(2):
        ctx.step(f"pay {item}", pay, n=n, item=item)
    return n


@app.step
def echo(n: int) -> int:
    return n


@reconciled
@app.step(effect="once", retry=PATIENT)
def close_books(ctx: Context) -> str:
    return call(ctx, "close", ctx.slot.isoformat())


@app.workflow
def order(flow):
    n = flow.input["n"]
    paid = flow.step(charge, n=n).after(flow.step(reserve, n=n))
    return flow.step(ship, n=n, in_stock=flow.input["in_stock"]).after(paid)


@app.workflow
def payroll(flow):
    n = flow.input["n"]
    return flow.call(order, n=n, in_stock=True).after(flow.map(pay, over=range(3), n=n))


@app.workflow
def invoice(flow):
    confirmed = flow.wait_for("confirmed").after(flow.sleep("200ms"))
    return flow.step(echo, n=confirmed).after(flow.step(charge, n=confirmed))


@app.workflow(limit=Limit(2, per="customer"))
def signup(flow):
    customer = flow.input["customer"]
    return flow.step(echo, n=flow.input["n"]).after(flow.step(welcome, customer=customer).key(customer))


@app.workflow
def errand(flow):
    return flow.step(think, n=flow.input["n"])


@app.workflow
def books(flow):
    return flow.step(close_books)


app.schedule(books, cron="* * * * *")
