"""How numbers are spelled in JSON. Idempotency keys and digests are made from these spellings, so they never change."""

import decimal
from functools import cache

# Python refuses to convert between text and integers of more than 640 to 4,300 digits (it is a
# setting), because it does so in quadratic time. Longer ones are converted by halves.
_SHORT_DIGITS = 600
SHORT_BITS = 1900
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX)


def spell_float(number: float) -> str:
    """The fewest digits that give the number back. It has an exponent below 0.00001 and from 1e16, as in 1.5e-7."""
    digits, _, exponent = float.__repr__(number).partition("e")
    if not exponent:
        return digits
    return f"{decimal.Decimal(f'{digits}e-5'):f}" if int(exponent) == -5 else f"{digits}e{int(exponent)}"


def spell_int(number: int) -> str:
    power_of_two = cache(lambda bits: _EXACT.power(2, bits))

    def convert(part: int, bits: int) -> decimal.Decimal:
        if bits <= SHORT_BITS:
            return decimal.Decimal(part)
        half = bits // 2
        high = part >> half
        return _EXACT.fma(convert(high, bits - half), power_of_two(half), convert(part - (high << half), half))

    return f"{convert(number, number.bit_length()):f}"


def read_int(text: str) -> int:
    if len(text) <= _SHORT_DIGITS:
        return int(text)
    if text[0] == "-":
        return -read_int(text[1:])
    half = len(text) // 2
    return read_int(text[:-half]) * int(10**half) + read_int(text[-half:])
