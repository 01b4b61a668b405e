"""The state of schedules, and which of their slots (the times at which they fire) are due.

A schedule's stream holds only its versions and pauses. Each slot has a stream named by its time, so only one worker
can take a slot, and the last name shows the schedule's progress without reading its history.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from hashlib import sha256
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ledgerwork.core import cron, payloads
from ledgerwork.core.durations import from_datetime, to_datetime
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.events import schedules as ev
from ledgerwork.core.events.model import Event, ImpossibleEvent, require
from ledgerwork.core.events.streams import SCHEDULE, SLOT
from ledgerwork.core.names import check_name

# What is left of a run id's 255 characters, after the slot.
_LONGEST_NAME = 200
# A slot that was skipped for one of these reasons was owed a run: it came due while no worker was there.
MISSED: tuple[ev.SkipReason, ...] = ("missed", "paused")


class Declaration(NamedTuple):
    """What `app.schedule` makes."""

    name: str
    terms: ev.Terms
    input: bytes | None


class ScheduleState(Struct, frozen=True):
    """`since` is when it was last declared or resumed. It starts only later slots.

    `former` holds its names before any renames. Their slots count as its own.
    """

    terms: ev.Terms
    input: bytes | None
    since: int
    status: Literal["active", "paused", "removed"]
    ever: frozenset[ev.Terms]
    former: tuple[str, ...] = ()


def fold_schedule(state: ScheduleState | None, event: Event) -> ScheduleState:
    fact = event.data
    if isinstance(fact, ev.ScheduleDeclared):
        require(fact.paused == bool(state and state.status == "paused"), "a pause outlasts a change")
        ever = (state.ever if state else frozenset()) | {fact.terms}
        former = (*(state.former if state else ()), *(ref.target.removeprefix(SCHEDULE) for ref in event.refs))
        return ScheduleState(fact.terms, event.payload, event.at, "paused" if fact.paused else "active", ever, former)
    if not state or state.status == "removed":
        raise ImpossibleEvent("a schedule is declared first")
    if isinstance(fact, ev.ScheduleResumed):
        require(state.status == "paused", "only a paused schedule is resumed")
        return replace(state, status="active", since=event.at)
    if not isinstance(fact, ev.SchedulePaused | ev.ScheduleRemoved):
        raise ImpossibleEvent
    return replace(state, status="paused" if isinstance(fact, ev.SchedulePaused) else "removed")


def fold_slot(before: ev.SlotFact | None, event: Event) -> ev.SlotFact:
    fact = event.data
    if not isinstance(fact, ev.SlotFact):
        raise ImpossibleEvent
    amends = isinstance(fact, ev.SlotDismissed) or (isinstance(fact, ev.SlotStarted) and fact.backfill)
    require(before is None or (amends and not isinstance(before, ev.SlotStarted)), "a slot has one run")
    return fact


def renames(new: Iterable[Declaration], dropped: Mapping[str, ev.Terms]) -> dict[str, str]:
    """Map each new schedule to the dropped one that it renames: one with the same workflow and input.

    Among several candidates, those with the same times are paired first.
    """
    pairs = sorted(
        ((terms.cron, terms.timezone) != (old.cron, old.timezone), name, old_name)
        for name, terms, _ in new
        for old_name, old in dropped.items()
        if (terms.workflow, terms.input) == (old.workflow, old.input)
    )
    found: dict[str, str] = {}
    for _, name, old_name in pairs:
        if name not in found and old_name not in found.values():
            found[name] = old_name
    return found


def check_schedule_name(name: object) -> str:
    checked = check_name(name, "A schedule's name")
    if "/" in checked or len(checked) > _LONGEST_NAME:
        raise InvalidValue(f"A schedule's name has at most {_LONGEST_NAME} characters and no slash, unlike {name!r}.")
    return checked


def input_digest(input: bytes | None) -> str | None:
    return None if input is None else sha256(payloads.canonical(input)).hexdigest()


def input_for(declared: bytes | None, terms: ev.Terms, slot: int) -> bytes:
    return declared or payloads.dump({"slot": cron.local(slot, terms.timezone).isoformat()})


def slots_of(name: str) -> str:
    """The prefix of the schedule's slot streams."""
    return f"{SLOT}{name}/"


def slot_stream(name: str, slot: int) -> str:
    return slots_of(name) + _spell(slot)


def slot_of(stream: str) -> int:
    return from_datetime(datetime.fromisoformat(stream.rpartition("/")[2]))


def run_id(name: str, slot: int) -> str:
    return f"{name}@{_spell(slot)}"


def schedule_of(run_id: str) -> str | None:
    """The name of the schedule that would give a run this id, if one could."""
    found = re.fullmatch(r"(.+)@\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", run_id)
    return found[1] if found else None


def _spell(slot: int) -> str:
    """In UTC and at a fixed width, so that names sort as times do."""
    return to_datetime(slot).isoformat(timespec="seconds").replace("+00:00", "Z")


class Due(NamedTuple):
    slot: int
    next: int
    missed: bool  # and so not to be started


def due(terms: ev.Terms, after: int, now: int) -> Iterator[Due]:
    """The slots later than `after` whose time has come, oldest first."""
    slots = cron.fires(terms.cron, terms.timezone, after)
    slot = next(slots)
    while slot <= now:
        following = next(slots)
        late = now - slot > terms.tolerance_ms * 1000
        yield Due(slot, following, late and (terms.missed == "skip" or (terms.missed == "latest" and following <= now)))
        slot = following
