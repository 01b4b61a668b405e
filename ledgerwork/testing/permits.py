"""The lines of limits, in memory. Who holds a ticket, and how much room a line has, are production's own rules."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs.limits import permits
from ledgerwork.core.runs.limits.pauses import Pauses
from ledgerwork.core.runs.state import RunState, Step

Place = tuple[str, StepId]


class _Entry(NamedTuple):
    order: tuple[int, ...]
    state: RunState
    step: Step
    ticket: permits.PermitRequest


class Permits:
    """The clock stands still between timers, so `commits` tells which of two steps joined first."""

    def __init__(self, commits: Callable[[], int]) -> None:
        self._commits = commits
        self._lines: defaultdict[str, dict[Place, _Entry]] = defaultdict(dict)
        self._line_of: dict[Place, str] = {}
        self._starts: defaultdict[str, dict[tuple[str, int], int]] = defaultdict(dict)
        self._looks: dict[str, int] = {}  # when each line is next worth a look

    @property
    def next_look(self) -> int | None:
        return min(self._looks.values(), default=None)

    def look_at_all(self) -> None:
        self._looks = dict.fromkeys(self._lines, 0)

    def follow(self, state: RunState, step: Step) -> None:
        """Bring a step's ticket up to date."""
        place, turn, old = (state.id, step.id), step.limit_place, None
        if line := self._line_of.pop(place, None):
            old, self._looks[line] = self._lines[line].pop(place), 0
        if not turn:
            return
        if step.attempt and (attempt := state.attempts[step.attempt]).rated:
            self._starts[turn.key][state.id, attempt.seq] = attempt.started_at
        elif state.flow.admission == step.id:
            self._starts[turn.key][state.id, step.ended_seq] = step.since
        if (ticket := permits.permit_request(state, step)) and not (step.work and step.work.kept_by):
            same = old and old.step.limit_place == turn
            order = (
                old.order if old and same else (-state.origin.priority, self._commits(), state.origin.place, turn.seq)
            )
            self._lines[turn.key][place] = _Entry(order, state, step, ticket)
            self._line_of[place], self._looks[turn.key] = turn.key, 0

    def call(self, now: int, pauses: Pauses) -> Iterator[tuple[RunState, Step]]:
        """The steps whose turn has come. Each then counts as holding its slot."""
        for line in [line for line, at in self._looks.items() if at <= now]:
            del self._looks[line]
            entries = self._lines[line]
            wanting = [e for e in entries.values() if e.ticket.state != "holding" and not _set_aside(e, pauses)]
            later = [entry.ticket.ready_at for entry in wanting if entry.ticket.ready_at > now]
            queue = [entry for entry in wanting if entry.ticket.state == "waiting" or entry.ticket.ready_at <= now]
            queue.sort(key=lambda entry: (entry.ticket.state == "waiting", entry.order))
            if queue and queue[0].ticket.ready_at <= now and (quota := queue[0].step.policy.limit):
                held = [entry.step.awaits_permit for entry in entries.values() if entry.ticket.state == "holding"]
                starts = [at for at in self._starts[line].values() if at > now - quota.every_ms * 1000]
                used = permits.Usage(sum(held), len(held) - sum(held), len(starts), min(starts, default=None))
                free, again = permits.room(quota, used, now)
                later += [again] if again and len(queue) > free else []
                for entry in queue[:free]:
                    entries[entry.state.id, entry.step.id] = entry._replace(ticket=permits.PermitRequest("holding"))
                    yield entry.state, entry.step
            if later:
                self._looks[line] = min(later)


def _set_aside(entry: _Entry, pauses: Pauses) -> bool:
    quota = entry.step.policy.limit
    assert quota
    return pauses.stops(entry.state, entry.step) and not quota.is_serial
