from pathlib import Path
from uuid import UUID

from django.db.models import F

from ledgerwork import Context, Retry, SyncContext
from ledgerwork.integrations.django import App
from shop.models import Order, Product

app = App()

# This folder plays the carrier: a parcel is a file, named by its idempotency key.
PARCELS = Path("parcels")


@app.transaction
def take_stock(order_id: UUID) -> bool:
    order = Order.objects.get(id=order_id)
    enough = Product.objects.filter(name=order.product_id, stock__gte=order.quantity)
    return bool(enough.update(stock=F("stock") - order.quantity))


@take_stock.compensate
def put_back(order_id: UUID, receipt: bool) -> None:
    order = Order.objects.get(id=order_id)
    if receipt:
        Product.objects.filter(name=order.product_id).update(stock=F("stock") + order.quantity)
    Order.objects.filter(id=order_id).update(status="failed")


@app.step(effect="idempotent", retry=Retry(max_attempts=5))
def ship(ctx: Context, order_id: UUID) -> None:
    order = Order.objects.get(id=order_id)
    PARCELS.mkdir(exist_ok=True)
    (PARCELS / ctx.idempotency_key).write_text(f"{order.quantity} {order.product_id}")


@app.transaction
def set_status(order_id: UUID, status: str) -> None:
    Order.objects.filter(id=order_id).update(status=status)


@app.durable
def fulfil(ctx: SyncContext, order_id: UUID) -> None:
    if in_stock := ctx.step(take_stock, order_id=order_id):
        ctx.step(ship, order_id=order_id)
    ctx.step(set_status, order_id=order_id, status="shipped" if in_stock else "sold_out")
