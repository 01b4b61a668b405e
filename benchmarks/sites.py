"""A fresh database with a client, and with a `ledgerwork worker` that has its default settings."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import harness

from ledgerwork import Client, ResultTimeout, Run, Workflow
from ledgerwork.migrations.runner import install

SCHEMA = "ledgerwork"


class Installation:
    def __init__(self, url: str, client: Client, module: Path) -> None:
        self.url, self.client, self._module = url, client, module
        self.peak_mib = 0.0

    @contextmanager
    def worker(self, workflow: Workflow, input: object, expected: object) -> Iterator[None]:
        """A worker that one run has warmed up. Its peak memory is known once it has ended."""
        command = [sys.executable, "-m", "ledgerwork", "worker", f"{self._module.stem}:app"]
        where = ["--database-url", self.url, "--schema", SCHEMA]
        self._worker = subprocess.Popen([*command, *where], cwd=self._module.parent, stderr=subprocess.DEVNULL)
        try:
            self.finish(workflow, input, expected)
            yield
        finally:
            self._worker.kill()
            if self._worker.returncode is None:
                peak = os.wait4(self._worker.pid, 0)[2].ru_maxrss
                self.peak_mib = peak / (2**20 if sys.platform == "darwin" else 2**10)

    def finish(self, workflow: Workflow, input: object, expected: object) -> Run[Any]:
        run = self.client.start(workflow, input)
        while self._worker.poll() is None:
            try:
                output = run.result("1m")
            except ResultTimeout:
                continue
            return run if output == expected else sys.exit(f"{workflow.name} gave a wrong result.")
        sys.exit("The worker died.")


@contextmanager
def installation(server: str, module: str) -> Iterator[Installation]:
    """`module` is the file whose `app` the worker serves."""
    with harness.database(server) as url, Client(url, schema=SCHEMA) as client:
        install(client._engine.database)
        yield Installation(url, client, Path(module))
