"""A worker's share of serving the lines under limits. Any worker serves any line, whatever steps it has."""

from typing import NamedTuple

from ledgerwork.core.runs.commands import Report
from ledgerwork.core.runs.limits.permits import room
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store import permits
from ledgerwork.store.queue import Offer
from ledgerwork.workers.runtime.jobs import Finished

# When to look again at a line, or a run in it, that another transaction holds.
SOON_MICROSECONDS = 25_000
# Tickets that one turn calls, and the least of them for each line. The rest follow in the next turn.
_CALLS_A_TURN = 2000
_LEAST_OF_A_LINE = 10


class Served(NamedTuple):
    lines: int
    called: set[permits.Place]


def grant_permits(tx: Transaction, count: int, offer: Offer, slots: int) -> Served:
    """Call the next steps of up to `count` lines that may have room. All that is staged must have been written.

    While Postgres calls them, we replay the runs that our free `slots` are likely to go to.
    """
    session, now = tx.session, tx.now
    lines, notes = permits.lock_keys(session, now, count)
    if not lines:
        return Served(0, set())
    most = max(_CALLS_A_TURN // len(lines), _LEAST_OF_A_LINE)
    rooms, again, likely = [], set(), list[str]()
    for line in permits.survey(session, lines, now, offer):
        free, rate_allows_at = room(line.quota, line.used, now)
        if free:
            rooms.append((line.id, min(free, most)))
            if line.next_run and len(likely) < slots:
                likely.append(line.next_run)
        if instants := [at for at in (rate_allows_at, line.overrun_until, free > most and now) if at]:
            again.add((line.id, min(instants)))
    replay = tx.foresee(likely)
    permits.discard(session, notes)
    called, locked = permits.grant(session, rooms, now, meanwhile=replay)
    permits.check_again(session, again | {(line, now + SOON_MICROSECONDS) for line in locked})
    if called:
        tx.hints.add("work")
    return Served(len(lines), called)


def follow_overrun(tx: Transaction, worker_id: str, finished: Finished) -> None:
    """For a report of a job that we stopped waiting for. Its thread is in the call from the timeout to its answer."""
    job, report = finished
    turn, quota = job.step.limit_place, job.step.policy.limit
    if not (turn and quota and quota.most and job.attempt.kind == "run" and isinstance(report, Report)):
        return
    if report.outcome == "timed_out" and job.in_call:
        permits.begin_overrun(tx.session, turn.key, worker_id, job.state.id, job.attempt.seq)
    else:
        permits.end_overrun(tx.session, turn.key, job.state.id, job.attempt.seq)
        tx.hints.add("work")
