"""Going on after the database has been restored from a backup."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from ledgerwork.core.errors import NotFound, StreamError
from ledgerwork.core.events.recovery import DatabaseRestored, DatabaseVouchedFor
from ledgerwork.core.events.streams import RESTORES
from ledgerwork.core.runs import commands
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.transaction import Transaction
from ledgerwork.projections.verify import scan
from ledgerwork.store import installation


def after_restore(engine: Engine) -> int:
    """Mark each run with work left as perhaps having done some of it already. Returns how many there were."""
    since, count, after = engine.transact(_record_restore), 0, ""
    while run_ids := engine.read(partial(scan.runs_with_work, after=after)):
        count += engine.transact(partial(_open_gaps, run_ids=run_ids, since=since))
        after = run_ids[-1]
    engine.transact(vouch)  # last, since it lets the workers go on
    return count


def vouch(tx: Transaction) -> None:
    """Record that the log, in its present database, has no loss that is unaccounted for."""
    tx.record(RESTORES, DatabaseVouchedFor(installation.home(tx.session)))


def _record_restore(tx: Transaction) -> int:
    """Ended runs, their forks and schedules' slots get a gap from this event, when they are next acted on."""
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
