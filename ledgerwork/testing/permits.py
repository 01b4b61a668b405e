"""Granting permits in memory. The rules for who requests one, and for how many are free, are production's own."""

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
    request: permits.PermitRequest


class Permits:
    """The clock stands still between timers, so `commits` tells which of two steps asked first."""

    def __init__(self, commits: Callable[[], int]) -> None:
        self._commits = commits
        self._by_key: defaultdict[str, dict[Place, _Entry]] = defaultdict(dict)
        self._key_of: dict[Place, str] = {}
        self._starts: defaultdict[str, dict[tuple[str, int], int]] = defaultdict(dict)
        self._checks: dict[str, int] = {}  # when each concurrency key is next to be checked

    @property
    def next_check(self) -> int | None:
        return min(self._checks.values(), default=None)

    def check_all(self) -> None:
        self._checks = dict.fromkeys(self._by_key, 0)

    def follow(self, state: RunState, step: Step) -> None:
        """Bring a step's permit request up to date."""
        place, joined, old = (state.id, step.id), step.limit_place, None
        if key := self._key_of.pop(place, None):
            old, self._checks[key] = self._by_key[key].pop(place), 0
        if not joined:
            return
        if step.attempt and (attempt := state.attempts[step.attempt]).rated:
            self._starts[joined.key][state.id, attempt.seq] = attempt.started_at
        elif state.flow.admission == step.id:
            self._starts[joined.key][state.id, step.ended_seq] = step.since
        if (request := permits.permit_request(state, step)) and not (step.work and step.work.kept_by):
            order: tuple[int, ...] = (-state.origin.priority, self._commits(), state.origin.place, joined.seq)
            if old and old.step.limit_place == joined:
                order = old.order
            self._by_key[joined.key][place] = _Entry(order, state, step, request)
            self._key_of[place], self._checks[joined.key] = joined.key, 0

    def grant(self, now: int, pauses: Pauses) -> Iterator[tuple[RunState, Step]]:
        """The steps that get a permit now. Each then counts as holding it."""
        for key in [key for key, at in self._checks.items() if at <= now]:
            del self._checks[key]
            entries = self._by_key[key]
            wanting = [e for e in entries.values() if e.request.state != "holding" and not _set_aside(e, pauses)]
            later = [entry.request.ready_at for entry in wanting if entry.request.ready_at > now]
            queue = [entry for entry in wanting if entry.request.state == "waiting" or entry.request.ready_at <= now]
            queue.sort(key=lambda entry: (entry.request.state == "waiting", entry.order))
            if queue and queue[0].request.ready_at <= now and (quota := queue[0].step.policy.limit):
                held = [entry.step.awaits_permit for entry in entries.values() if entry.request.state == "holding"]
                starts = [at for at in self._starts[key].values() if at > now - quota.every_ms * 1000]
                used = permits.Usage(sum(held), len(held) - sum(held), len(starts), min(starts, default=None))
                free, again = permits.room(quota, used, now)
                later += [again] if again and len(queue) > free else []
                for entry in queue[:free]:
                    entries[entry.state.id, entry.step.id] = entry._replace(request=permits.PermitRequest("holding"))
                    yield entry.state, entry.step
            if later:
                self._checks[key] = min(later)


def _set_aside(entry: _Entry, pauses: Pauses) -> bool:
    quota = entry.step.policy.limit
    assert quota
    return pauses.stops(entry.state, entry.step) and not quota.is_serial
