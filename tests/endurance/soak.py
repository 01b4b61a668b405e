"""A steady load for a long time, under which nothing may keep growing. It reads /proc, so it needs Linux."""

import argparse
import os
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from endurance.customers import Customers
from endurance.trial import APP, trial

SAMPLES = 240
WORKERS, SLOTS = 2, 10
_MIB = 1024 * 1024


class Gauge(NamedTuple):
    """It is flat if it rises by no more than `slack`."""

    name: str
    slack: float


def _status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def sample(watcher, processes):
    found = {}
    for name, pid in processes.items():
        found[Gauge(f"{name}: memory, MiB", 1)] = _status(pid, "RssAnon") / 1024
        found[Gauge(f"{name}: threads", 2)] = _status(pid, "Threads")
        found[Gauge(f"{name}: open files", 2)] = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    backends = [pid for (pid,) in watcher.execute(query)]
    rows, size = watcher.execute("SELECT count(*), pg_total_relation_size('queue') FROM queue").fetchone()
    return found | {
        Gauge("Postgres: connections", 0): len(backends),
        Gauge("Postgres: their memory, MiB", 4): sum(_status(pid, "RssAnon") for pid in backends) / 1024,
        Gauge("queue: rows", 10): rows,
        Gauge("queue: on disk, MiB", 0.25): size / _MIB,
    }


def judge(samples):
    """The first quarter is for warming up. Gives each gauge's median in every quarter, and those that grew."""
    quarter = len(samples) // 4
    medians = {
        gauge: [statistics.median(s[gauge] for s in samples[i * quarter : (i + 1) * quarter]) for i in range(4)]
        for gauge in samples[0]
    }
    return medians, [gauge for gauge, found in medians.items() if found[3] - found[1] > gauge.slack]


def main():
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=int, default=5, help="runs a second")
    options = parser.parse_args()
    seconds = round(options.minutes * 60)
    with trial(seconds * 2 + 120) as running:
        site, customers, samples = running.site, Customers(running.site.client), []
        workers = [site.spawn(APP, "--concurrency", SLOTS) for _ in range(WORKERS)]
        processes = {f"worker {i}": worker.pid for i, worker in enumerate(workers, 1)} | {"client": os.getpid()}
        print(f"{options.rate} runs a second for {options.minutes:g} minutes, on {WORKERS} workers.", flush=True)
        with site.connect() as watcher:
            began = time.monotonic()
            for second in range(seconds):
                customers.arrive(options.rate)
                time.sleep(max(began + second + 1 - time.monotonic(), 0))
                if len(samples) * seconds <= second * SAMPLES:
                    samples.append(sample(watcher, processes))
        medians, grown = judge(samples)
        print(f"{'Median in each quarter':32}{'1st':>8}{'2nd':>8}{'3rd':>8}{'4th':>8}{'may rise by':>14}")
        for gauge, found in medians.items():
            print(f"{gauge.name:32}{''.join(f'{round(value, 2):8g}' for value in found)}{gauge.slack:14g}")
        running.check("Nothing grew from the second quarter to the last", [gauge.name for gauge in grown])
        running.drain(customers)
        for worker in workers:
            worker.terminate()
        running.check("The workers stopped cleanly", [worker.log for worker in workers if worker.wait()])
        running.check_worker_logs()
        running.check_runs(customers)
        running.check_ledger(customers)
        running.check_log()


if __name__ == "__main__":
    main()
