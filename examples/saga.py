"""A trip that is booked whole or not at all. In the folder that holds this file, run

    ledgerwork dev saga:app

and in another terminal, in the same folder:

    ledgerwork start trip '{"city": "Oslo", "cents": 90000}' --id trip-1 --wait
    ledgerwork start trip '{"city": "Atlantis", "cents": 90000}' --id trip-2 --wait

No tickets can be issued for Atlantis, so that trip is undone. `providers.log` shows what was done, in order.
"""

from pathlib import Path

from ledgerwork import NOT_DONE, App, Context, Fail, NotDone, Retry

app = App()

# This file plays the airline, the hotels and the bank. Each line is an idempotency key and what was done under it.
PROVIDERS = Path("providers.log")


def is_done(key: str) -> bool:
    return PROVIDERS.exists() and key in PROVIDERS.read_text()


def perform(key: str, action: str) -> str:
    if not is_done(key):
        with PROVIDERS.open("a") as log:
            print(key, action, file=log)
    return key


@app.step(effect="idempotent", retry=Retry(max_attempts=3))
def book_flight(ctx: Context, city: str) -> str:
    return perform(ctx.idempotency_key, f"book a flight to {city}")


@book_flight.compensate
def cancel_flight(ctx: Context, city: str) -> None:
    perform(ctx.idempotency_key, f"cancel the flight to {city}")


@app.step(effect="idempotent", retry=Retry(max_attempts=3))
def book_room(ctx: Context, city: str, hotel: str) -> str:
    if (city, hotel) == ("Oslo", "Grand"):
        raise Fail("full")
    return perform(ctx.idempotency_key, f"book a room at the {hotel}")


@book_room.compensate
def cancel_room(ctx: Context, hotel: str) -> None:
    perform(ctx.idempotency_key, f"cancel the room at the {hotel}")


@app.step(effect="once", retry=Retry(max_attempts=3))
def charge(ctx: Context, cents: int) -> str:
    return perform(ctx.idempotency_key, f"charge {cents}")


@charge.reconcile
def find_charge(ctx: Context) -> str | NotDone:
    return ctx.idempotency_key if is_done(ctx.idempotency_key) else NOT_DONE


@charge.compensate(effect="idempotent")
def refund(ctx: Context, cents: int) -> None:
    perform(ctx.idempotency_key, f"refund {cents}")


@app.step(effect="idempotent", retry=Retry(max_attempts=3))
def issue_tickets(ctx: Context, city: str) -> str:
    if city == "Atlantis":
        raise Fail("no_such_airport")
    return perform(ctx.idempotency_key, "issue the tickets")


@app.durable
async def trip(ctx: Context, city: str, cents: int) -> str:
    await ctx.step(book_flight, city=city)
    try:
        await ctx.step(book_room, city=city, hotel="Grand")
    except Fail:
        await ctx.step(book_room, city=city, hotel="Station")
    await ctx.step(charge, cents=cents)
    return await ctx.step(issue_tickets, city=city)
