"""Time a request and its reply, and a chunk's way to its reader, beside DBOS.

Each engine is measured with its worker and its client in two processes, and with both in one.
"""

import math
import statistics
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from itertools import product
from multiprocessing.connection import Connection
from typing import Any

import harness
import reporting
from reporting import Check, positive

_ENGINES = {
    "ledgerwork": ("ledgerwork", {}),
    "dbos": ("dbos", {}),
    "dbos, polling": ("dbos", {"polling_interval_sec": 0.001}),  # its reader of streams polls as well as listens
}
_ARRANGEMENTS = ("two processes", "one process")
_REQUESTS_A_RUN = 10
_WARMUP_CHUNKS = 10
_FIGURES = {"request": "a request and its reply", "chunk": "a chunk's way to its reader"}


class Peer(ABC):
    """One engine, with a function that answers requests and a step that writes a stream. An instance is its client."""

    @staticmethod
    @abstractmethod
    def install(url: str) -> None: ...

    @staticmethod
    @abstractmethod
    def serve(url: str) -> None:
        """Start the engine's worker in this process, and return."""

    @abstractmethod
    def __init__(self, url: str, *, embedded: bool, **tuning: Any) -> None: ...

    @abstractmethod
    def answering(self, requests: int) -> Callable[[int], object]:
        """Start a run that adds one to so many numbers. Once it waits for the first, give a function that asks it."""

    @abstractmethod
    def read(self, chunks: int) -> Iterator[Any]:
        """Start a run whose step writes what `stamps` yields, and follow its stream."""


def go_idle(number: int) -> None:
    time.sleep(0.015 + number * 0.00618 % 0.01)  # 20 ms on average, and out of phase with any poll


def stamps(count: int) -> Iterator[list[float]]:
    """Numbered readings of a clock that all the machine's processes share."""
    for number in range(count):
        go_idle(number)
        yield [number, time.clock_gettime(time.CLOCK_MONOTONIC)]


def time_requests(peer: Peer, runs: int) -> list[float]:
    samples = []
    for _ in range(runs):
        ask = peer.answering(_REQUESTS_A_RUN)
        for number in range(_REQUESTS_A_RUN):
            go_idle(number)
            began = time.perf_counter()
            reply = ask(number)
            samples.append(time.perf_counter() - began)
            if reply != number + 1:
                sys.exit(f"The reply to {number} was {reply!r}.")
    return samples


def time_chunks(peer: Peer, count: int) -> list[float]:
    total = _WARMUP_CHUNKS + count
    read = [(number, time.clock_gettime(time.CLOCK_MONOTONIC) - written) for number, written in peer.read(total)]
    if [number for number, _ in read] != list(range(total)):
        sys.exit("The stream did not have each chunk once, and in order.")
    return [seconds for _, seconds in read[_WARMUP_CHUNKS:]]


def peer_of(engine: str) -> type[Peer]:
    found: type[Peer] = import_module(f"adapters.{_ENGINES[engine][0]}_latency").PEER
    return found


def be_client(engine: str, url: str, embedded: bool, samples: int, pipe: Connection) -> None:
    if embedded:
        peer_of(engine).serve(url)
    peer = peer_of(engine)(url, embedded=embedded, **_ENGINES[engine][1])
    time_requests(peer, 1)
    runs = math.ceil(samples / _REQUESTS_A_RUN)
    pipe.send({"request": time_requests(peer, runs), "chunk": time_chunks(peer, samples)})


def measure(server: str, engine: str, arrangement: str, samples: int) -> dict[str, float]:
    embedded, peer = arrangement == "one process", peer_of(engine)
    with harness.database(server) as url, ExitStack() as stack:
        peer.install(url)
        if not embedded:
            stack.enter_context(harness.process(harness.work, peer.serve, url, {}))
        found = stack.enter_context(harness.process(be_client, engine, url, embedded, samples)).recv()
    cuts = {figure: statistics.quantiles(seconds, n=10) for figure, seconds in found.items()}
    return {f"{figure} p{rank}": cuts[figure][rank // 10 - 1] * 1000 for figure, rank in product(cuts, (50, 90))}


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--rounds", type=positive, default=5, help="each figure is the median of this many")
    parser.add_argument("--samples", type=positive, default=50, help="requests in a round, and chunks")
    options = parser.parse_args()
    rounds: dict[tuple[str, str], list[dict[str, float]]] = {setup: [] for setup in product(_ARRANGEMENTS, _ENGINES)}
    with harness.server() as server:
        for _, (arrangement, engine) in product(range(options.rounds), rounds):
            with harness.deadline(options.timeout, engine):
                rounds[arrangement, engine].append(one := measure(server, engine, arrangement, options.samples))
            print(f"{engine}, {arrangement}: {one['request p50']:.1f} and {one['chunk p50']:.1f} ms", file=sys.stderr)
    found = {setup: harness.medians(each) for setup, each in rounds.items()}
    checks = []
    for (figure, what), arrangement in product(_FIGURES.items(), _ARRANGEMENTS):
        ours, *peers = (found[arrangement, engine][f"{figure} p50"] for engine in _ENGINES)
        measured = f"{ours:.2f} ms / {min(peers):.2f} ms = {ours / min(peers):.2f}x"
        checks.append(Check(f"{what} / DBOS's best, {arrangement}", measured, "at most 1x", ours <= min(peers)))
    named = {f"{engine}, {arrangement}": figures for (arrangement, engine), figures in found.items()}
    rows = [(name, *(f"{ms:.2f}" for ms in figures.values())) for name, figures in named.items()]
    table = reporting.table([("milliseconds", *next(iter(named.values()))), *rows])
    reporting.conclude(checks, as_json=options.json, text=table, milliseconds=named)


if __name__ == "__main__":
    main()
