"""Ending our backends whose client froze or was cut off, in the middle of a statement or while it listened.

`idle_in_transaction_session_timeout` covers only the time between statements. A backend that waits for the rest of a
statement, or for room to send its rows, counts as active, and `statement_timeout` does not interrupt it either. It
would keep its runs locked until TCP gave up, which takes hours, and never happens if the client is only frozen. So each
writing transaction publishes its client's timeout as an advisory lock, and workers end backends that exceed it.

A listener's backend that has no room to send a notification is stuck in the same way. It holds vacuum back, and keeps
every later notification in the server's queue, until that is full and nothing can notify. Workers end it at once, since
a live listener just connects again.
"""

from ledgerwork.store.connections.session import Session

_OURS = int.from_bytes(b"ldgw")
# Follows our LISTEN, and so tells its backend from an application's.
LISTENER = "/* ledgerwork listener */"


def mark(patience_ms: str) -> str:
    """An expression that publishes the timeout until the transaction ends. The lock is shared, so nobody waits."""
    return f"pg_advisory_xact_lock_shared({_OURS}, {patience_ms})"


# Only those of our own role: no privilege is needed to see or end them. `pg_locks` is read only if any is stuck.
_END = f"""
WITH stuck AS MATERIALIZED (
    SELECT pid, now() - state_change AS waited, listens
    FROM pg_stat_activity, LATERAL (SELECT query ^@ 'LISTEN ' AND strpos(query, '{LISTENER}') > 0) is_ours(listens)
    WHERE (wait_event = 'ClientWrite' AND listens OR state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite'))
      AND now() - state_change > interval '1 s'
      AND datname = current_database() AND usename = current_user
)
SELECT pid, listens, pg_terminate_backend(pid) FROM stuck WHERE listens OR EXISTS (
    SELECT FROM pg_locks held
    WHERE held.pid = stuck.pid AND locktype = 'advisory' AND objsubid = 2 AND classid = {_OURS}
      AND waited > objid::bigint * interval '1 millisecond')
"""


def end(session: Session) -> list[tuple[int, bool]]:
    """Gives the process id of each backend that it has ended, and whether that was a listener's."""
    return [(pid, listens) for pid, listens, ended in session.execute(_END) if ended]
