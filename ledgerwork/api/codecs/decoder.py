"""Builds a Python value from a stored one."""

import copy
from collections import defaultdict, deque
from collections.abc import Callable
from enum import Enum
from typing import Any

import pydantic
from msgspec import UNSET
from pydantic_core import ErrorDetails, PydanticUndefined

from ledgerwork.api.codecs import classes, records, scalars, shapes, validators
from ledgerwork.api.codecs.classes import is_subclass
from ledgerwork.api.codecs.encoder import COLLECTIONS, FACTORIES, MAPPINGS
from ledgerwork.api.codecs.opaque import short_repr
from ledgerwork.api.codecs.shapes import ANY, Shape
from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.payloads import Unfit
from ledgerwork.core.typed import Typed

Decode = Callable[[Any, Shape], Any]

_MOST_PROBLEMS = 5

# The base classes that each kind may have. A class's name comes from the database, so it is checked.
_FAMILIES: dict[str, Any] = {"enum": Enum, "secret": shapes.SECRETS, "items": COLLECTIONS, "mapping": dict}


def original(stored: Any, shape: Shape, place: str) -> Any:
    """Rebuild the value as it was stored. The annotation only helps to find classes and codecs."""
    try:
        return _Decoder().original(stored, shape)
    except Unfit as unfit:
        raise unfit.at(place) from None


def result(stored: Any) -> Any:
    """The JSON form, for a client that may lack the classes. Secrets and bytes keep their Python types."""
    if type(stored) is not Typed:
        return stored if typed.is_plain(stored) else _each(stored, ANY, lambda part, _: result(part))
    if stored.kind == "secret":
        held = result(stored.value)
        kinds: dict[type, Any] = {str: pydantic.SecretStr, bytes: pydantic.SecretBytes}
        return kinds.get(type(held), pydantic.Secret)(held)
    if stored.shown is not UNSET:
        return stored.shown
    if stored.kind == "bytes":
        return scalars.restore(stored)
    return result(typed.opened(stored) if stored.kind == "record" else stored.value)


def argument(stored: Any, shape: Shape, place: str, *, dry: bool = False) -> Any:
    """Rebuild the parts that have the annotated types, leave the rest as JSON, and validate the whole.

    With `dry`, this only checks: no user validator runs, and the result must not be used.
    """
    decoder = _Decoder()
    try:
        value = decoder.for_shape(stored, shape)
    except Unfit as unfit:
        raise unfit.at(place) from None
    if shape.annotation in (Any, object):
        return value
    token = validators.APPLIED.set(decoder.applied)
    try:
        return validate(value, shape, place, is_json=decoder.is_json, dry=dry, quotes=not decoder.has_secret)
    finally:
        validators.APPLIED.reset(token)


def validate(
    value: Any, shape: Shape, place: str, *, is_json: bool = True, dry: bool = False, quotes: bool = True
) -> Any:
    try:
        validator: Any = shape.checker if dry else shape.json_validator if is_json else shape.validator
    except shapes.UNUSABLE:
        raise PayloadError(f"{place} is annotated {shape.annotation!r}, which pydantic cannot use.") from None
    try:
        return validator.validate_json(payloads.show(value)) if is_json else validator.validate_python(value)
    except pydantic.ValidationError as error:
        problems = error.errors(include_url=False)[:_MOST_PROBLEMS]
        raise PayloadError(" ".join(_spell(each, place, quotes and not shape.secrets) for each in problems)) from None


def _spell(problem: ErrorDetails, place: str, quotes: bool) -> str:
    keys = (key for key in problem["loc"] if not str(key).startswith("function-"))  # a union names its wrapped arms
    given = f", not {short_repr(problem['input'])}" if quotes and problem["type"] != "missing" else ""
    return f"{place}{''.join(map(payloads.spell_key, keys))}: {problem['msg']}{given}."


