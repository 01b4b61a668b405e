"""A shop whose web app and worker are one process. In the folder that holds this file, run

    export LEDGERWORK_DATABASE_URL=$(ledgerwork db start)
    uvicorn fastapi_shop:api

docs/how-to/fastapi.md has the requests that buy a teapot.
"""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated
from uuid import UUID

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, SecretStr
from sqlalchemy import MetaData, make_url, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from ledgerwork import (
    App,
    AsyncClient,
    Context,
    Fail,
    IdConflict,
    Refused,
    ResultTimeout,
    Retry,
    RunCancelled,
    RunFailed,
)
from ledgerwork.integrations.asgi import create_app

# This folder plays the payment provider: a charge or a refund is a file, named by its idempotency key.
PAYMENTS = Path("payments")


class Base(DeclarativeBase):
    metadata = MetaData(schema="public")


class Product(Base):
    __tablename__ = "products"
    name: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]
    stock: Mapped[int]


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[UUID] = mapped_column(primary_key=True)
    customer: Mapped[str]
    payment: Mapped[str | None]


class Basket(BaseModel):
    product: str = Field(pattern=r"^[a-z-]{1,50}$")
    quantity: int = Field(ge=1, le=100)


class Card(BaseModel):
    token: SecretStr  # the provider's token for a card, and never the card's number


# The workflow


@asynccontextmanager
async def database() -> AsyncIterator[AsyncEngine]:
    url = make_url(os.environ["LEDGERWORK_DATABASE_URL"]).set(drivername="postgresql+psycopg")
    engine = create_async_engine(url, pool_pre_ping=True)
    try:
        await create_tables(engine)
        yield engine
    finally:
        await engine.dispose()


async def create_tables(engine: AsyncEngine) -> None:
    """A real shop has migrations for this."""
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
        await connection.execute(insert(Product).values(name="teapot", cents=1999, stock=10).on_conflict_do_nothing())


app = App(lifespan=database)


@app.transaction(lambda engine: engine)
async def take_stock(session: AsyncSession, basket: Basket) -> int:
    enough = (Product.name == basket.product) & (Product.stock >= basket.quantity)
    take = update(Product).where(enough).values(stock=Product.stock - basket.quantity)
    cents = await session.scalar(take.returning(Product.cents))
    if cents is None:
        raise Fail("sold_out")
    return cents * basket.quantity


@take_stock.compensate
async def put_back(session: AsyncSession, basket: Basket) -> None:
    product = update(Product).where(Product.name == basket.product)
    await session.execute(product.values(stock=Product.stock + basket.quantity))


@app.step(effect="idempotent", retry=Retry(max_attempts=5))
def charge(ctx: Context, card: Card, cents: int) -> str:
    if card.token.get_secret_value() == "declined":
        raise Fail("declined")
    PAYMENTS.mkdir(exist_ok=True)
    (PAYMENTS / ctx.idempotency_key).write_text(f"charge {cents}")
    return ctx.idempotency_key


@charge.compensate(effect="idempotent")
def refund(ctx: Context, receipt: str) -> None:
    (PAYMENTS / ctx.idempotency_key).write_text(f"refund {receipt}")


@app.transaction(lambda engine: engine)
async def mark_paid(session: AsyncSession, order: UUID, payment: str) -> None:
    await session.execute(update(Order).where(Order.id == order).values(payment=payment))


@app.durable(signals={"pay": Card})
async def checkout(ctx: Context, order: UUID, basket: Basket) -> str:
    progress = ctx.stream("progress")
    cents = await ctx.step(take_stock, basket=basket)
    ctx.set_state("cents", cents)
    progress.write("reserved")
    request = await ctx.receive("pay", timeout="15m")
    payment = await ctx.step(charge, card=request.payload, cents=cents)
    await ctx.step(mark_paid, order=order, payment=payment)
    progress.write("paid")
    await request.reply({"payment": payment})
    return payment


# The web app

client = AsyncClient()


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, AsyncEngine]]:
    async with client, app.worker() as worker:
        yield {"engine": worker.deps}


api = FastAPI(lifespan=lifespan)
api.mount("/ledgerwork", create_app(client))


async def current_customer(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    """A guest is known by a long secret of their own. Put your sign-in here."""
    if len(bearer.credentials) < 32:
        raise HTTPException(401, "Send a random secret of at least 32 characters.", {"WWW-Authenticate": "Bearer"})
    return hashlib.sha256(bearer.credentials.encode()).hexdigest()


Customer = Annotated[str, Depends(current_customer)]


async def own_order(request: Request, order: UUID, customer: Customer) -> UUID:
    """The client may act on any run, so it is for the shop to check whose order this is."""
    async with AsyncSession(request.state.engine) as session:
        found = await session.get(Order, order)
    if found is None or found.customer != customer:
        raise HTTPException(404, "You have no such order.")
    return order


OwnOrder = Annotated[UUID, Depends(own_order)]


@api.put("/orders/{order}")
async def place_order(request: Request, order: UUID, basket: Basket, customer: Customer) -> dict[str, int]:
    async with AsyncSession(request.state.engine) as session, session.begin():
        await session.execute(insert(Order).values(id=order, customer=customer).on_conflict_do_nothing())
        if (await session.get_one(Order, order)).customer != customer:
            raise HTTPException(409, "This id belongs to another order.")
        run = await client.start(
            checkout,
            {"order": order, "basket": basket},
            id=str(order),
            labels={"customer": customer},
            subject=customer,
            connection=session,
        )
    return {"cents": await run.state("cents", timeout="10s")}


@api.put("/orders/{order}/payment")
async def pay(order: OwnOrder, card: Card) -> dict[str, str]:
    return await client.run(str(order)).request("pay", card, key="payment", timeout="10s")


@api.get("/orders")
async def list_orders(customer: Customer) -> list[dict[str, str]]:
    runs = await client.runs(labels={"customer": customer}, limit=50)
    return [{"id": run.id, "status": run.status} for run in runs]


@api.get("/orders/{order}/progress")
async def progress_link(order: OwnOrder) -> dict[str, str]:
    token = await client.run(str(order)).token("15m")
    return {"url": f"/ledgerwork/api/v1/runs/{order}/streams/progress?token={token}"}


@api.exception_handler(ResultTimeout)
async def not_yet(request: Request, error: ResultTimeout) -> JSONResponse:
    return JSONResponse({"detail": "The order is under way. Send the same request again."}, 202)


@api.exception_handler(RunFailed)
@api.exception_handler(RunCancelled)
@api.exception_handler(Refused)
@api.exception_handler(IdConflict)
async def refused(request: Request, error: Exception) -> JSONResponse:
    """An error's own message is written for operators, so customers do not get it."""
    reasons = {"take_stock": "There is not enough in stock.", "charge": "The payment did not go through."}
    reason = reasons.get(error.node) if isinstance(error, RunFailed) else None
    return JSONResponse({"detail": reason or "The order has ended, or was sent before with other details."}, 409)
