"""One transaction of the write path: lock, load, decide, and write everything in one statement.

It serves any number of runs. Decisions are staged in memory, each whole or not at all, so one that is
refused leaves the others as they were. Locks come in one order: runs by id, their queue rows, then the
streams that runs share, by name. A worker never waits for any of them.
"""

import os
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace
from rpds import List

from ledgerwork.core.errors import BrokenStream, NewerStream, NotFound
from ledgerwork.core.events import catalog
from ledgerwork.core.events.chain import SALT_BYTES, Head, Record, seal
from ledgerwork.core.events.model import Event, Fact, Reference
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.events.streams import KEY, QUARANTINE, RUN, SUBSCRIPTIONS
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.limits import Limits
from ledgerwork.core.replay import NOTHING, Replayed, folder, lost_history
from ledgerwork.core.runs import commands, sharing
from ledgerwork.core.runs.decide import decide
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.subscriptions import Subscriptions
from ledgerwork.engine.governance.ledger import Ledger
from ledgerwork.projections import writing
from ledgerwork.projections.loading import Cache, Loader
from ledgerwork.projections.rows import Rows
from ledgerwork.store import bulk, log, tables, wakeups
from ledgerwork.store.sessions import Busy as Busy
from ledgerwork.store.sessions import Session

_UNCHANGED = List()  # type: ignore[var-annotated]


@dataclass(slots=True)
class _Run:
    stored: RunState | None  # what the tables show
    now: Replayed
    whole: bool = False  # the tables cannot be relied on, so every row is written
    quarantined_at: int = 0


