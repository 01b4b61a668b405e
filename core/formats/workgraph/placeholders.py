"""`{{name}}` placeholders. They are filled in text that has been parsed, so a value can never add structure."""

import re
from collections.abc import Mapping
from typing import Any

from ledgerwork.core.formats.workgraph.bounds import Bounds

Values = Mapping[str, str | int]

_PLACEHOLDER = re.compile(r"\{\{ *([\w.-]{1,255}) *\}\}")


class Filler:
    """Fills a file and its subgraphs, which share one limit on the text added."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds, self._room = bounds, bounds.bytes
        self.seen: set[str] = set()
        self.missing: dict[str, None] = {}

    def fill(self, fields: dict[str, Any], values: Values) -> dict[str, Any]:
        """The fields of one graph, node, edge or contract. Text that is one placeholder takes the value's type."""
        return {key: self._field(value, values) for key, value in fields.items()}

    def _field(self, value: Any, values: Values) -> Any:
        if isinstance(value, list):
            return [self._text(item, values) if isinstance(item, str) else item for item in value]
        return self._text(value, values) if isinstance(value, str) else value

    def _text(self, text: str, values: Values) -> str | int:
        if "{{" not in text:
            return text
        if whole := _PLACEHOLDER.fullmatch(text):
            return self._value(whole, values)
        return _PLACEHOLDER.sub(lambda found: str(self._value(found, values)), text)

    def _value(self, found: re.Match[str], values: Values) -> str | int:
        name = found[1]
        self.seen.add(name)
        if name not in values:
            self.missing[name] = None
            return found[0]
        self._room -= len(str(values[name]))
        if self._room < 0:
            raise self._bounds.too_large("The file, with its placeholders filled, expands")
        return values[name]
