"""Formats users' JSON for a page: indented, and with invisible characters escaped."""

import json
import re
import unicodedata

import msgspec
from markupsafe import Markup, escape

# Beyond this a value is shown as it is stored. Indenting can make it a hundred times as long.
_LONGEST_TO_INDENT = 50_000
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(:?)')
_ESCAPE = re.compile(r"\\.")
_NOT_PLAIN = re.compile(r"[^ -~\n]")


def visible(text: str) -> str:
    """Write invisible and bidirectional control characters as JSON escapes, which mean the same value."""

    def spell(found: re.Match[str]) -> str:
        letter = found[0]
        return letter if letter.isprintable() or unicodedata.category(letter) == "Zs" else json.dumps(letter)[1:-1]

    return _NOT_PLAIN.sub(spell, text)


def one_line(text: str) -> str:
    try:
        return visible(msgspec.json.format(text, indent=0))
    except (msgspec.DecodeError, RecursionError):  # it is only the beginning of a value
        return visible(text)


def indented(text: str) -> Markup:
    """Each line is an element, so a wrapped line is indented and cannot look like another field."""
    try:
        if len(text) > _LONGEST_TO_INDENT:
            return escape(visible(text))
        parts = _TOKEN.split(visible(msgspec.json.format(text, indent=2)))
    except (msgspec.DecodeError, RecursionError):
        return escape(visible(text))
    pieces = [escape(parts[0])]
    for string, colon, rest in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        lines = _ESCAPE.sub(lambda found: "<i>\\n</i>" if found[0] == "\\n" else found[0], escape(string))
        pieces.append(Markup("<b>{}</b>:{}" if colon else "{}{}").format(Markup(lines), rest))
    return Markup().join(map(Markup("<span>{}\n</span>").format, Markup().join(pieces).split("\n")))
