"""Writing JSON for the outside: responses, `--json`, logs and exports. Stored and hashed JSON is not written here.

orjson does the writing. A value is first copied, and each part that orjson would refuse or spell differently is
replaced with an `orjson.Fragment`, which is text that orjson embeds as it is.
"""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import UTC, datetime

import msgspec
import orjson

from ledgerwork.core import numerals, payloads

_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_ASCII = re.compile("[^\x00-\x7e]+")
_LEVELS_AT_ONCE = 100  # orjson refuses to go deeper than 255


class Stored(msgspec.Struct, frozen=True):
    """A stored payload's text. It is embedded without being parsed, unless it has tagged values, which are masked."""

    text: bytes | str


def _reported(value: object) -> object:
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, float):
        return None
    return msgspec.to_builtins(value.astimezone(UTC) if isinstance(value, datetime) else value)


def exact_json(value: object, convert: Callable[[object], object] = _reported) -> bytes:
    """One line of UTF-8. `convert` replaces whatever JSON cannot hold, which includes NaN and infinity.

    By default a dataclass becomes an object, a time is given in UTC, and NaN and infinity become null.
    """

    def copy(part: object, depth: int) -> object:
        if isinstance(part, str):
            return part if part.isascii() or not _SURROGATE.search(part) else orjson.Fragment(json.dumps(part))
        if part is None or isinstance(part, int):
            return orjson.Fragment(numerals.spell_int(part)) if part and part.bit_length() > 63 else part
        if isinstance(part, float) and math.isfinite(part):
            return orjson.Fragment(numerals.spell_float(part))
        if isinstance(part, Stored):
            text = payloads.masked(part.text.encode() if isinstance(part.text, str) else part.text)
            return orjson.Fragment(text.translate(None, b"\r\n"))  # in JSON, a raw line break is only white space
        if depth == _LEVELS_AT_ONCE:
            return orjson.Fragment(write(part))
        if isinstance(part, list | tuple):
            return [copy(item, depth + 1) for item in part]
        if not isinstance(part, dict):
            return copy(convert(part), depth)
        if all(type(key) is str and key.isascii() for key in part):
            return {key: copy(item, depth + 1) for key, item in part.items()}
        # A key cannot be a Fragment, so an object with an unusual key is put together here.
        return orjson.Fragment(b"{%b}" % b",".join(quoted(key) + b":" + write(item) for key, item in part.items()))

    def quoted(key: object) -> bytes:
        text = write(key)
        return text if text.startswith(b'"') else orjson.dumps(text.decode())

    def write(part: object) -> bytes:
        return orjson.dumps(copy(part, 0))

    return write(value)


def spaced(text: bytes, indent: int) -> bytes:
    """Indent JSON, or with 0, only add spaces. orjson's own option would leave a Fragment on one line."""
    with suppress(msgspec.DecodeError):  # text with a lone surrogate stays as it is
        return msgspec.json.format(text, indent=indent)
    return text


def as_ascii(text: bytes) -> str:
    """The same JSON, with every other character escaped."""
    return _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text.decode())
