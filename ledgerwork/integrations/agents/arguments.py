"""A tool's arguments as JSON data, for its record and for the person who approves it."""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import pydantic_core
from pydantic import BaseModel, Secret, SecretBytes, SecretStr


def as_sent(validated: Mapping[str, object], sent: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Without defaults, so that new code may add a parameter. An argument that a hook has added is kept."""
    known = schema.get("properties", {})
    return {
        name: shown(value, sent.get(name)) for name, value in validated.items() if name in sent or name not in known
    }


def to_approve(validated: Mapping[str, object], sent: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """With the defaults that are fixed. One that is made up for each call would differ in a replay."""
    fixed = {name for name, each in schema.get("properties", {}).items() if "default" in each and name in validated}
    return as_sent(validated, sent, schema) | {name: shown(validated[name], sent.get(name)) for name in sorted(fixed)}


def shown(value: Any, sent: Any = None) -> Any:
    """The same in every process: sets are sorted, and fields that a factory has filled are left out."""
    given = sent if isinstance(sent, dict) else {}
    if isinstance(value, BaseModel):
        made_up = {name for name, each in type(value).model_fields.items() if each.default_factory}
        value = {name: part for name, part in value if name in value.model_fields_set or name not in made_up}
    elif is_dataclass(value) and not isinstance(value, type):
        kept = (each.name for each in fields(value) if each.default_factory is MISSING or each.name in given)
        value = {name: getattr(value, name) for name in kept}
    if isinstance(value, Mapping):
        return {str(shown(key)): shown(part, given.get(key)) for key, part in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(shown, value), key=repr)
    if isinstance(value, list | tuple):
        items = sent if isinstance(sent, list) and len(sent) == len(value) else [None] * len(value)
        return [shown(*pair) for pair in zip(value, items, strict=True)]
    if value is None or type(value) in (str, int, float, bool) or isinstance(value, Secret | SecretStr | SecretBytes):
        return value
    return pydantic_core.to_jsonable_python(value, bytes_mode="base64", fallback=lambda each: sent)
