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

from ledgerwork import NOT_DONE, App, Budget, Context, Fail, Flow, Node, NotDone, Retry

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
        return {"answer": "Which order is this about?", "refund": None}
    if "find_order" not in known:
        return {"tool": "find_order", "arguments": {"order": number[0]}}
    if not (order := known["find_order"]):
        return {"answer": f"We have no order {number[0]}.", "refund": None}
    if "read_policy" not in known:
        return {"tool": "read_policy", "arguments": {"item": order["item"]}}
    if not known["read_policy"]["refundable"]:
        return {"answer": f"A {order['item']} cannot be refunded.", "refund": None}
    return {
        "answer": f"We have refunded your {order['item']}.",
        "refund": {"order": number[0], "cents": order["cents"]},
    }


@app.step(retry=Retry(max_attempts=3))
def investigate(ctx: Context, ticket: str) -> Message:
    """After a crash this starts from the top, and each `ctx.step` that had finished gives its recorded result."""
    messages: list[Message] = [{"text": ticket}]
    for turn in range(MOST_TURNS):
        reply: Message = ctx.step(f"model {turn}", model, messages=messages)
        if "answer" in reply:
            return reply
        result = ctx.step(f"tool {turn}", TOOLS[reply["tool"]], **reply["arguments"])
        ctx.progress(reply["tool"], result)
        messages += [reply, {"tool": reply["tool"], "result": result}]
    raise Fail("no_answer", note=f"after {MOST_TURNS} turns")


@app.step(effect="once", retry=Retry(max_attempts=3))
def refund(ctx: Context, order: str, cents: int) -> int:
    REFUNDS.mkdir(exist_ok=True)
    (REFUNDS / ctx.idempotency_key).write_text(f"{order} {cents}")
    return cents


@refund.reconcile
def find_refund(ctx: Context, cents: int) -> int | NotDone:
    return cents if (REFUNDS / ctx.idempotency_key).exists() else NOT_DONE


@app.workflow(input=Ticket, budget=Budget(cost=0.25))
def support(flow: Flow) -> dict[str, object]:
    """The agent only proposes. What is refunded is the approval's output: the very values that a person saw."""
    proposal = flow.step(investigate, ticket=flow.input["ticket"])

    def ask_and_refund() -> Node:
        approved = flow.approval("Refund this order?", params=proposal["refund"], timeout="3d").named("allow_refund")
        return flow.step(refund, order=approved["order"], cents=approved["cents"])

    refunded = flow.branch(proposal["refund"], {None: lambda: 0}, otherwise=ask_and_refund)
    return {"answer": proposal["answer"], "refunded": refunded}
