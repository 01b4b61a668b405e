"""Builds an object from its fields, and seals it with a digest and an optional signature."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from ledgerwork.core.governance.canonical import canonical, object_digests, parse
from ledgerwork.core.governance.nodes import check_size
from ledgerwork.core.governance.schema import VERSION, check_shape
from ledgerwork.core.governance.signatures import ALGORITHM, Signer

CANONICALIZATION = "sorted-json-1"


def build_object(
    *,
    id: str,
    type: str,
    creator: str,
    role: str,
    work_id: str,
    carrier_id: str,
    stream: str,
    sequence: int,
    created_at: datetime | str,
    lifecycle: str,
    state: str,
    body: Any = None,
    media_type: str = "application/json",
    parent_id: str | None = None,
    thread_id: str | None = None,
    transition: tuple[str, str, str] | None = None,
    references: Iterable[tuple[str, str]] = (),
    claims: Iterable[Mapping[str, Any]] = (),
    risk: str | None = None,
    requires_human_approval: bool = False,
    extensions: Mapping[str, Any] | None = None,
    signer: Signer | None = None,
) -> bytes:
    """The canonical bytes of an object that passes the schema and its digest check.

    `transition` is (from, action, to) and a reference is (relation, target). Whether the object is
    allowed is for the Reader to say. Raises `BadJson`, `BadObject` or `SourceTooLarge`.
    """
    work = {"id": work_id, "primary_carrier_id": carrier_id, "parent_id": parent_id, "thread_id": thread_id}
    document: dict[str, Any] = {
        "tmpa_version": VERSION,
        "id": id,
        "type": type,
        "creator": creator,
        "role": role,
        "governed_work": {key: value for key, value in work.items() if value is not None},
        "stream": {"id": stream, "sequence": sequence},
        "created_at": created_at if isinstance(created_at, str) else created_at.isoformat(),
        "lifecycle": {"profile": lifecycle, "state": state},
        "references": [{"relation": name, "target": target} for name, target in dict.fromkeys(references)],
        "content": {"media_type": media_type, "body": body},
    }
    if transition:
        document["lifecycle"]["transition"] = dict(zip(("from", "action", "to"), transition, strict=True))
    if listed := [dict(claim) for claim in claims]:
        document["claims"] = listed
    if risk or requires_human_approval:
        document["risk"] = {"level": risk or "low", "requires_human_approval": requires_human_approval}
    if extensions:
        document["extensions"] = dict(extensions)
    data = seal(document, signer)
    check_shape(parse(data))
    check_size(id, len(data))
    return data


def seal(document: Mapping[str, Any], signer: Signer | None = None) -> bytes:
    """The canonical bytes of `document` with a fresh `integrity`. Its shape is not checked."""
    integrity = {"canonicalization": CANONICALIZATION, "hash_algorithm": "sha256", "digest": ""}
    # Hash what a reader will parse: two halves of a surrogate pair, say, come back as one character.
    sealed = parse(canonical(dict(document))) | {"integrity": integrity}
    integrity["digest"], _ = object_digests(sealed)
    if signer:
        signature = signer.sign(integrity["digest"])
        integrity.update(signature_algorithm=ALGORITHM, key_id=signer.key_id, signature=signature)
    return canonical(sealed)
