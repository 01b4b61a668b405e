"""Order a report from a slow service, and poll until it is ready. In the folder that holds this file, run

    ledgerwork dev polling:app

and in another terminal, in the same folder:

    ledgerwork start export '{"report": "sales"}' --id export-1
    ledgerwork show export-1
    echo "teapot,1999" > exports/sales.csv
"""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ledgerwork import App, Context, Fail, Retry

app = App()

# This folder plays the service: a job is the file NAME.job, and is done once someone has written NAME.csv.
EXPORTS = Path("exports")
PATIENCE, FIRST_PAUSE, LONGEST_PAUSE = timedelta(hours=1), timedelta(seconds=1), timedelta(minutes=5)


@app.step(effect="idempotent", retry=Retry(max_attempts=3))
def submit(ctx: Context, report: str) -> str:
    EXPORTS.mkdir(exist_ok=True)
    (EXPORTS / f"{report}.job").write_text(ctx.idempotency_key)
    return report


@submit.compensate
def withdraw(receipt: str) -> None:
    (EXPORTS / f"{receipt}.job").unlink(missing_ok=True)


@app.step(retry=Retry(max_attempts=5, backoff="10s"), timeout="10s")
def fetch(job: str) -> str | None:
    """The report, or None while it is not ready. An exception means that the service could not be asked."""
    done = EXPORTS / f"{job}.csv"
    return done.read_text() if done.exists() else None


@app.durable
async def export(ctx: Context, report: Annotated[str, Field(pattern=r"^\w+$", examples=["sales"])]) -> str:
    job = await ctx.step(submit, report=report)
    deadline, pause = ctx.now() + PATIENCE, FIRST_PAUSE
    while (rows := await ctx.step(fetch, job=job)) is None:
        if ctx.now() >= deadline:
            raise Fail("not_ready", note=f"at {deadline:%H:%M} UTC")
        await ctx.sleep(min(ctx.now() + pause, deadline))
        pause = min(pause * 2, LONGEST_PAUSE)
    return rows
