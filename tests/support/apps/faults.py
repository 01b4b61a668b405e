"""The app that these tests run in real worker processes."""

import asyncio
import os
import signal
import time

from ledgerwork import NOT_DONE, App, Context, Retry
from support.provider import Provider
from support.stage import Stage

if skew := float(os.environ.get("CLOCK_SKEW_SECONDS", 0)):
    _time_ns = time.time_ns
    time.time_ns = lambda: _time_ns() + int(skew * 1e9)
    time.time = lambda: time.time_ns() / 1e9

app, stage, provider = App(), Stage(), Provider()


@app.step
def note(ctx: Context) -> int:
    stage.note(f"{ctx.run_id} {ctx.node}")
    return os.getpid()


@app.step
def wait(ctx: Context, gate: str) -> int:
    stage.note(f"{ctx.run_id} {ctx.node}")
    stage.wait_for(gate)
    return os.getpid()


@app.step
async def hog(ctx: Context) -> int:
    """Its first attempt blocks the event loop, so the steps claimed with it cannot begin."""
    stage.note(f"{ctx.run_id} hog {ctx.attempt}")
    if ctx.attempt == 1:
        stage.wait_for("hog")
    return os.getpid()


@app.step
async def offload(gate: str) -> None:
    stage.note("offloaded")
    await asyncio.to_thread(stage.wait_for, gate)


@app.step(effect="once")
def charge(ctx: Context, cents: int) -> dict:
    stage.note("charging")
    stage.wait_for("charge")
    receipt = provider.charge(cents, ctx.idempotency_key)
    stage.wait_for("return")
    return receipt


@charge.reconcile
def find_charge(ctx: Context):
    return provider.find(ctx.idempotency_key) or NOT_DONE


@app.step
def crash(ctx: Context, company: int) -> str:
    """Kills its first two workers once the bystanders have begun there too, whichever lease ran out first."""
    while len(stage.notes()) < company * min(ctx.attempt, 2):
        time.sleep(0.02)
    if not stage.is_open("fixed"):
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


@app.step
def bystand(ctx: Context) -> int:
    stage.note(ctx.run_id)
    if ctx.attempt <= 2:
        stage.wait_for("never")
    return ctx.attempt


@app.step(retry=Retry(max_attempts=2, backoff="30m"))
def flaky() -> None:
    raise RuntimeError("not yet")


@app.workflow
def quick(flow):
    return flow.step(note)


@app.workflow
def gated(flow):
    waited = flow.step(wait, gate=flow.input)
    flow.step(note).after(waited)
    return waited


@app.workflow
def waiting(flow):
    return flow.step(wait, gate=flow.input)


@app.workflow
def hogging(flow):
    return flow.step(hog)


@app.workflow
def offloading(flow):
    return flow.step(offload, gate=flow.input)


@app.workflow
def order(flow):
    paid = flow.step(charge, cents=flow.input)
    flow.step(note).named("ship").after(paid)
    return paid


@app.workflow
def crashing(flow):
    return flow.step(crash, company=flow.input)


@app.workflow
def bystanding(flow):
    return flow.step(bystand)


@app.workflow
def napping(flow):
    return flow.step(flaky)
