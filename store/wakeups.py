"""NOTIFY as a hint. It names nothing, so it cannot grow too long, and losing or repeating one is harmless."""

from collections.abc import Iterator
from typing import Literal

import psycopg

from ledgerwork.store.connections import reaper
from ledgerwork.store.connections.database import OwnSession
from ledgerwork.store.connections.session import translate

Hint = Literal["work", "cancel", "answer"]


def notify(schema: str, hint: Hint) -> str:
    """An expression that sends the hint when its transaction commits. Workers' channel is the schema's name."""
    return f"pg_notify('{client_channel(schema) if hint == 'answer' else schema}', '{hint}')::text"


def client_channel(schema: str) -> str:
    """Where clients hear of chunks, state and replies. Schemas whose long names begin alike wake each other's."""
    return f"{schema[:56]}:client"


def listen(session: OwnSession, channel: str) -> None:
    session.execute(f'LISTEN "{channel}" {reaper.LISTENER}')


def end_when_silent(session: OwnSession, patience_ms: int) -> None:
    """Have the server end the session if we say nothing, or over TCP read nothing, for that long.

    Behind a pooler the settings would stay on a backend that others use, and it is the pooler that reads.
    """
    session.execute(
        """
        SELECT set_config(name, %(ms)s::text, false) FROM unnest(ARRAY['idle_session_timeout', 'tcp_user_timeout']) name
        WHERE pg_backend_pid() = %(told)s::bigint
        """,
        ms=str(patience_ms),
        told=session.connection.pgconn.backend_pid,
    )


def hints(session: OwnSession, seconds: float) -> Iterator[str]:
    """The hints that arrive within that time."""
    try:
        for notification in session.connection.notifies(timeout=seconds):
            yield notification.payload
    except psycopg.Error as error:
        raise translate(error, "the listener") from None
