"""Postgres, in memory: the log, transactions that can fail, and tables that are kept by their changes alone."""

from collections import defaultdict
from operator import attrgetter

from ledgerwork.core.events.chain import Head
from ledgerwork.core.events.proofs import Proof
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.size_limits import Limits
from ledgerwork.engine.governance import gates, run_evidence
from ledgerwork.engine.unit_of_work import Busy, UnitOfWork
from ledgerwork.projections.write.rows import Rows
from ledgerwork.store.schema.rows import PermitRow, QueueRow
from ledgerwork.testing import memory
from simulation import limits
from simulation.clock import START
from simulation.evidence import Evidence, Ledger

_LIMITS = Limits()


class Queued:
    """A row of the queue. Heartbeats move `due`. A step that another run keeps back is looked at after each change."""

    __slots__ = ("attempt", "due", "kind", "looked_at")

    def __init__(self, row):
        self.kind, self.attempt, self.due, self.looked_at = row.kind, row.attempt, row.due_at, None


class Database(memory.Memory):
    def __init__(self, base=None):
        """It begins as a copy of `base`, which has no runs."""
        super().__init__(START)
        self.installation = "simulated"
        self.evidence, self.on_change = Evidence(base.evidence.history if base else ()), self._project
        if base:
            self.streams = dict(base.streams)
            self.records = {stream: list(records) for stream, records in base.records.items()}
        self.inherited = frozenset(self.streams)
        self.tables, self.queue = defaultdict(dict), {}
        self.log = []  # in the order of commits

    def run(self, run_id):
        return self.state(RUN + run_id)

    def transact(self, actor, work, locked=lambda: False, fails=lambda: False):
        """Gives what `work` does, unless the commit `fails`. `locked` says whether a lock that is tried is held."""
        tx, history = Transaction(self, actor, locked), self.evidence.history
        try:
            result = work(tx)
            if fails():
                return None
            tx.commit()
            self.log += tx.records
            history = self.evidence.history
            return result
        finally:
            if history is not self.evidence.history:
                self.evidence = Evidence(history)

    def timers(self):
        """When each row of the queue is worth a worker's look, and its place."""
        version = len(self.log)
        found = [(row.due, place) for place, row in self.queue.items() if row.due and row.looked_at != version]
        return [*found, *limits.granted(self)] if self.tables[PermitRow] else found

    def rebuild(self):
        self.tables, self.queue = defaultdict(dict), {}
        rows = Rows()
        for state in self.runs():
            rows.add_whole(state, Head(), self.now)
        self._write(rows)

    def _project(self, state):
        before = self.run(state.id)
        if state is not before:
            rows = Rows()
            rows.add_changes(before, state, Head())
            self._write(rows)

    def _write(self, rows):
        for row, old_key in rows.moved:
            rows.written[QueueRow].append(row)
            rows.deleted[QueueRow].append(old_key)
        for row_type, written in rows.written.items():
            key = attrgetter(*row_type.primary_key)
            self.tables[row_type].update((key(row), row) for row in written)
        for row in rows.written.get(QueueRow, ()):
            place, new = (row.run_id, StepId(row.node, row.path, row.visit, row.role)), Queued(row)
            old = self.queue.get(place)
            if old and (old.kind, old.attempt) == (new.kind, new.attempt) and (new.attempt or new.kind == "reconcile"):
                new.due = max(old.due, new.due)  # as the upsert does: the same lease is never pulled back
            self.queue[place] = new
        for row_type, keys in rows.deleted.items():
            for key in keys:
                gone = self.tables[row_type].pop(key, None)
                assert gone not in rows.written.get(row_type, ()), "a row is written and deleted"
        for run_id, *step_id in rows.deleted.get(QueueRow, ()):
            del self.queue[run_id, StepId(*step_id)]


class Transaction(memory._Transaction):
    """The harness's transaction, with locks that may be held, and with production's gates."""

    create = UnitOfWork.create
    ledger = None

    def __init__(self, database, actor, locked):
        super().__init__(database, actor, _LIMITS)
        self.locked, self.ledger = locked, Ledger(self, database.evidence)

    @property
    def records(self):
        return self._records

    def open(self, run_ids):
        super().open([run_id for run_id in sorted(run_ids) if not self.locked()])

    def _load_shared(self, stream):
        if self.locked():
            raise Busy(f"{stream} is locked.")
        return super()._load_shared(stream)

    def _prove(self, stream):
        assert not self.actor.startswith("worker"), "a worker's role could not prove an act"
        return Proof("owner", "simulator")

    def _gate(self, state):
        return gates.look(self.ledger, state)

    def _follow_work(self, before, decision):
        run_evidence.follow(self.ledger, before, decision)

    def judge_answer(self, run_id, answer, signer):
        return run_evidence.judge_answer(self.ledger, run_id, answer, signer)
