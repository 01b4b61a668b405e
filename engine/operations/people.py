"""The people whom a provider signs in: their identities, and the governance roles that their groups give them.

A person's identity is `oidc:` and the name that the provider gave at their first sign-in. It stays theirs, and nobody
else at that provider can take it.

A grant has no end, since the Reader knows no time. But such an identity has no other way in than a sign-in, which has
one. So its roles are brought into line with its groups before each sign-in begins, and none can be used for longer.
"""

from collections.abc import Collection
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from ledgerwork.core.errors import Refused
from ledgerwork.core.events.model import Fact
from ledgerwork.core.events.streams import SIGN_IN
from ledgerwork.core.events.tokens import GroupRoles, PersonNamed, ProviderSignedIn, Role
from ledgerwork.core.governance import Standing
from ledgerwork.core.governance.index import key
from ledgerwork.core.names import OF_PROVIDER, is_name
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.governance import actions
from ledgerwork.engine.governance.publisher import Author, holds
from ledgerwork.engine.operations import signins
from ledgerwork.engine.transaction import Transaction

# The identity that grants and revokes what groups give.
GROUPS = OF_PROVIDER + "groups"


class Person(NamedTuple):
    issuer: str
    subject: str  # the provider's own id for them, which it never gives to anyone else
    name: str | None  # None if the provider gives none that can be trusted
    listed_as: str | None = None  # an identity that the server's operator has chosen for them


class Access(NamedTuple):
    """What a person's groups give."""

    groups: tuple[str, ...]
    role: Role
    workflows: tuple[str, ...] | None
    governance_roles: tuple[str, ...]
    lifetime_ms: int


def sign_in(engine: Engine, person: Person, access: Access, listed: Collection[str]) -> tuple[str, str | None]:
    """The secret of a new sign-in, and a warning if a governance role could not be given. Raises `Refused`.

    `listed` are all the identities that the server's operator has chosen for people.
    """
    identity = person.listed_as or _first_identity(engine, person) or _new_identity(person)
    as_person, secret = _acting(engine, identity, person), signins.new_secret()
    if not person.listed_as:
        if identity in (GROUPS, *listed):
            raise _name_is_taken(identity, person)
        as_person.transact(partial(_take_name, person=person))
    warning = _follow_groups(engine, identity, person, access.governance_roles)

    def record(tx: Transaction) -> None:
        terms = access.groups, access.role, tx.now + access.lifetime_ms * 1000, access.workflows
        tx.record(signins.stream_of(secret), ProviderSignedIn(person.issuer, person.subject, *terms))

    as_person.transact(record)
    return secret, warning


def turn_away(engine: Engine, person: Person) -> None:
    """The person is in none of the groups any more, if they ever were. Take away what those gave."""
    if identity := person.listed_as or _first_identity(engine, person):
        _follow_groups(engine, identity, person, ())


def _acting(engine: Engine, identity: str, person: Person) -> Engine:
    return engine.acting_as(identity, shown=f"oidc/{person.issuer}")


def _stream(kind: str, *names: str) -> str:
    return f"{SIGN_IN}{kind}/{sha256(ascii(names).encode()).hexdigest()}"


def _locked(tx: Transaction, stream: str) -> list[Fact]:
    tx.lock(stream)
    return signins.facts(tx.session, stream)


def _first_identity(engine: Engine, person: Person) -> str | None:
    found = engine.read(lambda session: signins.facts(session, _stream("person", person.issuer, person.subject)))
    return next((fact.identity for fact in found if isinstance(fact, PersonNamed)), None)


def _new_identity(person: Person) -> str:
    if not (person.name and person.name.isprintable() and is_name(OF_PROVIDER + person.name)):
        raise Refused(
            "The provider has not sent a verified email address, or whichever claim names you here. Verify your "
            "address there, or ask whoever runs this server to set `identity_claim`."
        )
    return OF_PROVIDER + person.name


def _take_name(tx: Transaction, person: Person) -> None:
    named = PersonNamed(person.issuer, person.subject, tx.actor)
    for stream in (_stream("name", person.issuer, tx.actor), _stream("person", person.issuer, person.subject)):
        if not (found := _locked(tx, stream)):
            tx.record(stream, named)
        elif found != [named]:
            raise _name_is_taken(tx.actor, person)


def _name_is_taken(identity: str, person: Person) -> Refused:
    return Refused(
        f"The identity {identity} belongs to another account at the provider. Whoever runs this server can give you "
        f"one of your own, under `identities`. Your subject is {person.subject!r}."
    )


def _follow_groups(engine: Engine, identity: str, person: Person, wanted: tuple[str, ...]) -> str | None:
    if not identity.startswith(OF_PROVIDER):  # it may have a token or a database role, with which a role would not end
        return None
    stream = _stream("roles", identity)
    if not wanted and not engine.read(partial(signins.facts, stream=stream)):
        return None

    def follow(tx: Transaction) -> str | None:
        author = Author(tx.ledger, GROUPS)
        history = [fact.roles for fact in _locked(tx, stream) if isinstance(fact, GroupRoles)]
        if history[-1:] != [wanted]:
            tx.record(stream, GroupRoles(identity, wanted))
        return _grant_and_revoke(author, identity, wanted, {role for roles in history for role in roles})

    return _acting(engine, GROUPS, person).transact(follow)


def _grant_and_revoke(author: Author, identity: str, wanted: Collection[str], earlier: set[str]) -> str | None:
    may_grant = any(author.holds(role, "") for role in author.profile.extensions.granting_roles)
    advice, lacking = f"An admin must run `ledgerwork grant {GROUPS} admin`.", []
    for role in sorted({*wanted, *earlier}):
        if (role in wanted) == holds(author.ledger, identity, role, "") or _is_set_by_hand(author, identity, role):
            continue
        if role not in wanted:
            if not (may_grant and actions.revoke(author, identity, role).valid):
                raise Refused(f"Your groups no longer give you the role {role}, and it cannot be revoked. {advice}")
        elif not (may_grant and actions.grant(author, identity, role, None).valid):
            lacking.append(role)
    return f"{identity} could not be given the role {', '.join(lacking)}. {advice}" if lacking else None


def _is_set_by_hand(author: Author, identity: str, role: str) -> bool:
    """What an admin has granted or revoked, no group changes."""
    found = author.index.find([key("holder", identity, role)])
    by_others = (each for each in found if each.node.creator != GROUPS and each.standing is Standing.VALID)
    return (identity, role) in author.profile.assignments or any(by_others)
