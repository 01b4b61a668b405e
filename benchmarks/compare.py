"""Run the same work on Ledgerwork, Absurd and DBOS, on one durable Postgres, and compare them."""

import argparse
import json
import platform
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import chart
import harness
import reporting
from reporting import Check, positive

OURS = "ledgerwork"
ENGINES = (OURS, "absurd", "dbos")
LOADS = ("busy", "idle", "wide")
# Each figure's heading and format.
FIGURES = {
    "steps_per_s": ("steps/s", ",.0f"),
    "idle_p50_ms": ("lone run, ms", ",.1f"),
    "fan_out_ms": ("fan-out, ms", ",.0f"),
    "worker_cpu_us_per_step": ("worker us/step", ",.0f"),
    "postgres_cpu_us_per_step": ("Postgres us/step", ",.0f"),
    "bytes_per_step": ("bytes/step", ",.0f"),
    "wal_bytes_per_step": ("WAL bytes/step", ",.0f"),
}
_MOST_BYTES = 1000

Figures = dict[str, float]


def override(text: str) -> tuple[str, str, str, object]:
    name, _, value = text.partition("=")
    with suppress(ValueError):
        engine, load, setting = name.split(".")
        if engine in ENGINES and load in LOADS:
            return engine, load, setting, json.loads(value)
    raise argparse.ArgumentTypeError("must look like absurd.busy.connections=8 or dbos.idle.use_async=true")


def parse_arguments() -> argparse.Namespace:
    parser = reporting.parser(__doc__, timeout=300)
    add = parser.add_argument
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES, help="which to measure")
    add("--rounds", type=positive, default=3, help="each figure is the median of this many")
    add("--runs", type=positive, default=3000, help="runs in a round of throughput")
    add("--idle-runs", type=positive, default=50, help="runs in a round of latency")
    add("--width", type=positive, default=1000, help="steps of a fan-out")
    add("--batch", type=positive, default=100, help="runs submitted in one transaction")
    add("--tune", type=override, action="append", default=[], metavar="ENGINE.LOAD.NAME=JSON", help="a setting")
    add("--chart", type=Path, help="draw the result in this SVG file")
    return parser.parse_args()


def one_round(url: str, adapter: type[harness.Adapter], tuning: Any, options: argparse.Namespace) -> Figures:
    with harness.trial(url, adapter, tuning["busy"]) as trial:
        figures = trial.throughput(options.runs, options.batch)
    with harness.trial(url, adapter, tuning["idle"]) as trial:
        figures |= trial.latency(options.idle_runs)
    with harness.trial(url, adapter, tuning["wide"]) as trial:
        return figures | trial.fan_out(options.width)


def measure(options: argparse.Namespace) -> dict[str, Any]:
    adapters: dict[str, type[harness.Adapter]] = {
        name: import_module(f"adapters.{name}").ADAPTER for name in options.engines
    }
    tuning = {name: {load: dict(getattr(adapter, load)) for load in LOADS} for name, adapter in adapters.items()}
    for name, load, setting, value in options.tune:
        if name not in tuning:
            sys.exit(f"--tune names {name}, which --engines leaves out.")
        tuning[name][load][setting] = value
    names = list(adapters)
    rounds: dict[str, list[Figures]] = {name: [] for name in names}
    with harness.server() as url:
        versions = {adapter.package: version(adapter.package) for adapter in adapters.values()}
        versions["PostgreSQL"] = harness.scalar(url, "SHOW server_version").split()[0]
        for number in range(options.rounds):
            # The order rotates, so that a machine whose speed drifts favours nobody.
            first = number % len(names)
            for name in names[first:] + names[:first]:
                with harness.deadline(options.timeout, name):
                    rounds[name].append(figures := one_round(url, adapters[name], tuning[name], options))
                print(f"Round {number + 1}: {name}, {figures['steps_per_s']:,.0f} steps/s", file=sys.stderr)
    return {
        "method": {key: getattr(options, key) for key in ("rounds", "runs", "idle_runs", "width", "batch")},
        "versions": versions | {"Python": platform.python_version()},
        "tuning": tuning,
        "rounds": rounds,
        "medians": {name: harness.medians(rounds[name]) for name in names},
    }


def checks(medians: dict[str, Figures]) -> list[Check]:
    """Each speed is held against whichever peer is faster at that work."""
    peers = [name for name in medians if name != OURS]
    if OURS not in medians or not peers:
        return []
    found = []
    for what, figure, power, target in (
        ("steps a second", "steps_per_s", 1, 4),
        ("a lone run", "idle_p50_ms", -1, 1),
        ("a fan-out", "fan_out_ms", -1, 3),
    ):
        ratio, peer = min(((medians[OURS][figure] / medians[peer][figure]) ** power, peer) for peer in peers)
        found.append(Check(what, f"{ratio:.2f}x as fast as {peer}", f"at least {target}x", ratio >= target))
    stored = medians[OURS]["bytes_per_step"]
    return [*found, Check("stored bytes a step", f"{stored:,.0f}", f"at most {_MOST_BYTES:,}", stored <= _MOST_BYTES)]


def render(report: dict[str, Any]) -> str:
    rows = [["", *(heading for heading, _ in FIGURES.values())]]
    for name, medians in report["medians"].items():
        rows.append([name, *(format(medians[figure], spec) for figure, (_, spec) in FIGURES.items())])
    method = (
        "Medians of {rounds} round(s): {runs:,} runs of {steps} steps, submitted {batch} at a time;"
        " {idle_runs} runs alone; a fan-out of {width:,}.\nMore is better for steps/s, and less for the rest."
        " fsync and synchronous_commit are on."
    ).format(steps=harness.STEPS, **report["method"])
    if report["method"]["rounds"] < 3:
        method += "\nFewer than three rounds make a trial, not a figure to quote."
    versions = ", ".join(f"{name} {number}" for name, number in report["versions"].items())
    return "\n".join([reporting.table(rows), "", method, versions])


def main() -> None:
    options = parse_arguments()
    report = measure(options)
    if options.chart:
        options.chart.write_text(chart.draw(report["medians"], options.width))
    reporting.conclude(checks(report["medians"]), as_json=options.json, text=render(report), **report)


if __name__ == "__main__":
    main()
