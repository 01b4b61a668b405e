"""Between Python values and payloads, by way of their annotations.

Plain JSON data is stored as it is. Anything else is stored only if its annotation gives it back equal.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cached_property, lru_cache
from types import GenericAlias, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import pydantic
from pydantic_core import PydanticSerializationError

from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.limits import Limits
from ledgerwork.core.names import shorten

_PLAIN_TYPES = (int, str, float, bool, dict, list)
_MOST_PROBLEMS = 5


class Codec:
    def __init__(self, annotation: Any = Any) -> None:
        self.annotation = annotation
        self.is_any = annotation is Any or annotation is object
        self._plain = annotation if annotation in _PLAIN_TYPES else None
        self.is_plain = self.is_any or self._plain is not None  # it restores nothing

    @cached_property
    def adapter(self) -> pydantic.TypeAdapter[Any]:
        return pydantic.TypeAdapter(self.annotation)

    @cached_property
    def listed(self) -> "Codec":
        """For a list of such values."""
        return ANY if self.is_plain else Codec(GenericAlias(list, self.annotation))

    @cached_property
    def element(self) -> "Codec":
        """For one element, if this is a list."""
        args = get_args(self.annotation)
        return Codec(args[0]) if args and get_origin(self.annotation) is list else ANY

    @cached_property
    def schema(self) -> str | None:
        """The JSON Schema of the annotation, if it has one."""
        try:
            return None if self.is_any else payloads.dump(self.adapter.json_schema()).decode()
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation, PayloadError):
            return None

    def encode(self, value: object, place: str, limits: Limits) -> bytes:
        try:
            return payloads.encode(value, place, limits)
        except payloads.NotPlain as error:
            if self.is_any and (isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value)):
                return codec_of(type(value)).encode(value, place, limits)
            refusal = PayloadError(f"{error} Convert it, or use a pydantic model or an annotation that restores it.")
        if self.is_any:
            raise refusal
        try:
            dumped = self.adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings=False)
        except (PydanticSerializationError, pydantic.PydanticUserError, ValueError, TypeError) as error:
            if isinstance(value, pydantic.BaseModel):
                raise PayloadError(f"{place} cannot be stored: {shorten(str(error), 200)}") from None
            raise refusal from None
        encoded = payloads.encode(dumped, place, limits)
        restored = self._validate(encoded, place)
        if change := _first_change(value, restored, place):
            raise PayloadError(change)
        return encoded

    def restore(self, plain: Any, place: str) -> Any:
        """Validate decoded JSON against the annotation."""
        if self.is_any or type(plain) is self._plain:
            return plain
        return self._validate(payloads.dump(plain), place)

    def restore_if_encoded(self, plain: Any) -> Any:
        """What `encode` was given, if it needed the annotation to make this of it. Otherwise the data itself."""
        if self.is_plain:
            return plain
        try:
            restored = self.restore(plain, "output")
            return (
                restored
                if payloads.same(self.encode(restored, "output", payloads.UNLIMITED), payloads.dump(plain))
                else plain
            )
        except PayloadError:
            return plain

    def _validate(self, encoded: bytes, place: str) -> Any:
        try:
            return self.adapter.validate_json(encoded)
        except pydantic.ValidationError as error:
            problems = [
                f"{place}{''.join(map(payloads.spell_key, problem['loc']))}: {problem['msg']}"
                + ("" if problem["type"] == "missing" else f", not {_glimpse(problem['input'])}")
                for problem in error.errors(include_url=False)[:_MOST_PROBLEMS]
            ]
            raise PayloadError(". ".join(problems) + ".") from None
        except pydantic.PydanticUserError:
            raise PayloadError(f"{place} is annotated {self.annotation!r}, which pydantic cannot build.") from None


ANY = Codec()
codec_of: Callable[[Any], Codec] = lru_cache(maxsize=1024)(Codec)


def is_decimal(annotation: Any, keys: tuple[str | int, ...]) -> bool:
    """Whether the annotation says that these keys lead to a `Decimal`."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return any(is_decimal(arg, keys) for arg in args)
    if not keys:
        return annotation is Decimal
    if origin in (list, dict) and args:
        return is_decimal(args[-1], keys[1:])
    field = getattr(annotation, "model_fields", {}).get(keys[0])
    return is_decimal(field.annotation if field else getattr(annotation, "__annotations__", {}).get(keys[0]), keys[1:])


def _first_change(value: Any, restored: Any, place: str) -> str | None:
    """Where a value would come back different, or None if it comes back equal."""
    if isinstance(value, float) and not math.isfinite(value):
        return f"{place} is {'NaN' if math.isnan(value) else 'infinite'}, which JSON cannot hold."
    if value == restored:
        return None
    parts, restored_parts = _parts(value), _parts(restored)
    if parts is not None and restored_parts is not None and parts.keys() == restored_parts.keys():
        for key, part in parts.items():
            if change := _first_change(part, restored_parts[key], place + payloads.spell_key(key)):
                return change
        # Equal in every part: it lacks __eq__, or is a plain dict that its annotation makes a model of.
        if type(value) is type(restored) or isinstance(value, dict):
            return None
    return (
        f"{place} is {_glimpse(value)}, and would come back as {_glimpse(restored)}. "
        "Convert it, or give it an annotation that restores it."
    )


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, pydantic.BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None


def _glimpse(value: object) -> str:
    try:
        return shorten(repr(value), 80)
    except ValueError:  # an integer too long to print
        return f"a large {type(value).__name__}"
