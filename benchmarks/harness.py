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
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import psycopg

STEPS = 5
RESULT_POLL_SECONDS = 0.001
_WARMUP_RUNS = 20
_FAN_OUTS = 3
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
    wide: ClassVar[Tuning]
    """The arguments of `serve` for a fan-out."""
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
    def fan_out(self, values: Sequence[int]) -> object:
        """Add one to each value, in concurrent steps of one run, and wait for the list."""

    @abstractmethod
    def result(self, handle: Any) -> object:
        """Wait for a run's output."""

    @abstractmethod
    def close(self) -> None: ...

    def check(self, values: Sequence[int], handles: Sequence[Any]) -> None:
        for value, handle in zip(values, handles, strict=True):
            if (result := self.result(handle)) != value + STEPS:
                sys.exit(f"{self.package} gave {result!r} for {value}, and not {value + STEPS}.")


def medians(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {figure: statistics.median(one[figure] for one in rounds) for figure in rounds[0]}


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
    from ledgerwork.ops.local_database import Cluster  # a peer's worker imports this module, and should not load ours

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


@contextmanager
def process(target: Callable[..., object], *arguments: object) -> Iterator[Connection]:
    """Call `target` in a new process, with one end of a pipe as its last argument, and give the other end."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=target, args=(*arguments, theirs), daemon=True)
    child.start()
    theirs.close()
    try:
        yield ours
    finally:
        child.kill()
        child.join()


def work(serve: Callable[..., None], url: str, tuning: Tuning, pipe: Connection) -> NoReturn:
    """Be a worker's process. It answers each message with the CPU time that it has used."""

    def crash(failure: threading.ExceptHookArgs) -> NoReturn:
        traceback.print_exception(failure.exc_value)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.excepthook = crash
    threading.Thread(target=serve, args=(url,), kwargs=tuning).start()
    with suppress(EOFError, OSError):  # the client is gone, however it ended
        while pipe.recv():
            pipe.send(time.process_time())
    os._exit(0)


class Trial:
    """One engine's client and worker processes, on a database of their own."""

    def __init__(self, url: str, client: Adapter, db: psycopg.Connection[Any], workers: list[Connection]) -> None:
        self.url, self._client, self._db, self._workers = url, client, db, workers

    def throughput(self, runs: int, batch: int, counts: Mapping[str, str] | None = None) -> dict[str, float]:
        """The clock runs from the first submission until the last run has ended.

        `counts` names queries for further numbers, whose growth for each step is wanted.
        """
        values, steps = range(runs), runs * STEPS
        done, before, began = self._succeeded(), self._meters(counts), time.perf_counter()
        handles = [handle for first in values[::batch] for handle in self._client.start_many(values[first:][:batch])]
        self._drain()
        seconds, after = time.perf_counter() - began, self._meters(counts)
        # Reading a result waits for it, so that check alone would pass a clock that stopped early.
        if (done := self._succeeded() - done) != runs:
            sys.exit(f"{self._client.package} had {done} of {runs} runs succeed when the clock stopped.")
        self._client.check(values, handles)
        return {"steps_per_s": steps / seconds} | {
            f"{key}_per_step": (after[key] - before[key]) / steps for key in after
        }

    def fan_out(self, width: int) -> dict[str, float]:
        samples = []
        for _ in range(_FAN_OUTS):
            began = time.perf_counter()
            result = self._client.fan_out(range(width))
            samples.append(time.perf_counter() - began)
            if result != list(range(1, width + 1)):
                sys.exit(f"{self._client.package} gave a wrong result for a fan-out.")
        return {"fan_out_ms": statistics.median(samples) * 1000}

    def latency(self, runs: int) -> dict[str, float]:
        samples = []
        for value in range(runs):
            time.sleep(0.02 + value % 10 / 1000)  # long enough to go idle, and out of phase with any poll
            began = time.perf_counter()
            self._client.check([value], [self._client.start(value)])
            samples.append(time.perf_counter() - began)
        return {"idle_p50_ms": statistics.median(samples) * 1000}

    def warm_up(self) -> None:
        self._meters()  # every worker has started
        self._client.start_many(range(_WARMUP_RUNS))
        self._drain()

    def _drain(self) -> None:
        while self._db.execute(f"{self._client.unfinished} LIMIT 1", prepare=False).rowcount:
            # The worker speaks only when asked, so a readable pipe is a closed one.
            if wait(self._workers, _DRAIN_POLL_SECONDS):
                sys.exit(f"The worker of {self._client.package} died.")

    def _succeeded(self) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM ({self._client.succeeded}) runs").fetchall()[0][0])

    def _meters(self, counts: Mapping[str, str] | None = None) -> dict[str, float]:
        """Bytes are those of every table, with its indexes, its TOAST and the dead rows that await a vacuum."""
        import psutil  # not in a worker, whose memory is measured

        for worker in self._workers:
            worker.send(True)
        postmaster = psutil.Process(self._db.info.backend_pid).parent()
        assert postmaster
        postgres = sum(postmaster.cpu_times()[:4])  # with its children that have ended
        for process in postmaster.children():
            with suppress(psutil.NoSuchProcess):
                postgres += sum(process.cpu_times()[:2])
        query = "SELECT sum(pg_total_relation_size(relid)), pg_current_wal_lsn() - '0/0' FROM pg_stat_user_tables"
        stored, wal = self._db.execute(query).fetchall()[0]
        return {
            "worker_cpu_us": sum(worker.recv() for worker in self._workers) * 1e6,
            "postgres_cpu_us": postgres * 1e6,
            "bytes": int(stored),
            "wal_bytes": int(wal),
        } | {name: int(self._db.execute(count).fetchall()[0][0]) for name, count in (counts or {}).items()}


@contextmanager
def trial(server_url: str, adapter: type[Adapter], tuning: Tuning, workers: int = 1) -> Iterator[Trial]:
    """A warmed-up engine on a fresh database."""
    with ExitStack() as stack:
        url = stack.enter_context(database(server_url))
        client = stack.enter_context(closing(adapter(url)))
        pipes = [stack.enter_context(process(work, adapter.serve, url, tuning)) for _ in range(workers)]
        ready = Trial(url, client, stack.enter_context(psycopg.connect(url, autocommit=True)), pipes)
        ready.warm_up()
        yield ready
