"""What `doctor` asks about standbys, poolers and other sessions. No query needs a special privilege."""

from typing import NamedTuple

from ledgerwork.store.connections.database import OwnSession
from ledgerwork.store.connections.session import Session


class Replication(NamedTuple):
    in_recovery: bool
    awaited: str  # synchronous_standby_names
    commit: str  # synchronous_commit
    receivers: int
    synchronous: int  # of those; for a role that may not see their state, all of them


def replication(session: Session) -> Replication:
    query = """
        SELECT pg_is_in_recovery(), current_setting('synchronous_standby_names'), current_setting('synchronous_commit'),
               count(*), count(*) FILTER (WHERE coalesce(sync_state IN ('sync', 'quorum'), true))
        FROM pg_stat_replication
        """
    return Replication(*session.execute(query)[0])


def is_neon(session: Session) -> bool:
    """Whether this is a Neon compute that sends its WAL to safekeepers, which keep it in place of the local disk.

    Any server accepts a setting with a dot in its name, but `pg_settings` lists only those that a loaded library has
    defined. So neither a copied configuration nor a host's name makes an ordinary server pass for Neon.
    """
    return bool(session.execute("SELECT 1 FROM pg_settings WHERE name = 'neon.safekeepers' AND setting <> ''"))


def is_pooled(session: OwnSession) -> bool:
    """A pooler greets us with a process id of its own making."""
    return bool(session.execute("SELECT pg_backend_pid()")[0][0] != session.connection.info.backend_pid)


def connections(session: Session) -> tuple[int, int]:
    """How many the server has, and how many it allows to ordinary roles."""
    query = """
        SELECT count(*),
               current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        FROM pg_stat_activity WHERE datname IS NOT NULL AND usename IS NOT NULL
        """
    used, allowed = session.execute(query)[0]
    return used, allowed


def idle_transactions(session: Session, seconds: float) -> list[tuple[int, float]]:
    """The pid and age of each that is this old, has no snapshot and has written nothing. Oldest first."""
    query = """
        SELECT pid, extract(epoch FROM clock_timestamp() - xact_start)::float FROM pg_stat_activity
        WHERE datname = current_database() AND state = 'idle in transaction'
          AND backend_xid IS NULL AND backend_xmin IS NULL
          AND xact_start <= clock_timestamp() - %(seconds)s * interval '1 second'
        ORDER BY xact_start
        """
    return [(pid, age) for pid, age in session.execute(query, seconds=seconds)]
