"""Ending a quarantine, and going on after a restore. `core/runs/effects/gap_recovery.py` has the rules for the run."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from shlex import quote
from typing import TYPE_CHECKING

from ledgerwork.core.errors import BrokenStream, NotFound, StreamError
from ledgerwork.core.events.chain import Record
from ledgerwork.core.events.recovery import DatabaseRestored, DatabaseVouchedFor, LossNoticed
from ledgerwork.core.events.streams import QUARANTINE, RESTORES, RUN
from ledgerwork.core.quarantine import covers, in_force
from ledgerwork.core.replay import replay
from ledgerwork.core.runs import commands
from ledgerwork.projections.verify import scan
from ledgerwork.store import installation, log

if TYPE_CHECKING:
    from ledgerwork.engine.engine import Engine
    from ledgerwork.engine.transaction import Transaction


def recover(tx: Transaction, run_id: str) -> bool:
    """False if the opened run is not quarantined. Raises `BrokenStream` if it is, and must stay so."""
    stream = RUN + run_id
    try:
        tx.run(run_id)
    except BrokenStream as error:
        refusal = error
    else:
        return False
    records = log.read(tx.session, {stream: 0}).get(stream, [])
    found, on_record = replay(stream, records, tx.graph), tx.lock(QUARANTINE + stream, broken_too=True)
    quarantine = in_force(on_record.state, on_record.error)
    if found.error or on_record.error or not (quarantine and found.state) or found.state.erased_at:
        raise refusal
    if not (quarantine.acknowledgement and covers(quarantine.acknowledgement, records, verifies=True)):
        advice = (
            f"What is left of it verifies, so it can go on after `ledgerwork acknowledge {quote(run_id)} --note TEXT`."
        )
        raise BrokenStream(f"{refusal} {advice}", stream)
    tx.lift_quarantine(run_id)
    tx.apply(run_id, commands.OpenGap(tx.now))
    return True


def after_restore(engine: Engine) -> int:
    """Have every run that has work left assume that it may have done some of it already. Gives how many there were."""
    since, count, after = engine.transact(_record_restore), 0, ""
    while run_ids := engine.read(partial(scan.runs_with_work, after=after)):
        count += engine.transact(partial(_open_gaps, run_ids=run_ids, since=since))
        after = run_ids[-1]
    engine.transact(vouch)  # last, since it lets the workers go on
    return count


def vouch(tx: Transaction) -> None:
    """Put on record that nothing is unaccounted for, wherever the log now is."""
    tx.record(RESTORES, DatabaseVouchedFor(installation.home(tx.session)))


def doubt(tx: Transaction, last_commit: Record | None) -> str | None:
    """Why no step may start: the log may have lost the attempts that have made it already. None if all is well.

    A failover and a restored data directory look alike, whatever they have lost. Only someone who has made a commit
    before can tell. Since others cannot, finding it gone goes on record.
    """
    trust = installation.trust(tx.session)
    if trust.doubt or last_commit is None or last_commit.at < trust.vouched_at:
        return trust.doubt
    stream, seq = last_commit.stream, last_commit.seq
    if log.hashes_at(tx.session, [(stream, seq)]).get(stream) == last_commit.hash:
        return None
    tx.record(RESTORES, LossNoticed(stream, seq))
    return f"This database has lost commits: event {seq} of {stream} is gone."


def _record_restore(tx: Transaction) -> int:
    """Runs that had ended, their forks and schedules' slots get their gaps from this, when they are taken up."""
    tx.record(RESTORES, DatabaseRestored())
    return tx.now


def _open_gaps(tx: Transaction, run_ids: Collection[str], since: int) -> int:
    tx.open(run_ids)
    count = 0
    for run_id in run_ids:
        with suppress(StreamError, NotFound):  # it gets its gap when it leaves its quarantine
            tx.apply(run_id, commands.OpenGap(since))
            count += 1
    return count
