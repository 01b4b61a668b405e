"""The shape of an object: as typed structs, which the Reader checks, and as a JSON Schema to publish.

A test checks that the two agree.
"""

import re
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import UNSET, Meta, UnsetType

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.governance.canonical import MAX_EXACT_INTEGER

VERSION = "S1.0"
# Names become keys in Postgres, whose text holds no NUL or lone surrogate and whose index rows are small.
MAX_NAME_LENGTH = 512
_NAME_PATTERN = r"^[^\u0000\ud800-\udfff]+$"
# The pattern checks the calendar too, since most JSON Schema validators ignore `format`.
_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_LEAP_YEAR = r"[0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00"
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9]"
_DATE_TIME = re.compile(
    rf"^([0-9]{{4}}-({_DAY})|({_LEAP_YEAR})-02-29)[Tt]{_CLOCK}:([0-5][0-9]|60)(\.[0-9]+)?([Zz]|[+-]{_CLOCK})$(?!\n)"
)

Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH, pattern=_NAME_PATTERN)]
RiskLevel = Literal["low", "medium", "high", "irreversible"]


class BadObject(InvalidValue):
    """The value does not have the shape of a governance object."""


class Closed(msgspec.Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    pass


class GovernedWork(Closed, frozen=True):
    id: Name
    primary_carrier_id: Name
    parent_id: Name | UnsetType = UNSET
    thread_id: Name | UnsetType = UNSET


class Stream(Closed, frozen=True):
    id: Name
    sequence: Annotated[int, Meta(ge=1)]


class Move(Closed, frozen=True):
    source: Name = msgspec.field(name="from")
    action: Name
    to: Name


class Position(Closed, frozen=True):
    profile: Name
    state: Name
    transition: Move | UnsetType = UNSET


class Reference(Closed, frozen=True, order=True):
    relation: Name
    target: Name


class Claim(Closed, frozen=True):
    id: Name
    predicate: Name
    subject: Name
    evidence: tuple[Name, ...]


class Risk(Closed, frozen=True):
    level: RiskLevel
    requires_human_approval: bool


class Content(Closed, frozen=True):
    media_type: Name
    body: Any


class Integrity(Closed, frozen=True):
    canonicalization: Name
    hash_algorithm: Name
    digest: Name
    signature_algorithm: Name | None = None
    key_id: Name | None = None
    signature: Annotated[str, Meta(min_length=1)] | None = None


class Envelope(Closed, frozen=True):
    tmpa_version: Literal["S1.0"]
    id: Name
    type: Name
    creator: Name
    role: Name
    governed_work: GovernedWork
    stream: Stream
    created_at: str
    lifecycle: Position
    references: tuple[Reference, ...]
    content: Content
    integrity: Integrity
    claims: tuple[Claim, ...] = ()
    risk: Risk | UnsetType = UNSET
    extensions: dict[str, Any] | UnsetType = UNSET


def is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) <= MAX_NAME_LENGTH and bool(re.match(_NAME_PATTERN, value))


def check_shape(document: Any) -> Envelope:
    """The typed form of a parsed object. Raises `BadObject`, naming the first field at fault."""
    try:
        envelope = msgspec.convert(document, Envelope)
    except msgspec.ValidationError as error:
        raise BadObject(str(error)) from None
    except UnicodeEncodeError:
        raise BadObject("a field's name or value holds a lone surrogate") from None
    if not _DATE_TIME.match(envelope.created_at):
        raise BadObject("`created_at` is not an RFC 3339 date and time, such as 2027-03-01T08:00:00Z")
    for field, items in (("references", envelope.references), ("claims", envelope.claims)):
        if len(set(items)) < len(items):
            raise BadObject(f"`{field}` lists one entry twice")
    seal = envelope.integrity
    if (seal.signature_algorithm, seal.key_id, seal.signature).count(None) in (1, 2):
        raise BadObject("`signature_algorithm`, `key_id` and `signature` come all together or not at all")
    if envelope.type == "TRANSITION" and envelope.lifecycle.transition is UNSET:
        raise BadObject("a TRANSITION needs `lifecycle.transition`")
    return envelope


def _closed(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    properties = required | optional
    return {"type": "object", "properties": properties, "required": [*required], "additionalProperties": False}


def _names(*fields: str) -> dict[str, Any]:
    return dict.fromkeys(fields, _NAME)


def _distinct(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items, "uniqueItems": True}


_NAME = {"$ref": "#/$defs/name"}
_SIGNED = _names("signature_algorithm", "key_id") | {"signature": {"type": "string", "minLength": 1}}

SCHEMA_VERSION = "1"
OBJECT_SCHEMA: dict[str, Any] = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$id": "urn:ledgerwork:governance-object",
    "$defs": {"name": {"type": "string", "maxLength": MAX_NAME_LENGTH, "pattern": _NAME_PATTERN}},
    **_closed(
        {
            "tmpa_version": {"const": VERSION},
            **_names("id", "type", "creator", "role"),
            "governed_work": _closed(_names("id", "primary_carrier_id"), **_names("parent_id", "thread_id")),
            "stream": _closed(
                {"id": _NAME, "sequence": {"type": "integer", "minimum": 1, "maximum": MAX_EXACT_INTEGER}}
            ),
            "created_at": {"type": "string", "format": "date-time", "pattern": _DATE_TIME.pattern},
            "lifecycle": _closed(_names("profile", "state"), transition=_closed(_names("from", "action", "to"))),
            "references": _distinct(_closed(_names("relation", "target"))),
            "content": _closed({"media_type": _NAME, "body": True}),
            "integrity": {
                **_closed(_names("canonicalization", "hash_algorithm", "digest"), **dict.fromkeys(_SIGNED, True)),
                "oneOf": [
                    {"properties": _SIGNED, "required": [*_SIGNED]},
                    {"properties": {field: {"type": "null"} for field in _SIGNED}},
                ],
            },
        },
        claims=_distinct(
            _closed({**_names("id", "predicate", "subject"), "evidence": {"type": "array", "items": _NAME}})
        ),
        risk=_closed({"level": {"enum": [*get_args(RiskLevel)]}, "requires_human_approval": {"type": "boolean"}}),
        extensions={"type": "object"},
    ),
    "if": {"properties": {"type": {"const": "TRANSITION"}}},
    "then": {"properties": {"lifecycle": {"required": ["transition"]}}},
}
