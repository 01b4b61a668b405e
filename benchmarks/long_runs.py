"""Check that a signal from a new client costs about the same however many signals or items the run has had."""

import statistics
import sys
import time
from functools import partial

import harness
import reporting
from reporting import Check, positive
from sites import SCHEMA, Installation, installation

from ledgerwork import App, Client, Flow, Node, Workflow
from ledgerwork.core.runs.commands import Signal
from ledgerwork.engine.transaction import Transaction
from ledgerwork.projections.snapshots import EVERY_EVENTS

_SIGNALS_A_TRANSACTION = 250
# A load replays the events since the last snapshot, so the samples are spread over the whole distance between two.
_SAMPLES = 20
_SIGNALS_BETWEEN = EVERY_EVENTS // _SAMPLES - 1

app = App()


@app.workflow
def consumed(flow: Flow) -> Node:
    return flow.loop(lambda _: flow.wait_for("note"), until=lambda note: note == "stop", max_loops=10**9)


@app.workflow
def kept(flow: Flow) -> Node:
    return flow.wait_for("note").after(flow.wait_for("go"))


@app.step
def double(item: int) -> int:
    return item * 2


@app.workflow
def mapping(flow: Flow) -> Node:
    return flow.map(double, over=flow.input)


@app.workflow
def mapped(flow: Flow) -> Node:
    return flow.wait_for("note").after(flow.wait_for("go").after(flow.map(double, over=flow.input)))


def send(tx: Transaction, run_id: str, numbers: range, keyed: bool) -> None:
    tx.open([run_id])
    for number in numbers:
        tx.apply(run_id, Signal("note", b"%d" % number, f"key {number}" if keyed else None))


def milliseconds(site: Installation, workflow: Workflow, size: int, keyed: bool) -> list[float]:
    """The times of signals. Each client is new, and has connected, so that only the signal itself is timed."""
    client, took = site.client, []
    run_id = client.start(workflow, list(range(size)) if workflow is mapped else None).id

    def add(numbers: range) -> None:
        client._engine.transact(partial(send, run_id=run_id, numbers=numbers, keyed=keyed))

    if workflow is mapped:  # a busy worker writes the history, and so the snapshots
        with site.worker(mapping, [1], [2]):
            while client.run(run_id).status() != "waiting":
                time.sleep(0.1)
    else:
        for first in range(0, size, _SIGNALS_A_TRANSACTION):
            add(range(size)[first : first + _SIGNALS_A_TRANSACTION])
    for sample in range(_SAMPLES):
        with Client(site.url, schema=SCHEMA) as new:
            run = new.run(run_id)
            run.info()
            began = time.perf_counter()
            answer = run.signal("note", sample, f"sample {sample}" if keyed else None)
            took.append((time.perf_counter() - began) * 1000)
        if answer != ("delivered" if workflow is consumed else "kept"):
            sys.exit(f"A signal to {workflow.name!r} was {answer}.")
        add(range(first := size + sample * _SIGNALS_BETWEEN, first + _SIGNALS_BETWEEN))
    return took


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--signals", type=positive, default=50_000, help="of the long run; the short one has a 100th")
    options = parser.parse_args()
    many, few, checks = options.signals, options.signals // 100, []
    with harness.server() as server:
        for workflow, keyed in ((consumed, False), (consumed, True), (kept, False), (kept, True), (mapped, False)):
            name = f"{workflow.name}, {'with' if keyed else 'no'} key"
            print(f"Measuring {name}", file=sys.stderr)
            with harness.deadline(options.timeout, name), installation(server, __file__) as site:
                samples = [milliseconds(site, workflow, size, keyed) for size in (few, many)]
                size = "SELECT pg_total_relation_size('{0}.{1}')"
                log, pages = (
                    harness.scalar(site.url, size.format(SCHEMA, table)) for table in ("events", "snapshot_pages")
                )
            short, long = map(statistics.mean, samples)
            print(f"The first signal took {samples[1][0]:.1f} ms / {samples[0][0]:.1f} ms.", file=sys.stderr)
            times = f"{long:.1f} ms / {short:.1f} ms = {long / short:.2f}x"
            checks.append(Check(f"a signal after {many:,} / {few:,}, {name}", times, "at most 3x", long <= 3 * short))
            print(f"The log has {log / 1e6:.0f} MB, and the snapshots {pages / 1e6:.0f} MB.", file=sys.stderr)
    reporting.conclude(checks, as_json=options.json)


if __name__ == "__main__":
    main()
