"""Who may act under which name, by the profile's keys and the database roles that are on record.

The trigger `acts_are_proved` enforces the same rules. They are here too, to word refusals and to check a log offline.
"""

from typing import NamedTuple

from ledgerwork.core.events import streams
from ledgerwork.core.events.proofs import DatabaseRoles, Proof
from ledgerwork.core.governance.profile import Profile

ADMIN = "admin"


def has_admins_power(profile: Profile, identity: str) -> bool:
    """Whether it may change the profile and make tokens. Postgres cannot judge grants, so only the profile counts."""
    return (identity, ADMIN) in profile.assignments and identity not in profile.extensions.former_admins


class Authority(NamedTuple):
    """`profile` is None until one is on record. Then nobody has a key, and `founder` is the only admin."""

    profile: Profile | None
    roles: DatabaseRoles
    founder: str | None = None

    def keys_of(self, identity: str) -> dict[str, bytes]:
        keys = self.profile.keys.values() if self.profile else ()
        return {key.key_id: key.public_key for key in keys if key.identity == identity}

    def must_sign(self, identity: str, stream: str) -> bool:
        """A key cannot be used in a browser, and only the owner may set database roles in any case."""
        return not stream.startswith((streams.SIGN_IN, streams.DATABASE_ROLES)) and bool(self.keys_of(identity))

    def public_key(self, identity: str, proof: Proof) -> bytes | None:
        """The key that must have signed an act with this proof."""
        if proof.method == "key":
            return self.keys_of(identity).get(proof.name)
        role = self.roles.get(proof.name)
        return role.public_key if role and proof.method == "server" else None

    def objection(self, identity: str, stream: str, proof: Proof) -> str | None:
        """Why the proof does not let the identity write an act to the stream. The signature is not checked."""
        role = self.roles.get(proof.name)
        if proof.method == "none":
            return f"nothing proves that it came from {identity!r}"
        if proof.method != "key" and self.must_sign(identity, stream):
            return f"{identity!r} has a key, and has not signed it"
        if proof.method == "owner":
            return None
        if proof.method == "role" and not (role and role.identity == identity):
            return f"the database role {proof.name!r} does not prove the identity {identity!r}"
        if proof.is_signed and not self.public_key(identity, proof):
            return f"{proof.name!r} names no key that may sign for {identity!r}"
        if stream == streams.DATABASE_ROLES:
            return "only the database's owner may set database roles"
        if proof.method != "server" and stream.startswith(streams.SIGN_IN):
            return "only a server may sign people in"
        if proof.method != "server" and stream.startswith((streams.PROFILE, streams.TOKEN)):
            return (
                None if self._is_admin(identity) else f"the profile's `assignments` do not make {identity!r} an admin"
            )
        return None

    def _is_admin(self, identity: str) -> bool:
        return has_admins_power(self.profile, identity) if self.profile else identity == self.founder
