"""Tokens that let a browser read one run's state and streams. Like a sign-in, each is a stream named by its hash."""

import hashlib
import secrets
from contextlib import suppress

from ledgerwork.core.durations import Duration, spell, to_ms
from ledgerwork.core.errors import InvalidValue, StreamError
from ledgerwork.core.events.chain import Head, verify
from ledgerwork.core.events.streams import RUN, RUN_TOKEN
from ledgerwork.core.events.tokens import RunTokenCreated
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.unit_of_work import UnitOfWork, no_such_run
from ledgerwork.store import log
from ledgerwork.store.connections.session import Session

PREFIX = "lwr_"
DEFAULT_LIFETIME = "15m"
# One cannot be revoked, and may end up in a proxy's log.
_LONGEST_LIFETIME_MS = 3_600_000


def create(engine: Engine, run_id: str, expires: Duration) -> tuple[str, int]:
    """The token, and the instant at which it expires."""
    if (lifetime_ms := to_ms(expires, "expires")) > _LONGEST_LIFETIME_MS:
        raise InvalidValue(f"A run's token lasts {spell(_LONGEST_LIFETIME_MS)} at most. Make another when it expires.")
    token = PREFIX + secrets.token_urlsafe(32)

    def record(tx: UnitOfWork) -> int:
        if not tx.first_records([RUN + run_id]):
            raise no_such_run(run_id)
        tx.record(_stream(token), RunTokenCreated(run_id, expires_at := tx.now + lifetime_ms * 1000))
        return expires_at

    return token, engine.transact(record)


def seconds_left(engine: Engine, token: str, run_id: str) -> float:
    """For how much longer the token reads this run. It is 0 if it is unknown, expired or for another run."""

    def read(session: Session) -> float:
        stream = _stream(token)
        with suppress(StreamError):
            match [event.data for event in verify(log.read(session, {stream: 0}).get(stream, ()), Head())]:
                case [RunTokenCreated(run=run, expires_at=expires_at)] if run == run_id:
                    return max(expires_at - log.now(session), 0) / 1e6
        return 0

    return engine.read(read)


def _stream(token: str) -> str:
    return RUN_TOKEN + hashlib.sha256(token.encode(errors="replace")).hexdigest()
