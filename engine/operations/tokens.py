"""API tokens: making and revoking them on record, and learning whose a token is.

A token is `lw_<id>_<secret>`. The id is public and names its stream. The secret has 256 random bits, so a
plain SHA-256 is as hard to reverse as a slow hash would be.
"""

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from ledgerwork.core.durations import Duration, to_datetime, to_ms
from ledgerwork.core.errors import InvalidValue, NotFound, Refused, suggest
from ledgerwork.core.events.streams import TOKEN
from ledgerwork.core.events.tokens import Role, Token, TokenCreated, TokenRevoked
from ledgerwork.core.names import check_name, check_own_identity
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.transaction import Transaction
from ledgerwork.projections.read import raw
from ledgerwork.store import log
from ledgerwork.store.connections.session import Session

ROLES: tuple[Role, ...] = get_args(Role)
_INCLUDES: dict[Role, set[Role]] = {
    "status": {"status"},
    "viewer": {"status", "viewer"},
    "operator": {"status", "viewer", "operator"},
    "admin": {"status", "viewer", "operator", "admin"},
    "worker": {"worker"},
}
_ID = "[0-9a-f]{16}"
_TOKEN = re.compile(f"lw_({_ID})_[0-9a-f]{{64}}")


class Forbidden(Refused):
    """The caller's token is not for this."""


def limited_to(workflows: Iterable[str]) -> str:
    return f"Your access is only for the runs of these workflows: {', '.join(workflows)}."


@dataclass(frozen=True)
class Principal:
    """Whom a token speaks for. Its role opens routes, and gives no governance role. Null `workflows` means all."""

    token_id: str
    identity: str
    role: Role
    queues: tuple[str, ...]
    workflows: tuple[str, ...] | None = None

    @property
    def shown(self) -> str:
        """What the caller has shown, for the proof of their acts."""
        return TOKEN + self.token_id

    def may(self, role: Role) -> bool:
        """Each of admin, operator, viewer and status includes those after it. A worker is only a worker."""
        return role in _INCLUDES[self.role]

    def require(self, role: Role | None, *, by_workflow: bool = False) -> None:
        """Raise `Forbidden` unless it has the role. Call it before any lookup, so that nothing leaks.

        A token that is limited to some workflows is let in only `by_workflow`: where that limit is kept to.
        """
        if role and not self.may(role):
            whose = "the token's" if self.token_id else "your"
            raise Forbidden(f"This needs the role {role}, and {whose} role is {self.role}.")
        if self.workflows is not None and not by_workflow:
            raise Forbidden(f"{limited_to(self.workflows)} This is not about one workflow.")


@dataclass(frozen=True)
class TokenInfo:
    id: str
    identity: str
    role: Role
    queues: tuple[str, ...]
    workflows: tuple[str, ...] | None
    state: str  # active, expired, revoked or quarantined
    created_at: datetime
    created_by: str
    expires_at: datetime | None
    revoked_at: datetime | None
    revoked_by: str | None


def check_workflows(role: Role, workflows: Iterable[str] | None) -> tuple[str, ...] | None:
    if workflows is None:
        return None
    if role == "admin":
        raise InvalidValue("An admin can act as anyone, so it cannot be limited to workflows. Use the role operator.")
    if role == "worker":
        raise InvalidValue("A worker's token is limited by its queues, and not by workflows.")
    if not (names := tuple(sorted({check_name(name, "A workflow's name") for name in workflows}))):
        raise InvalidValue("The list of workflows is empty. Name at least one, or leave it out to allow them all.")
    return names


