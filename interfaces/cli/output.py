"""Prints for commands: reports on standard output, and remarks on standard error.

Any text may be a user's, so it passes through `printable` and is never read as markup.
"""

import re
import sys

from ledgerwork.core.json_output import exact_json, spaced
from ledgerwork.core.names import shorten

# What a terminal would act on: controls, line separators, and the marks that reorder text.
_ACTIVE = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_UNPRINTABLE = re.compile(f"[\x00-\x1f{_ACTIVE}\ud800-\udfff]")
_UNESCAPED_IN_JSON = re.compile(f"[{_ACTIVE}]")
_PASSWORD = re.compile(r"(://[^\s:/@]*:)\S*(?=@)|(\bpassword=)[^\s&]+")
_EXAMPLE_PASSWORD = "://user:password"

_PREVIEW_CHARACTERS = 160


def printable(text: str) -> str:
    """The text on one line, with each control character spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    """A remark or an error. It may quote an argument, so the password of any URL in it is hidden."""
    hidden = _PASSWORD.sub(lambda m: m[0] if m[0] == _EXAMPLE_PASSWORD else f"{m[1] or m[2]}***", text)
    print(printable(hidden), file=sys.stderr)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: object) -> None:
    """UTF-8 whatever the locale. It takes plain data, dataclasses and datetimes."""
    text = spaced(exact_json(value), 2).decode()
    sys.stdout.buffer.write(_escape_json(text).encode() + b"\n")
    sys.stdout.buffer.flush()


def report(as_json: bool, value: object, *lines: str) -> None:
    """Print the value for `--json`, and otherwise the lines."""
    if as_json:
        print_json(value)
    else:
        for line in lines:
            say(line)


def as_json(value: object) -> str:
    """A whole value as one line of JSON."""
    return _escape_json(spaced(exact_json(value), 0).decode())


def preview(value: object) -> str:
    """As much of a value as suits a table's cell."""
    return "" if value is None else shorten(as_json(value), _PREVIEW_CHARACTERS)


def _escape_json(text: str) -> str:
    return _UNESCAPED_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
