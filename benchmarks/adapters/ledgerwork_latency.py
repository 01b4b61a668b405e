"""Ledgerwork's requests and streams, with its default settings."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from latency import Peer, stamps
from sites import SCHEMA

from ledgerwork import App, Client, Context, Flow, Node
from ledgerwork.migrations.runner import install

app = App()
_until_exit = ExitStack()


@app.durable
async def answer(ctx: Context, requests: int) -> None:
    for _ in range(requests):
        request = await ctx.receive("ask")
        await request.reply(request.payload + 1)


@app.step
def write(ctx: Context, chunks: int) -> None:
    stream = ctx.stream("stamps")
    for stamp in stamps(chunks):
        stream.write(stamp)


@app.workflow
def writing(flow: Flow) -> Node:
    return flow.step(write, chunks=flow.input)


class LedgerworkPeer(Peer):
    @staticmethod
    def install(url: str) -> None:
        with Client(url, schema=SCHEMA) as client:
            install(client._engine.database)

    @staticmethod
    def serve(url: str) -> None:
        _until_exit.enter_context(app.worker(url, schema=SCHEMA))

    def __init__(self, url: str, *, embedded: bool) -> None:
        self._client = Client(url, schema=SCHEMA)

    def answering(self, requests: int) -> Callable[[int], object]:
        run = self._client.start(answer, {"requests": requests})
        while run.status() != "waiting":
            time.sleep(0.01)
        return lambda number: run.request("ask", number)

    def read(self, chunks: int) -> Iterator[Any]:
        return (chunk.value for chunk in self._client.start(writing, chunks).stream("stamps"))


PEER = LedgerworkPeer
