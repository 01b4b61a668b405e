"""Reading who a person is, and their groups, from what the provider says of them."""

from collections.abc import Sequence
from typing import Any

from ledgerwork.engine.operations.people import Person
from ledgerwork.interfaces.console.oidc.settings import Settings

Claims = dict[str, Any]


def are_enough(claims: Claims, settings: Settings) -> bool:
    is_named = _name(claims, settings) is not None or claims["sub"] in settings.identities
    return is_named and _find(claims, settings.groups_claim) is not None


def person(sources: Sequence[Claims], settings: Settings) -> Person:
    """The first source is the ID token."""
    subject, names = sources[0]["sub"], (_name(claims, settings) for claims in sources)
    return Person(settings.issuer, subject, next(filter(None, names), None), settings.identities.get(subject))


def groups(sources: Sequence[Claims], settings: Settings) -> list[str] | None:
    """None if the provider has not sent the claim."""
    for claims in sources:
        if (found := _find(claims, settings.groups_claim)) is not None:
            return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, str)]
    return None


def _name(claims: Claims, settings: Settings) -> str | None:
    """An address counts only beside the provider's word that it is verified, which some providers send as text."""
    name, verified = _find(claims, settings.identity_claim), claims.get("email_verified")
    if not isinstance(name, str):
        return None
    if settings.identity_claim == "email":
        return name.lower() if verified is True or verified == "true" else None
    return name


def _find(claims: Claims, name: str) -> Any:
    """A claim of exactly that name, which may be a URL, or else one inside others, as in `realm_access.roles`."""
    if name in claims:
        return claims[name]
    outer, _, inner = name.partition(".")
    return _find(claims[outer], inner) if isinstance(claims.get(outer), dict) else None
