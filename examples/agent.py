"""A support agent that uses tools, and needs a person's approval to refund. In the folder that holds this file, run

    ledgerwork dev agent:app

and in another terminal, in the same folder:

    ledgerwork start support '{"ticket": "Order 1042 arrived broken."}' --id ticket-1 --identity helpdesk
    ledgerwork inbox

The inbox has the command that approves the refund. It needs no network: `model` is a script.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from ledgerwork import NOT_DONE, App, Budget, Context, Fail, NotDone, Rejected, Retry, WaitTimeout

app = App()

Message = dict[str, Any]

# These play the shop's database and its payment provider: a refund is a file, named by its idempotency key.
ORDERS = {"1042": {"item": "teapot", "cents": 1999}, "1043": {"item": "gift card", "cents": 5000}}
REFUNDS = Path("refunds")
MOST_TURNS = 10


class Ticket(BaseModel):
    ticket: str = Field(examples=["Order 1042 arrived broken."])


def find_order(order: str) -> Message | None:
    return ORDERS.get(order)


def read_policy(item: str) -> Message:
    return {"refundable": item != "gift card"}


TOOLS: dict[str, Callable[..., Any]] = {"find_order": find_order, "read_policy": read_policy}


@app.step(retry=Retry(max_attempts=3, backoff="1s"), timeout="1m")
def model(ctx: Context, messages: list[Message]) -> Message:
    """Stands in for a language model: it asks for a tool, or it answers. Put your provider's call here."""
    ctx.spend(0.01)
    known = {message["tool"]: message["result"] for message in messages if "result" in message}
    if not (number := re.search(r"\d+", messages[0]["text"])):
        return {"answer": "Which order is this about?"}
    if "find_order" not in known:
        return {"tool": "find_order", "arguments": {"order": number[0]}}
    if not (order := known["find_order"]):
        return {"answer": f"We have no order {number[0]}."}
    if "read_policy" not in known:
        return {"tool": "read_policy", "arguments": {"item": order["item"]}}
    if not known["read_policy"]["refundable"]:
        return {"answer": f"A {order['item']} cannot be refunded."}
    if "refund" not in known:
        return {"tool": "refund", "arguments": {"order": number[0], "cents": order["cents"]}}
    if "refused" in known["refund"]:
        return {"answer": f"We cannot refund your {order['item']}: {known['refund']['refused']}."}
    return {"answer": f"We have refunded your {order['item']}."}


@app.step(effect="once", retry=Retry(max_attempts=3))
def refund(ctx: Context, order: str, cents: int) -> int:
    REFUNDS.mkdir(exist_ok=True)
    (REFUNDS / ctx.idempotency_key).write_text(f"{order} {cents}")
    return cents


@refund.reconcile
def find_refund(ctx: Context, cents: int) -> int | NotDone:
    return cents if (REFUNDS / ctx.idempotency_key).exists() else NOT_DONE


async def refund_if_approved(ctx: Context, arguments: Message) -> Message:
    try:
        approved = await ctx.approval("Refund this order?", params=arguments, timeout="3d", name="allow_refund")
    except Rejected as rejection:
        return {"refused": rejection.note or "it was not approved"}
    except WaitTimeout:
        return {"refused": "nobody approved it in time"}
    return {"refunded": await ctx.step(refund, **approved.params)}


@app.durable(input=Ticket, budget=Budget(cost=0.25))
async def support(ctx: Context, ticket: str) -> str:
    messages: list[Message] = [{"text": ticket}]
    for _ in range(MOST_TURNS):
        reply = await ctx.step(model, messages=messages)
        if "answer" in reply:
            return str(reply["answer"])
        if reply["tool"] == "refund":
            result = await refund_if_approved(ctx, reply["arguments"])
        else:
            result = await ctx.step(TOOLS[reply["tool"]], **reply["arguments"])
        ctx.progress(reply["tool"], result)
        messages += [reply, {"tool": reply["tool"], "result": result}]
    raise Fail("no_answer", note=f"after {MOST_TURNS} turns")
