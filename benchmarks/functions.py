"""Check durable functions: their steps a second beside Absurd's and DBOS's, and the cost of a long one and a chat."""

import os
import statistics
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from itertools import product
from typing import Any, ClassVar

import harness
import reporting
from adapters.ledgerwork import LedgerworkAdapter, add_one, app
from reporting import Check, positive
from sites import installation

from ledgerwork import Context, Run, SyncContext, Workflow

_BATCH = 100
_PEERS = ("absurd", "dbos")
_WORKERS = (1, 2)
_TURNS, _TURN_BYTES = 100, 2048
_MOST_CHAT_BYTES = 2_000_000
_SIZE = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"  # with indexes, TOAST and dead rows


@app.durable
async def count(ctx: Context, item: int, steps: int) -> int:
    for _ in range(steps):
        item = await ctx.step(add_one, item=item)
    return item


@app.durable
def count_sync(ctx: SyncContext, item: int, steps: int) -> int:
    for _ in range(steps):
        item = ctx.step(add_one, item=item)
    return item


def add_plainly(item: int) -> int:
    return item + 1


@app.durable
async def count_plainly(ctx: Context, item: int, steps: int) -> int:
    for _ in range(steps):
        item = await ctx.step(add_plainly, item=item)
    return item


@app.durable
def count_sync_plainly(ctx: SyncContext, item: int, steps: int) -> int:
    for _ in range(steps):
        item = ctx.step(add_plainly, item=item)
    return item


def noise(size: int) -> str:
    return os.urandom(size // 2).hex()  # random, so that compression hides nothing


@app.step
def reply(history: list[str]) -> str:
    return noise(_TURN_BYTES // 2)


@app.durable
async def chat(ctx: Context) -> int:
    history: list[str] = []
    for _ in range(_TURNS):
        history.append(await ctx.wait_for("said", type=str))
        history.append(await ctx.step(reply, history=history))
    return len(history)


class Async(LedgerworkAdapter):
    workflow: ClassVar[Workflow] = count
    unfinished = "SELECT FROM ledgerwork.runs WHERE status IN ('queued', 'running', 'waiting')"

    def start_many(self, values: Sequence[int]) -> list[Run[Any]]:
        return self._client.start_many(self.workflow, [{"item": value, "steps": harness.STEPS} for value in values])


class Sync(Async):
    workflow = count_sync
    busy: ClassVar[harness.Tuning] = {"concurrency": 250}  # each slot takes a thread


class Plain(Async):
    workflow = count_plainly


class SyncPlain(Sync):
    workflow = count_sync_plainly


OURS = {"async, plain calls": Plain, "async, app steps": Async, "sync, plain calls": SyncPlain, "sync, app steps": Sync}


def rates(server: str, runs: int, rounds: int, peers: Sequence[str]) -> tuple[list[Check], str]:
    """Each engine counts at its best number of workers, since one Python process can use only one core."""
    adapters: dict[str, type[harness.Adapter]] = {**OURS}
    adapters |= {peer: import_module(f"adapters.{peer}").ADAPTER for peer in peers}
    found: dict[tuple[str, int], list[float]] = {setup: [] for setup in product(adapters, _WORKERS)}
    for _, (name, workers) in product(range(rounds), found):
        with harness.trial(server, adapters[name], adapters[name].busy, workers) as trial:
            found[name, workers].append(rate := trial.throughput(runs, _BATCH)["steps_per_s"])
        print(f"{name}, {workers} of its workers: {rate:,.0f} steps/s", file=sys.stderr)
    medians = {name: [statistics.median(found[name, workers]) for workers in _WORKERS] for name in adapters}
    theirs, peer = max((max(medians[peer]), peer) for peer in peers)
    checks = []
    for name in OURS:
        ours = max(medians[name])
        measured = f"{ours:,.0f} / {theirs:,.0f} = {ours / theirs:.2f}x"
        checks.append(Check(f"steps a second: {name} / {peer}", measured, "at least 3x", ours >= 3 * theirs))
    rows = [(name, *(f"{rate:,.0f}" for rate in medians[name])) for name in adapters]
    return checks, reporting.table([("steps a second, by workers", *map(str, _WORKERS)), *rows])


def lengths(server: str, steps: int, rounds: int) -> list[Check]:
    def seconds(size: int) -> float:
        with installation(server, __file__) as site, site.worker(count, {"item": 0, "steps": 1}, 1):
            began = time.perf_counter()
            site.finish(count, {"item": 0, "steps": size}, size)
            return time.perf_counter() - began

    found = [[seconds(size) for size in (steps // 10, steps)] for _ in range(rounds)]
    short, long = map(statistics.median, zip(*found, strict=True))
    times = f"{long:.1f} s / {short:.1f} s = {long / short:.1f}x"
    return [Check(f"time of a function, {steps:,} / {steps // 10:,} steps", times, "at most 12x", long <= 12 * short)]


def chats(server: str) -> list[Check]:
    """A turn is a message and a reply of the same size. The function waits for each message."""
    with installation(server, __file__) as site, site.worker(count, {"item": 0, "steps": 1}, 1):
        before = harness.scalar(site.url, _SIZE)
        run = site.client.start(chat, {})
        for _ in range(_TURNS):
            while run.status() != "waiting":
                time.sleep(0.005)
            run.signal("said", noise(_TURN_BYTES // 2))
        if run.result("1m") != 2 * _TURNS:
            sys.exit("The chat gave a wrong result.")
        stored = int(harness.scalar(site.url, _SIZE) - before)
    what = f"bytes of a chat, {_TURNS} turns of 2 KB"
    return [Check(what, f"{stored:,}", f"under {_MOST_CHAT_BYTES:,}", stored < _MOST_CHAT_BYTES)]


def main() -> None:
    parser = reporting.parser(__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=("rates", "lengths", "chats"), default=("rates", "lengths", "chats"), help="which")
    add("--peers", nargs="+", choices=_PEERS, default=_PEERS, help="which to compare with")
    add("--rounds", type=positive, default=3, help="each figure is the median of this many")
    add("--runs", type=positive, default=3000, help="runs in a round of throughput")
    add("--steps", type=positive, default=10_000, help="steps of the long function; the short one has a tenth")
    options = parser.parse_args()
    checks: list[Check] = []
    table = ""
    with harness.server() as server:
        for name in options.only:
            print(f"Measuring {name}", file=sys.stderr)
            with harness.deadline(options.timeout, name):
                if name == "rates":
                    found, table = rates(server, options.runs, options.rounds, options.peers)
                else:
                    found = lengths(server, options.steps, options.rounds) if name == "lengths" else chats(server)
            checks += found
    reporting.conclude(checks, as_json=options.json, text=table)


if __name__ == "__main__":
    main()
