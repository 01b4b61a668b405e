"""`Shape`: what an annotation says about a value and its parts. A shape has one `Option` for each union member."""

from __future__ import annotations

import types
import typing
from collections import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from operator import getitem
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pydantic
import typing_extensions
from pydantic.fields import FieldInfo
from pydantic_core import SchemaError, SchemaValidator

from ledgerwork.api.codecs import records, validators
from ledgerwork.api.codecs.classes import is_subclass
from ledgerwork.api.codecs.json_schemas import Lenient
from ledgerwork.api.codecs.scalars import CLASSES
from ledgerwork.core.payloads import JSON_TYPES
from ledgerwork.core.typed import EACH, Path

# What pydantic raises for an annotation that it cannot use.
UNUSABLE = (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation, SchemaError, TypeError)
SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)

_TWINS: dict[type, Any] = {}  # the `typing_extensions` copy of each TypedDict
_QUALIFIERS = {getattr(typing_extensions, name) for name in ("Required", "NotRequired", "ReadOnly", "Final")}
_VALIDATORS = (pydantic.AfterValidator, pydantic.BeforeValidator, pydantic.PlainValidator, pydantic.WrapValidator)
_SERIALIZERS = (pydantic.PlainSerializer, pydantic.WrapSerializer)
# Type checkers see these as `datetime`, `date` or `str`, but at run time they are unrelated classes.
_MARKERS = {
    getattr(pydantic, f"{prefix}{name}"): CLASSES[name.lower()]
    for name, prefixes in (("Datetime", ("Aware", "Naive", "Past", "Future")), ("Date", ("Past", "Future")))
    for prefix in prefixes
} | {pydantic.EmailStr: str}


@dataclass(frozen=True, eq=False)
class Option:
    cls: type  # `object` if nothing is known
    args: tuple[Any, ...]
    metadata: tuple[Any, ...]
    literals: tuple[Any, ...] = ()

    @cached_property
    def validators(self) -> list[str]:
        return [validators.name_of(each.func) for each in self.metadata if isinstance(each, _VALIDATORS)]

    @cached_property
    def digest(self) -> str:
        constraints = [each for each in self.metadata if not isinstance(each, (*_VALIDATORS, *_SERIALIZERS))]
        return records.digest_of((self.cls, self.args, self.literals, constraints))

    @cached_property
    def has_serializer(self) -> bool:
        return any(isinstance(each, _SERIALIZERS) for each in self.metadata)

    @cached_property
    def takes_anything(self) -> bool:
        """Whether user code could turn any input into this type."""
        own = (each for each in self.metadata if hasattr(each, "__get_pydantic_core_schema__"))
        return self.cls is object or any(not isinstance(each, (pydantic.AfterValidator, *_SERIALIZERS)) for each in own)

    @cached_property
    def is_typed_dict(self) -> bool:
        return typing_extensions.is_typeddict(self.cls)

    @cached_property
    def shape(self) -> Shape:
        return Shape(types.GenericAlias(self.cls, self.args) if self.args else self.cls)

    def admits(self, cls: type) -> bool:
        return is_subclass(cls, dict if self.is_typed_dict else self.cls)


