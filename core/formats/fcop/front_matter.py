"""Markdown with YAML front matter, read into JSON values and text."""

import base64
import math
import re
from datetime import date
from typing import Any

import yaml

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.formats.syntax_errors import describe_yaml
from ledgerwork.core.governance.canonical import MAX_EXACT_INTEGER

# A 4.0 transition takes under 1,000 characters and nests 3 deep. The limits bound the parser's time and stack.
MAX_CHARACTERS = 256 * 1024
MAX_DEPTH = 32
# Counted with every alias written out, since a few hundred bytes of aliases can stand for gigabytes.
MAX_EXPANDED = 4 * MAX_CHARACTERS

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)


class Unreadable(InvalidValue):
    """A file cannot be translated. The message says why, and the caller names the file."""


def decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise Unreadable(f"it is not UTF-8: {error.reason} at byte {error.start}") from None


def split(text: str) -> tuple[dict[str, Any], str]:
    """The fields, and the text below them without the blank lines around it."""
    if not text.strip():
        raise Unreadable("it is empty")
    if not (opening := _OPENING.match(text)):
        raise Unreadable("it does not begin with a `---` line")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise Unreadable("its front matter has no closing `---` line, so it may be cut short")
    # Blank lines stand in for the opening, so that the parser counts lines as the file does.
    fields = _load("\n" * opening[0].count("\n") + text[opening.end() : closing.start()])
    if not isinstance(fields, dict):
        raise Unreadable("its front matter is not a set of `name: value` fields")
    return fields, text[closing.end() :].lstrip("\n").rstrip()


def _load(header: str) -> Any:
    if len(header) > MAX_CHARACTERS:
        raise Unreadable(f"its front matter has {len(header):,} characters and the limit is {MAX_CHARACTERS:,}")
    try:
        _check_bounds(header)
        _refuse_repeats(yaml.compose(header, _LOADER))
        return _plain(yaml.load(header, _LOADER))
    except Unreadable:
        raise
    except yaml.MarkedYAMLError as error:
        raise Unreadable(f"its front matter is not YAML{describe_yaml(error, header)}") from None
    # PyYAML lets Python's own errors through for a value such as `2027-02-30` or `!!bool maybe`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, ArithmeticError, TypeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise Unreadable(f"its front matter has a value that YAML cannot read: {reason}") from None


def _check_bounds(header: str) -> None:
    """Measure the parser's events, before anything is built from them."""
    size: float = 0
    sizes: dict[str | None, float] = {}  # by anchor
    opened: list[tuple[str | None, float]] = []
    for event in yaml.parse(header, _LOADER):
        if isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += len(event.value) + 1
        elif isinstance(event, yaml.CollectionStartEvent):
            sizes[event.anchor] = math.inf  # an alias inside it would never end
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        if size > MAX_EXPANDED:
            raise Unreadable(f"the aliases in its front matter expand to over {MAX_EXPANDED:,} characters")
        _check_depth(len(opened))


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Unreadable(f"its front matter is nested more than {MAX_DEPTH} levels deep")


def _refuse_repeats(node: yaml.Node | None, depth: int = 0) -> None:
    """PyYAML would silently keep the last of two values."""
    _check_depth(depth)
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeats(item, depth + 1)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise Unreadable(f"its front matter repeats `{key.value[:80]}` at line {key.start_mark.line + 1}")
                seen.add(key.value)
            _refuse_repeats(value, depth + 1)


def _plain(value: Any) -> Any:
    """A value that JSON cannot hold exactly becomes text."""
    match value:
        case dict():
            return {str(_plain(key)): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case set():
            return sorted(str(_plain(item)) for item in value)
        case date():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
        case int() | float() if not abs(value) <= MAX_EXACT_INTEGER:
            return str(value)
    return value
