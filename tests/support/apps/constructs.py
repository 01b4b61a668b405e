"""A workflow for each construct, in the middle of which a step kills its worker."""

import os
import signal
from pathlib import Path

from ledgerwork import App, Context, Fail
from support.stage import Stage

app, stage = App(), Stage()

FATAL = 5


@app.step
def work(item: int) -> int:
    """Notes each call. The first call for `FATAL` never returns."""
    stage.note(item)
    if item == FATAL and not stage.is_open("killed"):
        stage.open("killed")
        os.kill(os.getpid(), signal.SIGKILL)
    return item + 1


@app.step
def agent(ctx: Context) -> int:
    """Its inner steps are the app's and plain functions by turns."""
    item = 0
    while item < 8:
        item = ctx.step(f"turn {item}", work if item % 2 else work.__wrapped__, item=item)
    return item


@app.step
def refuse() -> None:
    raise Fail("sold_out")


saga = app.load(Path(__file__).with_name("saga.bloge"))


def chain(flow, item, length):
    for _ in range(length):
        item = flow.step(work, item=item)
    return item


@app.workflow(name="map")
def mapping(flow):
    return flow.map(work, over=range(8)).each(concurrency=2)


@app.workflow
def branch(flow):
    chosen = flow.branch(chain(flow, 3, 1), {4: lambda: chain(flow, 4, 3)}, otherwise=lambda: chain(flow, 99, 1))
    return chain(flow, chosen, 1)


@app.workflow
def loop(flow):
    return flow.loop(lambda carry: chain(flow, carry, 2), carry=0, until=lambda item: item == 8)


@app.workflow
def child(flow):
    return chain(flow, flow.input["item"], 3)


@app.workflow
def call(flow):
    return chain(flow, flow.call(child, item=chain(flow, 3, 1)), 1)


def beside(flow, wait):
    """The wait begins in the commit that starts the fatal step."""
    before = flow.step(work, item=FATAL - 1)
    return flow.step(work, item=flow.step(work, item=before)).after(wait.after(before))


@app.workflow
def sleep(flow):
    return beside(flow, flow.sleep("3s"))


@app.workflow
def wait_for(flow):
    paid = flow.wait_for("paid")
    return [beside(flow, paid), paid]


@app.workflow
def inner(flow):
    return flow.step(agent)
