"""Taking a Python value apart into JSON data and `Typed` parts. None of the user's validators runs.

The exception is an object that only pydantic can take apart. That is put together again on the spot, to see that it
loses nothing.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from enum import Enum
from typing import Any

import pydantic
from msgspec import UNSET
from msgspec.structs import replace

from ledgerwork.api.codecs import classes, records, scalars, shapes
from ledgerwork.api.codecs.shapes import ANY, Option, Shape
from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.limits import Limits
from ledgerwork.core.names import shorten
from ledgerwork.core.payloads import NotPlain, Unfit
from ledgerwork.core.typed import Typed

COLLECTIONS = (tuple, set, frozenset, deque)
MAPPINGS = (OrderedDict, Counter, defaultdict)
FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str)}
_JSON_BASES = (str, int, float, dict, list)


def take_apart(value: object, shape: Shape, place: str, limits: Limits, *, is_made: bool) -> Any:
    walk = _Walk(limits, is_made)
    try:
        return walk.part(value, shape)
    except Unfit as unfit:
        raise PayloadError(*unfit.at(place).args) from None
    except payloads.TooLarge:
        raise payloads.too_large(place, f"at least {walk.size:,}", limits) from None
    except RecursionError:
        raise PayloadError(f"{place} is nested too deeply to be stored.") from None


class _Walk(payloads.Bounds):
    def __init__(self, limits: Limits, is_made: bool) -> None:
        super().__init__(limits)
        self._is_made = is_made
        self._records = 0  # how many are around the part that we are at

    def part(self, value: Any, shape: Shape) -> Any:
        option = shape.option_for(type(value))
        stored = self._stored(value, shape, option)
        if type(stored) is Typed:
            if stored.kind == "custom":
                return stored
            is_json_already = stored.kind in ("record", "root") or isinstance(value, str | int | float)
            if option is None and not is_json_already:
                stored = replace(stored, bare=True)
        if option and option.metadata:
            stored = _with_checks(stored, option.validators if self._is_made or self._records else [])
            if option.has_serializer:
                with suppress(Exception):  # the value is stored whatever its presentation does
                    stored = _with_form(stored, shape.adapter.dump_python(value, mode="json", by_alias=True))
        return stored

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
                return _by_pydantic(value, shape)
            except Unfit:
                if base is None or self._records:
                    raise
        if base in (dict, list):
            return self._stored(base(value), shape, option)
        return str.__str__(value) if base is str else base(value)

    def _at(self, key: str | int, value: Any, shape: Shape | None) -> Any:
        try:
            return self.part(value, shape or ANY)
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
        parts = {
            name: self._at(name, item, shape.member(name)) for name, item in zip(names, value.values(), strict=True)
        }
        self.trail.pop()
        if len(parts) < len(names):
            raise Unfit(f"has two keys that are both {Counter(names).most_common(1)[0][0]!r} in JSON.")
        more: dict[str, Any] = {} if all(type(key) is str for key in keys) else {"keys": keys}
        if factory := getattr(value, "default_factory", None):
            more["factory"] = factory.__name__
        return (
            Typed("mapping", parts, classes.name_of(type(value)), more=more)
            if more or type(value) is not dict
            else parts
        )

    def _record_or_whole(self, value: Any, shape: Shape) -> Typed:
        """A field of an arbitrary type may have its serializer and its validator on the model."""
        trail = len(self.trail)
        self._records += 1
        try:
            return self._record(value)
        except Unfit as unfit:
            if unfit.error is not NotPlain:
                raise
            del self.trail[trail:]
            try:
                return _by_pydantic(value, shape)
            except Unfit as other:
                raise (unfit if other.error is NotPlain else other) from None
        finally:
            self._records -= 1

    def _record(self, value: Any) -> Typed:
        cls: type = type(value)
        record, state, declared = records.describe(cls), records.state_of(value), shapes.fields_of(cls)
        self.enter(value, len(state.fields))
        parts = {name: self._at(name, part, declared.get(name)) for name, part in state.fields.items()}
        more: dict[str, Any] = {"digest": record.digest}
        for group, held in (("private", state.private), ("attributes", state.attributes)):
            more |= {group: {name: self._at(name, part, ANY) for name, part in held.items()}} if held else {}
        more |= {"computed": self._computed(value, record)} if record.computed else {}
        self.trail.pop()
        keys: dict[str, str | None] = {}
        for name, field in record.fields.items():
            if name in parts:
                parts[name] = _with_checks(parts[name], field.validators)
                if field.info.exclude or field.shown_as != name:
                    keys[name] = None if field.info.exclude else field.shown_as
        stored = Typed("record", parts, classes.name_of(cls), False, record.validators, UNSET, keys, state.unset, more)
        if isinstance(value, pydantic.RootModel):
            stored = replace(stored, kind="root", value=parts["root"])
        with suppress(Exception):
            return _presented(stored, value, record) if record.presents else stored
        return stored

    def _computed(self, value: Any, record: records.Record) -> dict[str, Any]:
        """For references to read. The model that arrives works them out for itself."""
        found, trail = {}, len(self.trail)
        copy = records.make(type(value), records.state_of(value))  # a cached property would change the original
        for name, declared in value.__pydantic_decorators__.computed_fields.items():
            with suppress(Exception):
                found[name] = self.part(getattr(copy, name), Shape(record.computed[name]))
                found[declared.info.alias or name] = found[name]
            del self.trail[trail:]
        return found


def _with_checks(stored: Any, names: list[str]) -> Any:
    if not names or (type(stored) is Typed and stored.kind == "custom"):
        return stored
    return (
        replace(stored, checked=stored.checked + names)
        if type(stored) is Typed
        else Typed("plain", stored, checked=names)
    )


def _with_form(stored: Any, form: Any) -> Any:
    """A serializer may reveal a secret, so what holds one is shown without it."""
    if typed.secrets_in(stored) or payloads.show(form) == payloads.show(stored):
        return stored
    return replace(stored, shown=form) if type(stored) is Typed else Typed("plain", stored, shown=form)


def _presented(stored: Typed, value: Any, record: records.Record) -> Typed:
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


def _by_pydantic(value: Any, shape: Shape) -> Typed:
    """With its class's own schema, or else with the validator and serializer of its annotation."""
    cls, refusal = type(value), None
    own = shapes.of_class(cls)
    for kind, codec in (("object", own), ("custom", shape)):
        if codec.is_any and not codec.options[0].has_serializer:
            continue
        try:
            adapter = codec.adapter
            form = adapter.dump_python(
                value, mode="json", by_alias=True, round_trip=True, exclude_unset=True, warnings=False
            )
            restored = adapter.validate_json(payloads.show(form))
        except Exception:
            continue
        if not (refusal := _difference(value, restored, [])):
            return Typed(kind, form, classes.name_of(cls))  # type: ignore[arg-type]
    advice = "Convert it, or annotate it with a pydantic validator and serializer."
    raise refusal or Unfit(f"is of type {cls.__name__}, which cannot be stored. {advice}", NotPlain)


