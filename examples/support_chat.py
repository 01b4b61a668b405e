"""A support chat whose agent streams its words, lasts across restarts, and asks a person before a refund.

It needs the extras `server` and `pydantic-ai`. In the folder that holds this file and support_chat.html, run

    export LEDGERWORK_DATABASE_URL=$(ledgerwork db start)
    uvicorn support_chat:api

The model is scripted. To use a real one, name it in SUPPORT_MODEL. See docs/how-to/support-chat.md.
"""

import asyncio
import hashlib
import json
import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

from fastapi import Cookie, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel, Field
from pydantic_ai import Agent, AgentRunError, ModelMessage, RunContext, ToolReturnPart, capture_run_messages
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel

from ledgerwork import NOT_DONE, App, AsyncClient, Budget, Context, Fail, IdConflict, Limit, Refused, WaitTimeout
from ledgerwork.integrations.asgi import create_app
from ledgerwork.integrations.pydantic_ai import LedgerworkDurability, repeatable, step_tool

# This folder plays the payment provider. It pays each time that it is asked, and takes a while to answer.
REFUNDS, PROVIDER_SECONDS = Path("refunds"), 2
PRICES = {"A-1": 1999, "A-2": 4500}  # every guest has placed these orders

app = App()


def refunds_of(customer: str) -> list[dict[str, Any]]:
    paid = (json.loads(path.read_text()) for path in REFUNDS.glob("*.json"))
    return [each for each in paid if each["customer"] == customer]


def refundable(customer: str, order: str) -> int:
    return PRICES.get(order, 0) - sum(each["cents"] for each in refunds_of(customer) if each["order"] == order)


# The agent


@app.step(effect="once", limit=Limit(1, per="customer"))
async def refund(ctx: Context, customer: str, order: str, cents: Annotated[int, Field(gt=0)]) -> str:
    """Pay some or all of an order's price back to the customer."""
    if cents > refundable(customer, order):
        raise Fail("too_much", "That is more than is left to refund.")
    REFUNDS.mkdir(exist_ok=True)
    payment = {"key": ctx.idempotency_key, "customer": customer, "order": order, "cents": cents}
    (REFUNDS / f"{secrets.token_hex(8)}.json").write_text(json.dumps(payment))
    await asyncio.sleep(PROVIDER_SECONDS)
    return f"Refunded {cents} cents."


@refund.reconcile(settle="1s")
def find_refund(ctx: Context, customer: str, cents: int) -> Any:
    is_paid = any(each["key"] == ctx.idempotency_key for each in refunds_of(customer))
    return f"Refunded {cents} cents." if is_paid else NOT_DONE


@repeatable
def left_to_refund(run: RunContext[str], order: str) -> int:
    """How many cents of an order have not been refunded."""
    return refundable(run.deps, order)


async def scripted(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
    """Plays a model: it looks an order up, asks for the refund, and tells the customer how that went."""
    last, call = messages[-1].parts[-1], None
    if not isinstance(last, ToolReturnPart):
        named = re.search(r"A-\d+", str(last.content).upper())
        text = "Let me look that up." if named else "I can refund an order. Which one is it? Yours are A-1 and A-2."
        call = named and ("left_to_refund", {"order": named[0]})
    elif last.tool_name == "refund":
        text = f"Here is what happened. {last.content}"
    elif last.content:
        text = "I am asking a colleague to approve the refund."
        call = "refund", messages[-2].parts[-1].args_as_dict() | {"cents": last.content}
    else:
        text = "There is nothing to refund for that order."
    for word in re.findall(r"\S+\s*", text):
        await asyncio.sleep(0.05)
        yield word
    if call:
        yield {1: DeltaToolCall(call[0], json.dumps(call[1]))}


agent = Agent(
    os.environ.get("SUPPORT_MODEL") or FunctionModel(stream_function=scripted, model_name="scripted"),
    name="support",
    deps_type=str,
    instructions="You help a shop's customers. Say so before you ask for a refund, since a colleague must approve it.",
    tools=[left_to_refund, step_tool(refund, requires_approval=True, inputs={"customer": lambda deps: deps})],
    capabilities=[LedgerworkDurability(stream="chat", role="support", prices={"scripted": (3, 15)})],
)


@app.durable(signals={"message": str}, budget=Budget(cost=1))
async def chat(ctx: Context, customer: str) -> None:
    page, history = ctx.stream("chat"), []
    while True:
        try:
            text = await ctx.wait_for("message", timeout="12h")
        except WaitTimeout:
            return
        page.write({"you": text})
        with capture_run_messages() as messages:
            try:
                await agent.run(text, deps=customer, message_history=history)
            except AgentRunError:
                page.write({"notice": "The assistant could not finish its answer. Please write again."})
        history = messages


# The web app

client = AsyncClient(identity="support-site")


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with client, app.worker(lease="3s"):
        yield


api = FastAPI(lifespan=lifespan)
api.mount("/ledgerwork", create_app(client))


class Message(BaseModel):
    id: UUID  # chosen by the page, so that a message which is sent twice counts once
    text: str = Field(min_length=1, max_length=2000)


def current_guest(guest: Annotated[str, Cookie()] = "") -> str:
    """A guest is known by a long secret in a cookie. Put your sign-in here."""
    if len(guest) < 32:
        raise HTTPException(401, "Open the chat's page first.")
    return hashlib.sha256(guest.encode()).hexdigest()[:32]


Guest = Annotated[str, Depends(current_guest)]


@api.get("/")
async def page(guest: Annotated[str, Cookie()] = "") -> FileResponse:
    response = FileResponse(Path(__file__).with_suffix(".html"), headers={"Cache-Control": "no-store"})
    response.set_cookie("guest", guest if len(guest) >= 32 else secrets.token_hex(16), httponly=True, samesite="strict")
    return response


@api.put("/chats/{chat_id}")
async def open_chat(chat_id: UUID, guest: Guest) -> dict[str, str]:
    run = await client.start(chat, {"customer": guest}, id=f"{guest}-{chat_id}", subject=guest)
    return {"stream": f"/ledgerwork/api/v1/runs/{run.id}/streams/chat?token={await run.token()}"}


@api.post("/chats/{chat_id}/messages", status_code=204)
async def say(chat_id: UUID, message: Message, guest: Guest) -> None:
    await client.signal_with_start(
        chat,
        {"customer": guest},
        id=f"{guest}-{chat_id}",
        subject=guest,
        signal="message",
        payload=message.text,
        key=str(message.id),
    )


@api.exception_handler(Refused)
@api.exception_handler(IdConflict)
async def refused(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "The chat has ended, or this message was sent before with another text."}, 409)
