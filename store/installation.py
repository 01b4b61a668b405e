"""The installation's id, which enters every idempotency key so that no two databases derive the same one."""

import secrets

from ledgerwork.store.sessions import Session


def read(session: Session) -> str:
    return str(session.execute("SELECT id FROM {s}.installation")[0][0])


def renew(session: Session) -> str:
    """Only the tables' owner may. It is a view, so that emptying the tables cannot lose it."""
    new = secrets.token_hex(8)
    session.execute(f"CREATE OR REPLACE VIEW {{s}}.installation AS SELECT '{new}'::text AS id")
    return new