class _Decoder:
    def __init__(self) -> None:
        self.applied: dict[int, list[str]] = {}
        self.is_json = True  # so far, every part is JSON data that no validator has seen
        self.has_secret = False
        self._kept: list[object] = []  # kept alive, so that the ids in `applied` stay unique

    def for_shape(self, stored: Any, shape: Shape) -> Any:
        if type(stored) is not Typed:
            return _each(stored, shape, self.for_shape)
        self.has_secret |= stored.kind == "secret"
        names = stored.checked
        if self._keeps_type(stored, shape):
            value, self.is_json = self.original(stored, shape), False
            if stored.kind in ("record", "root"):
                names = [*names, *records.describe(type(value)).validators, validators.MADE]
        elif stored.kind == "record":
            value = self._converted(stored, shape)
        elif stored.kind in ("items", "mapping"):
            value = self._container(stored, shape)
        elif stored.kind in ("object", "custom", *scalars.CLASSES):
            return stored.value if stored.shown is UNSET or shape.is_any else stored.shown
        else:
            value = self.for_shape(stored.value, shape)
        if names:
            option = shape.option_for(type(value))
            names = [*names, validators.SAME_TYPE] if option and option.digest in names else names
            self.is_json = False
            self._kept.append(value)
            self.applied[id(value)] = self.applied.get(id(value), []) + names
        return value

    def _container(self, stored: Typed, shape: Shape) -> Any:
        """Build a collection from parts decoded for the annotation, if the annotation allows its class."""
        parts = self.for_shape(stored.value, shape)
        cls = among(stored, shape) or classes.find(stored.of)
        if not (cls and is_of_family(cls, stored.kind) and (option := shape.option_for(cls))):
            return parts
        keys = stored.more.get("keys")
        if keys and any(each.cls is not str for each in shape.key.options) and not option.is_typed_dict:
            keys = [
                self.original(key, shape.key) if shape.key.is_any else self.for_shape(key, shape.key) for key in keys
            ]
        else:
            keys = None
        try:
            made = _contain(cls, stored, parts, keys)
        except TypeError:  # in their JSON form, its keys or members cannot be hashed
            return parts
        self.is_json = False
        return made

    def _keeps_type(self, stored: Typed, shape: Shape) -> bool:
        """Whether the value is to arrive as the original object, and not as JSON."""
        kind = stored.kind
        if kind in ("plain", "custom") or (kind == "secret" and not stored.of):
            return False
        if kind in ("record", "root"):
            is_kept = shape.is_open and stored.bare and classes.find(stored.of)
            return bool(is_kept or record_class(stored, shape))
        if shape.is_open and (stored.bare or kind in ("secret", "bytes")):
            return True
        if kind in scalars.CLASSES:
            cls = bytearray if stored.of == "bytearray" else scalars.CLASSES[kind]
            return bool(shape.option_for(cls)) or isinstance(stored.value, dict)  # bytes that are no text
        if kind in ("items", "mapping") or (kind == "object" and not (stored.checked or shape.is_ambiguous)):
            return False
        return among(stored, shape) is not None

    def _converted(self, stored: Typed, shape: Shape) -> Any:
        """Convert a record for a parameter of another type: a dict, or another model, whose validators then run."""
        targets = [option.cls for option in shape.options if records.is_record(option.cls)]
        if len(targets) != 1 or is_subclass(targets[0], pydantic.RootModel):
            return stored.shown if stored.shown is not UNSET else _each(typed.opened(stored), shape, self._as_data)
        given = dict(stored.shown if isinstance(stored.shown, dict) else typed.opened(stored))
        found = {}
        for name, field in records.describe(targets[0]).fields.items():
            key = next((path[0] for path in field.taken_from if len(path) == 1 and path[0] in given), None)
            source = next((each for each in stored.value if stored.keys.get(each, each) == key), name)
            if key is None and name in stored.value:
                given.pop(stored.keys.get(name) or name, None)
            part = given.pop(key) if key else stored.value.get(name, UNSET)
            is_default = source in stored.unset and typed.identity(part) == field.info.default
            if part is not UNSET and not is_default:
                first = next((path[0] for path in field.taken_from if len(path) == 1), name)
                found[key or first] = _at(name, part, shapes.fields_of(targets[0])[name], self.for_shape)
        return _each(given, ANY, self._as_data) | found

    def _as_data(self, stored: Any, shape: Shape) -> Any:
        """The JSON form, except for secrets, bytes, and parts whose types the annotation names."""
        if type(stored) is not Typed:
            return _each(stored, shape, self._as_data)
        return stored.shown if stored.shown is not UNSET and shape.is_any else self.for_shape(stored, shape)

    def original(self, stored: Any, shape: Shape) -> Any:
        if type(stored) is not Typed:
            return _each(stored, shape, self.original)
        kind = stored.kind
        if kind in scalars.CLASSES:
            return scalars.restore(stored)
        if kind == "plain" or (kind == "secret" and not stored.of):
            return self.original(stored.value, shape)
        if kind == "custom":
            return stored.value if shape.annotation is Any else validate(stored.value, shape, "it")
        cls = record_class(stored, shape) if kind in ("record", "root") else among(stored, shape)
        cls = cls or classes.find(stored.of)
        if cls is None or not is_of_family(cls, kind):
            module = stored.of.partition(":")[0]
            raise Unfit(f"is a {classes.short(stored.of)}, and this worker has not imported {module}.")
        if kind in ("record", "root"):
            return self._record(stored, cls)
        if kind == "object":
            return validate(stored.value, shapes.of_class(cls), "it")
        if kind in ("items", "mapping"):
            keys = [self.original(key, shape.key) for key in stored.more.get("keys", ())]
            return _contain(cls, stored, self.original(stored.value, shape), keys)
        try:
            return cls(self.original(stored.value, ANY))
        except ValueError:
            raise Unfit(f"is a {cls.__name__} that the class no longer has.") from None

    def _record(self, stored: Typed, cls: Any) -> Any:
        record, declared = records.describe(cls), shapes.fields_of(cls)
        given = {"root": stored.value} if stored.kind == "root" else stored.value
        has_changed = stored.more.get("digest") != record.digest
        decode = self._changed if has_changed else self.original
        fields = {
            name: _at(name, part, declared.get(name, ANY), decode)
            for name, part in given.items()
            if name in declared or record.is_open
        }
        private, attributes = (self.original(stored.more.get(group, {}), ANY) for group in ("private", "attributes"))
        added = [name for name in record.fields if name not in fields] if has_changed else []
        for name in added:
            if (info := record.fields[name].info).is_required():
                raise Unfit(f"was stored before {cls.__name__} had the field {name!r}. Give that field a default.")
            fields[name] = _default(info, fields)
        for name, attribute in getattr(cls, "__private_attributes__", {}).items():
            if name not in private and (default := _default(attribute, fields)) is not PydanticUndefined:
                private[name] = default
        return records.make(cls, records.State(fields, stored.unset + added, private, attributes))

    def _changed(self, stored: Any, shape: Shape) -> Any:
        """Decode a field of a class that has changed since. It is validated only if it does not fit its new type."""
        try:
            argument(stored, shape, "it", dry=True)
            value = self.original(stored, shape)
            if shape.is_any or shape.option_for(type(value)):
                return value
        except (PayloadError, Unfit):
            pass
        try:
            return argument(stored, shape, "it")
        except PayloadError as error:
            raise Unfit(f"was stored before its type changed, and {error}") from None


