"""Postgres, in memory: the log, transactions that can fail, and tables that are kept by their changes alone."""

from collections import defaultdict

from ledgerwork.core.events.chain import Head
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.size_limits import Limits
from ledgerwork.engine.governance import gates, run_evidence
from ledgerwork.engine.unit_of_work import Busy, UnitOfWork
from ledgerwork.projections.write.rows import Rows
from ledgerwork.store.schema import tables
from ledgerwork.testing import memory
from simulation import limits
from simulation.clock import START
from simulation.evidence import Evidence, Ledger

_KIND, _ATTEMPT, _DUE = map(tables.queue.names.index, ("kind", "attempt", "due_at"))
_LIMITS = Limits()


class Queued:
    """A row of the queue. Heartbeats move `due`. A step that another run keeps back is looked at after each change."""

    __slots__ = ("attempt", "due", "kind", "looked_at")

    def __init__(self, row):
        self.kind, self.attempt, self.due, self.looked_at = row[_KIND], row[_ATTEMPT], row[_DUE], None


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
        return [*found, *limits.called(self)] if self.tables[tables.turns] else found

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
        for row in rows.moved:  # the new row, and then the rest of the key of the one that it replaces
            rows.written[tables.queue].append(row[:-4])
            rows.deleted[tables.queue].append((row[0], *row[-4:]))
        for table, written in rows.written.items():
            held, width = self.tables[table], len(table.key)
            for row in written:
                held[row[:width]] = row
        for row in rows.written.get(tables.queue, ()):
            place, new = (row[0], StepId(*row[1:5])), Queued(row)
            old = self.queue.get(place)
            if old and (old.kind, old.attempt) == (new.kind, new.attempt) and (new.attempt or new.kind == "reconcile"):
                new.due = max(old.due, new.due)  # as the upsert does: the same lease is never pulled back
            self.queue[place] = new
        for table, keys in rows.deleted.items():
            for key in keys:
                gone = self.tables[table].pop(key, None)
                assert gone not in rows.written.get(table, ()), "a row is written and deleted"
        for key in rows.deleted.get(tables.queue, ()):
            del self.queue[key[0], StepId(*key[1:])]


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

    def _gate(self, state):
        return gates.look(self.ledger, state)

    def _follow_work(self, before, decision):
        run_evidence.follow(self.ledger, before, decision)

    def judge_answer(self, run_id, answer, signer):
        return run_evidence.judge_answer(self.ledger, run_id, answer, signer)
