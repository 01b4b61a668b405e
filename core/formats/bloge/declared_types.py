"""Declared types, as JSON Schemas."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from ledgerwork.core.errors import suggest
from ledgerwork.core.formats.bloge.entries import by_name
from ledgerwork.core.formats.bloge.source import ABSENT, Syntax, Wrong

Shape = dict[str, Any]
ANYTHING: Shape = {}
TEXT: Shape = {"type": ["string"]}
# "decimal" is a keyword of our own, which `core/graphs/decimals.py` gives its meaning.
AMOUNT: Shape = {"type": ["number", "string"], "decimal": True}

_TYPES = {
    "String": ["string"],
    "Number": ["number"],
    "Decimal": AMOUNT["type"],
    "Int": ["integer"],
    "Boolean": ["boolean"],
    "List": ["array"],
    "Map": ["object"],
    "Object": ["object"],
    "Any": ["string", "number", "boolean", "array", "object", "null"],
}
# A schema is written out wherever it is used, so a few lines could otherwise stand for a vast one.
_MOST_FIELDS = 100_000
_DEEPEST = 16


class Shapes:
    """The types of one file."""

    def __init__(self, schemas: Iterable[Syntax]) -> None:
        self._schemas = by_name(schemas)
        self._fields = 0
        for schema in self._schemas.values():
            self.of(schema.parts[1])

    def of(self, syntax: Syntax, depth: int = 0) -> Shape:
        if syntax is ABSENT:
            return ANYTHING
        self._fields += 1
        if depth > _DEEPEST or self._fields > _MOST_FIELDS:
            limits = f"{_DEEPEST} levels, and {_MOST_FIELDS:,} fields in a file"
            raise Wrong(syntax, "type-size", f"This type contains itself, or is too large. The limits are {limits}.")
        if syntax.kind == "fields":
            fields = {name: self.of(field.parts[1], depth + 1) for name, field in by_name(syntax.parts).items()}
            required = [name for name, shape in fields.items() if not is_optional(shape)]
            return {"type": ["object"], "properties": fields, "required": required}
        name, mark = syntax.parts
        if name.text in self._schemas:
            shape = self.of(self._schemas[name.text].parts[1], depth)
        elif name.text in _TYPES:
            shape = AMOUNT if name.text == "Decimal" else {"type": _TYPES[name.text]}
        else:
            hint = suggest(name.text, [*_TYPES, *self._schemas])
            raise Wrong(name, "unknown-type", f"There is no type {name.text!r}.{hint}")
        return shape if mark is ABSENT or is_optional(shape) else shape | {"type": [*shape["type"], "null"]}


def exactly(fields: dict[str, Shape]) -> Shape:
    """The shape of an object that the file itself puts together, so that no other field can be there."""
    return {"properties": fields, "additionalProperties": False}


def is_optional(shape: Shape) -> bool:
    return "null" in shape.get("type", ())


def is_amount(shape: Shape) -> bool:
    return "decimal" in shape


def is_text(shape: Shape) -> bool:
    return "type" in shape and set(shape["type"]) - {"null"} == {"string"}


def field_of(shape: Shape, name: str, at: Syntax, place: str) -> Shape:
    """A declared type may omit fields, so an unknown field of one is refused only if it looks like a typo."""
    fields: dict[str, Shape] = shape.get("properties", {})
    if name in fields:
        return fields[name]
    if "additionalProperties" in shape or get_close_matches(name, fields, n=1, cutoff=0.8):
        raise Wrong(at, "unknown-field", f"{place} has no field {name!r}.{suggest(name, fields)}")
    return ANYTHING