def _at(key: str | int, stored: Any, shape: Shape, decode: Decode) -> Any:
    try:
        return decode(stored, shape)
    except Unfit as unfit:
        unfit.keys.append(key)
        raise


def _each(data: Any, shape: Shape, decode: Decode) -> Any:
    if type(data) is dict:
        return {key: _at(key, part, shape.input_at(key), decode) for key, part in data.items()}
    if type(data) is list:
        return [_at(at, part, shape.input_at(at), decode) for at, part in enumerate(data)]
    return data


def _contain(cls: Any, stored: Typed, parts: Any, keys: list[Any] | None) -> Any:
    if stored.kind == "items":
        return deque(parts, stored.more.get("maxlen")) if cls is deque else getattr(cls, "_make", cls)(parts)
    pairs = dict(zip(keys, parts.values(), strict=True)) if keys else parts
    if cls is defaultdict:
        return defaultdict(FACTORIES.get(stored.more.get("factory", "")), pairs)
    return cls(pairs) if cls in MAPPINGS else pairs


def _default(declared: Any, fields: dict[str, Any]) -> Any:
    """The default of a field or a private attribute. A factory may take the other fields."""
    if declared.default_factory is None:
        return copy.deepcopy(declared.default)
    return declared.default_factory(*[fields] * getattr(declared, "default_factory_takes_validated_data", False))


def among(stored: Typed, shape: Shape) -> type | None:
    """The class with the stored name, among the annotation's classes and their subclasses."""
    module, name = stored.of.partition(":")[0], classes.short(stored.of)
    if (key := (stored.kind, stored.of)) not in shape.found:
        bases = [each.cls for each in shape.options if is_of_family(each.cls, stored.kind)]
        named = [cls for cls in bases if classes.short(f":{cls.__qualname__}") == name]
        if not named and bases:
            classes.find(stored.of)
            derived = (cls for base in bases for cls in classes.with_subclasses(base))
            named = [cls for cls in derived if classes.short(f":{cls.__qualname__}") == name][::-1]
        if not named:
            return None
        shape.found[key] = next((cls for cls in named if cls.__module__ == module), named[0])
    return shape.found[key]


def is_of_family(cls: type, kind: str) -> bool:
    if kind in ("record", "root"):
        return records.is_record(cls)
    return cls is not object and is_subclass(cls, _FAMILIES.get(kind, object))


def record_class(stored: Typed, shape: Shape) -> type | None:
    """A class from another module matches if its digest does, as when a script is also imported as a module."""
    cls = among(stored, shape)
    if cls is None or cls.__module__ == stored.of.partition(":")[0]:
        return cls
    return cls if records.describe(cls).digest == stored.more.get("digest") else None
