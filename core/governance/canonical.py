"""Strict JSON in, canonical JSON out, and the digests taken over it.

The canonical form is compact UTF-8 with keys in code-point order, numbers spelled as JavaScript
spells them, and one trailing newline. Every number is a double, as it is for readers in other languages.
"""

import json
import math
from collections.abc import Mapping
from decimal import Decimal
from hashlib import sha256
from json.encoder import encode_basestring
from typing import Any

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.json_input import shallow

# Far below Python's recursion limit, so that the verdict never depends on the caller's stack.
MAX_DEPTH = 128
MAX_EXACT_INTEGER = 2**53
_TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} levels deep"


class BadJson(InvalidValue):
    """The bytes, or the value, have no canonical form."""


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise BadJson(f"the key {key[:80]!a} appears twice in one JSON object")
            seen.add(key)
    return members


def _number(text: str) -> int | float:
    value = float(text)
    if not math.isfinite(value):
        raise BadJson(f"the number {text[:40]} does not fit a finite double")
    return int(value) if value.is_integer() and abs(value) <= MAX_EXACT_INTEGER else value


_DECODER = json.JSONDecoder(object_pairs_hook=_members, parse_int=_number, parse_float=_number, parse_constant=_number)


def parse(data: bytes) -> Any:
    """The value of UTF-8 JSON, with or without a BOM. Raises `BadJson`, also for a repeated key."""
    try:
        return _DECODER.decode(shallow(data.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise BadJson(f"not UTF-8: {error.reason} at byte {error.start}") from None
    except json.JSONDecodeError as error:
        raise BadJson(f"not JSON: {_as_on_every_python(error)}") from None
    except RecursionError:
        raise BadJson(_TOO_DEEP) from None


def _as_on_every_python(error: json.JSONDecodeError) -> json.JSONDecodeError:
    """Python versions word these two errors differently, but the audit compares the text of findings."""
    if error.msg.startswith("Illegal trailing comma"):
        rest = error.doc[error.pos + 1 :].lstrip()
        words = "Expecting value" if rest.startswith("]") else "Expecting property name enclosed in double quotes"
        return json.JSONDecodeError(words, error.doc, len(error.doc) - len(rest))
    if error.msg.startswith("Invalid \\uXXXX"):  # older Pythons also say this of a good escape at the very end
        try:
            _DECODER.decode(error.doc + " ")
        except json.JSONDecodeError as padded:
            return padded
    return error


def _spell_number(value: int | float) -> str:
    if isinstance(value, int) and abs(value) <= MAX_EXACT_INTEGER:
        return str(int(value))
    try:
        double = float(value)
    except OverflowError:
        double = math.inf
    if not math.isfinite(double):
        raise BadJson("a number does not fit a finite double")
    if double == 0:
        return "0"
    shortest = Decimal(repr(double))
    if 1e-6 <= abs(double) < 1e21:
        return format(shortest, "f").removesuffix(".0")
    return format(shortest, "e")


def _join(members: Mapping[str, str]) -> str:
    return "{" + ",".join([f"{encode_basestring(key)}:{members[key]}" for key in sorted(members)]) + "}"


def _spell(value: Any, depth: int) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict | list | tuple):
        if depth >= MAX_DEPTH:
            raise BadJson(_TOO_DEEP)
        if not isinstance(value, dict):
            return "[" + ",".join([_spell(item, depth + 1) for item in value]) + "]"
        try:
            return _join({key: _spell(item, depth + 1) for key, item in value.items()})
        except TypeError:
            raise BadJson("the keys of a JSON object must be strings") from None
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return _spell_number(value)
    raise BadJson(f"a value of type {type(value).__name__} is not JSON")


def _encode(text: str) -> bytes:
    # UTF-8 refuses only lone surrogates, and this handler writes them as JSON escapes.
    return (text + "\n").encode("utf-8", "backslashreplace")


def canonical(value: Any) -> bytes:
    return _encode(_spell(value, 0))


def byte_digest(data: bytes) -> str:
    return "sha256:" + sha256(data).hexdigest()


def digest(value: Any) -> str:
    return byte_digest(canonical(value))


def object_digests(document: dict[str, Any]) -> tuple[str, str]:
    """The digest that an object must declare, and its canonical digest, which covers the signature too."""
    members = {key: _spell(value, 1) for key, value in document.items()}
    whole = byte_digest(_encode(_join(members)))
    covered = {key: document["integrity"][key] for key in ("canonicalization", "hash_algorithm")}
    members["integrity"] = _spell({**covered, "digest": ""}, 1)
    return byte_digest(_encode(_join(members))), whole


def token(value: Any) -> str:
    """Short printable text that is equal for equal values: the canonical form, or its digest if long."""
    text = canonical(value)
    return text[:-1].decode() if len(text) <= 200 else byte_digest(text)
