"""Finds field defaults that differ each time, such as a new UUID or the current time."""

from datetime import date, time
from functools import cache
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from ledgerwork.api.codecs import decoder, records
from ledgerwork.api.codecs.shapes import Shape
from ledgerwork.core import typed
from ledgerwork.core.typed import Typed


def fresh_default(stored: Any, shape: Shape) -> str | None:
    """The first field that validating this value would give such a default, as `Model.field`."""
    if shape.is_json or (type(stored) is Typed and decoder.record_class(stored, shape)):
        return None
    data = typed.fields(stored)
    targets = [option.cls for option in shape.options if records.is_record(option.cls)]
    if isinstance(data, dict) and len(targets) == 1:
        fields = records.describe(targets[0]).fields
        for name in _changing(targets[0]):
            if not any(path[0] in data for path in (*fields[name].taken_from, (name,))):
                return f"{targets[0].__name__}.{name}"
    parts = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    return next(filter(None, (fresh_default(part, shape.input_at(key)) for key, part in parts)), None)


@cache
def _changing(cls: type) -> list[str]:
    factories: dict[str, Any] = {
        name: field.info.default_factory
        for name, field in records.describe(cls).fields.items()
        if field.info.default_factory and not field.info.default_factory_takes_validated_data
    }
    return [name for name, factory in factories.items() if _differs(factory)]


def _differs(factory: Any) -> bool:
    first = factory()
    is_comparable = isinstance(first, str | int | float | UUID | BaseModel)
    return isinstance(first, date | time) or (is_comparable and first != factory())
