"""Check that `verify` reads a bundle at least as fast as `audit` reads the log, and in flat memory."""

import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from base64 import b64decode
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import harness
import reporting
from reporting import Check, positive
from sites import SCHEMA, Installation, installation

from ledgerwork import App, Client, Context
from ledgerwork.core.bundles import Selection
from ledgerwork.core.checkpoints.statement import Checkpoint
from ledgerwork.core.governance import Signer
from ledgerwork.engine.engine import collect_less_often
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.bundle import bundle
from ledgerwork.engine.operations.checkpoints import checkpoint
from ledgerwork.interfaces.cli.bundle_report import print_text
from ledgerwork.projections.bundles.verifier import verify
from ledgerwork.store.bundles.folder import Folder, creating

_SIGNER = Signer("operator", bytes(32))
_BATCH = 500
_RUNS_AN_APPROVAL = 10
_FLAT = 1.1

app = App()


@app.step
def add(number: int) -> int:
    return number + 1


@app.workflow
def plain(flow):
    return flow.step(add, number=flow.step(add, number=flow.step(add, number=flow.input)))


@app.durable
async def approved(ctx: Context, number: int) -> int:
    return await ctx.step(add, number=(await ctx.approval("Go on?", params=number, role="finance")).params)


def fill(site: Installation, runs: int) -> None:
    """Add runs, of which one in ten has an approval."""
    with Client(site.url, "fay", schema=SCHEMA) as approver:
        for first in range(0, runs, _BATCH):
            asking = (size := min(_BATCH, runs - first)) // _RUNS_AN_APPROVAL
            started = site.client.start_many(approved, [{"number": 1}] * asking) if asking else []
            others = site.client.start_many(plain, [1] * (size - asking))
            for run in started:
                while run.info().status != "waiting":
                    time.sleep(0.05)
                approver.run(run.id).approve("approval")
            for run in (*started, *others):
                run.result("5m")


def read(url: str, folder: Path | None, mailed: Checkpoint) -> tuple[float, float]:
    """Events a second, and the most MiB held: of `verify --against` with its report, or with no folder, of `audit`."""
    collect_less_often()
    began = time.perf_counter()
    if folder:
        with (
            verify(Folder(folder), [b64decode(_SIGNER.public_key)], [mailed]) as report,
            Path(os.devnull).open("w") as nowhere,
        ):
            with redirect_stdout(nowhere):
                print_text(report)
            events, fine = report.events, report.ok
    else:
        with Client(url, schema=SCHEMA) as client:
            audited = audit(client._engine)
        events, fine = audited.events, audited.ok
    seconds = time.perf_counter() - began
    if not fine:
        raise RuntimeError("It found something wrong.")
    return events / seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def measure(server: str, runs: int, rounds: int) -> list[Check]:
    """Each round adds runs, and then audits, bundles and verifies all so far. Each reader has a process to itself."""
    audited, verified, fresh = [], [], multiprocessing.get_context("forkserver")
    with installation(server, __file__) as site, tempfile.TemporaryDirectory() as scratch:
        site.client.grant("fay", "finance")
        for number in range(rounds):
            with site.worker(plain, 1, 4):
                fill(site, runs)
            folder, mailed = Path(scratch) / str(number), checkpoint(site.client._engine, _SIGNER)
            bundle(site.client._engine, partial(creating, folder), _SIGNER, Selection())
            for found, source in ((audited, None), (verified, folder)):
                with ProcessPoolExecutor(1, fresh) as apart:
                    found.append(apart.submit(read, site.url, source, mailed).result())
    ours, theirs = (statistics.median(rate for rate, _ in found) for found in (verified, audited))
    speed, first, last = f"{ours:,.0f} / {theirs:,.0f} = {ours / theirs:.2f}x", verified[0][1], verified[-1][1]
    memory = f"memory of verify, {rounds * runs:,} / {runs:,} runs"
    return [
        Check("events a second, verify / audit", speed, "at least 1x", ours >= theirs),
        Check(memory, f"{last:.0f} MiB / {first:.0f} MiB", "within a tenth", last <= _FLAT * first),
    ]


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--runs", type=positive, default=4000, help="runs in a round")
    parser.add_argument("--rounds", type=positive, default=5, help="each rate is the median of this many")
    options = parser.parse_args()
    with harness.server() as server, harness.deadline(options.timeout, "bundles"):
        checks = measure(server, options.runs, options.rounds)
    reporting.conclude(checks, as_json=options.json)


if __name__ == "__main__":
    main()
