"""Acts, and the proofs that they carry.

An act is an event whose actor matters to what the system does next, such as an approval. Its last references say how
that actor was proved, so the proof is in the hash chain and goes wherever the event goes:

    proved_by   METHOD/NAME
    shown       what a server was shown, such as `token/ID`
    signature   INSTALLATION/SIGNATURE, of the hash that the event would have without this reference

The trigger `acts_are_proved` has the same definition of an act, in SQL. A test compares the two.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from ledgerwork.core.events import chain, streams
from ledgerwork.core.events.chain import Head, Record
from ledgerwork.core.events.model import Event, Fact, ImpossibleEvent, Reference
from ledgerwork.core.governance.signatures import Signer, verifies

Method = Literal["key", "role", "server", "owner", "none"]

ACT_STREAMS = (streams.PROFILE, streams.DATABASE_ROLES, streams.TOKEN, streams.SIGN_IN)
ACT_TYPES = frozenset(
    {
        *("approval.decided", "approval.refused", "approval.decision_excused", "conflict.ruled"),
        *("effect.resolved", "effect.corrected", "effect.reinstated", "effect.misreading_accepted"),
        *("step.messages_dismissed", "quarantine.acknowledged", "effect.extra_settled", "effect.set_aside"),
    }
)
# Events of these types are acts only if the field has that value. Otherwise the engine records them by itself.
ACTS_IF = {
    **dict.fromkeys(("effect.confirmed", "effect.not_done", "effect.compensated", "effect.kept"), ("source", "person")),
    **dict.fromkeys(("run.gap_closed", "signal.closed"), ("by_person", True)),
    "effect.extra_found": ("source", "person"),
    "inbound.handled": ("verdict", "dismissed"),
}
_MAY_BE_ACTS = ACT_TYPES.union(ACTS_IF)
_SIGNATURE = re.compile(r',\{"relation":"signature","target":"([0-9a-f]{16})/([A-Za-z0-9+/=]{88})"\}\]\Z')
_decode_refs = msgspec.json.Decoder(tuple[Reference, ...]).decode


class DatabaseRoleSet(Fact, frozen=True):
    """From now on this Postgres role proves `identity`, or vouches for anyone with `public_key`, or does neither."""

    type = "database_role.set"
    role: str
    identity: str | None = None
    public_key: bytes | None = None


DatabaseRoles = Mapping[str, DatabaseRoleSet]


def fold_database_roles(roles: DatabaseRoles | None, event: Event) -> DatabaseRoles:
    if not isinstance(event.data, DatabaseRoleSet):
        raise ImpossibleEvent
    return {**(roles or {}), event.data.role: event.data}


class Proof(NamedTuple):
    """`name` is the key's id for the method `key`, and otherwise the Postgres role that wrote the event."""

    method: Method
    name: str
    shown: str | None = None

    @property
    def is_signed(self) -> bool:
        return self.method in ("key", "server")


def is_act(stream: str, fact: Fact) -> bool:
    """Governance objects are left out, since it depends on the profile which of them are acts."""
    if condition := ACTS_IF.get(fact.type):
        return bool(getattr(fact, condition[0]) == condition[1])
    return fact.type in ACT_TYPES or stream.startswith(ACT_STREAMS)


def has_act(stream: str, events: Iterable[Event]) -> bool:
    """Every write and every audit asks this, so it rules the ordinary events out by their types alone."""
    for event in events:
        if event.data.type in _MAY_BE_ACTS and is_act(stream, event.data):
            return True
    return stream.startswith(ACT_STREAMS)


def proof_of(refs: Iterable[Reference]) -> Proof | None:
    """None for an event that has no proof, as those that release 0.1.0 stored."""
    targets = {ref.relation: ref.target for ref in refs}
    if "proved_by" not in targets:
        return None
    method, _, name = targets["proved_by"].partition("/")
    known: Method = next((each for each in get_args(Method) if each == method), "none")
    return Proof(known, name, targets.get("shown"))


def proof_in(record: Record) -> Proof | None:
    """For a record that has been verified."""
    return proof_of(_decode_refs(record.refs))


def seal(
    stream: str, after: Head, event: Event, salt: bytes, proof: Proof, signer: Signer | None, installation: str
) -> Record:
    """The record that appends the event with its proof."""
    refs = (*event.refs, Reference("proved_by", f"{proof.method}/{proof.name}"))
    refs += (Reference("shown", proof.shown),) if proof.shown else ()
    record = chain.seal(stream, after, replace(event, refs=refs), salt)
    if not (signer and proof.is_signed):
        return record
    signature = Reference("signature", f"{installation}/{signer.sign(_statement(installation, record.hash))}")
    return chain.seal(stream, after, replace(event, refs=(*refs, signature)), salt)


def is_signed_by(public_key: bytes, record: Record, previous_hash: bytes) -> bool:
    """It needs only the payload's digest, so the answer is the same once the payload is erased."""
    if not (found := _SIGNATURE.search(record.refs)):
        return False
    unsigned = record._replace(refs=record.refs[: found.start()] + "]")
    return verifies(public_key, found[2], _statement(found[1], chain.hash_of(unsigned, previous_hash)))


def _statement(installation: str, unsigned_hash: bytes) -> str:
    return f"ledgerwork act {installation} {unsigned_hash.hex()}"
