"""NOTIFY as a hint. It names nothing, so it cannot grow too long, and losing or repeating one is harmless."""

from collections.abc import Iterator
from typing import Literal

import psycopg

from ledgerwork.store.database import OwnSession
from ledgerwork.store.sessions import translate

Hint = Literal["work", "cancel"]


def notify(schema: str, hint: Hint) -> str:
    """An expression that sends the hint when its transaction commits. The channel is the schema's name."""
    return f"pg_notify('{schema}', '{hint}')::text"


def listen(session: OwnSession) -> None:
    session.execute("LISTEN {s}")


def hints(session: OwnSession, seconds: float) -> Iterator[str]:
    """The hints that arrive within that time."""
    try:
        for notification in session.connection.notifies(timeout=seconds):
            yield notification.payload
    except psycopg.Error as error:
        raise translate(error, "the listener") from None
