"""The app of the set-ups, and a load of orders for it. Its provider charges twice if it is asked twice."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, product

from ledgerwork import NOT_DONE, App, Client, Context, DatabaseUnavailable, Limit, Retry
from support.provider import Provider
from support.stage import Stage
from support.waiting import until

APP = "setups.shop:app"
app, stage, provider = App(), Stage(), Provider()


@app.step
def reserve(ctx: Context, order: str) -> str:
    if order == "held":
        stage.note("reserving")
        stage.wait_for("reserve")
    return order


@app.step(effect="once", retry=Retry(5, 0))
def charge(ctx: Context, order: str) -> dict:
    receipt = provider.charge(order, ctx.idempotency_key)
    time.sleep(0.05)  # so that a fault finds charges that are made and not yet on record
    ctx.emit("paid", order)
    return receipt


@charge.reconcile
def find_charge(ctx: Context):
    return provider.find(ctx.idempotency_key) or NOT_DONE


@app.subscriber("paid")
def mail(message) -> None:
    pass


@app.workflow
def order(flow):
    return flow.step(charge, order=flow.step(reserve, order=flow.input))["cents"]


@app.step(limit=Limit(10, rate=500))
def pack(order: str) -> str:
    return order


@app.workflow(limit=Limit(1000))
def limited_order(flow):
    return flow.step(charge, order=flow.step(pack, order=flow.input))["cents"]


@app.workflow
def waiting(flow):
    return flow.wait_for("go")


@app.workflow
def payout(flow):
    return flow.approval("Pay?", params=flow.input, role="finance")


def charges(site):
    """How often each order was charged."""
    return Counter(receipt["cents"] for receipt in Provider(site.folder).charges())


@contextmanager
def customers(url, schema):
    """Four threads place orders until the block ends. Gives the list of those whose start was acknowledged."""
    acknowledged, numbers, done = [], count(), threading.Event()

    def place(client, workflow, priority):
        while not done.wait(0.02):
            name = f"order-{next(numbers)}"
            with suppress(DatabaseUnavailable):
                acknowledged.append(client.start(workflow, name, id=name, priority=priority))

    with Client(url, schema=schema) as client, ThreadPoolExecutor() as pool:
        threads = [pool.submit(place, client, *kind) for kind in product(("order", "limited_order"), (0, 1))]
        try:
            yield acknowledged
        finally:
            done.set()
        for thread in threads:
            thread.result()


def more(acknowledged, orders=100):
    wanted = len(acknowledged) + orders
    until(lambda: len(acknowledged) >= wanted, "more orders")


def check_each_was_charged_once(site, acknowledged):
    until(lambda: not site.sql("SELECT 1 FROM queue LIMIT 1"), "the orders to end")
    stored = site.sql("SELECT id, status, standing FROM runs WHERE workflow IN ('order', 'limited_order')")
    assert {run.id for run in acknowledged} <= {row[0] for row in stored}
    assert {row[1:] for row in stored} == {("succeeded", "valid")}
    assert charges(site) == Counter(row[0] for row in stored)
