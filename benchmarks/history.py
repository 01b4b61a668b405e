"""Check what a long history costs: throughput with a million runs stored, and reading all of the log."""

import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import harness
import psutil
import reporting
from adapters.ledgerwork import LedgerworkAdapter
from copies import copy_runs
from reporting import Check, positive

from ledgerwork import Client
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild

_BATCH = 100
_EVENTS_A_RUN = 2 + 2 * harness.STEPS
_FLAT = 1.1


def stored(server: str, runs: int, rounds: int, total: int) -> list[Check]:
    """The empty database is a new one in each round, and the two take turns."""
    rates: dict[bool, list[float]] = {True: [], False: []}
    with harness.trial(server, LedgerworkAdapter, LedgerworkAdapter.busy) as full:
        copy_runs(full.url, "ledgerwork", [harness.scalar(full.url, "SELECT min(id) FROM ledgerwork.runs")], total)
        for _ in range(rounds):
            with harness.trial(server, LedgerworkAdapter, LedgerworkAdapter.busy) as empty:
                for trial in (empty, full):
                    trial.throughput(runs // 4, _BATCH)  # so that neither worker is the colder
                    rates[trial is full].append(trial.throughput(runs, _BATCH)["steps_per_s"])
    many, none = statistics.median(rates[True]), statistics.median(rates[False])
    measured = f"{many:,.0f} / {none:,.0f} = {many / none:.0%}"
    return [Check(f"steps a second, {total:,} / no runs stored", measured, "at least 80%", many >= 0.8 * none)]


def read_all(url: str, command: str) -> tuple[float, float]:
    """Events a second, and the most MiB held. It has a process to itself."""
    process, sizes = psutil.Process(), []

    def note(events: int) -> None:
        sizes.append(process.memory_info().rss)

    with Client(url, schema="ledgerwork") as client:
        began = time.perf_counter()
        if command == "audit":
            report = audit(client._engine, progress=note)
            events, fine = report.events, report.ok
        else:
            rebuilt = rebuild(client._engine, note)
            events, fine = rebuilt.events, not rebuilt.quarantined
        seconds = time.perf_counter() - began
    if not fine:
        raise RuntimeError(f"The {command} found something wrong.")
    return events / seconds, max(sizes) / 2**20


def reading(server: str, runs: int, rounds: int) -> list[Check]:
    """Each round writes more runs, and then audits and rebuilds all so far."""
    written, read = [], {"audit": [], "rebuild": []}
    spawn = multiprocessing.get_context("spawn")
    with harness.trial(server, LedgerworkAdapter, LedgerworkAdapter.busy) as trial:
        for _ in range(rounds):
            written.append(trial.throughput(runs, _BATCH)["steps_per_s"] / harness.STEPS * _EVENTS_A_RUN)
            for command, found in read.items():
                with ProcessPoolExecutor(1, spawn) as apart:
                    found.append(apart.submit(read_all, trial.url, command).result())
    checks, writing = [], statistics.median(written)
    for command, found in read.items():
        rate, (_, first), (_, last) = statistics.median(rate for rate, _ in found), found[0], found[-1]
        speed = f"{rate:,.0f} / {writing:,.0f} = {rate / writing:.2f}x"
        checks.append(Check(f"events a second, {command} / writing", speed, "at least 2x", rate >= 2 * writing))
        what = f"memory of {command}, {rounds * runs:,} / {runs:,} runs"
        checks.append(Check(what, f"{last:.0f} MiB / {first:.0f} MiB", "within a tenth", last <= _FLAT * first))
    return checks


def main() -> None:
    parser = reporting.parser(__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=("stored", "reading"), default=("stored", "reading"), help="which")
    add("--stored", type=positive, default=1_000_000, help="finished runs in the full database")
    add("--runs", type=positive, default=4000, help="runs in a round")
    add("--rounds", type=positive, default=5, help="each rate is the median of this many")
    options = parser.parse_args()
    parts = {"stored": partial(stored, total=options.stored), "reading": reading}
    checks: list[Check] = []
    with harness.server() as server:
        for name in options.only:
            print(f"Measuring {name}", file=sys.stderr)
            with harness.deadline(options.timeout, name):
                checks += parts[name](server, options.runs, options.rounds)
    reporting.conclude(checks, as_json=options.json)


if __name__ == "__main__":
    main()
