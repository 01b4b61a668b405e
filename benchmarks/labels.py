"""Time finding runs by label and by subject, among 10,000 runs and among 1,000,000.

A worker really runs a few workflows of one step, and two of them are copied, 99 to 1. Every ten copies get a customer
and a subject of their own. The rare customer's ten runs are real, and older than all the copies.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import harness
import psycopg
import reporting
from copies import copy_runs
from reporting import Check, positive
from sites import SCHEMA, installation

from ledgerwork import App, Client, Flow, Node

_FEW, _PAGE, _RARE = 10_000, 50, 10
_COMMON = {"app": "shop"}
# The filters, and how many runs they find.
_SEARCHES: dict[str, tuple[dict[str, Any], int]] = {
    "a rare label": ({"labels": {"customer": "rare"}}, _RARE),
    "a label of every run": ({"labels": _COMMON}, _PAGE),
    "that and a rare label": ({"labels": _COMMON | {"customer": "rare"}}, _RARE),
    "that and a label of 1% of the runs": ({"labels": _COMMON | {"plan": "gold"}}, _PAGE),
    "that and a subject": ({"labels": _COMMON, "subject": "rare"}, _RARE),
    "a subject": ({"subject": "rare"}, _RARE),
}
_VARIED = {
    "labels": {"value": "CASE name WHEN 'customer' THEN 'c-' || n / 10 ELSE value END"},
    "run_states": {"subject": "'c-' || n / 10"},
}

app = App()


@app.step
def double(item: int) -> int:
    return 2 * item


@app.workflow
def order(flow: Flow) -> Node:
    return flow.step(double, item=flow.input)


@contextmanager
def filled(server: str, runs: int) -> Iterator[Client]:
    print(f"Making {runs:,} runs", file=sys.stderr)
    with installation(server, __file__) as site:

        def finish(customer: str, plan: str) -> str:
            labels = _COMMON | {"customer": customer, "plan": plan}
            run = site.client.start(order, 1, labels=labels, subject=customer)
            run.result("1m")
            return run.id

        with site.worker(order, 1, 2):
            for _ in range(_RARE):
                finish("rare", "free")
            originals = [finish("first", "gold"), *[finish("first", "free")] * 99]
        copy_runs(site.url, SCHEMA, originals, runs, _VARIED)
        yield site.client


def milliseconds(client: Client, filters: dict[str, Any], expected: int) -> float:
    began = time.perf_counter()
    found = client.runs(**filters, limit=_PAGE)
    took = time.perf_counter() - began
    if len(found) != expected or not all(run.labels.items() >= filters.get("labels", {}).items() for run in found):
        sys.exit(f"The search for {filters} found the wrong runs.")
    return took * 1000


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--runs", type=positive, default=1_000_000, help="the larger number of runs")
    parser.add_argument("--rounds", type=positive, default=50, help="each figure is the median of this many")
    options = parser.parse_args()
    checks = []
    with harness.server() as server, ExitStack() as stack, harness.deadline(options.timeout, "labels"):
        clients = [stack.enter_context(filled(server, runs)) for runs in (_FEW, options.runs)]
        with psycopg.connect(server, autocommit=True) as db:
            db.execute("CHECKPOINT")
        for name, search in _SEARCHES.items():
            rounds = [[milliseconds(client, *search) for client in clients] for _ in range(options.rounds)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            times = f"{many:.2f} ms / {few:.2f} ms = {many / few:.2f}x"
            checks.append(Check(f"{name}, among {options.runs:,} / {_FEW:,}", times, "at most 2x", many <= 2 * few))
    reporting.conclude(checks, as_json=options.json)


if __name__ == "__main__":
    main()
