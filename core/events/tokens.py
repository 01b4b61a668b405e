"""Events about API tokens and sign-ins. Each token has a stream of its own, and its state is a `Token`."""

from typing import Literal

from msgspec.structs import replace

from ledgerwork.core.events.model import Event, Fact, ImpossibleEvent, Value, require

Role = Literal["status", "viewer", "operator", "admin", "worker"]


class TokenCreated(Fact, frozen=True):
    """`digest` is the SHA-256 of the token, which is itself stored nowhere. With no `workflows`, it is for all."""

    type = "token.created"
    identity: str
    role: Role
    digest: str
    queues: tuple[str, ...] = ()
    expires_at: int | None = None
    workflows: tuple[str, ...] | None = None


class TokenRevoked(Fact, frozen=True):
    type = "token.revoked"


class RunTokenCreated(Fact, frozen=True):
    """Whoever has the token may read this run's state and streams."""

    type = "run_token.created"
    run: str
    expires_at: int


class SignedIn(Fact, frozen=True):
    """A browser has shown the token with this id to the console."""

    type = "console.signed_in"
    token: str
    expires_at: int


class ProviderSignedIn(Fact, frozen=True):
    """A provider has vouched for the actor. `groups` are those of theirs that give the role."""

    type = "console.signed_in_by_provider"
    issuer: str
    subject: str
    groups: tuple[str, ...]
    role: Role
    expires_at: int
    workflows: tuple[str, ...] | None = None


class PersonNamed(Fact, frozen=True):
    """This account at a provider has this identity, for good."""

    type = "person.named"
    issuer: str
    subject: str
    identity: str


class GroupRoles(Fact, frozen=True):
    """The governance roles that a person's groups give them from now on. The grants and revocations commit with it."""

    type = "person.group_roles"
    identity: str
    roles: tuple[str, ...]


class SignedOut(Fact, frozen=True):
    type = "console.signed_out"


class Token(Value, frozen=True):
    terms: TokenCreated
    created_at: int
    created_by: str
    revoked_at: int | None = None
    revoked_by: str | None = None

    def state(self, now: int) -> Literal["active", "expired", "revoked"]:
        if self.revoked_at is not None:
            return "revoked"
        return "active" if self.terms.expires_at is None or now < self.terms.expires_at else "expired"


def fold_token(token: Token | None, event: Event) -> Token:
    if token is None:
        if not isinstance(event.data, TokenCreated):
            raise ImpossibleEvent("a token begins by being created")
        return Token(event.data, event.at, event.actor)
    require(isinstance(event.data, TokenRevoked), "a token's terms never change")
    return replace(token, revoked_at=event.at, revoked_by=event.actor)
