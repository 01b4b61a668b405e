"""Check that a checkpoint costs what has changed since the last one, and not what is stored."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import reporting
from adapters.ledgerwork import LedgerworkAdapter
from copies import copy_runs
from reporting import Check, positive

from ledgerwork.core.checkpoints.statement import Checkpoint, find_checkpoints
from ledgerwork.store.signing_keys import make_key

_BATCH = 100
_LEAF_BYTES = "SELECT pg_total_relation_size('ledgerwork.checkpoint_leaves')"


def timed(url: str, key: Path) -> tuple[float, Checkpoint]:
    """The whole command, with the start of its process."""
    command = [sys.executable, "-m", "ledgerwork", "checkpoint", "--key", str(key), "--database-url", url]
    began = time.perf_counter()
    printed = subprocess.run([*command, "--schema", "ledgerwork", "--json"], stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - began, find_checkpoints(printed.decode(), "the output")[0]


def measure(server: str, key: Path, stored: int, runs: int) -> tuple[list[Check], str]:
    with harness.trial(server, LedgerworkAdapter, LedgerworkAdapter.busy) as trial:
        copy_runs(trial.url, "ledgerwork", [harness.scalar(trial.url, "SELECT min(id) FROM ledgerwork.runs")], stored)
        first_seconds, first = timed(trial.url, key)
        trial.throughput(runs, _BATCH)
        next_seconds, later = timed(trial.url, key)
        each = harness.scalar(trial.url, _LEAF_BYTES) / later.size
    if first.size < stored or later.size - first.size < runs:
        sys.exit(f"The checkpoints have {first.size:,} and {later.size:,} leaves, which is too few.")
    what = f"a checkpoint after {runs:,} new runs / the first, of {stored:,}"
    measured = f"{next_seconds:.2f} s / {first_seconds:.1f} s = {next_seconds / first_seconds:.1%}"
    text = f"A checkpoint has {len(later.to_json())} bytes, and each leaf takes {each:.0f} in the database."
    return [Check(what, measured, "under 10%", next_seconds < first_seconds / 10)], text


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--stored", type=positive, default=1_000_000, help="runs before the first checkpoint")
    parser.add_argument("--runs", type=positive, default=1000, help="new runs before the second")
    options = parser.parse_args()
    with harness.server() as server, tempfile.TemporaryDirectory() as folder:
        make_key(key := Path(folder, "key"))
        with harness.deadline(options.timeout, "checkpoints"):
            checks, text = measure(server, key, options.stored, options.runs)
    reporting.conclude(checks, as_json=options.json, text=text)


if __name__ == "__main__":
    main()
