"""The database of transactional steps. Production's statements run on SQLite, and a commit is the provider's effect."""

import re
import sqlite3

from ledgerwork import Fail
from ledgerwork.api.authoring.transactions import TransactionStep
from simulation.clock import LEASE, MOMENT
from simulation.threads import current


def declare(app, name, **options):
    return app._add(TransactionStep(_write, _database, takes_session=True, name=name, **options), "step")


def _database(deps):
    return current().world.user_database


def _write(ctx, session, **inputs):
    thread = current()
    with thread.world.provider.call(thread, ctx.idempotency_key, inputs) as request:
        _work(thread, session, request)
    if ctx.cancelled or thread.world.chance.strikes("verdict"):
        raise Fail("thin")
    request.answer = thread.world.provider.fresh()
    if thread.world.program.app.subscriptions():
        ctx.emit("news", request.answer["id"])
    return object() if thread.world.chance.strikes("unstorable result") else request.answer


def undo(session, receipt, **inputs):
    thread = current()
    with thread.world.provider.call_to_undo(thread, receipt, inputs) as request:
        _work(thread, session, request)


def _work(thread, session, request):
    session.request, chance = request, thread.world.chance
    thread.sleep(chance.up_to(4 * LEASE if chance.strikes("late request") else 10 * MOMENT))
    thread.risk("before an effect")
    if thread.world.is_stormy and chance.random() < 0.15:
        raise ValueError("A constraint is violated.")


class UserDatabase:
    is_async = False

    def __init__(self):
        self._connection = None

    @property
    def identity(self):
        return self

    def transaction(self):
        self._connection = self._connection or sqlite3.connect(":memory:")
        return _Transaction(self._connection)


class _Transaction:
    """No other thread runs between its first statement and its commit, so all can share one connection."""

    is_postgres = is_lost = False
    request = None

    def __init__(self, connection):
        self._connection, self.session = connection, self

    async def run(self, act):
        return act()

    def begin(self, guard):
        self._thread = current()

    def execute(self, sql, **parameters):
        return self._connection.execute(re.sub(r"%\((\w+)\)s", r":\1", sql), parameters).fetchall()

    def flush(self):
        """Its write is made at the commit."""

    def commit(self):
        self._risk_the_connection("rollback")
        self._connection.commit()
        if self.request:
            self._thread.world.provider.commit(self.request)
            self._thread.risk("after an effect")
        self._risk_the_connection("lost answer")

    def _risk_the_connection(self, fault):
        if self._thread.world.chance.strikes(fault):
            self.is_lost = True
            raise ConnectionError("The connection is lost.")

    async def close(self):
        self._connection.rollback()
