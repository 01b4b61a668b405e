"""Durable functions for the tests of the interfaces. `build` takes the changes that a deploy might bring."""

import ctypes
import os
from datetime import date
from typing import Literal

from pydantic import BaseModel, Field, SecretStr

from ledgerwork import App, Context, Fail, Flow


class Thanks(BaseModel):
    stars: int


class Address(BaseModel):
    city: str
    floor: int = Field(ge=3)


def look_up(order: str) -> dict:
    return {"order": order}


def build(*changes, version=1):
    app = App()

    @app.step(effect="once", version=2 if "new pay" in changes else 1)
    def pay(order: str, cents: int) -> dict:
        if order == "declined":
            raise Fail("declined")
        if order == "unknown":
            raise ConnectionResetError("The provider hung up.")
        return {"id": f"re_{order}"}

    if "no undo" not in changes:
        pay.compensate(lambda receipt: None)

    @app.step(effect="once")
    def answer(history: list[str]) -> str:
        if history[-1].startswith("hang up"):
            raise ConnectionResetError("The provider hung up.")
        return "noted"

    @app.durable(version=version, signals={"thanks": Thanks})
    async def refund(ctx: Context, order: str, cents: int, token: SecretStr | None = None) -> dict:
        print("refunding", token and token.get_secret_value())
        if order == "hangs" and "hang" in changes:
            ctypes.PyDLL(None).sleep(1000)  # it holds the interpreter lock
        if order == "exits" and "hang" in changes:
            os._exit(3)
        if "raise" in changes:
            raise ValueError(f"{token and token.get_secret_value()} is not valid")
        if "check" in changes or ("patch" in changes and ctx.patched("check")):
            await ctx.step("check", look_up, order=order)
        ctx.now()
        await ctx.step(look_up, order=order)
        if cents > 5000:
            await ctx.approval("Refund?", params={"order": order, "cents": cents}, timeout="3d")
        paid = token.get_secret_value() if token and "leak" in changes else order
        receipt = await ctx.step(pay, order=paid, cents=cents + ("fee" in changes))
        await ctx.first(thanked=ctx.wait_for("thanks"), silent=ctx.sleep("7d"))
        return receipt

    @app.durable(on_dead_end="block")
    async def split(ctx: Context, orders: list[str]) -> None:
        for order in orders:
            await ctx.step(pay, order=order, cents=1 + ("fee" in changes))
            if "log" in changes:
                await ctx.step(look_up, order=order)

    @app.durable
    def chat(ctx: Context, history: list[str], address: Address, since: date, tone: Literal["dry"], to: int | None):
        for _ in range(3):
            history = [*history, ctx.wait_for("said")]
            ctx.step(answer, history=history)
        ctx.continue_as_new(history=[], address=address, since=since, tone=tone, to=to)

    @app.durable
    async def count(ctx: Context, to: int) -> str:
        for number in range(to):
            await ctx.step(f"tally-{number}", abs, number)
        return await ctx.start(refund, order="started", cents=1)

    @app.workflow
    def race(flow: Flow):
        first = flow.first(paid=flow.wait_for("paid"), late=flow.sleep("7d"))
        return flow.step(pay, order="race", cents=1).after(first)

    return app


app = build()
changed = build(*os.environ.get("CHANGES", "").split(","), version=os.environ.get("VERSION", 1))
CHAT = {"history": [], "address": {"city": "Oslo", "floor": 3}, "since": "2030-01-31", "tone": "dry", "to": None}
