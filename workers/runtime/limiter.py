"""Grants permits under limits. Any worker serves any concurrency key, whichever steps it can run."""

from ledgerwork.core.runs.commands import Report
from ledgerwork.core.runs.limits.permits import room
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store import permits
from ledgerwork.store.queue import Offer
from ledgerwork.workers.runtime.jobs import Finished

# When to check a key again if another transaction has locked it, or one of its runs.
SOON_MICROSECONDS = 25_000
# The most permits that a batch grants, and each key's least share. The rest follow in the next batch.
_GRANTS_A_BATCH = 2000
_LEAST_GRANTS_A_KEY = 10


def grant_permits(tx: Transaction, count: int, offer: Offer, slots: int) -> tuple[bool, set[permits.Place]]:
    """Check up to `count` keys. Returns whether any was due, and the steps granted. The caller must flush first.

    While Postgres grants the permits, we replay the runs that are likely to fill our free `slots`.
    """
    session, now = tx.session, tx.now
    keys, checks = permits.lock_keys(session, now, count)
    if not keys:
        return False, set()
    most = max(_GRANTS_A_BATCH // len(keys), _LEAST_GRANTS_A_KEY)
    rooms, again, likely = [], set(), list[str]()
    for key in permits.read_usage(session, keys, now, offer):
        free, rate_allows_at = room(key.quota, key.used, now)
        if free:
            rooms.append((key.id, min(free, most)))
            if key.next_run and len(likely) < slots:
                likely.append(key.next_run)
        if instants := [at for at in (rate_allows_at, key.overrun_until, free > most and now) if at]:
            again.add((key.id, min(instants)))
    replay = tx.prefetch_runs(likely)
    permits.delete_checks(session, checks)
    granted, locked = permits.grant(session, rooms, now, meanwhile=replay)
    permits.check_again(session, again | {(key, now + SOON_MICROSECONDS) for key in locked})
    if granted:
        tx.hints.add("work")
    return True, granted


def follow_overrun(tx: Transaction, worker_id: str, finished: Finished) -> None:
    """A call that has timed out counts against its limit until its thread returns."""
    job, report = finished
    permit = job.step.limit_place
    if not (permit and job.is_capped and isinstance(report, Report)):
        return
    if report.outcome == "timed_out" and job.in_call:
        permits.begin_overrun(tx.session, permit.key, worker_id, job.state.id, job.attempt.seq)
    else:
        permits.end_overrun(tx.session, permit.key, job.state.id, job.attempt.seq)
        tx.hints.add("work")
