"""Durable functions for real workers. A worker with HOLD set stops each run at the point that the run names."""

import asyncio
import os
import signal
import time

from ledgerwork import NOT_DONE, App, Context, SyncContext
from support.provider import Provider
from support.stage import Stage

app, stage, provider = App(), Stage(), Provider()
CODE = os.environ.get("CODE", "old")


def stand(run_id, at, point):
    if at == point and os.environ.get("HOLD"):
        stage.note(f"stands {run_id}")
        while not stage.is_open("on"):
            time.sleep(0.2)


def charge(ctx: Context, run_id: str, what: str, at: str = "") -> str:
    stand(run_id, at, "early")
    provider.charge(f"{run_id} {what}", ctx.idempotency_key)
    stand(run_id, at, "during")
    return what


pay, pay_blindly = app.step(charge, name="pay", effect="once"), app.step(charge, name="pay_blindly", effect="once")


@pay.reconcile
def find_charge(ctx: Context, what: str):
    return what if provider.find(ctx.idempotency_key) else NOT_DONE


def look_up(run_id, at, token=""):
    stage.note(f"looks {run_id} {token}")
    stand(run_id, at, "during")
    return "it"


async def look_up_async(run_id, at, token=""):
    return await asyncio.to_thread(look_up, run_id, at, token)


@app.durable
async def leg(ctx: Context, run_id: str, at: str) -> str:
    return await ctx.step(pay, run_id, "it", at)


def call(ctx, kind, at, plain):
    """The call that a run is about, for either kind of function."""
    run_id = ctx.run_id
    calls = {
        "once": lambda: ctx.step(pay, run_id, "it", at),
        "blind": lambda: ctx.step(pay_blindly, run_id, "it", at),
        "plain": lambda: ctx.step(plain, run_id, at),
        "values": lambda: ctx.step(plain, run_id, at, f"{ctx.uuid()}/{ctx.random()}/{ctx.now().isoformat()}"),
        "sleep": lambda: ctx.sleep("3s" if at == "during" else "1ms"),
        "signal": lambda: ctx.wait_for("go"),
        "approval": lambda: ctx.approval("Go on?"),
        "call": lambda: ctx.call(leg, run_id, at),
        "start": lambda: ctx.start(leg, run_id=run_id, at=at),
        "first": lambda: ctx.first(paid=calls["once"], never=lambda: ctx.wait_for("never")),
        "gather": lambda: asyncio.gather(calls["once"](), calls["plain"](), ctx.step(pay, run_id, "beside")),
        "continue": lambda: ctx.continue_as_new(kind="continued", at=at),
    }
    return calls[kind]()


@app.durable
async def walk(ctx: Context, kind: str, at: str) -> str:
    if kind != "continued":
        await ctx.step(pay, ctx.run_id, "first")
        stand(ctx.run_id, at, "before")
        await call(ctx, kind, at, look_up_async)
    stand(ctx.run_id, at, "after")
    return await ctx.step(pay, ctx.run_id, "last")


@app.durable
def walk_sync(ctx: SyncContext, kind: str, at: str) -> str:
    if kind != "continued":
        ctx.step(pay, ctx.run_id, "first")
        stand(ctx.run_id, at, "before")
        call(ctx, kind, at, look_up)
    stand(ctx.run_id, at, "after")
    return ctx.step(pay, ctx.run_id, "last")


def die(unless):
    if not stage.is_open(unless):
        os.kill(os.getpid(), signal.SIGKILL)


def die_once(number):
    if f"died {number}" not in stage.notes():
        stage.note(f"died {number}")
        die("never")


@app.durable
async def unlucky(ctx: Context, deaths: int) -> None:
    for number in range(deaths):
        await ctx.step(die_once, number)


@app.durable
async def killer(ctx: Context) -> str:
    await ctx.step(pay, ctx.run_id, "first")
    await ctx.step(lambda token: die("fixed"), ctx.uuid())
    return await ctx.step(pay, ctx.run_id, "last")


@app.durable
async def changing(ctx: Context) -> str:
    if CODE == "careless" or (CODE == "patched" and ctx.patched("fee")):
        await ctx.step(pay, ctx.run_id, "fee")
    await ctx.step(pay, ctx.run_id, "first")
    stand(ctx.run_id, "after", "after")
    return await ctx.step(pay, ctx.run_id, "last")
