"""An exception that a step has caught and gone on from, stored so that a replay can raise the same one.

No class is ever imported by a stored name: only those that the process has loaded are looked at. The exception keeps
its arguments and attributes where they are JSON data. Of another object in it, such as an HTTP response, only the
numbers are kept, so that `error.response.status_code` works and no header is stored.
"""

from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import pydantic
from pydantic_core import PydanticCustomError

from ledgerwork.api.codecs.classes import with_subclasses
from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.limits import Limits
from ledgerwork.workers import errors

_PART = Limits(payload_bytes=4 * errors.LONGEST_TEXT)
# Of a group.
_MOST_MEMBERS, _MOST_LEVELS = 20, 3
# Attributes that built-in exceptions keep outside their `__dict__`.
_BUILT_IN = ("errno", "strerror", "filename", "filename2", "name", "path")


def store(error: Exception) -> bytes:
    return payloads.dump(_fields(error, _MOST_LEVELS))


def _fields(error: Exception, levels: int) -> dict[str, Any]:
    fields: dict[str, Any] = payloads.decode(errors.record(error, with_traceback=levels == _MOST_LEVELS))
    classes = [_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)]
    found = fields["exception"] = {"classes": classes, "args": [fields["message"]], "attributes": {}, "parts": {}}
    if isinstance(error, ExceptionGroup) and levels:
        found["members"] = [_fields(member, levels - 1) for member in error.exceptions[:_MOST_MEMBERS]]
        found["args"] = [error.message] if _is_data(error.message) else found["args"]
    else:
        with suppress(Exception):  # reading an attribute may run the user's code
            found |= _state(error)
    return fields


def _state(error: Exception) -> dict[str, Any]:
    given = {name: getattr(error, name) for name in _BUILT_IN if isinstance(getattr(error, name, None), int | str)}
    given |= vars(error)
    parts = {name: value for name, value in given.items() if not _is_data(value) and hasattr(value, "__dict__")}
    found: dict[str, Any] = {
        "attributes": {name: value for name, value in given.items() if _is_data(value)},
        "parts": {name: _numbers_of(value) for name, value in parts.items()},
    }
    if _is_data(list(error.args)):
        found["args"] = list(error.args)
    if isinstance(error, pydantic.ValidationError):
        problems = payloads.decode(error.json(include_url=False, include_context=False))
        found |= {"title": error.title, "problems": problems if _is_data(problems) else []}
    return found


def restore(stored: bytes) -> Exception:
    """Of the class that was raised, or else of the nearest of its bases that this process has and can make."""
    return _restore(payloads.decode(stored)["exception"])


def _restore(found: dict[str, Any]) -> Exception:
    if "members" in found:
        return ExceptionGroup(found["args"][0], [_restore(member["exception"]) for member in found["members"]])
    if "problems" in found:
        problems = [each | {"type": PydanticCustomError(each["type"], each["msg"])} for each in found["problems"]]
        return pydantic.ValidationError.from_exception_data(
            found["title"], [p | {"loc": (*p["loc"],)} for p in problems]
        )
    loaded = {_name(kind): kind for kind in with_subclasses(Exception)}
    error = next(_blanks(loaded[name] for name in found["classes"] if name in loaded))
    object.__setattr__(error, "args", tuple(found["args"]))
    parts = {name: SimpleNamespace(**numbers) for name, numbers in found["parts"].items()}
    for name, value in (found["attributes"] | parts).items():
        with suppress(AttributeError, TypeError):
            object.__setattr__(error, name, value)  # it may be a frozen dataclass
    return error


def _blanks(kinds: Iterator[type[Exception]]) -> Iterator[Exception]:
    """Made without `__init__`, whose arguments are not known."""
    for kind in kinds:
        with suppress(TypeError):
            yield kind.__new__(kind)


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _numbers_of(part: object) -> dict[str, Any]:
    return {name: value for name, value in vars(part).items() if isinstance(value, int | float) and _is_data(value)}


def _is_data(value: object) -> bool:
    try:
        payloads.encode(value, "value", _PART)
    except PayloadError:
        return False
    return True
