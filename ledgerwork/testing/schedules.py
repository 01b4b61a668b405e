"""Schedules in the harness: production's own decisions, and the rows that its views would give."""

from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import cast

from ledgerwork.core import cron, payloads
from ledgerwork.core.durations import to_datetime
from ledgerwork.core.events.schedules import SlotDismissed, SlotSkipped, SlotStarted
from ledgerwork.core.events.streams import SCHEDULE
from ledgerwork.core.schedules import MISSED, ScheduleState, slot_of, slots_of
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.operations import schedules as schedule_ops
from ledgerwork.projections.read.rows import ScheduleInfo, SlotInfo
from ledgerwork.testing.memory import Memory, MemoryEngine

_next_fire = lru_cache(cron.next_fire)  # it is asked again at every timer


class Clockwork:
    def __init__(self, engine: MemoryEngine, names: list[str]) -> None:
        self._engine, self._memory, self._names = cast(Engine, engine), engine.memory, names

    def fire(self) -> bool:
        """Whether any slot was started or skipped."""
        before = len(self._memory.records)
        for name in self._names:
            if (slot := _next_slot(self._memory, name)) and slot <= self._memory.now:
                schedule_ops.repeat_until_done(self._engine, partial(schedule_ops.fire, name=name))
        return len(self._memory.records) > before

    def next_slot(self) -> int | None:
        slots = (_next_slot(self._memory, name) for name in self._names)
        return min((slot for slot in slots if slot and slot > self._memory.now), default=None)


def _next_slot(memory: Memory, name: str) -> int | None:
    state: ScheduleState = memory.state(SCHEDULE + name)
    if state.status != "active":
        return None
    last = memory.last_streams.get(slots_of(name))
    return _next_fire(state.terms.cron, state.terms.timezone, max(state.since, slot_of(last) if last else 0))


def schedules(memory: Memory) -> list[ScheduleInfo]:
    return [_info(memory, name.removeprefix(SCHEDULE)) for name in sorted(memory.streams) if name.startswith(SCHEDULE)]


def _info(memory: Memory, name: str) -> ScheduleInfo:
    state: ScheduleState = memory.state(SCHEDULE + name)
    terms, changed = state.terms, memory.records[SCHEDULE + name][-1]
    last, upcoming = memory.last_streams.get(slots_of(name)), _next_slot(memory, name)
    return ScheduleInfo(
        name,
        terms.workflow,
        terms.cron,
        terms.timezone,
        terms.missed,
        terms.overlap,
        timedelta(milliseconds=terms.tolerance_ms),
        state.input and payloads.decode(state.input),
        state.status,
        to_datetime(upcoming) if upcoming else None,
        to_datetime(slot_of(last)) if last else None,
        memory.state(last).last_run if last else None,
        to_datetime(changed.at),
        changed.actor,
    )


def slots(memory: Memory, name: str, limit: int | None) -> list[SlotInfo]:
    streams = sorted((stream for stream in memory.streams if stream.startswith(slots_of(name))), reverse=True)
    return [_slot(memory, stream) for stream in streams[:limit]]


def missed(memory: Memory, name: str) -> list[datetime]:
    state: ScheduleState = memory.state(SCHEDULE + name)
    if state.status == "removed" or state.terms.missed == "skip":
        return []
    return [each.slot for each in reversed(slots(memory, name, None)) if each.reason in MISSED]


def _slot(memory: Memory, stream: str) -> SlotInfo:
    fact: SlotStarted | SlotSkipped | SlotDismissed = memory.state(stream)
    slot, record = to_datetime(slot_of(stream)), memory.records[stream][-1]
    if isinstance(fact, SlotDismissed):
        return SlotInfo(slot, "dismissed", None, None, False, to_datetime(record.at), record.actor)
    if isinstance(fact, SlotSkipped):
        return SlotInfo(slot, "skipped", fact.reason, None, False, to_datetime(record.at), record.actor)
    return SlotInfo(slot, "started", None, fact.run, fact.backfill, to_datetime(record.at), record.actor)
