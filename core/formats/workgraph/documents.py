"""The bytes of a JSON or YAML file as plain data, within bounds that the graph limit sets."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from ledgerwork.core.formats.syntax_errors import describe_json, describe_yaml
from ledgerwork.core.formats.workgraph.bounds import Bounds
from ledgerwork.core.formats.workgraph.errors import Unreadable
from ledgerwork.core.json_input import shallow
from ledgerwork.core.names import shorten

SUFFIXES = (".json", ".yaml", ".yml")

_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def is_json(file: str) -> bool:
    return file.lower().endswith(".json")


def read(data: bytes, bounds: Bounds, *, as_json: bool) -> Any:
    if len(data) > bounds.bytes:
        raise bounds.too_large(f"The file has over {bounds.bytes:,} bytes, which is")
    if not data.strip():
        raise Unreadable("It is empty.")
    try:
        return json.loads(shallow(data), object_pairs_hook=_object) if as_json else _Builder(data, bounds).document()
    except json.JSONDecodeError as error:
        raise Unreadable(f"This is not JSON{describe_json(error)}.") from None
    except yaml.MarkedYAMLError as error:
        text = data.decode(json.detect_encoding(data), "replace")
        raise Unreadable(f"This is not YAML{describe_yaml(error, text)}.") from None
    except (UnicodeDecodeError, yaml.YAMLError):
        raise Unreadable("This is not valid text, or it holds control characters. Save the file as UTF-8.") from None
    except Unreadable:
        raise
    except (RecursionError, ValueError):
        raise Unreadable("This JSON is nested too deeply, or has a number that is too long.") from None


def write(document: object, *, as_json: bool) -> str:
    if as_json:
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def _object(pairs: list[tuple[str, Any]], where: str = "An object") -> dict[str, Any]:
    """Both parsers would silently keep the last of two values."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise Unreadable(f"{where} has the field {shorten(key, 80)!r} twice.")
        found[key] = value
    return found


class _Builder:
    """Builds from the parser's events, counting each alias as all that it stands for.

    A plain scalar is text, unless it is null or a whole number: so a node may be called `no` or `on`.
    """

    def __init__(self, data: bytes, bounds: Bounds) -> None:
        self._events: Iterator[Any] = yaml.parse(data, _LOADER)
        self._bounds = bounds
        self._values = self._bytes = 0
        self._anchors: dict[str, tuple[Any, int, int]] = {}

    def document(self) -> Any:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        found = self._value(next(self._events), 0) if next(starts, None) else None
        if next(starts, None):
            raise Unreadable("The file holds several YAML documents. Give each graph a file of its own.")
        return found

    def _value(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line + 1
        if depth > self._bounds.nesting:
            raise Unreadable(f"Line {line} is nested more than {self._bounds.nesting} levels deep.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Unreadable(f"The alias *{event.anchor} at line {line} names nothing that ends before it.")
            value, *size = self._anchors[event.anchor or ""]
            self._count(*size)
            return value
        values, size_before = self._values, self._bytes
        self._count(1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _plain(event.value)
        else:
            items = []
            while not isinstance(following := next(self._events), yaml.CollectionEndEvent):
                items.append(self._value(following, depth + 1))
            value = items if isinstance(event, yaml.SequenceStartEvent) else _mapping(items, line)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - values, self._bytes - size_before)
        return value

    def _count(self, values: int, size: int) -> None:
        self._values, self._bytes = self._values + values, self._bytes + size
        if self._values > self._bounds.values or self._bytes > self._bounds.bytes:
            raise self._bounds.too_large("The file, with its aliases written out, expands")


def _plain(text: str) -> str | int | None:
    return None if text in ("", "~", "null") else int(text) if _WHOLE_NUMBER.fullmatch(text) else text


def _mapping(items: list[Any], line: int) -> dict[str, Any] | str:
    match items:
        case [dict() as key, None] if [*key.values()] == [None]:
            return "{{" + str(*key) + "}}"  # to YAML, a placeholder without quotes is a mapping
    if any(isinstance(key, dict | list) for key in items[::2]):
        raise Unreadable(f"The mapping at line {line} has a field whose name is not text.")
    found = _object(list(zip(map(str, items[::2]), items[1::2], strict=True)), f"The mapping at line {line}")
    merged = found.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        if not isinstance(other, dict):
            raise Unreadable(f"The mapping at line {line} merges in something that is not a mapping.")
        found.update({key: value for key, value in other.items() if key not in found})
    return found
