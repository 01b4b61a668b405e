"""Takes a Python value apart into JSON data and `Typed` parts."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import pydantic
from msgspec import UNSET
from msgspec.structs import replace

from ledgerwork.api.codecs import classes, opaque, records, scalars, shapes
from ledgerwork.api.codecs.shapes import ANY, Option, Shape
from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.payloads import NotPlain, Unfit
from ledgerwork.core.size_limits import Limits
from ledgerwork.core.typed import Typed

COLLECTIONS = (tuple, set, frozenset, deque)
MAPPINGS = (OrderedDict, Counter, defaultdict)
FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str)}
_JSON_BASES = (str, int, float, dict, list)

Validate = Callable[[Any, Shape], Any]
# For the id of an object, the names of the validators that have been applied to it.
Marks = dict[int, list[str]]


def take_apart(value: object, shape: Shape, place: str, limits: Limits, made_by: Validate | Marks) -> Any:
    """For a result, `made_by` validates JSON data that stands for another type. Other parts count as validated.

    For an argument, `made_by` is the marks of its parts.
    """
    encoder = _Encoder(limits, made_by)
    try:
        return encoder.part(value, shape)
    except Unfit as unfit:
        raise PayloadError(*unfit.at(place).args) from None
    except payloads.TooLarge:
        raise payloads.too_large(place, f"at least {encoder.size:,}", limits) from None
    except RecursionError:
        raise PayloadError(f"{place} is nested too deeply to be stored.") from None


def marks_of(value: object, shape: Shape) -> Marks:
    """The marks of the parts of a result that has this annotation."""
    encoder = _Encoder(payloads.UNLIMITED, lambda stored, _: stored)
    encoder.marks = {}
    with suppress(Unfit):
        encoder.part(value, shape)
    return encoder.marks


class _Encoder(payloads.Bounds):
    def __init__(self, limits: Limits, made_by: Validate | Marks) -> None:
        super().__init__(limits)
        self._made_by = made_by
        self._records = 0  # how many records enclose the current part
        self._for_models = 0  # how many enclosing parts are JSON data that stands for a model
        self.marks: Marks | None = None

    def part(self, value: Any, shape: Shape, validators: list[str] | None = None) -> Any:
        """`validators` are the enclosing model's validators for this field."""
        option = shape.option_for(type(value))
        if option is None and not self._records and callable(self._made_by) and _may_stand_for(value, shape):
            for_a_model = any(records.is_record(each.cls) for each in shape.options)
            self._for_models += for_a_model
            stored = self._stored(value, shape, option)
            self._for_models -= for_a_model
            with suppress(PayloadError):  # then the step that takes it says what is wrong
                return self._validated(stored, shape, self._made_by)
        else:
            stored = self._stored(value, shape, option)
        if type(stored) is Typed:
            if stored.kind == "custom":
                return stored
            # As in 0.1.0, a whole model, and an enum that is JSON data anyway, need an annotation to come back.
            is_json = (stored.kind in ("record", "root") and not self.trail) or isinstance(value, str | int | float)
            stored = replace(stored, bare=True) if option is None and not is_json else stored
        if validators or (option and (option.metadata or shape.is_ambiguous)):
            stored = _with_checks(stored, self._checks(value, shape, option, validators or []))
        if option and option.has_serializer:
            with suppress(Exception):  # the value is stored even if its serializer fails
                stored = _with_form(stored, shape.adapter.dump_python(value, mode="json", by_alias=True))
        return stored

    def _checks(self, value: Any, shape: Shape, option: Option | None, own: list[str]) -> list[str]:
        if self._for_models and not self._records:
            return []
        if isinstance(self._made_by, Mapping) and not self._records:
            names = self._made_by.get(id(value), [])
        else:
            names = own + (option.validators if option else [])
        is_text_or_data = type(value) in payloads.JSON_TYPES and value is not None
        if option and (names or (shape.is_ambiguous and is_text_or_data)):
            names = [*dict.fromkeys([*names, option.digest])]
        if self.marks is not None and names:
            self.marks[id(value)] = names
        return names

    def _validated(self, stored: Any, shape: Shape, validate: Validate) -> Any:
        """A key that the model ignores stays in its JSON form, so that nothing is lost."""
        value = validate(stored, shape)
        if value is stored:
            return stored
        self._records += 1
        try:
            made = self.part(value, shape)
        finally:
            self._records -= 1
        if not (type(stored) is dict and type(made) is Typed and made.kind == "record"):
            return made
        record = records.describe(type(value))
        taken = {path[0] for field in record.fields.values() for path in field.taken_from}
        known = {*taken, *record.computed, *made.value, *made.keys.values()}
        return replace(made, value=made.value | {key: part for key, part in stored.items() if key not in known})

    def _stored(self, value: Any, shape: Shape, option: Option | None) -> Any:
        cls = type(value)
        if cls is dict:
            return self._mapping(value, shape)
        if cls is list:
            return self._elements(value, shape)
        if cls in payloads.JSON_TYPES or cls is Typed:
            self.spend(len(value) if cls is str else 1)
            return value
        if isinstance(value, Enum):
            return Typed("enum", self.part(value.value, ANY), classes.name_of(cls))
        if isinstance(value, scalars.BASES):
            self.spend(len(value) if isinstance(value, bytes | bytearray) else 1)
            return scalars.store(value)
        if isinstance(value, shapes.SECRETS):
            return Typed("secret", self.part(value.get_secret_value(), ANY), classes.name_of(cls))
        if records.is_record(cls):
            return self._record_or_whole(value, shape)
        if cls in COLLECTIONS or (isinstance(value, tuple) and hasattr(cls, "_make")):
            return self._collection(value, shape)
        if cls in MAPPINGS and getattr(value, "default_factory", None) in (None, *FACTORIES.values()):
            return self._mapping(value, shape)
        base = next((base for base in _JSON_BASES if isinstance(value, base)), None)
        if base is None or (option and option.cls is not base and classes.is_subclass(option.cls, base)):
            try:
                return opaque.store(value, shape)
            except Unfit:
                if base is None or self._records:
                    raise
        if base in (dict, list):
            return self._stored(base(value), shape, option)
        return str.__str__(value) if base is str else base(value)

    def _at(self, key: str | int, value: Any, shape: Shape | None, validators: list[str] | None = None) -> Any:
        try:
            return self.part(value, shape or ANY, validators)
        except Unfit as unfit:
            unfit.keys.append(key)
            raise

    def _elements(self, value: Any, shape: Shape) -> list[Any]:
        self.enter(value, len(value))
        parts = [self._at(at, item, shape.member(at)) for at, item in enumerate(value)]
        self.trail.pop()
        return parts

    def _collection(self, value: Any, shape: Shape) -> Typed:
        parts = self._elements(value, shape)
        if isinstance(value, set | frozenset):  # its own order differs between processes
            parts.sort(key=lambda part: (part, b"") if type(part) is int else (0, payloads.spell(part)))
        more = {"maxlen": value.maxlen} if isinstance(value, deque) and value.maxlen is not None else {}
        return Typed("items", parts, classes.name_of(type(value)), more=more)

    def _mapping(self, value: dict[Any, Any], shape: Shape) -> Any:
        self.enter(value, len(value))
        keys = [key if type(key) is str else self.part(key, shape.key) for key in value]
        names = [key if type(key) is str else _key_text(key) for key in keys]
        items = zip(names, value.values(), strict=True)
        parts = {name: self._at(name, item, shape.member(name)) for name, item in items}
        self.trail.pop()
        if len(parts) < len(names):
            raise Unfit(f"has two keys that are both {Counter(names).most_common(1)[0][0]!r} in JSON.")
        more: dict[str, Any] = {} if all(type(key) is str for key in keys) else {"keys": keys}
        if factory := getattr(value, "default_factory", None):
            more["factory"] = factory.__name__
        is_plain = type(value) is dict and not more
        return parts if is_plain else Typed("mapping", parts, classes.name_of(type(value)), more=more)

    def _record_or_whole(self, value: Any, shape: Shape) -> Typed:
        """Encode a record by field, or else whole: the model may be what serializes a field of an arbitrary type."""
        trail = len(self.trail)
        self._records += 1
        try:
            return self._record(value)
        except Unfit as unfit:
            if unfit.error is not NotPlain:
                raise
            del self.trail[trail:]
            try:
                return opaque.store(value, shape)
            except Unfit as other:
                raise (unfit if other.error is NotPlain else other) from None
        finally:
            self._records -= 1

    def _record(self, value: Any) -> Typed:
        cls: type = type(value)
        record, state, declared = records.describe(cls), records.state_of(value), shapes.fields_of(cls)
        self.enter(value, len(state.fields))
        checks = {name: field.validators for name, field in record.fields.items()}
        parts = {key: self._at(key, part, declared.get(key), checks.get(key)) for key, part in state.fields.items()}
        more: dict[str, Any] = {"digest": record.digest}
        for group, held in (("private", state.private), ("attributes", state.attributes)):
            more |= {group: {name: self._at(name, part, ANY) for name, part in held.items()}} if held else {}
        more |= {"computed": self._computed(value, record)} if record.computed else {}
        self.trail.pop()
        keys = {
            name: None if field.info.exclude else field.shown_as
            for name, field in record.fields.items()
            if name in parts and (field.info.exclude or field.shown_as != name)
        }
        stored = Typed("record", parts, classes.name_of(cls), False, record.validators, UNSET, keys, state.unset, more)
        if isinstance(value, pydantic.RootModel):
            stored = replace(stored, kind="root", value=parts["root"])
        with suppress(Exception):
            return _with_serializers(stored, value, record) if record.has_custom_json else stored
        return stored

    def _computed(self, value: Any, record: records.Record) -> dict[str, Any]:
        """Computed fields are stored for references to read. A decoded model computes them again."""
        found, trail = {}, len(self.trail)
        copy = records.make(type(value), records.state_of(value))  # a cached property would change the original
        for name, declared in value.__pydantic_decorators__.computed_fields.items():
            with suppress(Exception):
                found[name] = self.part(getattr(copy, name), Shape(record.computed[name]))
                found[declared.info.alias or name] = found[name]
            del self.trail[trail:]
        return found


