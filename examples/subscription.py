"""A subscription that sleeps, sends an invoice, and waits to be paid. In the folder that holds this file, run

    ledgerwork dev subscription:app

and in another terminal, in the same folder:

    ledgerwork start subscription '{"customer": "ada", "periods": 2, "period": "5s", "grace": "1m"}' --id sub-1
    ledgerwork signal sub-1 paid '{"payment": "pay_1"}' --key pay_1
    ledgerwork show sub-1

Pay a second time to complete it, or wait for it to lapse.
"""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from ledgerwork import App, Context, Flow, Node, Reference, Retry

app = App()

# This folder plays the mail service: a message is a file, named by its idempotency key.
MAIL = Path("mail")
MOST_PERIODS = 120


class Plan(BaseModel):
    customer: str = Field(examples=["ada"])
    periods: int = Field(default=12, ge=1, le=MOST_PERIODS)
    period: str = "30d"
    grace: str = "7d"


class Account(BaseModel):
    payments: list[str] = []
    state: str = "active"


@app.step(effect="idempotent", retry=Retry(max_attempts=5, backoff="1m"))
def send(ctx: Context, to: str, subject: str) -> None:
    """Each round has a key of its own, and every attempt in that round has the same one."""
    MAIL.mkdir(exist_ok=True)
    (MAIL / ctx.idempotency_key).write_text(f"{to}: {subject}")


@app.step
def book(account: Account, paid: dict[str, Any] | None, periods: int) -> Account:
    if paid is None:
        return Account(payments=account.payments, state="lapsed")
    payments = [*account.payments, paid["payment"]]
    return Account(payments=payments, state="complete" if len(payments) == periods else "active")


@app.workflow(input=Plan)
def subscription(flow: Flow) -> Node:
    plan = flow.input

    def mail(name: str, subject: str) -> Node:
        return flow.step(send, to=plan["customer"], subject=subject).named(name)

    def period(account: Reference) -> Node:
        invoice = mail("invoice", "Your invoice").after(flow.sleep(plan["period"]))
        paid = flow.wait_for("paid", timeout=plan["grace"]).after(invoice).fallback(None)
        return flow.step(book, account=account, paid=paid, periods=plan["periods"])

    account = flow.loop(period, carry={}, until=lambda account: account["state"] != "active", max_loops=MOST_PERIODS)
    flow.branch(
        account["state"],
        {
            "complete": lambda: mail("thanks", "Thank you"),
            "lapsed": lambda: mail("notice", "Your subscription has lapsed"),
        },
    )
    return account
