"""Sign-ins to the console. Each has a stream, named by the SHA-256 of a secret that only the browser keeps.

They are in the log, so every server knows them, they outlive a restart, and reading the database gives none away.
"""

import hashlib
import secrets
from contextlib import suppress

from ledgerwork.core.errors import StreamError
from ledgerwork.core.events.chain import Head, verify
from ledgerwork.core.events.streams import SIGN_IN
from ledgerwork.core.events.tokens import SignedIn, SignedOut
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.operations import tokens
from ledgerwork.engine.operations.tokens import Principal
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store import log
from ledgerwork.store.connections.session import Session

# Long enough that nobody has to type a token into a phone for each approval.
LIFETIME_SECONDS = 7 * 24 * 3600


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def begin(engine: Engine, token_id: str) -> str:
    """The secret of a new sign-in. The caller has seen the token itself."""
    secret = new_secret()
    engine.transact(lambda tx: tx.record(_stream(secret), SignedIn(token_id, tx.now + LIFETIME_SECONDS * 10**6)))
    return secret


def holder(engine: Engine, secret: str) -> Principal | None:
    """None once the sign-in has ended or expired, or its token has. Each call asks the database."""

    def read(session: Session) -> str | None:
        stream = _stream(secret)
        with suppress(StreamError):
            match [event.data for event in verify(log.read(session, {stream: 0}).get(stream, ()), Head())]:
                case [SignedIn(token=token_id, expires_at=expires_at)] if log.now(session) < expires_at:
                    return token_id
        return None

    token_id = engine.read(read)
    return tokens.still_active(engine, token_id) if token_id else None


def end(engine: Engine, secret: str) -> None:
    def record(tx: Transaction) -> None:
        if tx.lock(_stream(secret)).head.seq == 1:
            tx.record(_stream(secret), SignedOut())

    engine.transact(record)


def _stream(secret: str) -> str:
    return SIGN_IN + hashlib.sha256(secret.encode()).hexdigest()
