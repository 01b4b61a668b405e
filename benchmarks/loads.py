"""Report how Ledgerwork does under other loads than five no-op steps. None of these has a target."""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import harness
import reporting
from adapters.ledgerwork import LedgerworkAdapter, app, chain
from distance import further
from reporting import positive

from ledgerwork import AsyncClient, Flow, Node, Run, Workflow

_BATCH = 100
_TICK_SECONDS = 0.01
_PACED_SECONDS = 5


@app.step
async def add_async(item: int) -> int:
    return item + 1


@app.step
def add_slowly(item: int) -> int:
    time.sleep(0.05)
    return item + 1


@app.step(effect="once")
def add_once(item: int) -> int:
    return item + 1


@app.step
def add_to_large(item: Any) -> dict[str, Any]:
    count = item["count"] if isinstance(item, dict) else item
    return {"count": count + 1, "text": os.urandom(50 * 1024).hex()}  # random, so that compression hides nothing


def chain_of(step: Any) -> Workflow:
    def build(flow: Flow) -> Node:
        node = flow.step(step, item=flow.input)
        for _ in range(harness.STEPS - 1):
            node = flow.step(step, item=node)
        return node

    return app.workflow(build, name=step.name)


class Async(LedgerworkAdapter):
    workflow: ClassVar[Workflow] = chain_of(add_async)


class Slow(LedgerworkAdapter):
    workflow: ClassVar[Workflow] = chain_of(add_slowly)


class Once(LedgerworkAdapter):
    workflow: ClassVar[Workflow] = chain_of(add_once)


class Large(LedgerworkAdapter):
    workflow: ClassVar[Workflow] = chain_of(add_to_large)

    def result(self, handle: Run) -> object:
        return handle.result()["count"]


def rate(server: str, adapter: type[harness.Adapter], runs: int, workers: int = 1, **tuning: int) -> dict[str, float]:
    with harness.trial(server, adapter, {**adapter.busy, **tuning}, workers) as trial:
        return trial.throughput(runs, _BATCH)


def far_away(server: str, runs: int) -> dict[str, float]:
    with further(server, 0.001) as url, harness.trial(url, LedgerworkAdapter, LedgerworkAdapter.busy) as trial:
        return trial.throughput(runs, _BATCH) | trial.latency(30)


async def paced(url: str, runs_a_second: float) -> Sequence[float]:
    """Each run's seconds from when it was due to start, so that a start which is held up counts too."""
    count, seconds = max(round(runs_a_second * _TICK_SECONDS), 1), []

    async def one(run: Any, value: int, due: float) -> None:
        if await run.result() != value + harness.STEPS:
            sys.exit("A run gave a wrong result.")
        seconds.append(time.perf_counter() - due)

    async def tick(due: float) -> None:
        runs = await client.start_many(chain, range(count))
        await asyncio.gather(*(one(run, value, due) for value, run in enumerate(runs)))

    async with AsyncClient(url, schema="ledgerwork") as client, asyncio.TaskGroup() as group:
        began = time.perf_counter()
        for number in range(round(_PACED_SECONDS / _TICK_SECONDS)):
            due = began + number * count / runs_a_second
            await asyncio.sleep(due - time.perf_counter())
            group.create_task(tick(due))
    return seconds


def half_load(server: str, runs: int) -> dict[str, float]:
    with harness.trial(server, LedgerworkAdapter, LedgerworkAdapter.busy) as trial:
        half = trial.throughput(runs, _BATCH)["steps_per_s"] / 2
        cuts = statistics.quantiles(asyncio.run(paced(trial.url, half / harness.STEPS)), n=100)
    return {"steps_per_s": half, "p50_ms": cuts[49] * 1000, "p99_ms": cuts[98] * 1000}


LOADS: dict[str, Callable[[str, int], dict[str, float]]] = {
    "no-op steps": lambda server, runs: rate(server, LedgerworkAdapter, runs),
    "the default of 100 slots": lambda server, runs: rate(server, LedgerworkAdapter, runs, concurrency=100),
    "async steps": lambda server, runs: rate(server, Async, runs),
    "steps that wait 50 ms": lambda server, runs: rate(server, Slow, runs),
    '"once" effects': lambda server, runs: rate(server, Once, runs),
    "payloads of 100 KiB": lambda server, runs: rate(server, Large, max(runs // 20, 1)),
    "four workers": lambda server, runs: rate(server, LedgerworkAdapter, runs, workers=4),
    "1 ms more a round trip": far_away,
    "half load": half_load,
}
_LATENCIES = {"idle_p50_ms": "a lone run", "p50_ms": "p50", "p99_ms": "p99"}


def row(name: str, figures: dict[str, float]) -> list[str]:
    cpu = [figures.get(f"{who}_cpu_us_per_step") for who in ("worker", "postgres")]
    latency = ", ".join(f"{words} {figures[key]:.1f} ms" for key, words in _LATENCIES.items() if key in figures)
    return [name, f"{figures['steps_per_s']:,.0f}", *("" if us is None else f"{us:,.0f}" for us in cpu), latency]


def main() -> None:
    parser = reporting.parser(__doc__, timeout=120)
    parser.add_argument("--runs", type=positive, default=2000, help="runs in a round")
    parser.add_argument("--rounds", type=positive, default=3, help="each figure is the median of this many")
    options = parser.parse_args()
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in LOADS}
    with harness.server() as server:
        for number in range(options.rounds):
            print(f"Round {number + 1}", file=sys.stderr)
            for name, measure in LOADS.items():
                with harness.deadline(options.timeout, name):
                    rounds[name].append(measure(server, options.runs))
    medians = {name: harness.medians(found) for name, found in rounds.items()}
    rows = [
        ["", "steps/s", "worker us/step", "Postgres us/step", "start to result"],
        *map(row, medians, medians.values()),
    ]
    reporting.conclude([], as_json=options.json, text=reporting.table(rows), medians=medians)


if __name__ == "__main__":
    main()
