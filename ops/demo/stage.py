"""The demo's throwaway database, payment provider and worker processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of
from ledgerwork.api.client.runs import Run
from ledgerwork.core.errors import LedgerworkError
from ledgerwork.core.governance import Signer
from ledgerwork.migrations.runner import install
from ledgerwork.ops import os_signals
from ledgerwork.ops.demo import shop
from ledgerwork.ops.demo.provider import Provider
from ledgerwork.ops.local_database import Cluster
from ledgerwork.store.connections.settings import URL_VARIABLE
from ledgerwork.store.diagnostics import health
from ledgerwork.workers.runtime.registration import register

T = TypeVar("T")

LEASE = "3s"
_WORKERS = 2
# Far beyond what any wait takes on a busy machine. It only ends a demo that has gone wrong.
_PATIENCE_SECONDS = 60


class DemoFailed(LedgerworkError):
    """A scene did not go as expected."""


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise DemoFailed(f"The demo failed: {what} should be {expected!r}, and is {found!r}.")


class Stage:
    def __init__(self, folder: Path, url: str, client: Client, provider: Provider) -> None:
        self.client, self.engine, self.provider = client, engine_of(client), provider
        self.workers: dict[str, subprocess.Popen[bytes]] = {}
        self.folder, self._url, self._spawned = folder, url, 0
        self._clients: dict[str, Client] = {}
        self._environment = os.environ | {URL_VARIABLE: url, shop.PROVIDER_VARIABLE: provider.url}

    def order(self, number: int, cents: int, country: str = "NL") -> Run:
        return self.client.start("order", {"cents": cents, "country": country}, id=f"order-{number}")

    def client_as(self, identity: str, signer: Signer | None = None) -> Client:
        if identity not in self._clients:
            self._clients[identity] = Client(self._url, identity, signer=signer)
        return self._clients[identity]

    def command(self, *arguments: str, with_database: bool = True) -> tuple[int, str]:
        """Run `ledgerwork` in the demo's folder. Returns its exit status, and all that it printed."""
        done = subprocess.run(
            [sys.executable, "-m", "ledgerwork", *arguments],
            cwd=self.folder,
            env=self._environment if with_database else os.environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=_PATIENCE_SECONDS,
        )
        return done.returncode, done.stdout

    def staff(self) -> None:
        """Replace the workers that were killed, and wait until all are alive."""
        while len(self.workers) < _WORKERS:
            self._spawn()
        self.until("the workers to start", lambda: self.workers.keys() <= {*self.engine.read(health.live_workers)})

    def _spawn(self) -> None:
        self._spawned += 1
        name = f"worker-{self._spawned}"
        command = [sys.executable, "-m", "ledgerwork", "worker", f"{shop.__name__}:app"]
        with os_signals.deferred(), (self.folder / f"{name}.log").open("w") as log:
            self.workers[name] = subprocess.Popen(
                [*command, "--name", name, "--lease", LEASE, "--poll", "200ms"],
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def worker_of(self, run: Run, node: str) -> str:
        """The worker that last began to run the node."""
        return [attempt.worker for attempt in run.attempts() if (attempt.node, attempt.kind) == (node, "run")][-1]

    def kill(self, name: str) -> None:
        self.workers[name].kill()
        self.workers[name].wait()
        del self.workers[name]

    def close(self) -> None:
        for name in list(self.workers):
            self.kill(name)
        for client in self._clients.values():
            client.close()

    def until(self, what: str, check: Callable[[], T | None]) -> T:
        """Wait for `check` to give something true, and return that."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := check()):
            for name, process in self.workers.items():
                if process.poll() is not None:
                    said = (self.folder / f"{name}.log").read_text(errors="replace").strip().rpartition("\n")[2]
                    raise DemoFailed(f"The demo failed: {name} ended by itself, with code {process.returncode}. {said}")
            if time.monotonic() > deadline:
                raise DemoFailed(f"The demo failed: it waited {_PATIENCE_SECONDS} s for {what}.")
            time.sleep(0.05)
        return found

    def settle(self, run: Run) -> None:
        """Wait until the run has ended, or needs a person."""
        self.until(f"{run.id} to settle", lambda: (info := run.info()).finished_at or info.status == "blocked")


@contextmanager
def set_stage() -> Iterator[Stage]:
    """Everything is removed when the block ends, however it ends."""
    for name in [name for name in os.environ if name.startswith(("LEDGERWORK_", "PG"))]:
        del os.environ[name]  # any of them could point us, or a worker, at the user's own database
    stack = ExitStack()
    try:
        with os_signals.deferred():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ledgerwork-demo-")))
            cluster = Cluster(folder / "database")
            stack.callback(cluster.stop, "immediate")
            url, _ = cluster.start()
            provider = Provider()
            stack.callback(provider.close)
            stage = Stage(folder, url, stack.enter_context(Client(url, "demo")), provider)
            stack.callback(stage.close)
        install(stage.engine.database, stage.client.identity)
        register(stage.engine, shop.app, take_back=True)
        yield stage
    finally:
        with os_signals.deferred():
            stack.close()