class Shape:
    def __init__(self, *annotations: Any) -> None:
        """Several annotations mean their union."""
        self._annotations = annotations
        self._members: dict[object, Shape | None] = {}
        self._options: dict[type, Option | None] = {}
        self.found: dict[tuple[str, str], type] = {}  # the cache of `lookup.among`

    @staticmethod
    def union(shapes: list[Shape]) -> Shape:
        return shapes[0] if len(shapes) == 1 else Shape(*(each for shape in shapes for each in shape._annotations))

    @cached_property
    def annotation(self) -> Any:
        return self._annotations[0] if len(self._annotations) == 1 else getitem(Union, self._annotations)

    @cached_property
    def options(self) -> list[Option]:
        return [option for annotation in self._annotations for option in _options(annotation, ())]

    @cached_property
    def is_any(self) -> bool:
        return all(option.cls is object for option in self.options)

    @cached_property
    def is_open(self) -> bool:
        return any(option.cls is object for option in self.options)

    @cached_property
    def is_ambiguous(self) -> bool:
        """Whether it is a union in which JSON data could be taken for something else, as text could for a path."""
        classes = {option.cls for option in self.options} - {type(None)}
        return len(classes) > 1 and not classes <= JSON_TYPES

    @cached_property
    def adapter(self) -> pydantic.TypeAdapter[Any]:
        """Raises one of `UNUSABLE`."""
        try:
            return pydantic.TypeAdapter(self.annotation)
        except pydantic.PydanticUserError as error:
            if error.code != "typed-dict-version":
                raise
        return pydantic.TypeAdapter(_for_pydantic(self.annotation))

    @cached_property
    def json_validator(self) -> Any:
        return validators.for_json(self.adapter)

    @cached_property
    def validator(self) -> SchemaValidator:
        return validators.applying_each_once(self.adapter)

    @cached_property
    def checker(self) -> SchemaValidator:
        return validators.applying_none(self.adapter)

    @cached_property
    def json_schema(self) -> dict[str, Any]:
        return self.adapter.json_schema(schema_generator=Lenient)

    def option_for(self, cls: type) -> Option | None:
        """The option that names this class or one of its bases."""
        if cls not in self._options:
            found = [each for each in self.options if each.cls is not object and each.admits(cls)]
            self._options[cls] = next((each for each in found if each.cls is cls), found[0] if found else None)
        return self._options[cls]

    @cached_property
    def _keys(self) -> set[object]:
        return {key for option in self.options for key in _named_parts(option)}

    def member(self, key: str | int | None) -> Shape | None:
        """The shape of a field or an element. None if no value of this shape has such a part."""
        slot = key if key in self._keys or key is EACH else type(key)
        if slot not in self._members:
            found = [part for option in self.options if (part := _member(option, key))]
            self._members[slot] = Shape.union(found) if found else None
        return self._members[slot]

    def key_in_json(self, key: str | int) -> str | int:
        """A field's key in JSON: its alias if only that is accepted, or its position in a named tuple."""
        classes = [option.cls for option in self.options if option.cls is not type(None)]
        if len(classes) == 1 and key in (names := getattr(classes[0], "_fields", ())):
            return int(names.index(key))
        if len(classes) != 1 or not records.is_record(classes[0]):
            return key
        record = records.describe(classes[0])
        field = record.fields.get(str(key))
        is_alias = any(each.shown_as == key for each in record.fields.values())
        if not field or is_alias or field.info.exclude or record.takes_names:
            return key
        return field.shown_as if (field.shown_as,) in field.taken_from else key

    def input_at(self, key: str | int) -> Shape:
        """As `member`, for input data, where the key may be a validation alias."""
        return self._aliased.get(key) or self.member(key) or ANY

    @cached_property
    def _aliased(self) -> dict[object, Shape]:
        inputs = (each for option in self.options if records.is_record(option.cls) for each in _inputs(option))
        return {path[0]: part for path, part in inputs if len(path) == 1 and path[0] not in self._keys}

    @cached_property
    def listed(self) -> Shape:
        """The shape of a list of such values."""
        found = Shape(types.GenericAlias(list, self.annotation))
        found._members = {EACH: self, int: self}
        return found

    @cached_property
    def key(self) -> Shape:
        """The shape of a dict's keys."""
        found = [each.args[0] for each in self.options if is_subclass(each.cls, abc.Mapping) and each.args]
        return Shape(*found) if found else ANY

    @property
    def field_names(self) -> list[str]:
        return [key for key in self._keys if isinstance(key, str)]

    @cached_property
    def takes_as_it_is(self) -> bool:
        """Whether validation leaves accepted JSON data exactly as it is."""
        kept = (object, dict, list, str, type(None))
        return all(each.cls in kept and not each.metadata for each in self._reached(set()))

    @cached_property
    def has_validators(self) -> bool:
        return any(each.validators for each in self._reached(set()))

    @cached_property
    def has_records(self) -> bool:
        return any(records.is_record(each.cls) for each in self._reached(set()))

    @cached_property
    def is_json(self) -> bool:
        """Whether it names only JSON types, with no validators or constraints."""
        return all(each.cls in (object, *JSON_TYPES) and not each.metadata for each in self._reached(set()))

    def _reached(self, seen: set[object]) -> Iterator[Option]:
        """Its options, and those of all its parts."""
        for option in self.options:
            yield option
            if (mark := (option.cls, repr(option.args))) not in seen:
                seen.add(mark)
                yield from (each for _, part in _inputs(option) for each in part._reached(seen))

    @cached_property
    def secrets(self) -> tuple[Path, ...]:
        """The paths at which JSON data of this shape holds secrets."""
        return tuple(dict.fromkeys(self._secrets(()))) if self._holds_secret else ()

    @cached_property
    def _holds_secret(self) -> bool:
        return any(is_subclass(option.cls, SECRETS) for option in self._reached(set()))

    def _secrets(self, around: tuple[object, ...]) -> Iterator[Path]:
        for option in self.options:
            if is_subclass(option.cls, SECRETS):
                yield ()
            elif (option.cls, option.args) in around:  # it contains itself, so all that lies deeper is kept secret
                yield from [()] if self._holds_secret else []
            else:
                for keys, part in _inputs(option):
                    if part._holds_secret:
                        yield from ((*keys, *path) for path in part._secrets((*around, (option.cls, option.args))))


ANY = Shape(Any)
of_class: Callable[[type], Shape] = cache(Shape)


