"""Decimal arithmetic, in which 0.1 + 0.2 is 0.3.

A fraction is stored as a JSON number, and stands for the decimal that it is spelled as. One of up to 15 significant
digits always survives that. An amount, which is a value declared as `Decimal`, may also be text, as Python's
`Decimal` is stored. A plain number with too many digits is rounded to the nearest, and an amount is refused.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from ledgerwork.core.errors import PayloadError

SAFE_DIGITS = 15
# The bounds keep the work on one number constant.
_NUMERAL = re.compile(r"[-+]?[0-9]{1,500}(\.[0-9]{1,500})?([eE][-+]?[0-9]{1,2})?")


def is_numeral(value: object) -> bool:
    """Whether it is a number, or text that spells one."""
    return type(value) in (int, float) or (isinstance(value, str) and bool(_NUMERAL.fullmatch(value)))


def flaw(value: object) -> str | None:
    """Why this number or text cannot be an amount, as the rest of a sentence about it."""
    if isinstance(value, str) and not is_numeral(value):
        return "is text that spells no number"
    if isinstance(value, float) and not _is_safe(value):
        return f"has more than {SAFE_DIGITS} digits, so some may have been lost. Round it, or give it as text"
    return None


def number_of(amount: Any, place: str) -> Any:
    """The number that an amount stands for. Any other value is left for its operator to judge."""
    if problem := flaw(amount):
        raise PayloadError(f"{place} is declared as Decimal, but {problem}.")
    return _stored(Fraction(amount), place) if isinstance(amount, str) else amount


def calculate(operation: Callable[[Any, Any], Any], left: float, right: float, amount: str | None) -> float:
    """If the result is an amount, `amount` names it in errors."""
    result: Fraction = operation(_exact(left), _exact(right))
    whole = type(left) is type(right) is int and result.denominator == 1
    return int(result) if whole else float(result) if amount is None else _stored(result, amount)


def _exact(number: float) -> Fraction:
    return Fraction(repr(number) if isinstance(number, float) else number)


def _stored(amount: Fraction, place: str) -> float:
    if amount.denominator == 1:
        return int(amount)
    if abs(amount) < 10**SAFE_DIGITS and _is_safe(number := float(amount)) and _exact(number) == amount:
        return number
    raise PayloadError(
        f"{place} is a Decimal of more than {SAFE_DIGITS} digits, which an expression would have to round. "
        "Work it out in a step or an @app.function, with Python's Decimal."
    )


def _is_safe(number: float) -> bool:
    digits = "".join(map(str, Decimal(repr(number)).as_tuple().digits)).rstrip("0")
    return abs(number) < 10**SAFE_DIGITS and len(digits) <= SAFE_DIGITS
