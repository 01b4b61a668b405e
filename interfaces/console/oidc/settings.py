"""The file that says which provider people sign in with, and what its groups may do."""

import tomllib
from collections.abc import Iterable
from ipaddress import ip_address
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args
from urllib.parse import urlsplit

import msgspec

from ledgerwork.core.durations import spell, to_ms
from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.core.names import check_name
from ledgerwork.engine.operations import signins, tokens
from ledgerwork.engine.operations.people import GROUPS, Access

T = TypeVar("T", bound=msgspec.Struct)

SECRET_VARIABLE = "LEDGERWORK_OIDC_CLIENT_SECRET"
ConsoleRole = Literal["status", "viewer", "operator", "admin"]
_RANKS = get_args(ConsoleRole)


class Group(msgspec.Struct, frozen=True):
    role: ConsoleRole
    workflows: tuple[str, ...] | None = None
    governance_roles: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        tokens.check_workflows(self.role, self.workflows)
        for role in self.governance_roles:
            check_name(role, "A governance role")
        if self.governance_roles and self.role not in ("operator", "admin"):
            raise InvalidValue("Deciding anything takes the role operator, so `governance_roles` needs that role.")


class Settings(msgspec.Struct, frozen=True):
    issuer: str
    client_id: str
    url: str
    groups: dict[str, Group]
    scopes: tuple[str, ...] = ("email", "profile")
    identity_claim: str = "email"
    groups_claim: str = "groups"
    lifetime: str = "8h"
    identities: dict[str, str] = {}

    def __post_init__(self) -> None:
        for name in ("client_id", "identity_claim", "groups_claim"):
            check_name(getattr(self, name), f"`{name}`")
        for name in ("issuer", "url"):
            if not is_private(address := getattr(self, name)) or "?" in address or "#" in address:
                raise InvalidValue(
                    f"`{name}` must be an https:// address with no query. Only loopback may use http://."
                )
        if not self.groups:
            raise InvalidValue("`groups` is empty, so nobody could sign in.")
        if self.lifetime_ms > (longest := signins.LIFETIME_SECONDS * 1000):
            raise InvalidValue(f"`lifetime` may be {spell(longest)} at most.")
        for identity in self.identities.values():
            if check_name(identity, "An identity") == GROUPS:
                raise InvalidValue(f"The identity {GROUPS!r} gives the groups' roles, and cannot be a person's.")

    @property
    def lifetime_ms(self) -> int:
        return to_ms(self.lifetime, "lifetime", needs_unit=True)

    @property
    def redirect_uri(self) -> str:
        """It is never taken from a request, whose Host header anyone can write."""
        return f"{self.url.rstrip('/')}/sign-in/oidc/callback"

    def access(self, groups: Iterable[str]) -> Access | None:
        """The highest role of these groups, for the workflows of those that give it. None if none is listed."""
        own = {name: self.groups[name] for name in sorted(set(groups)) if name in self.groups}
        if not own:
            return None
        role = max((group.role for group in own.values()), key=_RANKS.index)
        limits = [group.workflows for group in own.values() if group.role == role]
        workflows = None if None in limits else tuple(sorted({name for each in limits for name in each or ()}))
        governance_roles = {name for group in own.values() for name in group.governance_roles}
        return Access(tuple(own), role, workflows, tuple(sorted(governance_roles)), self.lifetime_ms)


def is_loopback(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def is_private(address: str) -> bool:
    """Whether nobody on the network can read or change what is sent there."""
    try:
        parts = urlsplit(address)
        is_whole = bool(parts.hostname) and parts.port != 0 and address.isprintable() and " " not in address
    except ValueError:
        return False
    return is_whole and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(address)))


def read_settings(path: str | PathLike[str]) -> Settings:
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        if "client_secret" in document:
            raise InvalidValue(f"Keep the client's secret out of this file, in the variable {SECRET_VARIABLE}.")
        if isinstance(groups := document.get("groups"), dict):
            document["groups"] = {name: _convert(each, Group, f"The group {name!r}: ") for name, each in groups.items()}
        return _convert(document, Settings, "")
    except OSError as error:
        raise InvalidValue(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidValue(f"{path} is not UTF-8. Save it in that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidValue(f"{path} is not TOML: {error}.") from None
    except InvalidValue as error:
        raise InvalidValue(f"{path} cannot be used. {error}") from None


def _convert(given: Any, kind: type[T], place: str) -> T:
    """A misspelt key must not pass for one that was left out: without `workflows`, a group has them all."""
    for key in given if isinstance(given, dict) else ():
        if key not in kind.__struct_fields__:
            raise InvalidValue(f"{place}There is no setting {key!r}.{suggest(key, kind.__struct_fields__)}")
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        hint = f" Choose from: {', '.join(_RANKS)}." if str(error).endswith("`$.role`") else ""
        raise InvalidValue(f"{place}{str(error).rstrip('.')}.{hint}") from None