def _options(annotation: Any, metadata: tuple[Any, ...]) -> Iterator[Option]:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        more = (part for each in args[1:] for part in (each.metadata if isinstance(each, FieldInfo) else [each]))
        yield from _options(args[0], (*more, *metadata))
    elif origin in (Union, types.UnionType) or origin in _QUALIFIERS:
        yield from (option for arg in args for option in _options(arg, metadata))
    elif origin is Literal:
        yield from (Option(cls, (), metadata, args) for cls in dict.fromkeys(map(type, args)))
    elif isinstance(annotation, typing.NewType):
        yield from _options(annotation.__supertype__, metadata)
    elif type(origin or annotation).__name__ == "TypeAliasType":
        yield from _options((origin or annotation).__value__, metadata)
    else:
        cls = type(None) if annotation is None else origin or annotation
        is_known = isinstance(cls, type) and cls is not Any and not getattr(cls, "_is_protocol", False)
        yield Option(_MARKERS.get(cls, cls) if is_known else object, args, metadata)


@cache
def fields_of(cls: type) -> dict[str, Shape]:
    """The fields of a model, a dataclass, a TypedDict or a named tuple."""
    if records.is_record(cls):
        return {name: Shape(field.annotation) for name, field in records.describe(cls).fields.items()}
    return {name: Shape(hint) for name, hint in records.hints(cls).items()}


def _named_parts(option: Option) -> dict[Any, Shape]:
    cls = option.cls
    if option.is_typed_dict:
        return fields_of(cls)
    if is_subclass(cls, pydantic.RootModel):
        return {key: part for each in fields_of(cls)["root"].options for key, part in _named_parts(each).items()}
    if records.is_record(cls):
        record, found = records.describe(cls), fields_of(cls)
        computed = {name: Shape(annotation) for name, annotation in record.computed.items()}
        return computed | found | {field.shown_as: found[name] for name, field in record.fields.items()}
    if is_subclass(cls, tuple) and ... not in option.args:
        parts = [fields_of(cls).get(name, ANY) for name in getattr(cls, "_fields", ())] or [*map(Shape, option.args)]
        named = dict(zip(getattr(cls, "_fields", ()), parts, strict=False))
        return named | {at: parts[at] for at in range(-len(parts), len(parts))}
    return {}


def _member(option: Option, key: str | int | None) -> Shape | None:
    cls, parts = option.cls, _named_parts(option)
    if key in parts:
        return parts[key]
    if is_subclass(cls, pydantic.RootModel):
        return fields_of(cls)["root"].member(key)
    if records.is_record(cls):
        return ANY if records.describe(cls).is_open else None
    if option.is_typed_dict:
        return ANY if getattr(cls, "__pydantic_config__", {}).get("extra") == "allow" else None
    if parts:
        return Shape.union([*parts.values()]) if key is EACH else None
    if is_subclass(cls, (str, bytes, int, float, type(None), *CLASSES.values())):
        return ANY if option.has_serializer else None
    if is_subclass(cls, abc.Mapping):
        return Shape(option.args[1]) if len(option.args) == 2 else ANY
    if is_subclass(cls, abc.Iterable) and not is_subclass(cls, Enum) and option.args:
        return None if isinstance(key, str) else Shape(option.args[0])
    return ANY


def _inputs(option: Option) -> Iterator[tuple[Path, Shape]]:
    """Each part, under each path at which JSON data may have it."""
    if is_subclass(option.cls, pydantic.RootModel):
        yield (), fields_of(option.cls)["root"]
    elif records.is_record(option.cls):
        for name, field in records.describe(option.cls).fields.items():
            yield from ((path, fields_of(option.cls)[name]) for path in (*field.taken_from, (name,)))
    elif parts := _named_parts(option):
        yield from (((key,), part) for key, part in parts.items())
    elif option.args and (part := _member(option, EACH)):
        yield (EACH,), part


def _for_pydantic(annotation: Any) -> Any:
    """Before Python 3.12, pydantic takes a TypedDict only from `typing_extensions`."""
    if typing.is_typeddict(annotation):
        return _twin(annotation)
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is None or origin is Literal or (changed := tuple(map(_for_pydantic, args))) == args:
        return annotation
    generic: Any = Union if origin is types.UnionType else origin
    return generic[changed if changed[1:] else changed[0]]


def _twin(cls: Any) -> Any:
    if cls not in _TWINS:  # it is cached before it is filled, since it may contain itself
        twin = _TWINS[cls] = typing_extensions.TypedDict(cls.__name__, {})  # type: ignore[operator]
        twin.__annotations__ = {name: _for_pydantic(hint) for name, hint in records.hints(cls).items()}
        twin.__required_keys__, twin.__optional_keys__ = cls.__required_keys__, cls.__optional_keys__
    return _TWINS[cls]