def _difference(value: Any, restored: Any, trail: list[str | int]) -> Unfit | None:
    """Where a value would come back otherwise. An object with no plain answer to `==`, such as an array, is trusted."""
    parts, others = _parts(value), _parts(restored)
    if type(value) is type(restored) and parts is not None and others is not None and parts.keys() == others.keys():
        found = (_difference(part, others[key], [*trail, key]) for key, part in parts.items())
        return next(filter(None, found), None)
    if type(value) is type(restored) and parts is None and _is_alike(value, restored):
        return None
    change = Unfit(f"is {glimpse(value)}, and would come back as {glimpse(restored)}. Convert it.")
    change.keys = trail[::-1]
    return change


def _parts(value: Any) -> dict[Any, Any] | None:
    if records.is_record(type(value)):
        state = records.state_of(value)
        return state.fields | state.private | state.attributes | {"(unset)": state.unset}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None


def _is_alike(value: Any, restored: Any) -> bool:
    if isinstance(value, scalars.BASES):
        one, other = (
            replace(each, of=each.of.replace(scalars.PARSED, "")) for each in map(scalars.store, (value, restored))
        )
        return one == other
    with suppress(Exception):
        return not any("__eq__" in vars(cls) for cls in type(value).__mro__[:-1]) or (value == restored) is not False
    return True


def glimpse(value: object) -> str:
    try:
        return shorten(repr(value), 80)
    except ValueError:  # an integer too long to print
        return f"a large {type(value).__name__}"
