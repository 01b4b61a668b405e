"""Rebuilding the tables from the log, stream by stream, through the write path and while workers run."""

from dataclasses import dataclass, field
from functools import partial

from ledgerwork.core.errors import BrokenStream, NewerStream, StreamError
from ledgerwork.core.events.streams import QUARANTINE, RUN
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.transaction import Transaction
from ledgerwork.projections import scanning, writing
from ledgerwork.store import turns


@dataclass
class RebuildReport:
    runs: int = 0
    events: int = 0
    objects: int = 0
    lost_evidence: list[str] = field(default_factory=list)  # what was found wrong with sources or the profile
    quarantined: list[str] = field(default_factory=list)
    acknowledged: list[str] = field(default_factory=list)  # quarantined too, and dealt with
    newer: list[str] = field(default_factory=list)  # left as they were
    removed: list[str] = field(default_factory=list)  # rows that had no events behind them


def rebuild(engine: Engine, progress: scanning.Progress | None = None) -> RebuildReport:
    """Open attempts get a fresh lease. Nothing is sent or run again."""
    report = RebuildReport(removed=engine.read(scanning.runs_without_history))
    if report.removed:
        engine.transact(lambda tx: writing.remove(tx.session, report.removed))
    engine.transact(partial(_rebuild_governance, report=report))
    seen_in_quarantine, dealt_with = set[str](), engine.read(scanning.acknowledged)
    for portion in scanning.portions(engine.database):
        names = {name.removeprefix(QUARANTINE) for name in portion} - seen_in_quarantine
        seen_in_quarantine.update(name.removeprefix(QUARANTINE) for name in portion if name.startswith(QUARANTINE))
        if run_ids := sorted(name.removeprefix(RUN) for name in names if name.startswith(RUN)):
            quarantined, newer = engine.transact(partial(_rebuild_runs, run_ids=run_ids))
            report.runs += len(run_ids)
            for run_id in quarantined:
                (report.acknowledged if RUN + run_id in dealt_with else report.quarantined).append(run_id)
            report.newer += newer
        report.events += sum(portion.values())
        if progress:
            progress(sum(portion.values()))
    engine.transact(_reopen_lines)
    return report


def _reopen_lines(tx: Transaction) -> None:
    turns.declare_whole(tx.session)
    tx.hints.add("work")


def _rebuild_governance(tx: Transaction, report: RebuildReport) -> None:
    try:
        changes, losses = tx.ledger.read_again()
    except StreamError as error:  # the runs can be rebuilt all the same
        report.lost_evidence = [str(error)]
    else:
        report.objects, report.lost_evidence = len(changes.records), [str(loss) for loss in losses]


def _rebuild_runs(tx: Transaction, run_ids: list[str]) -> tuple[list[str], list[str]]:
    tx.open(run_ids, whole=True)
    quarantined, newer = [], []
    for run_id in run_ids:
        try:
            tx.run(run_id)
        except BrokenStream:
            quarantined.append(run_id)
        except NewerStream:
            newer.append(run_id)
    return quarantined, newer
