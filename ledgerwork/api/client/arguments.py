"""Checking what callers give for governance objects and sources, before any lock is taken."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

from ledgerwork.api import codecs
from ledgerwork.api.authoring.options import check_choice
from ledgerwork.core import payloads
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.governance import MAX_SOURCE_BYTES, Sources
from ledgerwork.core.governance.canonical import MAX_EXACT_INTEGER, canonical, parse
from ledgerwork.core.governance.schema import MAX_NAME_LENGTH, RiskLevel, is_name
from ledgerwork.core.governance.sources import Source, storable_id
from ledgerwork.core.names import shorten
from ledgerwork.core.size_limits import Limits

References = Mapping[str, str | Iterable[str]] | Iterable[tuple[str, str] | Mapping[str, str]]

_LIMITS = Limits(payload_bytes=MAX_SOURCE_BYTES)


def name(value: object, what: str) -> str:
    if not is_name(value):
        given = shorten(repr(value), 80)
        raise InvalidValue(f"{what} must be text of 1 to {MAX_NAME_LENGTH} characters, without NUL, not {given}.")
    return str(value)


def optional_name(value: object, what: str) -> str | None:
    return None if value is None else name(value, what)


def optional_text(note: object) -> str | None:
    if not isinstance(note, str | None):
        raise InvalidValue(f"A note must be text, not {type(note).__name__}.")
    return note


def risk(level: str | None) -> str | None:
    if level is not None:
        check_choice("risk", level, get_args(RiskLevel))
    return level


def body(value: object) -> Any:
    """The value as plain JSON. It is refused if a governance object could not hold it exactly."""
    plain = payloads.decode(codecs.ANY.encode(value, "body", _LIMITS))
    if parse(canonical(plain)) != plain:
        raise InvalidValue(f"The body holds an integer past {MAX_EXACT_INTEGER:,}, which would be rounded. Quote it.")
    return plain


def references(given: References) -> list[tuple[str, str]]:
    """From pairs, from `{"relation": ..., "target": ...}`, or from a mapping of relations to targets."""
    pairs: list[Any] = []
    if isinstance(given, Mapping):
        for relation, targets in given.items():
            pairs += [(relation, each) for each in (targets if isinstance(targets, list | tuple | set) else [targets])]
    else:
        pairs += [(r.get("relation"), r.get("target")) if isinstance(r, Mapping) else r for r in given]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InvalidValue('Give references as (relation, target) pairs, such as [("depends_on", "task-1")].')
    return [(name(relation, "A relation"), name(target, "A reference's target")) for relation, target in pairs]


def sources(given: Sources) -> list[Source]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidValue("Give the sources as a mapping from source id to bytes, or as such pairs.")
    found = []
    for pair in given.items() if isinstance(given, Mapping) else given:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InvalidValue(f"A source is a pair of an id and bytes, not {type(pair).__name__}.")
        if not isinstance(pair[1], bytes | bytearray | memoryview):
            raise InvalidValue(f"The source {pair[0]!r} must be bytes, not {type(pair[1]).__name__}.")
        found.append(Source(storable_id(pair[0]), bytes(pair[1])))
    return found
