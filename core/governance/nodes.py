"""Turns a source's bytes into a `Node`, the few facts that the rules read, or a finding that refuses it."""

from collections.abc import Container
from typing import Annotated, Any, TypeVar

import msgspec

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.governance import signatures
from ledgerwork.core.governance.canonical import BadJson, object_digests, parse, token
from ledgerwork.core.governance.findings import Finding, Note
from ledgerwork.core.governance.profile import ANY, Profile
from ledgerwork.core.governance.schema import BadObject, Closed, Envelope, Move, Name, Reference, check_shape, is_name

# An object describes work and points to artefacts; a source is parsed whole, in memory.
MAX_SOURCE_BYTES = 4 * 1024 * 1024
_MAX_DETAIL_LENGTH = 300

T = TypeVar("T")
Sequences = dict[Name, Annotated[int, msgspec.Meta(ge=0)]]


class SourceTooLarge(InvalidValue):
    def __init__(self, source_id: str, size: int) -> None:
        super().__init__(
            f"The source {source_id!r} has {size:,} bytes and the limit is {MAX_SOURCE_BYTES:,}. "
            "Keep large content elsewhere, and refer to it by digest."
        )
        self.source_id, self.size, self.limit = source_id, size, MAX_SOURCE_BYTES


def check_size(source_id: str, size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        raise SourceTooLarge(source_id, size)


class Grant(Closed, frozen=True):
    identity: Name
    role: Name
    actions: tuple[Name, ...] = (ANY,)
    after: Sequences = {}  # noqa: RUF012 (msgspec copies it)


class Revocation(Closed, frozen=True):
    identity: Name
    role: Name
    streams: Sequences


class Choice(Closed, frozen=True):
    id: Name
    canonical_digest: Name


class Node(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """An intact object without its body. `digest` is the canonical digest, so it tells duplicates apart."""

    id: str
    digest: str
    type: str
    creator: str
    role: str
    work_id: str
    carrier_id: str
    stream: str
    sequence: int
    lifecycle: str
    parent_id: str | None = None
    move: Move | None = None  # on a TRANSITION only
    references: tuple[Reference, ...] = ()
    evidence: tuple[str, ...] = ()
    bare_claim: bool = False  # it claims completion and lists no evidence
    risky: bool = False
    signed: bool = False
    authenticated: bool = False
    decision: str | None = None  # the `token` of `body.decision`
    state: str | None = None  # the `token` of `body.state`
    selects: str | None = None
    recipient: str | None = None  # the role that a TASK is addressed to
    keeps: Choice | None = None
    grant: Grant | None = None
    revocation: Revocation | None = None

    def targets(self, relations: Container[str]) -> list[str]:
        return [reference.target for reference in self.references if reference.relation in relations]

    @property
    def named(self) -> set[str]:
        """Every id that it cites."""
        return {*(reference.target for reference in self.references), *self.evidence}

    @property
    def holder(self) -> tuple[str, str] | None:
        """The identity and role that it grants or revokes."""
        terms = self.grant or self.revocation
        return (terms.identity, terms.role) if terms else None


def admit(source_id: str, data: bytes, profile: Profile) -> Node | Finding:
    """Never raises, whatever the bytes are."""
    document = None

    def refuse(code: str, detail: str) -> Finding:
        claimed = document.get("id") if isinstance(document, dict) else None
        printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in detail[:_MAX_DETAIL_LENGTH])
        note = Note(code, printable, target_id=source_id)
        return Finding.of(note, None, claimed if is_name(claimed) else None, source_id)

    if len(data) > MAX_SOURCE_BYTES:
        return refuse("SCHEMA_INVALID", f"it has {len(data):,} bytes and the limit is {MAX_SOURCE_BYTES:,}")
    try:
        document = parse(data)
        envelope = check_shape(document)
        declared, whole = object_digests(document)
        node = _summarise(envelope, whole, profile)
    except (BadJson, BadObject) as error:
        return refuse("SCHEMA_INVALID", str(error))
    if envelope.type not in profile.extensions.document_types:
        return refuse("UNKNOWN_TYPE", f"the profile has no type {envelope.type!r}")
    if envelope.integrity.digest != declared or envelope.integrity.hash_algorithm != "sha256":
        return refuse("INTEGRITY_MISMATCH", f"its content hashes to {declared}, which is not what it declares")
    return node


def _summarise(envelope: Envelope, whole: str, profile: Profile) -> Node:
    body = envelope.content.body if isinstance(envelope.content.body, dict) else {}
    work, risk, kind = envelope.governed_work, envelope.risk, envelope.type
    completions = profile.work_graph.completion_claim_predicates
    granting = bool(profile.extensions.granting_roles)
    choosing = profile.extensions.choose_duplicates and kind in profile.risk.approval_object_types
    return Node(
        id=envelope.id,
        digest=whole,
        type=kind,
        creator=envelope.creator,
        role=envelope.role,
        work_id=work.id,
        carrier_id=work.primary_carrier_id,
        stream=envelope.stream.id,
        sequence=envelope.stream.sequence,
        lifecycle=envelope.lifecycle.profile,
        parent_id=work.parent_id or None,
        move=(envelope.lifecycle.transition or None) if kind == "TRANSITION" else None,
        references=tuple(sorted(envelope.references)),
        evidence=tuple(sorted({id for claim in envelope.claims for id in claim.evidence})),
        bare_claim=any(claim.predicate in completions and not claim.evidence for claim in envelope.claims),
        risky=bool(risk and (risk.requires_human_approval or risk.level in profile.risk.human_approval_levels)),
        signed=envelope.integrity.signature is not None,
        authenticated=_authenticated(envelope, profile),
        decision=token(body["decision"]) if "decision" in body else None,
        state=token(body["state"]) if "state" in body else None,
        selects=body["selects"] if is_name(body.get("selects")) else None,
        recipient=body["recipient"] if kind == "TASK" and is_name(body.get("recipient")) else None,
        keeps=_terms(body["keeps"], Choice, "body.keeps") if choosing and "keeps" in body else None,
        grant=_terms(body, Grant, "a GRANT's body") if granting and kind == "GRANT" else None,
        revocation=_terms(body, Revocation, "a REVOCATION's body") if granting and kind == "REVOCATION" else None,
    )


def _terms(value: Any, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise BadObject(f"{where} is malformed: {error}") from None


def _authenticated(envelope: Envelope, profile: Profile) -> bool:
    seal = envelope.integrity
    key = profile.keys.get(seal.key_id or "")
    return (
        key is not None
        and key.identity == envelope.creator
        and (seal.signature_algorithm or "").lower() == signatures.ALGORITHM
        and signatures.verifies(key.public_key, seal.signature or "", seal.digest)
    )
