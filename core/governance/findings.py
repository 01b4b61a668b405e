"""What the Reader can say about an object: standings, and the findings that lead to them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

import msgspec

from ledgerwork.core.governance.canonical import digest

Judgment = Literal["valid", "invalid", "undetermined"]
Severity = Literal["critical", "error", "warning", "info"]


class Standing(StrEnum):
    """Best first."""

    VALID = "valid"
    PENDING_HUMAN = "pending_human"
    PARTIAL = "partial"
    DISPUTED = "disputed"
    REJECTED = "rejected"
    QUARANTINED = "quarantined"

    @property
    def judgment(self) -> Judgment:
        if self is Standing.VALID:
            return "valid"
        return "invalid" if self in (Standing.REJECTED, Standing.QUARANTINED) else "undetermined"

    @property
    def view_state(self) -> str:
        """The specification's spelling."""
        return "authoritative" if self is Standing.VALID else self.value


_RANK = {standing: rank for rank, standing in enumerate(Standing)}


def worst(standings: Iterable[Standing]) -> Standing:
    return max(standings, key=_RANK.__getitem__, default=Standing.VALID)


STANDINGS = {
    "SCHEMA_INVALID": Standing.QUARANTINED,
    "UNKNOWN_TYPE": Standing.QUARANTINED,
    "INTEGRITY_MISMATCH": Standing.QUARANTINED,
    "DUPLICATE_ID_CONFLICT": Standing.QUARANTINED,
    "PROHIBITED_CYCLE": Standing.QUARANTINED,
    "SOD_VIOLATION": Standing.REJECTED,
    "ILLEGAL_TRANSITION": Standing.REJECTED,
    "AUTHORITY_DENIED": Standing.REJECTED,
    "PRIMARY_CARRIER_CONFLICT": Standing.DISPUTED,
    "STREAM_DUPLICATE_SEQUENCE": Standing.DISPUTED,
    "UNRESOLVED_CONFLICT": Standing.DISPUTED,
    "STATE_EVIDENCE_CONFLICT": Standing.DISPUTED,
    "STREAM_GAP": Standing.PARTIAL,
    "MISSING_REFERENCE": Standing.PARTIAL,
    "CLAIM_EVIDENCE_MISSING": Standing.PARTIAL,
    "LIFECYCLE_UNDETERMINED": Standing.PARTIAL,
    "AUTHORITY_UNDETERMINED": Standing.PARTIAL,
    "ACCEPTANCE_UNDETERMINED": Standing.PARTIAL,
    "RECIPROCITY_MISSING": Standing.PARTIAL,
    "CHILD_WORK_OPEN": Standing.PARTIAL,
    "PREREQUISITE_OPEN": Standing.PARTIAL,
    "HUMAN_APPROVAL_REQUIRED": Standing.PENDING_HUMAN,
    "SIGNATURE_UNVERIFIED": Standing.VALID,
}


class Note(msgspec.Struct, frozen=True, order=True, omit_defaults=True, gc=False):
    """A finding, before it is tied to its object and source."""

    code: str
    detail: str
    relation: str = ""
    target_id: str = ""
    settled: bool = False

    @property
    def standing(self) -> Standing:
        return Standing.VALID if self.settled else STANDINGS[self.code]

    @property
    def severity(self) -> Severity:
        if self.standing is Standing.VALID:
            return "info"
        if self.code in ("DUPLICATE_ID_CONFLICT", "PROHIBITED_CYCLE"):
            return "critical"
        return "error" if self.standing.judgment == "invalid" else "warning"


class Finding(msgspec.Struct, frozen=True, gc=False):
    """A row of `findings`. A refused source has no `work_id`, and an `object_id` only if that could be read."""

    code: str
    severity: Severity
    work_id: str | None
    object_id: str | None
    source_id: str
    detail: str
    relation: str
    target_id: str

    @classmethod
    def of(cls, note: Note, work_id: str | None, object_id: str | None, source_id: str) -> "Finding":
        return cls(note.code, note.severity, work_id, object_id, source_id, note.detail, note.relation, note.target_id)

    def issue_id(self, profile_digest: str) -> str:
        subject = {"object_id": self.object_id or "", "relation": self.relation, "target_id": self.target_id}
        return digest({"code": self.code, **subject, "profile_digest": profile_digest})


def listing(names: Iterable[str], most: int = 5) -> str:
    """Names for a sentence, sorted, and cut short so that a finding stays small."""
    ordered = sorted(names)
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more
