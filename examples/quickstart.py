"""An order workflow to copy. In the folder that holds this file, run

    ledgerwork dev quickstart:app

and in another terminal, in the same folder:

    ledgerwork start order '{"item": "teapot", "cents": 1999}' --id order-1 --wait
    ledgerwork show order-1

Order an "anvil" to see the shipment fail and the charge refunded.
"""

from pathlib import Path

from pydantic import BaseModel, Field

from ledgerwork import NOT_DONE, App, Context, Fail, NotDone, Retry

app = App()

# This folder plays the payment provider: a charge is a file, named by its idempotency key.
PAYMENTS = Path("payments")


class Order(BaseModel):
    item: str = Field(examples=["teapot"])
    cents: int = Field(gt=0, examples=[1999])


class Receipt(BaseModel):
    id: str
    cents: int


@app.step(retry=Retry(max_attempts=3, backoff="200ms"), timeout="5s")
def reserve(item: str) -> str:
    """A step with no `effect=` must be safe to repeat."""
    return f"shelf 7: {item}"


@app.step(effect="once", retry=Retry(max_attempts=3), timeout="5s")
def charge(ctx: Context, cents: int) -> Receipt:
    """After a crash, a timeout or an error, this is not called again before `find_charge` has answered."""
    receipt = Receipt(id=ctx.idempotency_key, cents=cents)
    PAYMENTS.mkdir(exist_ok=True)
    (PAYMENTS / receipt.id).write_text(receipt.model_dump_json())
    return receipt


@charge.reconcile
def find_charge(ctx: Context) -> Receipt | NotDone:
    payment = PAYMENTS / ctx.idempotency_key
    return Receipt.model_validate_json(payment.read_text()) if payment.exists() else NOT_DONE


@charge.compensate(effect="idempotent")
def refund(receipt: Receipt) -> None:
    """Called if a later step fails for good. It may be called twice."""
    (PAYMENTS / f"{receipt.id}.refund").write_text(receipt.model_dump_json())


@app.step
def ship(parcel: str) -> str:
    if "anvil" in parcel:
        raise Fail("too heavy to ship")
    return f"shipped from {parcel}"


@app.durable(input=Order)
async def order(ctx: Context, item: str, cents: int) -> dict[str, int | str]:
    """After a crash this starts from the top, and each call that had finished gives its recorded result."""
    parcel = await ctx.step(reserve, item=item)
    receipt = await ctx.step(charge, cents=cents)
    return {"paid": receipt.cents, "shipment": await ctx.step(ship, parcel=parcel)}
