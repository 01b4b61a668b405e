"""The work item that runs are bound to, and the people who clear its way, dispute it and accept it."""

from functools import cache

from ledgerwork.core.events.streams import RUN
from ledgerwork.core.governance import laws, read, seal
from ledgerwork.core.governance.canonical import parse
from ledgerwork.core.governance.drafts import Draft
from ledgerwork.core.governance.sources import Source
from ledgerwork.engine.governance import actions
from ledgerwork.engine.governance.publisher import Author
from simulation.database import Database
from simulation.evidence import PROFILE, Evidence

WORK = "job"
HURDLES = (None, "prerequisite", "risk")


@cache
def _opening(hurdle):
    """The evidence so far. It has no random ids, since other seeds share it."""

    def write(tx):
        def publish(who, id, type, work=None, body=None, **fields):
            return Author(tx.ledger, who).publish(Draft(type, body or {}, work, id=id, **fields))

        for who, role in (("asker", "executor"), ("judge", "reviewer"), ("planner", "planner")):
            publish("boss", f"grant-{who}", "GRANT", body={"identity": who, "role": role})
        needs = [("depends_on", "first")] if hurdle == "prerequisite" else []
        if needs:
            publish("planner", "first", "TASK", "first")
            publish("asker", "begun", "TRANSITION", "first", action="start")
            publish("asker", "result", "REPORT", "first", references=[("reports", "first")])
            publish("asker", "submitted", "TRANSITION", "first", action="submit", references=[("reports", "result")])
        publish("planner", WORK, "TASK", WORK, references=needs, risk="high" if hurdle == "risk" else None)

    database = Database()
    database.transact("boss", write)
    return database.evidence.history


class Office:
    """It keeps its own account of whether a run may start, which is what the gate is checked against."""

    def __init__(self, world):
        self._world, self._hurdle, self.is_disputed = world, world.chance.choice(HURDLES), False
        world.database.evidence = Evidence(_opening(self._hurdle))
        self._task = _opening(self._hurdle)[-1][0]

    def _as(self, who, verb):
        return self._world.transact(who, lambda tx: verb(Author(tx.ledger, who)))

    def meddle(self):
        chance = self._world.chance
        if chance.strikes("duplicate source"):
            source = chance.choice(self._world.database.evidence.history)[0]
            self._ingest(source._replace(id=f"copy {chance.random()}"))
        if self._task and chance.strikes("conflicting source"):
            document = parse(self._task.data)
            document["content"]["body"] = {"title": "Another job"}
            self.is_disputed, self._task = True, None
            self._ingest(Source("rival", seal(document)))

    def _ingest(self, source):
        self._world.transact("importer", lambda tx: tx.ledger.ingest([source]))

    def clear_the_way(self):
        """Whether there was something to do."""
        hurdle, self._hurdle = self._hurdle, self._hurdle if self.is_disputed else None
        if self.is_disputed:
            self.is_disputed, history = False, self._world.database.evidence.history
            first = next(r.node for _, changes in history for r in changes.records if r.node.id == WORK)
            done = self._as("boss", lambda author: actions.resolve(author, WORK, first.digest, None, None))
        elif hurdle == "risk":
            done = self._as("boss", lambda author: actions.approve(author, WORK, WORK, None, None))
        elif hurdle:
            done = self._as("judge", lambda author: actions.move(author, "first", "approve", citing="result"))
        else:
            return False
        assert done.valid, done.reasons
        return True

    def check_commit(self, records):
        for record in records:
            if not (record.stream.startswith(RUN) and self._world.database.state(record.stream).work_id):
                continue  # a run that `ctx.start` has begun is bound to no work
            opens = record.type == "run.opened"
            starts = record.type == "attempt.started" and '"kind"' not in record.data and "role" not in record.data
            assert not (opens and self._hurdle), "a run has passed a gate that is shut"
            assert not ((opens or starts) and self.is_disputed), "a step has started while its work is disputed"

    def check(self):
        sources = [source for source, _ in self._world.database.evidence.history]
        self._world.chance.shuffle(sources)
        reading, tables = read(sources, PROFILE), self._world.database.evidence
        assert (tables.records, tables.work) == (reading.records, reading.works), "updates differ from a full reading"
        assert not [*laws.violations(reading)]
        assert reading.works[WORK].acceptance != "accepted", "a run's success has passed for acceptance"
        runs = self._world.database.runs()
        reporting = (
            state for state in runs if state.work_id and not (state.family.parent or state.family.started_from)
        )
        if any(state.finished == "succeeded" for state in reporting):
            assert any(each.node.type == "REPORT" and each.node.work_id == WORK for each in tables.records.values())