class Transaction:
    def __init__(
        self, session: Session, cache: Cache, actor: str, limits: Limits, *, wait: bool, begin: str = ""
    ) -> None:
        self.session, self.actor = session, actor
        self.loader = Loader(session, cache)
        self.ledger = Ledger(self)
        self.hints: set[wakeups.Hint] = set()
        self.witness: Record | None = None
        self._cache, self._limits, self._wait = cache, limits, wait
        self._runs: dict[str, _Run] = {}
        self._shared: dict[str, Replayed] = {}
        self._records: list[Record] = []
        self.began = time.monotonic()  # just before `now`, on this machine's own clock
        self.now: int
        self.now, subscriptions_hash = session.execute(begin + log.SURROUNDINGS)[0]
        known = cache.get(SUBSCRIPTIONS)
        if known.head.hash != (subscriptions_hash or b""):
            # If this stream breaks, runs go on with the part that verifies, and the audit reports the rest.
            known = self.loader.load([SUBSCRIPTIONS])[SUBSCRIPTIONS]
        self._subscriptions: Subscriptions = known.state or Subscriptions()

    # Runs

    @property
    def run_ids(self) -> list[str]:
        return list(self._runs)

    def open(self, run_ids: Collection[str], *, whole: bool = False) -> None:
        """Lock and load runs. `run` then tells of each that was busy, is missing or cannot be used."""
        wanted = [run_id for run_id in run_ids if run_id not in self._runs]
        if not wanted:
            return
        heads = log.lock_runs(self.session, wanted, wait=self._wait)
        lost: list[str] = []
        if absent := [run_id for run_id in wanted if run_id not in heads]:
            # Rows are disposable, so a run without one is brought back from the log.
            absent = sorted({*absent} - log.run_heads(self.session, absent).keys())
            logged = log.read(self.session, {prefix + run_id: 0 for run_id in absent for prefix in _HOMES}, last=1)
            lost = [run_id for run_id in absent if any(prefix + run_id in logged for prefix in _HOMES)]
            if lost:
                writing.add_placeholders(self.session, lost)
                heads |= log.lock_runs(self.session, lost, wait=self._wait)
            self._runs |= {run_id: _Run(None, NOTHING) for run_id in absent if run_id not in lost}
        self.adopt(heads, whole=whole)
        if unreadable := [r for r in lost if r in heads and isinstance(self._runs[r].now.error, NewerStream)]:
            writing.remove(self.session, unreadable)

    def adopt(self, heads: Mapping[str, Head], *, whole: bool = False) -> None:
        """Load runs whose rows are locked already, and have these heads. `whole` rewrites all of their rows."""
        stale = {}
        for run_id, head in heads.items():
            if run_id not in self._runs:
                cached = self._cache.get(RUN + run_id)
                if head.hash and cached.head == head and not whole:
                    self._runs[run_id] = _Run(cached.state, cached)
                else:
                    stale[run_id] = head
        suspects = {QUARANTINE + RUN + run_id: 0 for run_id, head in stale.items() if whole or not head.hash}
        quarantines = log.read(self.session, suspects, last=1)
        for run_id in stale if whole else ():
            self._cache.drop(RUN + run_id)
        loaded = self.loader.load([RUN + run_id for run_id in stale] + list(quarantines))
        for run_id, head in stale.items():
            stream = RUN + run_id
            found = loaded[stream]
            state = found.state and replace(found.state, changed=_UNCHANGED)
            run = self._runs[run_id] = _Run(state, found._replace(state=state), whole=whole or found.head != head)
            if on_record := quarantines.get(QUARANTINE + stream):
                reason = loaded[QUARANTINE + stream].state or "It is quarantined."
                run.now, run.quarantined_at = (
                    run.now._replace(error=BrokenStream(reason, stream)),
                    on_record[0].at,
                )
            elif isinstance(found.error, NewerStream):
                run.whole = False
            elif found.error:
                self.quarantine(stream, str(found.error))
            elif loss := lost_history(stream, head, found.head):
                self.quarantine(stream, loss)

    def run(self, run_id: str) -> RunState:
        """The state of an opened run, with all that has been staged."""
        run = self._runs.get(run_id)
        if run is None:
            raise Busy(f"Run {run_id!r} is locked by another transaction.")
        if isinstance(run.now.error, BrokenStream):
            raise BrokenStream(f"Run {run_id!r} is quarantined, so nothing acts on it. {run.now.error}", RUN + run_id)
        if run.now.error:
            raise run.now.error
        state: RunState | None = run.now.state
        if state is None:
            raise no_such_run(run_id)
        return state

    def clock(self, run_id: str) -> int:
        """The database's time, which for one run never goes backwards."""
        updated_at: int = self._runs[run_id].now.state.updated_at
        return max(self.now, updated_at)

    def newly_due(self, run_id: str, but: Collection[StepId]) -> list[Step]:
        """The steps that this transaction has queued for a start without delay, oldest first."""
        state, at = self.run(run_id), self.clock(run_id)
        steps = [
            state.steps[key] for key in dict.fromkeys(state.changed) if not isinstance(key, int) and key not in but
        ]
        return [step for step in reversed(steps) if step.work and step.work.due <= at]

    def create(self, run_id: str, graph: Graph, input: bytes) -> None:
        """Stage a new run. If another transaction makes it first, ours fails as contended."""
        self._runs[run_id] = _Run(None, Replayed(RunState(run_id, graph)))
        self.apply(run_id, commands.Start(input))

    def apply(self, run_id: str, request: commands.Request) -> Decision:
        """Decide a request and stage its events. If this raises, nothing of it is staged."""
        state = self.run(run_id)
        at = self.clock(run_id)
        try:
            if state.graph.has_keys and isinstance(request, commands.Claim):
                digest = sharing.wanted_key(state, request.step_id)
                request = replace(request, key=self._key(digest) if digest else None)
            decision = decide(state, commands.Command(request, at, self.actor, self._subscriptions, self._limits))
            if state.graph.has_keys:
                self._follow_keys(decision, at)
        except BrokenStream as error:  # of a business key: what this run may do can no longer be known
            self.quarantine(RUN + run_id, str(error))
            raise
        run = self._runs[run_id]
        run.now = self._seal(RUN + run_id, run.now, decision.events, decision.state)
        if decision.events and isinstance(request, commands.Cancel):
            self.hints.add("cancel")
        return decision

    def repair(self, run_id: str) -> None:
        """Write all of a run's rows afresh."""
        self._runs[run_id].whole = True

    def _key(self, digest: str) -> sharing.KeyState:
        key: sharing.KeyState = self.lock(KEY + digest).state or sharing.KeyState(digest)
        return key

    def _follow_keys(self, decision: Decision, at: int) -> None:
        state = decision.state
        touched = {getattr(event.data, "step_id", None) for event in decision.events}
        steps = [state.steps[StepId(*step_id[:3])] for step_id in touched if step_id and step_id.role != "delivery"]
        shared = sorted((s.effect.shared, s.id) for s in steps if s.effect and s.effect.shared)
        for digest, _ in shared:  # every lock first, so that a busy one leaves nothing staged
            self._key(digest)
        for digest, step_id in shared:
            self.append(
                KEY + digest,
                sharing.follow(self._key(digest), state.id, state.steps[step_id], at, self.actor),
            )

    # Other streams

    def lock(self, stream: str, *, broken_too: bool = False) -> Replayed:
        """Lock and load a stream that is not a run's."""
        if stream not in self._shared:
            if not log.lock_stream(self.session, stream, wait=self._wait):
                raise Busy(f"The stream {stream} is locked by another transaction.")
            self._shared[stream] = self.loader.load([stream])[stream]
        found = self._shared[stream]
        if found.error and not broken_too:
            raise found.error
        return found

    def append(self, stream: str, events: Iterable[Event]) -> None:
        fold = folder(stream, self.loader.graph)
        for event in events:
            found = self.lock(stream)
            self._shared[stream] = self._seal(stream, found, [event], fold(found.state, event))

    def record(self, stream: str, fact: Fact, payload: bytes | None = None, **references: str) -> None:
        """Append one event. Each keyword is a relation, and its value the target."""
        refs = tuple(Reference(relation, target) for relation, target in references.items())
        self.append(stream, [Event(fact, self.now, self.actor, payload, refs)])

    def originate(self, stream: str, fact: Fact, payload: bytes) -> None:
        """Make a stream of one event, whose name some other lock guards."""
        self._seal(stream, NOTHING, [Event(fact, self.now, self.actor, payload)], None)

    @property
    def may_wait_for_governance(self) -> bool:
        """Its lock comes first, so it is waited for only by a client that holds no other."""
        return self._wait and not (self._runs or self._shared)

    def quarantine(self, stream: str, reason: str) -> None:
        """Put on record that a stream cannot be believed. A run's stream must have been opened."""
        on_record = self.lock(QUARANTINE + stream, broken_too=True)
        if not (on_record.head.seq or on_record.error):
            self.record(QUARANTINE + stream, catalog.StreamQuarantined(reason), quarantines=stream)
        run = self._runs.get(stream.removeprefix(RUN)) if stream.startswith(RUN) else None
        if run and not run.quarantined_at:
            run.now = run.now._replace(error=BrokenStream(reason, stream))
            run.whole, run.quarantined_at = True, self.now

    def _seal(self, stream: str, found: Replayed, events: list[Event], state: object) -> Replayed:
        head, size = found.head, found.payload_bytes
        salts = os.urandom(SALT_BYTES * len(events))
        for index, event in enumerate(events):
            record = seal(stream, head, event, salts[index * SALT_BYTES : (index + 1) * SALT_BYTES])
            self._records.append(record)
            head, size = record.head, size + len(event.payload or b"")
        return Replayed(state, head, size)

    # Writing

    def flush(self) -> None:
        """Write what is staged. It is durable once the transaction commits."""
        changed, whole, replaced = Rows(), Rows(), []
        for run_id, run in self._runs.items():
            state, head, _, error = run.now
            if run.whole:
                replaced.append(run_id)
                if error:
                    whole.add_quarantined(run_id, state, head, str(error), run.quarantined_at)
                elif state:
                    whole.add_whole(state, head, self.now)
            elif state is not run.stored:
                changed.add_changes(run.stored, state, head)
            if state is not run.stored:
                run.stored = replace(state, changed=_UNCHANGED)
                run.now = run.now._replace(state=run.stored)
        if any(row[-2] is None for rows in (changed, whole) for row in rows.written.get(tables.queue, ())):
            self.hints.add("work")  # a step is queued, and not leased
        finale = [wakeups.notify(self.session.schema, hint) for hint in sorted(self.hints)]
        if self._records:
            # Sorted, so that two transactions that make the same runs meet at the first and never deadlock.
            records, self._records = sorted(self._records), []
            self.witness = records[0]
            finale.append(log.hold_witness(self.witness))
            changes: bulk.Changes = {log.APPEND: records, **writing.changes(changed)}
            bulk.write(self.session, changes, f"SELECT {', '.join(finale)}")
        elif finale:
            self.session.execute(f"SELECT {', '.join(finale)}")
        if replaced:
            writing.replace(self.session, replaced, whole)
            for run_id in replaced:
                self._runs[run_id].whole = False

    def forget(self) -> None:
        """Free the memory of runs that have been flushed and will not be touched again."""
        self._runs.clear()

    def committed(self) -> None:
        """Keep the states that are now durable, for the next transaction that needs them."""
        for run_id, run in self._runs.items():
            state = run.now.state
            done = state is None or run.now.error or (state.finished and not state.deliveries)
            self._cache.put(RUN + run_id, NOTHING if done else run.now)

    def failed(self) -> None:
        for run_id in self._runs:
            self._cache.drop(RUN + run_id)


_HOMES = (RUN, QUARANTINE + RUN)


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f"There is no run {run_id!r}. `ledgerwork runs` lists them.")
