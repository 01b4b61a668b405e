"""Whether any value of one annotation could fit another. When that is not known, the answer is yes."""

from collections import abc
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pydantic

from ledgerwork.api.codecs import records, shapes
from ledgerwork.api.codecs.classes import is_subclass
from ledgerwork.api.codecs.shapes import Option, Shape
from ledgerwork.core.payloads import spell_key
from ledgerwork.core.typed import EACH

# Each row: some classes, their family, and the families that pydantic converts to them. The first match counts.
_FAMILIES: list[tuple[type | tuple[type, ...], str, set[str]]] = [
    (type(None), "null", {"null"}),
    (bool, "boolean", {"boolean", "number", "text", "amount"}),
    ((int, float), "number", {"boolean", "number", "text", "amount"}),
    (Decimal, "amount", {"number", "text", "amount"}),
    ((str, bytes, pydantic.SecretStr, pydantic.SecretBytes), "text", {"text", "amount", "time", "id"}),
    ((date, time, timedelta), "time", {"text", "number", "amount", "time"}),
    (UUID, "id", {"text", "id"}),
    (abc.Mapping, "object", {"object"}),
    ((abc.Sequence, abc.Set), "list", {"list"}),
]
# Recursive models are followed this far.
_DEEPEST = 6


def misfit(given: Shape, wanted: Shape, depth: int = 0) -> str | None:
    """Why no value can fit, as the end of a sentence about the value. None if some value can."""
    options = [each for each in given.options if each.cls is not type(None)] or given.options
    reasons = [_misfit(one, other, depth) for one in options for other in wanted.options]
    if depth > _DEEPEST or None in reasons or (given.option_for(type(None)) and wanted.option_for(type(None))):
        return None
    return next(filter(None, reasons), f" is {spell(given)}, and can never be {spell(wanted)}")


def _misfit(given: Option, wanted: Option, depth: int) -> str | None:
    """As `misfit`, but the empty string if the types differ outright."""
    one, other = family(given), family(wanted)
    if not (one and other) or given.has_serializer or wanted.takes_anything or depth > _DEEPEST:
        return None
    if one[0] not in other[1]:
        return ""
    if records.is_record(wanted.cls) and (is_subclass(given.cls, wanted.cls) or is_subclass(wanted.cls, given.cls)):
        return None
    if given.literals and wanted.literals and not {*given.literals} & {*wanted.literals}:
        return f" is one of {[*given.literals]}, and can never be one of {[*wanted.literals]}"
    source = given.shape
    are_fixed_tuples = all(each.cls is tuple and each.args and ... not in each.args for each in (given, wanted))
    if are_fixed_tuples and len(given.args) != len(wanted.args):
        return ""
    if one[0] == "list" or (one[0] == "object" and given.cls is wanted.cls is dict):
        found = misfit(source.member(EACH) or shapes.ANY, wanted.shape.member(EACH) or shapes.ANY, depth + 1)
        return found and f"[…]{found}"
    for name, keys, is_required in _wanted_fields(wanted) if one[0] == "object" else ():
        part = next(filter(None, map(source.member, keys)), None)
        if part is None and is_required:
            return f" is {spell(source)}, which lacks the field {name!r} that {wanted.cls.__name__} needs"
        if part and is_required and (found := misfit(part, shapes.fields_of(wanted.cls)[name], depth + 1)):
            return spell_key(name) + found
    return None


def _wanted_fields(option: Option) -> list[tuple[str, list[str | int | None], bool]]:
    """Each field's name, the keys that it may be given under, and whether it must be."""
    if option.is_typed_dict:
        return [(name, [name], name in option.cls.__required_keys__) for name in shapes.fields_of(option.cls)]  # type: ignore[attr-defined]
    fields = records.describe(option.cls).fields if records.is_record(option.cls) else {}
    return [
        (name, [*(path[0] for path in each.taken_from), name], each.info.is_required() and each.info.init is not False)
        for name, each in fields.items()
        if all(len(path) == 1 for path in each.taken_from)
    ]


def family(option: Option) -> tuple[str, set[str]] | None:
    """None if the JSON form of the type is not known."""
    cls = option.cls
    if records.is_record(cls):
        record = records.describe(cls)
        is_free = record.has_custom_json or record.validators or is_subclass(cls, pydantic.RootModel)
        return None if is_free or any(field.validators for field in record.fields.values()) else ("object", {"object"})
    has_own_schema = hasattr(cls, "__get_pydantic_core_schema__") and not is_subclass(cls, shapes.SECRETS)
    if has_own_schema or is_subclass(cls, Enum):
        return None
    return next(((name, takes) for classes, name, takes in _FAMILIES if is_subclass(cls, classes)), None)


def spell(shape: Shape) -> str:
    def one(option: Option) -> str:
        args = ", ".join("..." if arg is ... else spell(Shape(arg)) for arg in option.args)
        name = {object: "Any", type(None): "None"}.get(option.cls, option.cls.__name__)
        return f"{name}[{args}]" if args else name

    return " | ".join(dict.fromkeys(map(one, shape.options)))
