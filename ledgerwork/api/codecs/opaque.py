"""Stores objects that only pydantic can serialize. Each is decoded again at once, to check that nothing is lost."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ledgerwork.api.codecs import classes, records, scalars, shapes
from ledgerwork.api.codecs.shapes import Shape
from ledgerwork.core import payloads
from ledgerwork.core.names import shorten
from ledgerwork.core.payloads import NotPlain, Unfit
from ledgerwork.core.typed import Typed


def store(value: Any, shape: Shape) -> Typed:
    """Try the class's own schema, then the annotation's validator and serializer."""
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
    name = f"{cls.__module__}.{cls.__name__}".removeprefix("builtins.")
    raise refusal or Unfit(f"is of type {name}, which cannot be stored. {advice}", NotPlain)


def _difference(value: Any, restored: Any, trail: list[str | int]) -> Unfit | None:
    """Where the restored value differs. An object whose `==` gives no bool, such as an array, is trusted."""
    parts, others = _parts(value), _parts(restored)
    if type(value) is type(restored) and parts is not None and others is not None and parts.keys() == others.keys():
        found = (_difference(part, others[key], [*trail, key]) for key, part in parts.items())
        return next(filter(None, found), None)
    if type(value) is type(restored) and parts is None and _is_alike(value, restored):
        return None
    change = Unfit(f"is {short_repr(value)}, and would come back as {short_repr(restored)}. Convert it.")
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
        stored = map(scalars.store, (value, restored))
        one, other = (replace(each, of=each.of.replace(scalars.PARSED, "")) for each in stored)
        return one == other
    with suppress(Exception):
        return not any("__eq__" in vars(cls) for cls in type(value).__mro__[:-1]) or (value == restored) is not False
    return True


def short_repr(value: object) -> str:
    try:
        return shorten(repr(value), 80)
    except ValueError:  # an integer too long to print
        return f"a large {type(value).__name__}"
