"""Users' values as JSON bytes. A value comes back equal, or is refused with the place that is wrong."""

import decimal
import json
import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import msgspec

from ledgerwork.core.errors import PayloadError
from ledgerwork.core.limits import DEEPEST, Limits
from ledgerwork.core.names import shorten

NULL = b"null"
# For values that passed the limits when they came in, and may since have been wrapped in others.
UNLIMITED = Limits(payload_bytes=2**30, depth=DEEPEST)

# Python refuses to convert between text and integers of more than 640 to 4,300 digits (it is a
# setting), because it does so in quadratic time. Longer ones are converted by halves.
_SHORT_DIGITS = 600
_SHORT_BITS = 1900
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# A value is measured exactly up to this multiple of the limit. Beyond it, measuring is not worth it.
_MEASURED_MULTIPLE = 4
_WORTH_SPLITTING_BYTES = 4096


class NotPlain(PayloadError):
    """The value holds something that JSON cannot keep without an annotation to restore it."""


def encode(value: object, place: str, limits: Limits) -> bytes:
    """Encode plain JSON data. `place` is what errors call the value, such as "output"."""
    walk = _Walk(limits)
    try:
        plain = walk.copy(value, 0)
    except _Unfit as unfit:
        where = shorten(place + "".join(map(spell_key, reversed(unfit.keys))), 200)
        raise unfit.error(f"{where} {unfit.problem}") from None
    except _TooLarge:
        raise _too_large(place, f"at least {walk.size:,}", limits) from None
    encoded = msgspec.json.encode(plain)
    if len(encoded) > limits.payload_bytes:
        raise _too_large(place, f"{len(encoded):,}", limits)
    return encoded


def decode(encoded: bytes | str) -> Any:
    try:
        return msgspec.json.decode(encoded)
    except msgspec.ValidationError:  # an integer that is too long for Python's own conversion
        return json.loads(encoded, parse_int=read_int)


def dump(plain: object) -> bytes:
    """Encode data that was decoded before, or that we made ourselves: no limit applies."""
    return encode(plain, "value", UNLIMITED)


def canonical(encoded: bytes) -> bytes:
    """One spelling for each value: keys in order, no spaces. 1, 1.0 and true stay different."""
    return msgspec.json.encode(_Walk(UNLIMITED).copy(decode(encoded), 0), order="sorted")


def same(one: bytes, other: bytes) -> bool:
    return one == other or canonical(one) == canonical(other)


def equal(one: object, other: object) -> bool:
    """For decoded values: 1 equals 1.0, as it does in JSON. It does not equal true, as it does in Python."""
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def items(encoded: bytes) -> list[bytes]:
    """An encoded list's items, each still encoded."""
    return [bytes(item) for item in msgspec.json.decode(encoded, type=list[msgspec.Raw])]


def narrow(encoded: bytes, keys: Sequence[str | int]) -> tuple[bytes, int]:
    """Follow keys into a large value without decoding it. Gives what is left, and how many were followed.

    Each of a map's items may read a small field of one large input, and must not pay for the rest of it.
    """
    for depth, key in enumerate(keys):
        part = _parts(encoded).get(key) if len(encoded) > _WORTH_SPLITTING_BYTES else None
        if part is None:
            return encoded, depth
        encoded = part
    return encoded, len(keys)


@lru_cache(maxsize=16)
def _parts(encoded: bytes) -> dict[str | int, bytes]:
    if encoded.startswith(b"{"):
        return {key: bytes(part) for key, part in msgspec.json.decode(encoded, type=dict[str, msgspec.Raw]).items()}
    return dict(enumerate(items(encoded))) if encoded.startswith(b"[") else {}


def spell_key(key: str | int) -> str:
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]"


def read_int(text: str) -> int:
    if len(text) <= _SHORT_DIGITS:
        return int(text)
    if text[0] == "-":
        return -read_int(text[1:])
    half = len(text) // 2
    return read_int(text[:-half]) * int(10**half) + read_int(text[-half:])


def _spell_int(number: int) -> bytes:
    power_of_two = cache(lambda bits: _EXACT.power(2, bits))

    def convert(part: int, bits: int) -> decimal.Decimal:
        if bits <= _SHORT_BITS:
            return decimal.Decimal(part)
        half = bits // 2
        high = part >> half
        return _EXACT.fma(convert(high, bits - half), power_of_two(half), convert(part - (high << half), half))

    return f"{convert(number, number.bit_length()):f}".encode()


def _too_large(place: str, size: str, limits: Limits) -> PayloadError:
    return PayloadError(
        f"{place} takes {size} bytes as JSON; the limit is {limits.payload_bytes:,}. "
        "Store it elsewhere and pass its address, or raise LEDGERWORK_MAX_PAYLOAD_BYTES."
    )


class _TooLarge(Exception):
    pass


class _Unfit(Exception):
    """Collects the keys that lead to the problem while the walk unwinds, so that success pays nothing."""

    def __init__(self, problem: str, error: type[PayloadError] = PayloadError) -> None:
        self.problem, self.error = problem, error
        self.keys: list[str | int] = []


class _Walk:
    """Copies a value into exact JSON types, keeping a lower bound of its encoded size."""

    __slots__ = ("budget", "deepest", "size", "trail")

    def __init__(self, limits: Limits) -> None:
        self.deepest = limits.depth
        self.budget = limits.payload_bytes * _MEASURED_MULTIPLE
        self.size = 0
        self.trail: list[int] = []

    def copy(self, value: object, depth: int) -> object:
        if isinstance(value, str):
            return self._text(value)
        if value is None or value is True or value is False:
            return value
        if isinstance(value, int):
            if value.bit_length() <= _SHORT_BITS:
                return int(value)
            self._spend(value.bit_length() * 3 // 10)
            return msgspec.Raw(_spell_int(value))
        if isinstance(value, float):
            if not math.isfinite(value):
                raise _Unfit(f"is {json.dumps(value)}, which JSON cannot hold.")
            return float(value)
        if isinstance(value, dict | list):
            return self._container(value, depth + 1)
        raise _Unfit(f"is of type {type(value).__name__}, which JSON cannot hold.", NotPlain)

    def _spend(self, size: int) -> None:
        self.size += size
        if self.size > self.budget:
            raise _TooLarge

    def _text(self, text: str) -> str:
        self._spend(len(text))
        if not text.isascii() and _SURROGATE.search(text):
            raise _Unfit("holds a lone surrogate, which is not valid Unicode.")
        return str.__str__(text)

    def _container(self, value: dict[Any, Any] | list[Any], depth: int) -> object:
        if id(value) in self.trail:
            raise _Unfit("contains itself.")
        if depth > self.deepest:
            raise _Unfit(f"is nested at least {depth} levels deep; the limit is {self.deepest}.")
        self._spend(2 * len(value) + 1)
        self.trail.append(id(value))
        is_dict = isinstance(value, dict)
        copied: dict[Any, object] = {}
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if is_dict:
                if not isinstance(key, str):
                    raise _Unfit(f"has a key of type {type(key).__name__}; JSON keys are strings.", NotPlain)
                key = self._text(key)
            try:
                copied[key] = self.copy(item, depth)
            except _Unfit as unfit:
                unfit.keys.append(key)
                raise
        self.trail.pop()
        return copied if is_dict else list(copied.values())
