"""Starting runs for a schedule's past slots, or dismissing missed ones, a batch to a transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice, takewhile
from typing import Literal

from ledgerwork.core import cron, schedules
from ledgerwork.core.durations import to_datetime
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.events.schedules import SlotDismissed, SlotStarted
from ledgerwork.core.times import read_time
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.operations import schedules as schedule_ops
from ledgerwork.engine.unit_of_work import UnitOfWork
from ledgerwork.projections.read.rows import View
from ledgerwork.projections.verify.scan import batched

# A mistyped year should not start half a million runs.
MOST_SLOTS = 10_000

Outcome = Literal["started", "exists", "pending"]


@dataclass(frozen=True)
class Backfilled(View):
    """`exists`: the slot has its run already. `pending`: the schedule itself has yet to come to it."""

    slot: datetime
    run_id: str
    outcome: Outcome


def backfill(engine: Engine, name: str, start: object, end: object, *, dry_run: bool) -> list[Backfilled]:
    """Both ends count, and the future does not. Asking again is harmless."""
    terms, now = engine.transact(lambda tx: (schedule_ops.hold_declared(tx, name).terms, tx.now))
    first = read_time(start, "start", terms.timezone, now)
    last = now if end is None else min(read_time(end, "end", terms.timezone, now), now)
    if first > last:
        raise InvalidValue(f"The start is {'in the future' if first > now else 'after the end'}.")
    within = takewhile(lambda slot: slot <= last, cron.fires(terms.cron, terms.timezone, first - 1))
    slots = list(islice(within, MOST_SLOTS + 1))
    if len(slots) > MOST_SLOTS:
        reach = cron.local(slots[-2], terms.timezone).isoformat()
        raise InvalidValue(
            f"A backfill has at most {MOST_SLOTS:,} slots. End this one at {reach}, and go on from there."
        )
    return fill(engine, name, slots, dry_run=dry_run)


def fill(engine: Engine, name: str, slots: list[int], *, dry_run: bool) -> list[Backfilled]:
    work, batches = partial(_fill, name=name, dry_run=dry_run), batched(slots, schedule_ops.SLOTS_A_TRANSACTION)
    return [result for batch in batches for result in engine.transact(partial(work, slots=batch))]


def dismiss(engine: Engine, name: str, slots: list[int]) -> None:
    for batch in batched(slots, schedule_ops.SLOTS_A_TRANSACTION):
        engine.transact(partial(_dismiss, name=name, slots=batch))


def _fill(tx: UnitOfWork, name: str, slots: list[int], dry_run: bool) -> list[Backfilled]:
    state = schedule_ops.hold_declared(tx, name)
    names = (name, *state.former)
    after, last_run = schedule_ops.place(tx, names, state.since)
    upcoming = cron.next_fire(state.terms.cron, state.terms.timezone, after)
    results = []
    for slot in slots:
        run_id = schedules.run_id(name, slot)
        outcome: Outcome = "started"
        if taken := _run_of(tx, names, slot):
            run_id, outcome = taken, "exists"
        elif state.status == "active" and slot > after:
            outcome = "pending"  # to take it now would make the schedule pass over those before it
        elif not dry_run:
            schedule_ops.start(tx, name, state, slot, SlotStarted(run_id, True, next=upcoming, last_run=last_run))
        results.append(Backfilled(to_datetime(slot), run_id, outcome))
    return results


def _dismiss(tx: UnitOfWork, name: str, slots: list[int]) -> None:
    state = schedule_ops.hold_declared(tx, name)
    after, last_run = schedule_ops.place(tx, (name, *state.former), state.since)
    fact = SlotDismissed(next=cron.next_fire(state.terms.cron, state.terms.timezone, after), last_run=last_run)
    for stream in (schedules.slot_stream(name, slot) for slot in slots):
        if not isinstance(tx.lock(stream).state, SlotStarted | SlotDismissed):
            tx.record(stream, fact)


def _run_of(tx: UnitOfWork, names: Sequence[str], slot: int) -> str | None:
    ids = (schedules.run_id(name, slot) for name in names)
    return next((run_id for run_id in ids if schedule_ops.is_taken(tx, run_id)), None)
