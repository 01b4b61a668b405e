"""The steps of order_saga.bloge. In the folder that holds both files, run

    ledgerwork dev order_saga:app

and in another terminal, in the same folder:

    ledgerwork start order_saga '{"order": "A1", "item": "teapot", "cents": 1999}' --wait

Order an "anvil" to see the charge refunded and the stock released.
"""

from pathlib import Path

from ledgerwork import App, Context, Fail

app = App()

# This folder plays the warehouse and the payment provider. Each action is a file, named by its idempotency
# key, so doing one twice leaves the same as doing it once.
SHOP = Path("shop")


def record(ctx: Context, action: str) -> str:
    SHOP.mkdir(exist_ok=True)
    (SHOP / ctx.idempotency_key).write_text(f"{action}\n")
    return ctx.idempotency_key


@app.step(effect="idempotent")
def reserve_stock(ctx: Context, order: str, item: str) -> dict:
    return {"hold": record(ctx, f"reserved {item} for {order}")}


@app.step
def release_stock(ctx: Context, hold: str) -> None:
    record(ctx, f"released {hold}")


@app.step(effect="idempotent")
def charge_card(ctx: Context, order: str, cents: int) -> dict:
    return {"payment": record(ctx, f"charged {cents} for {order}"), "cents": cents}


@app.step
def refund_card(ctx: Context, payment: str) -> None:
    record(ctx, f"refunded {payment}")


@app.step
def book_courier(item: str) -> dict:
    if item == "anvil":
        raise Fail("too heavy to ship")
    return {"courier": "bicycle"}


# After the steps, so that the file's operators and their inputs are checked against them.
order_saga = app.load(Path(__file__).with_suffix(".bloge"))
