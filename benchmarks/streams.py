"""Check how much 100 streams of 50 chunks a second slow the other runs of their worker.

The other runs are those of `compare`. They are timed on a fresh database under each of four loads, which take turns.
"""

import asyncio
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from multiprocessing.connection import Connection
from typing import Any

import harness
import reporting
from adapters.ledgerwork import LedgerworkAdapter, app
from reporting import Check, positive
from sites import SCHEMA

from ledgerwork import AsyncClient, Client, Context, Flow, Node

_STREAMS, _CHUNKS_A_SECOND = 100, 50
_BATCH = 100
_MOST_SLOWER = 0.2
# If fewer of the chunks than this are stored while the clock runs, the other runs did not meet the whole load.
_LEAST_STORED = 0.9
_IDLE, _SILENT, _WRITTEN, _READ = _LOADS = ("no streams", "steps that only sleep", "streams", "streams with readers")
_STORED = f"SELECT coalesce(sum(position), 0) FROM {SCHEMA}.chunk_heads"

_hushed = threading.Event()


def token(number: int) -> str:
    return f"token {number}"


@app.step
async def talk(ctx: Context, place: int, silent: bool) -> int:
    """It keeps to its timetable, so it makes up for any chunks that a busy worker delays."""
    stream, count = ctx.stream("tokens"), 0
    began = time.monotonic() + place / _STREAMS / _CHUNKS_A_SECOND
    while not _hushed.is_set():
        await asyncio.sleep(began + count / _CHUNKS_A_SECOND - time.monotonic())
        if not silent:
            stream.write(token(count))
        count += 1
    return 0 if silent else count


@app.workflow
def talking(flow: Flow) -> Node:
    return flow.step(talk, place=flow.input["place"], silent=flow.input["silent"])


@app.step
def hush() -> None:
    _hushed.set()


@app.workflow
def hushing(flow: Flow) -> Node:
    return flow.step(hush)


class Others(LedgerworkAdapter):
    unfinished = f"{LedgerworkAdapter.unfinished} AND workflow = 'chain'"

    @staticmethod
    def serve(url: str, **tuning: Any) -> None:
        """Defined here, so that the worker's process imports the steps above."""
        LedgerworkAdapter.serve(url, **tuning)


def read_all(url: str, run_ids: list[str], pipe: Connection) -> None:
    """Say when every stream has a reader. At their end, say how many chunks each had, or None if one was wrong."""

    async def read(client: AsyncClient, run_id: str, begun: asyncio.Barrier) -> int | None:
        count = 0
        async for chunk in client.run(run_id).stream("tokens"):
            if chunk.value != token(count):
                return None
            if not count and await begun.wait() == 0:
                pipe.send(None)
            count += 1
        return count

    async def main() -> list[int | None]:
        begun = asyncio.Barrier(len(run_ids))
        async with AsyncClient(url, schema=SCHEMA) as client:
            return await asyncio.gather(*(read(client, run_id, begun) for run_id in run_ids))

    pipe.send(asyncio.run(main()))


@contextmanager
def streams(url: str, load: str) -> Iterator[None]:
    """Keep up the load. Afterwards, check that every chunk arrived once and in order."""
    if load == _IDLE:
        yield
        return
    with Client(url, schema=SCHEMA) as client, ExitStack() as stack:
        runs = client.start_many(talking, [{"place": place, "silent": load == _SILENT} for place in range(_STREAMS)])
        readers = harness.process(read_all, url, [run.id for run in runs])
        if load == _READ:
            (pipe := stack.enter_context(readers)).recv()
        time.sleep(1)  # for the steps to begin, and the readers to catch up
        yield
        client.start(hushing)
        written = [run.result() for run in runs]
        if load == _WRITTEN:
            (pipe := stack.enter_context(readers)).recv()
        if load != _SILENT and pipe.recv() != written:
            sys.exit("A stream did not have each of its chunks once, and in order.")


def measure(server: str, load: str, runs: int) -> dict[str, float]:
    with harness.trial(server, Others, Others.busy) as trial, streams(trial.url, load):
        return trial.throughput(runs, _BATCH, counts={"chunks": _STORED})


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--rounds", type=positive, default=9, help="each figure is the median of this many")
    parser.add_argument("--runs", type=positive, default=5000, help="other runs in a round")
    options = parser.parse_args()
    rounds: dict[str, list[dict[str, float]]] = {load: [] for load in _LOADS}
    with harness.server() as server:
        for _, load in product(range(options.rounds), _LOADS):
            with harness.deadline(options.timeout, load):
                rounds[load].append(one := measure(server, load, options.runs))
            one["chunks_per_s"] = one["chunks_per_step"] * one["steps_per_s"]
            print(f"{load}: {one['steps_per_s']:,.0f} steps/s", file=sys.stderr)
    found = {load: harness.medians(each) for load, each in rounds.items()}

    def slower(load: str, baseline: str) -> float:
        return 1 - found[load]["steps_per_s"] / found[baseline]["steps_per_s"]

    checks, least = [], _LEAST_STORED * _STREAMS * _CHUNKS_A_SECOND
    for load in (_WRITTEN, _READ):
        loss, stored = slower(load, _IDLE), found[load]["chunks_per_s"]
        checks += [
            Check(f"other runs are slowed by {load}", f"{loss:.0%}", f"under {_MOST_SLOWER:.0%}", loss < _MOST_SLOWER),
            Check("chunks a second stored meanwhile", f"{stored:,.0f}", f"at least {least:,.0f}", stored >= least),
        ]
    rows = [("", "steps/s", "slower than with no streams", "than with sleeping", "worker µs/step", "Postgres µs/step")]
    for load, figures in found.items():
        losses = (f"{slower(load, baseline):.0%}" for baseline in (_IDLE, _SILENT))
        cpu = (f"{figures[f'{part}_cpu_us_per_step']:,.0f}" for part in ("worker", "postgres"))
        rows.append((load, f"{figures['steps_per_s']:,.0f}", *losses, *cpu))
    reporting.conclude(checks, as_json=options.json, text=reporting.table(rows), loads=found)


if __name__ == "__main__":
    main()
