"""Check that control flow scales: a map with its items, a loop with its turns, and a claim not at all with sleepers."""

import os
import statistics
import sys
import time
from typing import Any

import harness
import reporting
from reporting import Check, positive
from sites import SCHEMA, installation

from ledgerwork import App, Context, Flow, Node, Workflow
from ledgerwork.core.graphs.policy import CONTROL, DEFAULT_QUEUE, ENGINE, handler
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store import queue

_CLAIMED = 100  # what a worker with the default concurrency asks for
_STARTS_A_BATCH = 1000
_MAP_ROUNDS = 3

app = App()


@app.step
def double(item: int) -> int:
    return item * 2


@app.step
def speak(turn: int) -> dict[str, Any]:
    return {"turn": turn + 1, "said": os.urandom(100).hex()}  # random, so that compression hides nothing


@app.step
def converse(ctx: Context, turns: int) -> int:
    """Each call is given all that was said before it, as a model is."""
    history: list[str] = []
    for turn in range(turns):
        history.append(ctx.step(f"turn {turn}", lambda history: os.urandom(100).hex(), history=history))
    return len(history)


@app.workflow
def mapping(flow: Flow) -> Node:
    return flow.map(double, over=flow.input)


@app.workflow
def looping(flow: Flow) -> object:
    return flow.loop(
        lambda carry: flow.step(speak, turn=carry["turn"]),
        carry={"turn": 0},
        until=lambda output: output["turn"] >= flow.input,
        max_loops=10**6,
    )["turn"]


@app.workflow
def conversing(flow: Flow) -> Node:
    return flow.step(converse, turns=flow.input)


@app.workflow
def sleeping(flow: Flow) -> Node:
    return flow.sleep("1w")


def maps(server: str, items: int) -> list[Check]:
    def seconds(size: int) -> float:
        nonlocal peak_mib
        values, doubled = list(range(size)), list(range(0, 2 * size, 2))
        with installation(server, __file__) as site, site.worker(mapping, [1], [2]):
            began = time.perf_counter()
            site.finish(mapping, values, doubled)
            took = time.perf_counter() - began
        peak_mib = max(peak_mib, site.peak_mib)
        return took

    peak_mib = 0.0
    rounds = [[seconds(size) for size in (items // 10, items)] for _ in range(_MAP_ROUNDS)]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    times = f"{large:.1f} s / {small:.1f} s = {large / small:.1f}x"
    return [
        Check(f"time of a map, {items:,} / {items // 10:,} items", times, "at most 12x", large <= 12 * small),
        Check(f"worker's peak memory, {items:,} items", f"{peak_mib:.0f} MiB", "under 500", peak_mib < 500),
    ]


def loops(server: str, turns: int) -> list[Check]:
    def stored(workflow: Workflow, size: int) -> int:
        """The run's live rows, as text, in the log and in every table that holds a part of it."""
        run = site.finish(workflow, size, size)
        places = {"events": "substr(stream, 5)", "runs": "id", "steps": "run_id", "attempts": "run_id"}
        query = "SELECT sum(octet_length(t::text)) FROM {}.{} t WHERE {} = '{}'"
        return sum(harness.scalar(site.url, query.format(SCHEMA, *place, run.id)) for place in places.items())

    checks = []
    with installation(server, __file__) as site, site.worker(mapping, [1], [2]):
        for name, workflow in {"flow.loop": looping, "a ctx.step loop": conversing}.items():
            short, long = stored(workflow, turns // 2), stored(workflow, turns)
            sizes = f"{long:,} / {short:,} = {long / short:.2f}x"
            checks.append(
                Check(f"bytes of {name}, {turns} / {turns // 2} turns", sizes, "under 2.5x", long < 2.5 * short)
            )
    return checks


def rows_of_a_claim(tx: Transaction) -> int:
    """The rows and index entries that Postgres counts while a worker's own statement claims."""
    counter = f"""SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
        WHERE relnamespace = '{SCHEMA}'::regnamespace"""
    offer = queue.Offer(frozenset({DEFAULT_QUEUE, ENGINE}), frozenset({*app.handlers(), handler(CONTROL, "step")}))
    before = tx.session.execute(counter)[0][0]
    if len(queue.claim(tx.session, offer, tx.now, _CLAIMED, avoid=(), only=None, takeovers=True)) != _CLAIMED:
        sys.exit("The claim missed steps that were due.")
    return int(tx.session.execute(counter)[0][0] - before)


def claims(server: str, sleepers: int) -> list[Check]:
    read = []
    for asleep in (0, sleepers):
        with installation(server, __file__) as site:
            for first in range(0, asleep, _STARTS_A_BATCH):
                site.client.start_many(sleeping, range(asleep)[first : first + _STARTS_A_BATCH])
            if harness.scalar(site.url, f"SELECT count(*) FROM {SCHEMA}.runs WHERE status = 'waiting'") != asleep:
                sys.exit("Not every sleeper is asleep.")
            site.client.start_many(conversing, range(_CLAIMED))
            read.append(site.client._engine.transact(rows_of_a_claim))
    none, many = read
    return [Check(f"rows a claim reads, {sleepers:,} / 0 asleep", f"{many:,} / {none:,}", "no more", many <= none)]


def main() -> None:
    parser = reporting.parser(__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=("maps", "loops", "claims"), default=("maps", "loops", "claims"), help="which")
    add("--items", type=positive, default=100_000, help="items of the large map; the small one has a tenth")
    add("--turns", type=positive, default=400, help="turns of the long loops; the short ones have half")
    add("--sleepers", type=positive, default=100_000, help="runs that are asleep during the claim")
    options = parser.parse_args()
    if options.items < 10 or options.turns < 2:
        parser.error("it takes at least 10 items and 2 turns")
    parts = {"maps": (maps, options.items), "loops": (loops, options.turns), "claims": (claims, options.sleepers)}
    checks: list[Check] = []
    with harness.server() as server:
        for name in options.only:
            measure, size = parts[name]
            print(f"Measuring {name}", file=sys.stderr)
            with harness.deadline(options.timeout, name):
                checks += measure(server, size)
    reporting.conclude(checks, as_json=options.json)


if __name__ == "__main__":
    main()
