"""Check what the tables for analysts add to a plain step, in CPU time and in bytes.

The same chains of plain steps run with those tables and without, in turns. "Without" drops their indexes, stores none
of their columns and keeps no history of a run's status. It still has four times in each step's state, in memory.
"""

import statistics
from contextlib import ExitStack
from typing import Any

import harness
import psycopg
import reporting
from adapters.ledgerwork import LedgerworkAdapter
from reporting import Check, positive

from ledgerwork.core.runs import history
from ledgerwork.core.runs.state import Result, RunState, Transition
from ledgerwork.core.runs.status import standing, status

_INDEXES = ("run_states_began", "run_states_finished", "events_of_approvals", "events_of_approvals_by_time")
_ROWS = "SELECT (SELECT count(*) FROM ledgerwork.run_history) + (SELECT count(*) FROM ledgerwork.step_states)"
_MOST = 1.05
_BATCH = 100


def _only_the_present(state: RunState) -> Transition:
    return Transition(1, 0, status(state), standing(state), Result(), None, True, True, None)


class WithoutTables(LedgerworkAdapter):
    @staticmethod
    def serve(url: str, **tuning: Any) -> None:
        history.close, history.latest = lambda state: state, _only_the_present
        LedgerworkAdapter.serve(url, **tuning)

    def __init__(self, url: str) -> None:
        super().__init__(url)
        with psycopg.connect(url) as db:
            db.execute("DROP INDEX " + ", ".join(f"ledgerwork.{name}" for name in _INDEXES))


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--runs", type=positive, default=1000, help="in each round")
    parser.add_argument("--rounds", type=positive, default=30, help="the CPU time is the median of this many")
    options = parser.parse_args()
    rounds: dict[type, list[dict[str, float]]] = {LedgerworkAdapter: [], WithoutTables: []}
    with harness.server() as server, ExitStack() as stack, harness.deadline(options.timeout, "analysis"):
        trials = {each: stack.enter_context(harness.trial(server, each, each.busy)) for each in rounds}
        for number in range(options.rounds):
            for adapter in [*rounds][:: 1 if number % 2 else -1]:
                rounds[adapter].append(trials[adapter].throughput(options.runs, _BATCH))
        rows = harness.scalar(trials[LedgerworkAdapter].url, _ROWS)

    times = [
        [each["worker_cpu_us_per_step"] + each["postgres_cpu_us_per_step"] for each in side] for side in rounds.values()
    ]
    ratio = statistics.median(ours / theirs for ours, theirs in zip(*times, strict=True))
    measured = "{:.0f} us / {:.0f} us".format(*map(statistics.median, times))
    checks = [Check("CPU time of a step, with / without", f"{measured}, {ratio:.3f}x", "under 1.05x", ratio < _MOST)]
    for what, figure in {"stored bytes": "bytes_per_step", "bytes of WAL": "wal_bytes_per_step"}.items():
        ours, theirs = (statistics.fmean(each[figure] for each in side) for side in rounds.values())
        measured = f"{ours:.0f} / {theirs:.0f} = {ours / theirs:.3f}x"
        checks.append(Check(f"{what} of a step, with / without", measured, "under 1.05x", ours / theirs < _MOST))
    checks.append(Check("rows for its transitions and times", f"{rows:,}", "none", rows == 0))
    reporting.conclude(checks, as_json=options.json)


if __name__ == "__main__":
    main()
