"""Run five-step workflows on Ledgerwork, Absurd and DBOS, on one durable Postgres, and compare them."""

import argparse
import json
import os
import platform
import statistics
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import harness

OURS = "ledgerwork"
ENGINES = (OURS, "absurd", "dbos")
# Each figure's heading and format.
FIGURES = {
    "steps_per_s": ("steps/s", ",.0f"),
    "idle_p50_ms": ("idle p50, ms", ",.1f"),
    "worker_cpu_us_per_step": ("worker CPU, us/step", ",.0f"),
    "bytes_per_step": ("stored bytes/step", ",.0f"),
}

Figures = dict[str, float]
Report = dict[str, Any]


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def override(text: str) -> tuple[str, str, str, object]:
    name, _, value = text.partition("=")
    with suppress(ValueError):
        engine, load, setting = name.split(".")
        if engine in ENGINES and load in ("busy", "idle"):
            return engine, load, setting, json.loads(value)
    raise argparse.ArgumentTypeError("must look like absurd.busy.connections=8 or dbos.idle.use_async=true")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES, help="which to measure")
    add("--rounds", type=positive, default=3, help="each figure is the median of this many")
    add("--runs", type=positive, default=1000, help="runs in a round of throughput")
    add("--idle-runs", type=positive, default=50, help="runs in a round of latency")
    add("--batch", type=positive, default=100, help="runs submitted in one transaction")
    add("--tune", type=override, action="append", default=[], metavar="ENGINE.busy|idle.NAME=JSON", help="a setting")
    add("--timeout", type=positive, default=300, help="seconds for one engine's round")
    add("--json", action="store_true", help="print JSON, with every round's figures and the tuning")
    return parser.parse_args()


def hardware() -> str:
    processor = platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{cores} cores, {processor}, {memory:.0f} GiB, {platform.system()}"


def ratios(medians: dict[str, Figures]) -> dict[str, dict[str, Any]]:
    """Ours divided by the faster peer's. Latency has its own faster peer; the rest go by throughput."""
    peers = [name for name in medians if name != OURS]
    if OURS not in medians or not peers:
        return {}
    against = dict.fromkeys(FIGURES, max(peers, key=lambda peer: medians[peer]["steps_per_s"]))
    against["idle_p50_ms"] = min(peers, key=lambda peer: medians[peer]["idle_p50_ms"])
    return {
        figure: {"peer": peer, "ratio": medians[OURS][figure] / medians[peer][figure]}
        for figure, peer in against.items()
        if medians[peer][figure]  # a handful of runs may fill no new page
    }


def measure(options: argparse.Namespace) -> Report:
    adapters: dict[str, type[harness.Adapter]] = {
        name: import_module(f"adapters.{name}").ADAPTER for name in options.engines
    }
    tuning = {name: {"busy": dict(adapter.busy), "idle": dict(adapter.idle)} for name, adapter in adapters.items()}
    for name, load, setting, value in options.tune:
        if name not in tuning:
            sys.exit(f"--tune names {name}, which --engines leaves out.")
        tuning[name][load][setting] = value
    names = list(adapters)
    rounds: dict[str, list[Figures]] = {name: [] for name in names}
    with harness.server() as url:
        versions = {"PostgreSQL": harness.scalar(url, "SHOW server_version").split()[0]}
        for number in range(options.rounds):
            # The order rotates, so that a machine whose speed drifts favours nobody.
            first = number % len(names)
            for name in names[first:] + names[:first]:
                with harness.deadline(options.timeout, name):
                    with harness.trial(url, adapters[name], tuning[name]["busy"]) as trial:
                        figures = trial.throughput(options.runs, options.batch)
                    with harness.trial(url, adapters[name], tuning[name]["idle"]) as trial:
                        figures |= trial.latency(options.idle_runs)
                rounds[name].append(figures)
                print(f"Round {number + 1}: {name}, {figures['steps_per_s']:,.0f} steps/s", file=sys.stderr)
    versions["Python"] = platform.python_version()
    medians = {
        name: {figure: statistics.median(one[figure] for one in rounds[name]) for figure in FIGURES} for name in names
    }
    return {
        "method": {"steps": harness.STEPS}
        | {key: getattr(options, key) for key in ("rounds", "runs", "idle_runs", "batch")},
        "hardware": hardware(),
        "versions": {adapter.package: version(adapter.package) for adapter in adapters.values()} | versions,
        "tuning": tuning,
        "rounds": rounds,
        "medians": medians,
        "ratios": ratios(medians),
    }


def render(report: Report) -> str:
    rows = [["", *(heading for heading, _ in FIGURES.values())]]
    for name, medians in report["medians"].items():
        rows.append([name, *(format(medians[figure], spec) for figure, (_, spec) in FIGURES.items())])
    if report["ratios"]:
        cells = {figure: "{ratio:.2f}x {peer}".format(**ratio) for figure, ratio in report["ratios"].items()}
        rows.append(["ours / faster peer", *(cells.get(figure, "-") for figure in FIGURES)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["   ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
    method = (
        "Medians of {rounds} round(s): {runs:,} runs of {steps} steps, submitted {batch} at a time,"
        " and {idle_runs} runs alone.\nMore is better for steps/s, and less for the rest."
        " fsync and synchronous_commit are on."
    ).format(**report["method"])
    if report["method"]["rounds"] < 3:
        method += "\nFewer than three rounds make a trial, not a figure to quote."
    versions = ", ".join(f"{name} {number}" for name, number in report["versions"].items())
    return "\n".join([*lines, "", method, versions, report["hardware"]])


def main() -> None:
    options = parse_arguments()
    report = measure(options)
    print(json.dumps(report, indent=2) if options.json else render(report))


if __name__ == "__main__":
    main()
