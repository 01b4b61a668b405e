"""Fires schedules by a clock that the test sets, on the harness or on Postgres."""

from datetime import datetime
from functools import partial

from ledgerwork.core.durations import from_datetime
from ledgerwork.engine.operations import schedules
from ledgerwork.store import log
from ledgerwork.testing import Harness
from ledgerwork.workers.runtime.registration import record, register

BEGINNING = datetime.fromisoformat("2026-03-28T00:00:30Z")


class Calendar:
    """No step runs here, so a run goes on until it is cancelled."""

    def at(self, time):
        """Let the clock jump to that time of 28 March, or to a full date, with no worker alive."""
        self.set(datetime.fromisoformat(f"{time}Z" if "T" in time else f"2026-03-28T{time}Z"))

    def tick(self, *times):
        for time in times:
            self.at(time)
            for each in self.client.schedules():
                schedules.repeat_until_done(self.engine, partial(schedules.fire, name=each.name))

    def slots(self, name="report"):
        """Oldest first: the time of day, and "started" or why not."""
        found = reversed(self.client.schedule(name).slots(None))
        return [f"{slot.slot:%H:%M} {slot.reason or slot.outcome}" for slot in found]


class InMemory(Calendar):
    def __init__(self, app):
        self.harness = Harness(app, now=BEGINNING)
        self.client = self.harness.client
        self.engine = self.client._engine

    def set(self, moment):
        self.harness._memory.now = from_datetime(moment)

    def deploy(self, app, take_back=False):
        record(self.engine, app, take_back=take_back)


class OnPostgres(Calendar):
    def __init__(self, site, patch):
        self.client, self.engine, self._patch, self._query = site.client, site.engine, patch, log.TRANSACTION_CONTEXT
        self.set(BEGINNING)

    def set(self, moment):
        self._patch.setattr(
            log, "TRANSACTION_CONTEXT", self._query.replace("clock_timestamp()", f"timestamptz '{moment}'")
        )

    def deploy(self, app, take_back=False):
        register(self.engine, app, take_back=take_back)
