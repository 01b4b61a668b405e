"""Takes stock in a transaction. With HOLD set, a worker stands still where a run's id says, around that commit."""

import os
from contextvars import ContextVar

from sqlalchemy import event
from sqlalchemy.orm import Session

from ledgerwork import App, Context, Fail
from support.stage import Stage
from support.stock import GIVE_BACK, engine_for

app, stage = App(), Stage()
engine = engine_for(os.environ["DEPOT_URL"], os.environ["DEPOT_SCHEMA"], pool_size=10)
run_id = ContextVar("run_id", default="")


def stand(point):
    if os.environ.get("HOLD") and run_id.get().endswith(point):
        stage.note(f"stands {run_id.get()}")
        stage.wait_for("on")


event.listen(engine, "commit", lambda _: stand("before-commit"))
event.listen(Session, "after_commit", lambda _: stand("after-commit"))


def move(ctx, session, role, units):
    run_id.set(ctx.run_id if ctx.run_id.startswith(role) else "")
    stand("before-write")
    session.connection().exec_driver_sql("INSERT INTO moves VALUES (%s, %s)", (ctx.run_id, units))
    stand("after-write")


@app.transaction(engine)
def take(ctx: Context, session):
    move(ctx, session, "take", -1)
    if ctx.run_id == "take-before-commit":  # the others would wait for its lock on this row
        session.execute(GIVE_BACK, {"units": -1})
    ctx.emit("taken", ctx.run_id)
    return {"name": "Mireille", "worker": os.getpid()}


@take.compensate
def give_back(ctx: Context, session):
    move(ctx, session, "undo", 1)


@app.subscriber("taken")
def hear(payload):
    stage.note(f"heard {payload}")


@app.durable
def order(ctx: Context):
    taken = ctx.step(take)
    if ctx.run_id.startswith("undo"):
        raise Fail("declined")
    return taken
