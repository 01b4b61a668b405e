"""The app of the tests of logs and traces, which need real processes."""

import asyncio
import logging
import os
import signal

from opentelemetry import trace

from ledgerwork import App, Context, Retry

app, log = App(), logging.getLogger("shop")


@app.step(retry=Retry(2, 0))
def flaky(ctx: Context, item: int) -> int:
    log.info("line one\nline two \x1b[31m", extra={"item": item, "score": float("nan"), "level": "mine"})
    if ctx.attempt == 1:
        raise ValueError("the card of Wilhelmina")
    return item


@app.step
async def fetch() -> None:
    with trace.get_tracer("shop").start_as_current_span("own span"):
        await asyncio.to_thread(log.warning, "from a thread")


@app.step
def crash(ctx: Context) -> None:
    if ctx.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)


@app.workflow
def child(flow):
    return flow.step(fetch)


@app.workflow
def parent(flow):
    return flow.call(child).after(flow.map(flaky, over=[7]))


@app.workflow
def crashing(flow):
    return flow.step(crash)