def create(
    engine: Engine,
    identity: str,
    role: str,
    *,
    queues: Iterable[str] = (),
    workflows: Iterable[str] | None = None,
    expires: Duration | None = None,
) -> tuple[str, TokenInfo]:
    """Make a token. Returns its text, which cannot be retrieved later, and what is on record about it."""
    identity = check_own_identity(identity)
    if role not in ROLES:
        raise InvalidValue(f"There is no token role {role!r}.{suggest(role, ROLES)}")
    served = tuple(sorted({check_name(queue, "A queue's name") for queue in queues}))
    if role == "worker" and not served:
        raise InvalidValue("A worker's token needs at least one queue.")
    if role != "worker" and served:
        raise InvalidValue(f"Only a worker's token has queues, and this one's role is {role}.")
    allowed = check_workflows(role, workflows)
    lifetime = None if expires is None else to_ms(expires, "expires", needs_unit=True) * 1000
    token_id = secrets.token_hex(8)
    text = f"lw_{token_id}_{secrets.token_hex(32)}"

    def record(tx: Transaction) -> TokenInfo:
        expires_at = None if lifetime is None else tx.now + lifetime
        tx.record(TOKEN + token_id, TokenCreated(identity, role, _digest(text), served, expires_at, allowed))
        return _info(token_id, tx.lock(TOKEN + token_id).state, tx.now)

    return text, engine.transact(record)


def revoke(engine: Engine, token_id: str) -> TokenInfo:
    """It takes the id, or the token itself. Revoking twice changes nothing."""
    token_id = whole[1] if (whole := _TOKEN.fullmatch(token_id)) else token_id

    def record(tx: Transaction) -> TokenInfo:
        if not re.fullmatch(_ID, token_id) or (token := tx.lock(TOKEN + token_id).state) is None:
            # What was given is not quoted: it may be most of a secret.
            raise NotFound("There is no token with that id. `ledgerwork token list` lists them.")
        if token.revoked_at is None:
            tx.record(TOKEN + token_id, TokenRevoked())
        return _info(token_id, tx.lock(TOKEN + token_id).state, tx.now)

    return engine.transact(record)


def listed(engine: Engine, after: str = "", limit: int | None = None) -> list[TokenInfo]:
    """In order of id, the expired and the revoked too."""

    def read(session: Session) -> list[TokenInfo]:
        found, now = raw.load_tokens(engine.loader(session), raw.token_ids(session, after, limit)), log.now(session)
        return [_info(token_id, token, now, sound) for token_id, (token, sound) in found.items()]

    return engine.read(read)


def authenticate(engine: Engine, text: str) -> Principal | None:
    """None for a token that is unknown, wrong, expired or revoked. Each call asks the database."""
    whole = _TOKEN.fullmatch(text)
    token = whole and _active(engine, whole[1])
    if whole and token and hmac.compare_digest(token.terms.digest, _digest(text)):
        return _principal(whole[1], token)
    return None


def still_active(engine: Engine, token_id: str) -> Principal | None:
    """For a caller who showed the token earlier, as at the start of a session. The id alone proves nothing."""
    token = _active(engine, token_id) if re.fullmatch(_ID, token_id) else None
    return _principal(token_id, token) if token else None


def _active(engine: Engine, token_id: str) -> Token | None:
    def read(session: Session) -> Token | None:
        token, sound = raw.load_tokens(engine.loader(session), [token_id]).get(token_id, (None, False))
        if not (token and sound):
            return None
        now = log.now(session) if token.terms.expires_at else token.created_at
        return token if token.state(now) == "active" else None

    return engine.read(read)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _principal(token_id: str, token: Token) -> Principal:
    return Principal(token_id, token.terms.identity, token.terms.role, token.terms.queues, token.terms.workflows)


def _info(token_id: str, token: Token, now: int, sound: bool = True) -> TokenInfo:
    terms = token.terms
    return TokenInfo(
        token_id,
        terms.identity,
        terms.role,
        terms.queues,
        terms.workflows,
        token.state(now) if sound else "quarantined",
        to_datetime(token.created_at),
        token.created_by,
        None if terms.expires_at is None else to_datetime(terms.expires_at),
        None if token.revoked_at is None else to_datetime(token.revoked_at),
        token.revoked_by,
    )
