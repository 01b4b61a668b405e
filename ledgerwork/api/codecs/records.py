"""Records (pydantic models and dataclasses): describing their classes, and copying state without running their code."""

import dataclasses
import re
import typing
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Annotated, Any, NamedTuple

import pydantic
from pydantic.fields import FieldInfo

from ledgerwork.api.codecs import validators
from ledgerwork.api.codecs.classes import is_subclass
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.core.typed import Path

# The parts of an annotation's repr that may differ between processes.
_ADDRESSES = re.compile(r" at 0x\w+|(\w+\.|<locals>\.)+(?=[A-Za-z_])")


class Field(NamedTuple):
    annotation: Any
    info: FieldInfo
    shown_as: str
    taken_from: list[Path]
    validators: list[str]


class Record(NamedTuple):
    fields: dict[str, Field]
    computed: dict[str, Any]  # their annotations
    validators: list[str]  # model validators
    is_open: bool  # it may have extra fields
    takes_names: bool  # as well as aliases
    has_custom_json: bool  # its JSON form is not simply that of its fields
    has_serializer: bool  # a model serializer
    digest: str  # equal for classes with the same fields and validators


class State(NamedTuple):
    fields: dict[str, Any]  # extra ones too
    unset: list[str]
    private: dict[str, Any]  # a model's private attributes
    attributes: dict[str, Any]  # whatever else has been set on it


def is_record(cls: type) -> bool:
    return is_subclass(cls, pydantic.BaseModel) or (isinstance(cls, type) and dataclasses.is_dataclass(cls))


def digest_of(declared: object) -> str:
    return derive(_ADDRESSES.sub("", repr(declared)))[:8]


def hints(cls: type) -> dict[str, Any]:
    """The type hints of a class. If they cannot be resolved, each that is written as a string becomes `Any`."""
    try:
        return typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    except NameError:
        found = (each for base in reversed(cls.__mro__) for each in getattr(base, "__annotations__", {}).items())
        return {name: Any if isinstance(hint, str) else hint for name, hint in found}


def _describe(cls: Any) -> Record:
    declared = getattr(cls, "__pydantic_decorators__", None)
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    infos, of_field = _field_infos(cls), defaultdict[str, list[str]](list)
    for each in declared.field_validators.values() if declared else ():
        for name in infos if "*" in each.info.fields else each.info.fields:
            of_field[name].append(validators.name_of(each.func))
    fields = {name: _field(name, info, of_field[name]) for name, info in infos.items()}
    own = [validators.name_of(each.func) for each in declared.model_validators.values()] if declared else []
    computed = declared.computed_fields if declared else {}
    has_serializer = bool(declared and declared.model_serializers)
    has_custom_json = (
        has_serializer
        or bool(declared and declared.field_serializers)
        or any(key.startswith("ser_json") or key == "json_encoders" for key in config)
        or any(getattr(info, "exclude_if", None) for info in infos.values())
    )
    return Record(
        fields,
        {key: _computed_type(each) for name, each in computed.items() for key in (name, each.info.alias or name)},
        own,
        has_serializer or config.get("extra") == "allow",
        bool(config.get("populate_by_name") or config.get("validate_by_name")),
        has_custom_json,
        has_serializer,
        digest_of([own, *((name, field.annotation, field.validators) for name, field in fields.items())]),
    )


describe: Callable[[type], Record] = cache(_describe)


def _field_infos(cls: Any) -> dict[str, FieldInfo]:
    if is_subclass(cls, pydantic.BaseModel):
        cls.model_rebuild(raise_errors=False)
        return dict(cls.model_fields)
    if "__pydantic_fields__" in vars(cls):
        return {field.name: cls.__pydantic_fields__[field.name] for field in dataclasses.fields(cls)}
    found = hints(cls)
    return {each.name: FieldInfo.from_annotated_attribute(found[each.name], each) for each in dataclasses.fields(cls)}


def _field(name: str, info: FieldInfo, own_validators: list[str]) -> Field:
    alias = info.validation_alias or name
    aliases = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
    taken_from: list[Path] = [(each,) if isinstance(each, str) else tuple(each.path) for each in aliases]
    annotation = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
    return Field(annotation, info, info.serialization_alias or name, taken_from, own_validators)


def _computed_type(declared: Any) -> Any:
    with suppress(NameError, TypeError):
        return typing.get_type_hints(declared.func, include_extras=True).get("return", Any)
    return Any


def state_of(value: Any) -> State:
    cls = type(value)
    names, held = describe(cls).fields, getattr(value, "__dict__", {})
    # Cached properties are left out, and computed again.
    others = {k: v for k, v in held.items() if k not in names and not isinstance(getattr(cls, k, 0), cached_property)}
    if not isinstance(value, pydantic.BaseModel):
        others.pop("__orig_class__", None)
        return State({name: getattr(value, name) for name in names if hasattr(value, name)}, [], {}, others)
    fields = {name: held[name] for name in names if name in held} | (value.model_extra or {})
    unset = [name for name in fields if name not in value.model_fields_set]
    return State(fields, unset, value.__pydantic_private__ or {}, others)


def make(cls: Any, state: State) -> Any:
    """Build an instance without running `__init__`, validators or post-init methods, which have already run."""
    value = cls.__new__(cls)
    if not isinstance(value, pydantic.BaseModel):
        for name, part in (state.fields | state.attributes).items():
            object.__setattr__(value, name, part)
        return value
    names = describe(cls).fields
    declared = {name: state.fields[name] for name in names if name in state.fields}
    object.__setattr__(value, "__dict__", declared | state.attributes)
    object.__setattr__(value, "__pydantic_fields_set__", state.fields.keys() - state.unset)
    if not isinstance(value, pydantic.RootModel):
        extra = {name: part for name, part in state.fields.items() if name not in names}
        object.__setattr__(value, "__pydantic_extra__", extra if cls.model_config.get("extra") == "allow" else None)
    if cls.__private_attributes__ or not isinstance(value, pydantic.RootModel):
        has_private = cls.__private_attributes__ or state.private
        object.__setattr__(value, "__pydantic_private__", state.private if has_private else None)
    return value
