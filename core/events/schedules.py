"""Events of a schedule's own stream, and of the streams of its slots. Instants are microseconds since 1970."""

from typing import Literal

from ledgerwork.core.events.model import Fact, Value

Missed = Literal["latest", "all", "skip"]
Overlap = Literal["allow", "skip", "wait", "replace"]
SkipReason = Literal["missed", "overlap", "paused", "removed", "id_taken"]


class Terms(Value, frozen=True, forbid_unknown_fields=True):
    """One version of a schedule. `input` is the digest of the input that it declares, if it declares one."""

    workflow: str
    cron: str
    timezone: str
    missed: Missed
    overlap: Overlap
    tolerance_ms: int
    input: str | None


class Slot(Value, frozen=True, forbid_unknown_fields=True):
    """The slot that a run was started for."""

    schedule: str
    at: int
    timezone: str


class ScheduleDeclared(Fact, frozen=True):
    """From now on these terms hold. The payload is the input. `next` is the first slot that they give."""

    type = "schedule.declared"
    terms: Terms
    next: int
    paused: bool = False
    shown: str | None = None  # the input's JSON form, for the view, if that is not the payload itself


class SchedulePaused(Fact, frozen=True):
    type = "schedule.paused"


class ScheduleResumed(Fact, frozen=True):
    type = "schedule.resumed"
    next: int


class ScheduleRemoved(Fact, frozen=True):
    type = "schedule.removed"


class SlotFact(Fact, frozen=True, kw_only=True):
    """Each slot's event also holds the schedule's position, so a scheduler reads only the last slot.

    `next` is the slot that the schedule comes to next, and `last_run` the latest that it has started by itself.
    """

    next: int
    last_run: str | None = None


class SlotStarted(SlotFact, frozen=True):
    type = "slot.started"
    run: str
    backfill: bool = False


class SlotSkipped(SlotFact, frozen=True):
    type = "slot.skipped"
    reason: SkipReason


class SlotDismissed(SlotFact, frozen=True):
    """It was missed, and the actor says that it needs no run."""

    type = "slot.dismissed"
