"""Values that JSON cannot hold by itself, as the state machine carries them.

A stored value is JSON data in which any part may be a `Typed`: a decimal, a time in its zone, a model, a secret. The
machine passes those on unchanged, and never needs the user's classes. It looks at a value in one of two flat forms:

- `shown` is the JSON form, for people and for other programs. Secrets are masked in it.
- `identity` is what tells one value from another, in keys and digests.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal

from msgspec import UNSET, Struct
from msgspec.structs import replace

MASK = "**********"
# In a path to a secret, this stands for every element of a list and every value of a dict.
EACH = None
Path = tuple[str | int | None, ...]

Scalar = Literal["decimal", "datetime", "date", "time", "timedelta", "uuid", "bytes"]
# An "object" is serialized by its class's pydantic schema, and a "custom" by its annotation's.
# A "plain" is JSON data with `checked` or `shown` set, and a "root" is a pydantic `RootModel`.
Kind = Literal[Scalar, "items", "mapping", "record", "object", "custom", "plain", "enum", "root", "secret"]
_WRAPPERS = ("plain", "enum", "root", "secret")
_BRANCHES = (dict, list)


class Typed(Struct, frozen=True):
    kind: Kind
    value: Any  # a record's fields go by their names, and a mapping's values by their keys as text
    of: str = ""  # its class, as "module:name"; for a time, its zone
    bare: bool = False  # stored without an annotation, so it needs none to be restored
    checked: list[str] = []  # the validators that it has passed
    shown: Any = UNSET  # what the user's serializer makes of it
    keys: dict[str, str | None] = {}  # fields' aliases; None for an excluded field
    unset: list[str] = []
    more: dict[str, Any] = {}


def is_plain(value: Any) -> bool:
    kind = type(value)
    if kind not in _BRANCHES:
        return kind is not Typed
    for part in value.values() if kind is dict else value:
        if type(part) is Typed or (type(part) in _BRANCHES and not is_plain(part)):
            return False
    return True


def unwrapped(value: Any) -> Any:
    while type(value) is Typed and value.kind in _WRAPPERS:
        value = value.value
    return value


def opened(value: Any) -> Any:
    """Its outermost level as JSON data. The parts of that may still be typed."""
    if type(value := unwrapped(value)) is not Typed:
        return value
    if not value.keys:
        return value.value
    return {key: part for name, part in value.value.items() if (key := value.keys.get(name, name)) is not None}


def fields(value: Any) -> Any:
    """Like `opened`, but a record also gives its computed fields, and each field under its own name."""
    record = unwrapped(value)
    if type(record) is not Typed or record.kind != "record":
        return opened(record)
    presented = record.shown if isinstance(record.shown, dict) else {}
    return presented | record.more.get("computed", {}) | record.value | opened(record)


def shown(value: Any, *, reveal: bool = False) -> Any:
    if type(value) is Typed:
        if value.kind == "secret" and not reveal:
            return MASK
        if value.shown is not UNSET:
            return value.shown
        return shown(value.value if value.kind in _WRAPPERS else opened(value), reveal=reveal)
    if type(value) is dict:
        return {key: shown(part, reveal=reveal) for key, part in value.items()}
    return [shown(part, reveal=reveal) for part in value] if type(value) is list else value


def identity(value: Any) -> Any:
    """The form for keys and digests: it has secrets and the excluded fields that were set, and ignores serializers."""
    if type(value := unwrapped(value)) is Typed:
        excluded = [name for name, key in value.keys.items() if key is None and name not in value.unset]
        value = opened(value) | {name: value.value[name] for name in excluded} if excluded else opened(value)
    if type(value) is dict:
        return {key: identity(part) for key, part in value.items()}
    return [identity(part) for part in value] if type(value) is list else value


def difference(one: Any, other: Any) -> tuple[str | int, ...] | None:
    """The path to the first difference between two values. It stops at a secret."""
    if identity(one) == identity(other):
        return None
    ours, theirs = (None if is_secret(each) else fields(each) for each in (one, other))
    keys = ours if isinstance(ours, dict) else range(len(ours)) if isinstance(ours, list) else ()
    for key in keys:
        with suppress(LookupError, TypeError):
            if (rest := difference(ours[key], theirs[key])) is not None:  # type: ignore[index]
                return (key, *rest)
    return ()


def typed_parts(value: Any) -> Iterator[Typed]:
    pending = [value]
    while pending:
        if type(value := pending.pop()) is Typed:
            yield value
            pending += [value.value, value.more]
        elif type(value) in _BRANCHES:
            pending += value.values() if type(value) is dict else value


def is_secret(value: Any) -> bool:
    return type(value) is Typed and value.kind == "secret"


def secrets_in(value: Any) -> list[Any]:
    return [identity(part) for part in typed_parts(value) if is_secret(part)]


def conceal(value: Any, paths: Iterable[Path]) -> Any:
    """Mark the parts at these paths as secret."""
    for path in paths:
        value = _conceal(value, path)
    return value


def _conceal(value: Any, path: Path) -> Any:
    if value is None or is_secret(value):
        return value
    if not path:
        return Typed("secret", value)
    key, rest = path[0], path[1:]
    if type(value) is Typed:
        names = {alias: name for name, alias in value.keys.items() if alias}
        inner = _conceal(value.value, (names.get(key, key), *rest) if isinstance(key, str) else path)
        return value if inner == value.value else replace(value, value=inner, shown=UNSET)
    if type(value) is dict:
        return {name: _conceal(part, rest) if key is EACH or str(key) == name else part for name, part in value.items()}
    if type(value) is list:
        return [_conceal(part, rest) if key in (EACH, at, at - len(value)) else part for at, part in enumerate(value)]
    return value
