"""Check what it costs to have the engine at all, against DBOS: the time of the import, and an idle worker's memory."""

import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import harness
import psutil
import reporting
from adapters.dbos import DbosAdapter
from adapters.ledgerwork import LedgerworkAdapter
from reporting import Check, positive

_IMPORTS = ("from ledgerwork import App, Client", "from dbos import DBOS, DBOSClient")
_TIMED = "import time; began = time.perf_counter(); {}; print(time.perf_counter() - began)"
_DBOS_WORKER = (
    "import sys, time; from adapters.dbos import ADAPTER as a; a.serve(sys.argv[1], **a.busy); time.sleep(1e6)"
)
_WORKERS = {
    LedgerworkAdapter: ["-m", "ledgerwork", "worker", "adapters.ledgerwork:app", "--database-url"],
    DbosAdapter: ["-c", _DBOS_WORKER],
}


def import_ms(statement: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", _TIMED.format(statement)])) * 1000


def idle_mib(server: str, adapter: type[harness.Adapter]) -> float:
    """The resident memory of a worker that has done one run, a second later."""
    with harness.database(server) as url, closing(adapter(url)) as client:
        command = [sys.executable, *_WORKERS[adapter], url]
        with subprocess.Popen(command, cwd=Path(__file__).parent, stderr=subprocess.DEVNULL) as worker:
            try:
                if client.result(client.start(0)) != harness.STEPS:
                    sys.exit(f"{adapter.package} gave a wrong result.")
                time.sleep(1)
                return psutil.Process(worker.pid).memory_info().rss / 2**20
            finally:
                worker.kill()


def against_dbos(what: str, unit: str, rounds: list[list[float]]) -> Check:
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    measured = f"{ours:.0f} {unit} / {theirs:.0f} {unit} = {ours / theirs:.2f}x"
    return Check(f"{what}, ours / DBOS's", measured, "no more", ours <= theirs)


def main() -> None:
    parser = reporting.parser(__doc__, timeout=120)
    parser.add_argument("--rounds", type=positive, default=3, help="each figure is the median of this many")
    options = parser.parse_args()
    with harness.server() as server, harness.deadline(options.timeout, "The benchmark"):
        memory = [[idle_mib(server, adapter) for adapter in _WORKERS] for _ in range(options.rounds)]
        imports = [list(map(import_ms, _IMPORTS)) for _ in range(3 * options.rounds)]  # with bytecode saved by now
    checks = [against_dbos("time of the import", "ms", imports), against_dbos("an idle worker's memory", "MiB", memory)]
    reporting.conclude(checks, as_json=options.json)


if __name__ == "__main__":
    main()