def _may_stand_for(value: Any, shape: Shape) -> bool:
    """Whether the value is JSON data in place of another type, such as a dict for a model."""
    is_number = type(value) is int and shape.option_for(float)
    return type(value) in payloads.JSON_TYPES and value is not None and not (shape.is_open or is_number)


def _with_checks(stored: Any, names: list[str]) -> Any:
    if not names:
        return stored
    if type(stored) is Typed:
        return replace(stored, checked=stored.checked + names)
    return Typed("plain", stored, checked=names)


def _with_form(stored: Any, form: Any) -> Any:
    """Attach the serializer's output, unless the value holds a secret, which that output could reveal."""
    if typed.secrets_in(stored) or payloads.show(form) == payloads.show(stored):
        return stored
    return replace(stored, shown=form) if type(stored) is Typed else Typed("plain", stored, shown=form)


def _with_serializers(stored: Typed, value: Any, record: records.Record) -> Typed:
    form = value.__pydantic_serializer__.to_python(value, mode="json", by_alias=True, round_trip=True, warnings=False)
    if record.has_serializer or stored.kind == "root":
        return _with_form(stored, form)  # type: ignore[no-any-return]
    keys = {name: key if (key := stored.keys.get(name, name)) in form else None for name in stored.value}
    parts = {
        name: part if keys[name] is None else _with_form(part, form[keys[name]]) for name, part in stored.value.items()
    }
    return replace(stored, value=parts, keys={name: key for name, key in keys.items() if key != name})


def _key_text(key: Any) -> str:
    if typed.secrets_in(key):
        raise Unfit("has a secret as a key, where it could not be masked.")
    form = typed.shown(key)
    if isinstance(form, list):
        return ",".join(map(_key_text, form))
    return form if isinstance(form, str) else "None" if form is None else payloads.show(form).decode()
