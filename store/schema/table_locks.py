"""Changing tables that are in use, without stalling those who use them.

While a statement waits for a strong lock on a table, every later statement on that table waits behind it. So one
forgotten reader would stop the fleet. Here a change waits only briefly. Then it gives up the locks that it has, lets
the others through, and begins again. From its second try on, another connection notes who is in its way.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from ledgerwork.core.errors import DatabaseUnavailable, LedgerworkError
from ledgerwork.store.connections.database import Database
from ledgerwork.store.connections.session import LockRefused, Session

log = logging.getLogger("ledgerwork.database")

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
# Longer than a busy worker's transaction, and far shorter than a lease or a client's wait for a lock.
_WAIT_MS = 500
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 10.0
# If our own process freezes, or its network is cut, the server takes its locks back after this long.
_IDLE_MS = 30_000
_LOOK_SECONDS = 0.05
_TRIES_TO_SEE = 4  # a loaded machine may miss one wait
_MOST_NAMED = 5

# Every role may read these columns of every session, apart from `state` and `xact_start`. The text of a query is left
# out, since it may hold a user's values. A prepared transaction has the pid 0.
_HOLDERS = """
SELECT DISTINCT holder, coalesce(awaited.relation::regclass::text, 'a row'), a.pid IS NOT NULL AND a.usesysid IS NULL,
       concat_ws(', ', a.usename, nullif(a.application_name, ''), a.state,
                 'open for ' || round(extract(epoch FROM clock_timestamp() - a.xact_start)) || ' s')
FROM pg_locks awaited, unnest(pg_blocking_pids(awaited.pid)) holder LEFT JOIN pg_stat_activity a ON a.pid = holder
WHERE awaited.pid = %(pid)s::int AND NOT awaited.granted ORDER BY holder
"""


class Holder(NamedTuple):
    pid: int
    locked: str
    is_autovacuum: bool
    about: str

    def __str__(self) -> str:
        if not self.pid:
            return "a prepared transaction (see pg_prepared_xacts)"
        return f"pid {self.pid} ({'autovacuum' if self.is_autovacuum else self.about})"


def change_tables(database: Database, session: Session, change: Callable[[], T], deadline: float) -> T:
    """Call `change` in the session's open transaction, as often as it is refused a lock. The caller commits at once.

    It gives up at the `deadline` on the monotonic clock, once it has seen who is in its way. Each try is a savepoint,
    so the locks that the caller took before, such as the one that keeps other migrations out, are kept in the pauses.
    """
    pid, deadlock_ms = session.execute(
        "SELECT pg_backend_pid(), setting::int FROM pg_settings WHERE name = 'deadlock_timeout'"
    )[0]
    session.execute(f"SET LOCAL idle_in_transaction_session_timeout = {_IDLE_MS}")
    session.execute("SAVEPOINT change")
    holders, pause, tries = list[Holder](), _FIRST_PAUSE_SECONDS, 1
    while True:
        # Autovacuum gives way, but only to a session that has waited for `deadlock_timeout`.
        only_vacuum = holders and all(holder.is_autovacuum for holder in holders)
        session.execute(f"SET LOCAL lock_timeout = {_WAIT_MS + (deadlock_ms if only_vacuum else 0)}")
        began = time.monotonic()
        try:
            with nullcontext() if tries == 1 else _noting(holders, database, pid):
                return change()
        except LockRefused:
            session.execute("ROLLBACK TO change")
        now = time.monotonic()
        if now >= deadline and (holders or tries >= _TRIES_TO_SEE):
            raise DatabaseUnavailable(_refusal(holders))
        if tries == 1 and now < deadline:
            log.warning("A table is in use. Trying for up to %.0f s more, with pauses for its users.", deadline - now)
        # A try that did much work before it was refused has held the others up for that long.
        time.sleep(max(_FIRST_PAUSE_SECONDS, min(max(pause, now - began), _LONGEST_PAUSE_SECONDS, deadline - now)))
        pause, tries = min(pause * 2, _LONGEST_PAUSE_SECONDS), tries + 1


@contextmanager
def _noting(holders: list[Holder], database: Database, pid: int) -> Iterator[None]:
    """Keeps in `holders` those that the backend was last seen to wait for.

    The thread is not joined: behind a pooler that is full, it gets no answer until our transaction has ended.
    """
    done = threading.Event()

    def watch() -> None:
        with suppress(LedgerworkError):  # the change matters more than the names
            while not done.is_set():
                holders[:] = database.read(partial(_holders, pid=pid)) or holders
                done.wait(_LOOK_SECONDS)

    threading.Thread(target=watch, name="ledgerwork-lock-holders", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _holders(session: Session, pid: int) -> list[Holder]:
    return [Holder(*row) for row in session.execute(_HOLDERS, pid=pid)]


def _refusal(holders: list[Holder]) -> str:
    again = "and run the command again. With `--wait`, it keeps trying for longer."
    if not holders:
        return f"Nothing was changed: a table stayed in use. Find its user in pg_locks, let that finish, {again}"
    named = ", ".join(map(str, holders[:_MOST_NAMED]))
    if len(holders) > _MOST_NAMED:
        named += f" and {len(holders) - _MOST_NAMED} more"
    locked, last = holders[0].locked, holders[-1].pid
    end = f"`SELECT pg_terminate_backend({last})`" if last else "`ROLLBACK PREPARED`"
    return f"Nothing was changed: {locked} is locked by {named}. Let that finish or end it, as with {end}, {again}"
