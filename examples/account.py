"""An account that is invoiced each period until it is cancelled or lapses. In the folder that holds this file, run

    ledgerwork dev account:app

and in another terminal, in the same folder:

    ledgerwork start account '{"customer": "ada", "period": "PT30S"}' --id account-ada
    ledgerwork signal account-ada paid '{"id": "pay_1"}' --key pay_1
    ledgerwork show account-ada
    ledgerwork signal account-ada cancel
"""

from datetime import datetime, timedelta
from pathlib import Path

from pydantic import BaseModel

from ledgerwork import App, Context, Retry

app = App()

# This folder plays the mail service: a message is a file, named by its idempotency key.
MAIL = Path("mail")
MONTH, GRACE = timedelta(days=30), timedelta(days=7)


class Payment(BaseModel):
    id: str


@app.step(effect="idempotent", retry=Retry(max_attempts=5, backoff="1m"))
def send(ctx: Context, to: str, subject: str) -> None:
    """Each call has a key of its own, and every attempt of that call has the same key."""
    MAIL.mkdir(exist_ok=True)
    (MAIL / ctx.idempotency_key).write_text(f"{to}: {subject}")


@app.durable(signals={"paid": Payment}, on_dead_end="block")
async def account(ctx: Context, customer: str, period: timedelta = MONTH, due: datetime | None = None) -> str:
    renews = (due or ctx.now()) + period
    await ctx.step(send, to=customer, subject="Your invoice")
    outcome, payment = await ctx.first(
        paid=ctx.wait_for("paid"), cancelled=ctx.wait_for("cancel"), lapsed=ctx.sleep(GRACE)
    )
    if outcome == "paid":
        await ctx.step(send, to=customer, subject=f"We have received {payment.id}")
        outcome, _ = await ctx.first(renewed=ctx.sleep(renews), cancelled=ctx.wait_for("cancel"))
    if outcome == "renewed":
        await ctx.continue_as_new(customer=customer, period=period, due=renews)
    await ctx.step(send, to=customer, subject="Your account is closed")
    return outcome
