"""Strict parsing of JSON from outside. Text that cannot be read exactly as it was written is refused.

Nesting is measured before parsing, so that every Python accepts the same texts. From 3.14 on, the parser alone would
go as deep as the stack allows, which is too deep for the code that reads its result.
"""

import decimal
import json
import re
import sys
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NoReturn

from ledgerwork.core import numerals
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.names import shorten

# Converting an integer takes more than linear time, and holds up every other thread meanwhile.
MOST_DIGITS = 100_000
# Far above each of our limits on nesting, and within the reach of Python 3.11.
_DEEPEST = 800
# A string that never ends runs to the end of the text, so nothing is scanned twice.
_NO_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def short_integer(text: str) -> int:
    """A `read_int` that limits the digits, for what other programs send to a server or worker."""
    if len(text) > MOST_DIGITS and (digits := len(text.lstrip("-"))) > MOST_DIGITS:
        raise InvalidValue(f"has an integer of {digits:,} digits; the limit is {MOST_DIGITS:,}.")
    return numerals.read_int(text)


def parse_json(
    content: bytes | str, what: str, advice: str = "", read_int: Callable[[str], int] = numerals.read_int
) -> Any:
    try:
        return json.loads(
            shallow(content), object_pairs_hook=_object, parse_constant=_refuse, parse_float=_float, parse_int=read_int
        )
    except json.JSONDecodeError as error:
        problem = f"is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise InvalidValue(f"{what} {problem if error.doc.strip() else 'is empty'}.{advice}") from None
    except UnicodeDecodeError as error:
        raise InvalidValue(f"{what} is not Unicode text (see byte {error.start}). Save it as UTF-8.") from None
    except RecursionError:
        raise InvalidValue(f"{what} is nested too deeply to be read.") from None
    except InvalidValue as error:
        raise InvalidValue(f"{what} {error}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InvalidValue(f"has the key {shorten(key, 80)!r} twice in one object. Remove one of them.")
        found[key] = value
    return found


def _refuse(name: str) -> NoReturn:
    raise InvalidValue(f"holds {name}, which is not JSON. Write null, or put it in quotes.")


def _float(text: str) -> float:
    """The number, if the nearest float has all the digits that were written."""
    number = float(text)
    if (len(text) <= sys.float_info.dig and not {"e", "E"}.intersection(text)) or repr(number) == text:
        return number
    try:
        written = decimal.Decimal(text)
        rounded = decimal.Context(prec=len(written.as_tuple().digits)).create_decimal_from_float(number)
        if written in (decimal.Decimal(repr(number)), rounded):
            return number
    except decimal.InvalidOperation:  # an exponent beyond even a decimal's range
        pass
    raise InvalidValue(f"holds the number {shorten(text, 80)}, which would become {number!r}. Put it in quotes.")


def shallow(content: bytes | str) -> str:
    """Decode as `json.loads` does, and raise `RecursionError` if the text is nested too deeply."""
    text = content if isinstance(content, str) else content.decode(json.detect_encoding(content), "surrogatepass")
    if text.count("[") + text.count("{") > _DEEPEST:
        depths = accumulate(map(_STEPS.__getitem__, _NO_BRACKETS.sub("", text)))
        if max(depths, default=0) > _DEEPEST:
            raise RecursionError
    return text
