"""What every engine is measured with: the server, the worker process, the clock and the checks."""

import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import psycopg

STEPS = 5
RESULT_POLL_SECONDS = 0.001
_WARMUP_RUNS = 20
# Asking more often would take processor time from the engine that is being timed.
_DRAIN_POLL_SECONDS = 0.02

Tuning = Mapping[str, Any]


class Adapter(ABC):
    """One engine, running a chain of `STEPS` steps that each add one. An instance is its client."""

    package: ClassVar[str]
    busy: ClassVar[Tuning]
    """The arguments of `serve` for throughput."""
    idle: ClassVar[Tuning]
    """The arguments of `serve` for latency."""
    unfinished: ClassVar[str]
    """A query for the runs that have not ended."""
    succeeded: ClassVar[str]
    """A query for the runs that have succeeded."""
    serve: ClassVar[Callable[..., None]]
    """Takes the URL and a tuning, and runs or starts the engine's worker. It has a process to itself."""

    @abstractmethod
    def __init__(self, url: str) -> None:
        """Install the engine's tables in an empty database, and connect."""

    @abstractmethod
    def start(self, value: int) -> Any:
        """Start one run in the quickest way, and give its handle."""

    @abstractmethod
    def start_many(self, values: Sequence[int]) -> list[Any]:
        """Start runs in one transaction, and give their handles."""

    @abstractmethod
    def result(self, handle: Any) -> object:
        """Wait for a run's output."""

    @abstractmethod
    def close(self) -> None: ...


def _exit_with(message: str) -> Callable[..., NoReturn]:
    return lambda *_: sys.exit(message)


@contextmanager
def deadline(seconds: int, what: str) -> Iterator[None]:
    signal.signal(signal.SIGALRM, _exit_with(f"{what} did not finish in {seconds} s."))
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def scalar(url: str, query: str) -> Any:
    with psycopg.connect(url) as db:
        return db.execute(query).fetchall()[0][0]


@contextmanager
def server() -> Iterator[str]:
    """The URL of a throwaway cluster with Postgres's default settings."""
    from ledgerwork.ops.cluster import Cluster  # a peer's worker imports this module, and should not load ours

    # The cluster runs in a session of its own, so no signal reaches it: only unwinding stops it.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _exit_with("Stopped."))
    with tempfile.TemporaryDirectory(prefix="ledgerwork-bench-") as folder:
        cluster = Cluster(Path(folder))
        try:
            yield cluster.start()[0]
        finally:
            cluster.stop("immediate")


@contextmanager
def database(server_url: str) -> Iterator[str]:
    """The URL of a new, empty database whose commits are durable."""
    name = f"bench_{os.urandom(4).hex()}"
    url = server_url.replace("/postgres?", f"/{name}?", 1)
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        for setting in ("fsync", "synchronous_commit"):
            if (value := scalar(url, f"SHOW {setting}")) != "on":
                sys.exit(f"{setting} is {value}. The benchmark needs it on.")
        yield url
        # Dropping also forces a checkpoint, so no engine pays for the writes of the one before it.
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def _work(adapter: type[Adapter], url: str, tuning: Tuning, pipe: Connection) -> NoReturn:
    def crash(failure: threading.ExceptHookArgs) -> NoReturn:
        traceback.print_exception(failure.exc_value)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.excepthook = crash
    threading.Thread(target=adapter.serve, args=(url,), kwargs=tuning).start()
    with suppress(EOFError, OSError):  # the client is gone, however it ended
        while pipe.recv():
            pipe.send(time.process_time())
    os._exit(0)


class Trial:
    """One engine's client and worker process, on a database of their own."""

    def __init__(self, client: Adapter, db: psycopg.Connection[Any], worker: Connection) -> None:
        self._client, self._db, self._worker = client, db, worker

    def throughput(self, runs: int, batch: int) -> dict[str, float]:
        """The clock runs from the first submission until the last run has ended."""
        values, steps = range(runs), runs * STEPS
        stored, cpu, began = self._stored_bytes(), self._worker_cpu(), time.perf_counter()
        handles = [handle for first in values[::batch] for handle in self._client.start_many(values[first:][:batch])]
        self._drain()
        seconds, cpu = time.perf_counter() - began, self._worker_cpu() - cpu
        # Reading a result waits for it, so that check alone would pass a clock that stopped early.
        if (done := self._db.execute(self._client.succeeded).rowcount - _WARMUP_RUNS) != runs:
            sys.exit(f"{self._client.package} had {done} of {runs} runs succeed when the clock stopped.")
        stored = self._stored_bytes() - stored
        for value, handle in zip(values, handles, strict=True):
            self._check(value, handle)
        return {
            "steps_per_s": steps / seconds,
            "worker_cpu_us_per_step": cpu * 1e6 / steps,
            "bytes_per_step": stored / steps,
        }

    def cpu_per_step(self, runs: int) -> float:
        """The worker's seconds, for one of many short rounds."""
        done, cpu = self._db.execute(self._client.succeeded).rowcount, self._worker_cpu()
        self._client.start_many(range(runs))
        self._drain()
        cpu = self._worker_cpu() - cpu
        if self._db.execute(self._client.succeeded).rowcount != done + runs:
            sys.exit(f"Not all of the runs of {self._client.package} succeeded.")
        return cpu / (runs * STEPS)

    def latency(self, runs: int) -> dict[str, float]:
        samples = []
        for value in range(runs):
            time.sleep(0.02 + value % 10 / 1000)  # long enough to go idle, and out of phase with any poll
            began = time.perf_counter()
            self._check(value, self._client.start(value))
            samples.append(time.perf_counter() - began)
        return {"idle_p50_ms": statistics.median(samples) * 1000}

    def warm_up(self) -> None:
        self._client.start_many(range(_WARMUP_RUNS))
        self._drain()

    def _drain(self) -> None:
        while self._db.execute(f"{self._client.unfinished} LIMIT 1", prepare=False).rowcount:
            # The worker speaks only when asked, so a readable pipe is a closed one.
            if self._worker.poll(_DRAIN_POLL_SECONDS):
                sys.exit(f"The worker of {self._client.package} died.")

    def _check(self, value: int, handle: Any) -> None:
        if (result := self._client.result(handle)) != value + STEPS:
            sys.exit(f"{self._client.package} gave {result!r} for {value}, and not {value + STEPS}.")

    def _worker_cpu(self) -> float:
        self._worker.send(True)
        return float(self._worker.recv())

    def _stored_bytes(self) -> int:
        """Every table with its indexes and TOAST, and with the dead rows that vacuum has yet to reach."""
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(self._db.execute(query).fetchall()[0][0])


@contextmanager
def trial(server_url: str, adapter: type[Adapter], tuning: Tuning) -> Iterator[Trial]:
    """A warmed-up engine on a fresh database."""
    context = multiprocessing.get_context("spawn")
    with database(server_url) as url, closing(adapter(url)) as client, psycopg.connect(url, autocommit=True) as db:
        ours, theirs = context.Pipe()
        worker = context.Process(target=_work, args=(adapter, url, tuning, theirs), daemon=True)
        worker.start()
        try:
            theirs.close()
            ready = Trial(client, db, ours)
            ready.warm_up()
            yield ready
        finally:
            worker.kill()
            worker.join()
