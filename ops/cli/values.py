"""JSON that a person hands to a command. It is taken as written, or refused."""

import os
import sys
from pathlib import Path
from typing import Any

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.json_text import parse_json


def read_json(argument: str, what: str) -> Any:
    """`argument` is JSON, `@file`, or `-` for standard input. `what` names it in errors, as in "The input"."""
    if argument in ("-", "@-"):
        return parse_json(sys.stdin.buffer.read(), f"{what} on standard input")
    if argument.startswith("@"):
        try:
            content = Path(os.path.expanduser(argument[1:])).read_bytes()  # noqa: PTH111  (Path's raises)
        except OSError as error:
            raise InvalidValue(f"{what} cannot be read from {argument[1:]!r}: {error.strerror}.") from None
        return parse_json(content, f"{what} in {argument[1:]}")
    if os.path.isfile(argument):  # noqa: PTH113  (Path's raises on a long name)
        advice = f" To read that file, write @{argument}."
    else:
        advice = """ Quote it for the shell, as in '{"id": "42"}' or '"some text"', or give @FILE."""
    return parse_json(os.fsencode(argument), what, advice)
