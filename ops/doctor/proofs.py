"""Checks of how acts are proved: by this connection, by the log's trigger, and for clicks in a chat."""

from base64 import b64decode

from ledgerwork.core.authority import Authority
from ledgerwork.core.events.proofs import ACT_TYPES, ACTS_IF
from ledgerwork.core.events.streams import DATABASE_ROLES, PROFILE
from ledgerwork.core.governance import Signer
from ledgerwork.ops.doctor.checks import Check
from ledgerwork.projections.cache import Cache
from ledgerwork.projections.loader import Loader
from ledgerwork.projections.read import channel_metrics
from ledgerwork.store.connections.session import Session
from ledgerwork.store.diagnostics import health
from ledgerwork.store.schema import roles
from ledgerwork.store.signing_keys import KEY_VARIABLE

_SET_UP = "Run `ledgerwork keygen serve.key`, and as the owner `ledgerwork db-role NAME --vouch serve.key.pub`."
_RECENT_DAYS = 7


class _Connection:
    """What a session's role and a key amount to."""

    def __init__(self, session: Session, signer: Signer | None) -> None:
        self.role, self.is_owner, _ = roles.login(session)
        found = Loader(session, Cache(0)).load([PROFILE, DATABASE_ROLES])
        authority = Authority(found[PROFILE].state, found[DATABASE_ROLES].state or {})
        terms, ours = authority.roles.get(self.role), signer and b64decode(signer.public_key)
        keys = authority.profile.keys.values() if authority.profile else ()
        self.person = terms.identity if terms else None
        self.key_holder = next((key.identity for key in keys if key.public_key == ours), None)
        self.may_vouch = bool(terms and terms.public_key)
        self.vouches = bool(terms and ours and terms.public_key == ours)
        self.has_key = signer is not None

    def __str__(self) -> str:
        role = f"The role {self.role!r}"
        if self.is_owner:
            said = f"{role} owns the tables, so it is taken at its word for anyone who has no key."
        elif self.vouches:
            said = f"{role} and its key vouch for anyone who has no key of their own."
        elif self.may_vouch:
            given = "the key that was given is another" if self.has_key else "no key was given"
            said = f"{role} vouches only together with its key, and {given}."
        else:
            said = f"{role} proves {f'only the identity {self.person!r}' if self.person else 'nobody'}."
        return f"{said} The key signs as {self.key_holder!r}." if self.key_holder else said


def proves(signer: Signer | None, name: str, session: Session) -> Check:
    found = _Connection(session, signer)
    if found.may_vouch and not (found.vouches or found.is_owner):
        fix = f"Set {KEY_VARIABLE} to the private half of the key that `db-role --vouch` was given."
        return Check(name, "problem" if found.has_key else "note", str(found), fix)
    if found.has_key and not (found.vouches or found.key_holder or found.is_owner):
        fix = f"Unset {KEY_VARIABLE}. A server's key belongs with its own role, and never on a worker."
        return Check(name, "note", f"{found} The key is neither this role's nor in the profile.", fix)
    return Check(name, "ok", str(found))


def serves(signer: Signer | None, session: Session) -> Check:
    """For a server, which has to prove other people."""
    found = _Connection(session, signer)
    if found.is_owner or found.vouches:
        return Check("proof", "ok", str(found))
    detail = f"{found} So this server cannot vouch for people: sign-ins, approvals and all other acts are refused."
    if found.may_vouch:
        return Check("proof", "problem", detail, f"Give it that key's file, with --key or {KEY_VARIABLE}.")
    return Check("proof", "problem", detail, f"{_SET_UP} Then serve with that role and `--key serve.key`.")


def trigger(name: str, session: Session) -> Check:
    enabled, definition = health.proof_trigger(session) or (False, "")
    is_ours = definition.endswith("refuse_unproved_act()") and " AFTER INSERT ON " in definition
    is_ours &= all(kind in definition for kind in (*ACT_TYPES, *ACTS_IF))
    if is_ours and enabled:
        return Check(name, "ok", "The log refuses an act that is not proved.")
    repair = f"ALTER TABLE events ENABLE TRIGGER {health.PROOF_TRIGGER}" if is_ours else _as_migrated()
    state = "disabled" if is_ours else "missing or changed"
    detail = f"The trigger {health.PROOF_TRIGGER} is {state}, so any role that writes can approve as anyone."
    repair = f"BEGIN; SET LOCAL lock_timeout = '2s'; SET LOCAL search_path = \"{session.schema}\"; {repair}; COMMIT"
    return Check(name, "problem", detail, f"Run `{repair}`, then `ledgerwork audit`.")


def _as_migrated() -> str:
    from ledgerwork.migrations.versions import r0012_proved_acts  # it imports Alembic

    _, _, definition = r0012_proved_acts._GUARD.rpartition("CREATE TRIGGER")  # noqa: SLF001
    return " ".join(f"CREATE OR REPLACE TRIGGER {definition}".split()).rstrip(";")


def clicks(name: str, session: Session) -> Check:
    from ledgerwork.workers.channels.clicks import NOBODY_VOUCHES  # it imports much that no other check needs

    if count := channel_metrics.refusals_saying(session, NOBODY_VOUCHES, _RECENT_DAYS):
        detail = f"Refused in the last {_RECENT_DAYS} days, because nobody could vouch for them: {count:,}."
        return Check(name, "note", detail, f"{_SET_UP} Serve with that role, that key and `--app MODULE:APP`.")
    return Check(name, "ok", "None has been refused lately for want of a server that vouches.")
