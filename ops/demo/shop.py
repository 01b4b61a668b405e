"""The app that the demo's workers run. It is ordinary code, and knows nothing of the faults."""

import os
from typing import Any
from xmlrpc.client import ServerProxy

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.flow import Flow
from ledgerwork.api.authoring.nodes import Node
from ledgerwork.api.authoring.options import Retry
from ledgerwork.api.context import NOT_DONE, Context, Fail, NotDone

PROVIDER_VARIABLE = "LEDGERWORK_DEMO_PROVIDER"
COUNTRIES_SERVED = ("NL", "JP")
AGENT = "agent"

app = App()


def _provider() -> Any:
    return ServerProxy(os.environ[PROVIDER_VARIABLE], allow_none=True)


@app.step(effect="once", retry=Retry(max_attempts=3))
def charge(ctx: Context, cents: int) -> dict[str, Any]:
    return {"id": _provider().charge(ctx.run_id, cents, ctx.idempotency_key), "cents": cents}


@charge.reconcile(settle="400ms", max_asks=2)
def find_charge(ctx: Context, cents: int) -> dict[str, Any] | NotDone:
    found = _provider().find(ctx.run_id, ctx.idempotency_key)
    return {"id": found, "cents": cents} if found else NOT_DONE


@charge.compensate(effect="idempotent")
def refund(ctx: Context, receipt: dict[str, Any]) -> None:
    _provider().refund(ctx.run_id, receipt["id"], ctx.idempotency_key)


@app.step
def ship(charge_id: str, country: str) -> str:
    if country not in COUNTRIES_SERVED:
        raise Fail(f"no carrier serves {country}")
    return f"parcel for {charge_id}"


@app.workflow
def order(flow: Flow) -> Node:
    paid = flow.step(charge, cents=flow.input["cents"])
    return flow.step(ship, charge_id=paid["id"], country=flow.input["country"])


@app.step(effect="once")
def transfer(ctx: Context, to: str, cents: int) -> dict[str, Any]:
    return {"id": _provider().transfer(ctx.run_id, cents, ctx.idempotency_key), "to": to, "cents": cents}


@app.workflow
def payout(flow: Flow) -> Node:
    approved = flow.approval("Pay this supplier?", flow.input, role="finance")
    return flow.step(transfer, to=approved["to"], cents=approved["cents"])


@app.step
def draft(title: str) -> str:
    return f"{title}: done."


@app.workflow
def write(flow: Flow) -> Node:
    return flow.step(draft, title=flow.input["task"]["title"])


app.dispatch("writer", write, identity=AGENT)
