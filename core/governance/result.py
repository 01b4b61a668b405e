"""The result of the Reader: typed, and as the specification's canonical JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from ledgerwork.core.governance.builder import CANONICALIZATION
from ledgerwork.core.governance.canonical import byte_digest, canonical, digest
from ledgerwork.core.governance.findings import Finding, Judgment, Severity, Standing, worst
from ledgerwork.core.governance.index import Changes
from ledgerwork.core.governance.profile import Profile
from ledgerwork.core.governance.records import Link, ObjectRow, Record, Work
from ledgerwork.core.governance.schema import OBJECT_SCHEMA, SCHEMA_VERSION, VERSION

# Raise it whenever the same sources and profile could give another result: stored records are then stale.
READER_VERSION = "2"


@dataclass(frozen=True)
class Reading:
    profile: Profile
    sources: Sequence[tuple[str, str]]  # (source id, digest of its bytes), sorted
    records: Mapping[str, Record]  # by canonical digest
    works: Mapping[str, Work]
    refusals: frozenset[Finding]  # about the sources that hold no intact object

    @cached_property
    def nodes(self) -> dict[str, Record]:
        """The admitted objects, in id order."""
        return dict(sorted((record.node.id, record) for record in self.records.values() if record.admitted))

    @property
    def objects(self) -> list[ObjectRow]:
        return sorted((record.row for record in self.records.values()), key=lambda row: (row.id, row.digest))

    @property
    def links(self) -> list[Link]:
        return [link for record in self.nodes.values() for link in record.links]

    @property
    def findings(self) -> list[Finding]:
        """Most severe first."""
        found = [*self.refusals, *(finding for record in self.records.values() for finding in record.findings)]
        rank = get_args(Severity).index
        return sorted(
            found, key=lambda f: (rank(f.severity), f.code, f.object_id or "", f.relation, f.target_id, f.detail)
        )

    @cached_property
    def standing(self) -> Standing:
        if self.refusals:
            return Standing.QUARANTINED
        return worst(record.standing for record in self.records.values() if record.admitted or record.contested)

    @property
    def judgment(self) -> Judgment:
        return self.standing.judgment

    def as_changes(self) -> Changes:
        """What to store in an empty index."""
        records = list(self.records.values())
        return Changes(records, [(None, work) for work in self.works.values()], self.refusals, records)

    def to_json(self) -> bytes:
        return canonical(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        works = [self.works[id] for id in sorted({record.node.work_id for record in self.nodes.values()})]
        authenticated = [id for id, record in self.nodes.items() if record.node.authenticated]
        return {
            "core_version": VERSION,
            "output_version": "1",
            "profile": _rules(self.profile),
            "reader": {"id": "ledgerwork", "version": READER_VERSION},
            "source_set_digest": digest([{"source_id": id, "byte_digest": of} for id, of in self.sources]),
            "judgment": self.judgment,
            "view_state": self.standing.view_state,
            "nodes": [_node(record) for record in self.nodes.values()],
            "edges": [self._edge(link) for link in self.links],
            "issues": [self._issue(finding) for finding in self.findings],
            "extensions": {
                "summary": {
                    "work_state": {work.id: work.state for work in works},
                    "responsibility": {work.id: work.responsible for work in works},
                    "acceptance_state": {work.id: work.acceptance for work in works},
                },
                **({"authenticated": authenticated} if self.profile.keys else {}),
            },
        }

    def _edge(self, link: Link) -> dict[str, Any]:
        edge = {"source_id": link.from_id, "relation": link.relation, "target_id": link.to_id}
        ordering = link.relation in self.profile.extensions.ordering_relations
        return {**edge, "id": digest(edge), "source_object_id": link.from_id, "ordering": ordering}

    def _issue(self, finding: Finding) -> dict[str, Any]:
        optional = {"source_object_id": finding.object_id, "relation": finding.relation, "target_id": finding.target_id}
        return {
            "issue_id": finding.issue_id(self.profile.digest),
            "code": finding.code,
            "severity": finding.severity,
            "source_id": finding.source_id,
            "object_id": finding.object_id or "",
            "message": finding.detail,
            **{key: value for key, value in optional.items() if value},
        }


def _node(record: Record) -> dict[str, Any]:
    node, standing = record.node, record.standing
    return {
        "id": node.id,
        "source_object_id": node.id,
        "source_ids": list(record.source_ids),
        "canonical_digest": node.digest,
        "governed_work_id": node.work_id,
        "type": node.type,
        "judgment": standing.judgment,
        "view_state": standing.view_state,
        **({"parent_work_id": node.parent_id} if node.parent_id else {}),
    }


def _rules(profile: Profile) -> dict[str, dict[str, str]]:
    ours = {"id": profile.id, "version": profile.version, "digest": profile.digest}
    spelling = {"id": "sorted-json", "version": "1", "digest": byte_digest(CANONICALIZATION.encode())}
    return {
        "conformance_profile": ours,
        **{f"{kind}_registry": ours for kind in ("type", "lifecycle", "role", "relation")},
        "object_schema": {"id": OBJECT_SCHEMA["$id"], "version": SCHEMA_VERSION, "digest": digest(OBJECT_SCHEMA)},
        "integrity_profile": spelling,
        "canonicalization_profile": spelling,
    }
