"""What metrics add to a worker's CPU time for a no-op step, over interleaved rounds."""

import statistics
import threading
import time
from http.client import HTTPConnection
from typing import Any

import harness
import reporting
from adapters.ledgerwork import LedgerworkAdapter, app
from prometheus_client import REGISTRY
from reporting import Check, positive

from ledgerwork.ops.metrics.server import monitoring
from ledgerwork.workers.worker import Worker

_TARGET = 0.05
# Fifteen times as often as is usual, and from inside the worker, so that both ends of a scrape count against it.
_SCRAPE_SECONDS = 1.0


class Metered(LedgerworkAdapter):
    @staticmethod
    def serve(url: str, **tuning: Any) -> None:
        worker = Worker(app, url, schema="ledgerwork", metrics=REGISTRY)
        threading.Thread(target=worker.run).start()
        with monitoring("127.0.0.1", 0, REGISTRY, {}) as served:
            while True:
                time.sleep(_SCRAPE_SECONDS)
                connection = HTTPConnection(served.removeprefix("http://"))
                connection.request("GET", "/metrics")
                assert b"ledgerwork_worker_attempts_total" in connection.getresponse().read()


def measure(server: str, rounds: int, runs: int) -> list[tuple[float, float]]:
    """Seconds a step without and with metrics, for each round of one pair of workers. They take turns to go first."""
    with harness.trial(server, LedgerworkAdapter, {}) as plain, harness.trial(server, Metered, {}) as metered:
        found = []
        for number in range(rounds + 1):
            order = (plain, metered) if number % 2 else (metered, plain)
            seconds = {trial: trial.throughput(runs, runs)["worker_cpu_us_per_step"] / 1e6 for trial in order}
            found.append((seconds[plain], seconds[metered]))
        return found[1:]  # the first grows the threads and the caches


def main() -> None:
    parser = reporting.parser(__doc__)
    add = parser.add_argument
    add("--pairs", type=positive, default=4, help="pairs of worker processes, since no two are quite alike")
    add("--rounds", type=positive, default=8, help="rounds for each pair")
    add("--runs", type=positive, default=600, help=f"runs of {harness.STEPS} steps in a round")
    options = parser.parse_args()
    with harness.server() as server, harness.deadline(options.timeout, "The benchmark"):
        rounds = [each for _ in range(options.pairs) for each in measure(server, options.rounds, options.runs)]
    plain, metered = (statistics.median(side) * 1e6 for side in zip(*rounds, strict=True))
    shares = sorted(with_them / without - 1 for without, with_them in rounds)
    added, low, high = statistics.median(shares), shares[len(shares) // 4], shares[len(shares) * 3 // 4]
    text = f"A step takes {plain:.0f} us of the worker's CPU without metrics, and {metered:.0f} us with them."
    what, measured = (
        f"CPU that metrics add, median of {len(shares)} rounds",
        f"{added:+.1%} ({low:+.1%} to {high:+.1%})",
    )
    check = Check(f"{what} (quartiles)", measured, f"under {_TARGET:.0%}", added < _TARGET)
    reporting.conclude([check], as_json=options.json, text=text, plain_us=plain, metered_us=metered)


if __name__ == "__main__":
    main()
