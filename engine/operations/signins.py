"""Sign-ins to the console. Each has a stream, named by the SHA-256 of a secret that only the browser keeps.

They are in the log, so every server knows them, they outlive a restart, and reading the database gives none away.
"""

import hashlib
import secrets
from contextlib import suppress
from dataclasses import dataclass

from ledgerwork.core.errors import StreamError
from ledgerwork.core.events.chain import Head, verify
from ledgerwork.core.events.model import Fact
from ledgerwork.core.events.streams import SIGN_IN
from ledgerwork.core.events.tokens import ProviderSignedIn, SignedIn, SignedOut
from ledgerwork.core.names import check_name
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.operations import tokens
from ledgerwork.engine.operations.tokens import Principal
from ledgerwork.engine.transaction import Transaction
from ledgerwork.projections.read import raw
from ledgerwork.store import log
from ledgerwork.store.connections.session import Session

# Long enough that nobody has to type a token into a phone for each approval.
LIFETIME_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Visitor(Principal):
    """Someone who is signed in. If a provider vouched for them, they have an `issuer` and no token."""

    issuer: str | None = None

    @property
    def shown(self) -> str:
        return f"oidc/{self.issuer}" if self.issuer else SIGN_IN + self.token_id


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def begin(engine: Engine, token_id: str) -> str:
    """The secret of a new sign-in. The caller has seen the token itself."""
    secret = new_secret()
    engine.transact(lambda tx: tx.record(stream_of(secret), SignedIn(token_id, tx.now + LIFETIME_SECONDS * 10**6)))
    return secret


def holder(engine: Engine, secret: str) -> Visitor | None:
    """None once the sign-in has ended or expired, or its token has. Each call asks the database."""

    def read(session: Session) -> Visitor | str | None:
        stream = stream_of(secret)
        with suppress(StreamError):
            events = list(verify(log.read(session, {stream: 0}).get(stream, ()), Head()))
            match [event.data for event in events]:
                case [SignedIn() as terms] if log.now(session) < terms.expires_at:
                    return terms.token
                case [ProviderSignedIn() as given] if log.now(session) < given.expires_at:
                    return Visitor("", events[0].actor, given.role, (), given.workflows, given.issuer)
        return None

    if isinstance(found := engine.read(read), str):
        principal = tokens.still_active(engine, found)
        return Visitor(**vars(principal)) if principal else None
    return found


def end(engine: Engine, secret: str) -> None:
    engine.transact(lambda tx: _end(tx, stream_of(secret)))


def end_all(engine: Engine, identity: str) -> int:
    """End each of the identity's sign-ins, in every browser, and say how many there were."""
    check_name(identity, "An identity")
    streams = engine.read(lambda session: raw.sign_ins(session, identity))
    return engine.transact(lambda tx: sum(_end(tx, stream) for stream in streams)) if streams else 0


def _end(tx: Transaction, stream: str) -> bool:
    if is_open := tx.lock(stream).head.seq == 1:
        tx.record(stream, SignedOut())
    return is_open


def facts(session: Session, stream: str) -> list[Fact]:
    """Raises `StreamError` if the stream does not verify."""
    return [event.data for event in verify(log.read(session, {stream: 0}).get(stream, ()), Head())]


def stream_of(secret: str) -> str:
    return SIGN_IN + hashlib.sha256(secret.encode()).hexdigest()
