"""Whether a worker should be restarted, and whether it can take work. Neither question asks the database."""

import math
import time

from ledgerwork.workers.execution.loop_watchdog import LoopWatch
from ledgerwork.workers.runtime.leases import Heartbeat
from ledgerwork.workers.runtime.slots import MOST_ABANDONED, Slots


class Health:
    """`longest_batch` is the most seconds that a healthy coordinator spends between two signs of life."""

    def __init__(self, slots: Slots, heartbeat: Heartbeat, loop: LoopWatch, longest_batch: float) -> None:
        self._slots, self._heartbeat, self._loop, self._longest_batch = slots, heartbeat, loop, longest_batch
        self.seen_at = math.inf  # the coordinator's last sign of life, once it has begun
        self.stopping = False

    def why_dead(self) -> str | None:
        """Why the worker needs a restart. An outage is no reason, since a waiting worker still holds its results."""
        if (silence := time.monotonic() - self.seen_at) > self._longest_batch:
            return f"Its coordinator has begun no batch for {silence:,.0f} s."
        if self._heartbeat.has_died:
            return "Its heartbeat has died."
        if self._slots.abandoned >= MOST_ABANDONED:
            return f"{self._slots.abandoned:,} steps have timed out and not returned, so it claims nothing."
        blocker, seconds = self._loop.blocker, self._loop.blocked_seconds
        if blocker and blocker.abandoned and seconds > self._longest_batch:
            return f"{blocker.step.id.node!r} has timed out, and has blocked the event loop for {seconds:,.0f} s."
        return None

    def why_unready(self) -> str | None:
        if self.stopping:
            return "It is stopping."
        if self.seen_at == math.inf:
            return "It is starting."
        return self.why_dead() or (None if self._heartbeat.is_current else "Its heartbeats do not reach the database.")
