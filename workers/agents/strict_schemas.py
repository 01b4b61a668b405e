"""The strict form of a schema, which Codex needs, and the way back from a value in that form.

In a strict schema, each object has fixed properties, all of them required, and each array has one type of item. So:

    an optional property    is required, and null leaves it out
    a dict                  is {"entries": [{"key": ..., "value": ...}]}
    a tuple                 is {"item_0": ..., "item_1": ...}, with any further items in "rest"
    any JSON at all         is {"json": "..."}
"""

import json
from functools import cached_property
from typing import Any

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.json_input import parse_json, short_integer
from ledgerwork.core.names import shorten
from ledgerwork.workers.agents import schemas
from ledgerwork.workers.agents.schemas import Schema, Translation

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_TEXT, _NULL = {"type": "string"}, {"type": "null"}


def closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


class Unrestorable(Exception):
    """A value has no form that the original describes. The message names the part that is at fault."""


class Strict(Translation):
    _has_wrappers = False  # for a dict, a tuple or any JSON

    def translate(self, node: Schema | bool) -> Schema:
        node = node if isinstance(node, dict) else {}
        kind, choices = _kind(node)
        if kind == "reference":
            strict = self.refer(node["$ref"])
        elif kind == "union":
            strict = self._any_of(choices)
        elif kind == "enum":
            strict = {"type": _TYPES[type(choices[0])], "enum": choices}
        elif kind == "object":
            strict = self._object(node)
        elif kind == "array":
            strict = self._array(node)
        elif kind == "json":
            rules = (
                f", which fits {json.dumps(self._spelled_out(node))}"
                if node.keys() & {"allOf", "enum", "const"}
                else ""
            )
            self._has_wrappers = True
            strict = closed({"json": _TEXT | {"description": f"Any value, written as JSON{rules}."}})
        else:
            strict = {"type": kind} | (schemas.bounds(node) if kind in ("integer", "number") else {})
        return schemas.described(strict, node)

    def restore(self, value: Any) -> Any:
        """Without wrappers, a value that is not in the strict form can mean only itself, so the check judges it."""
        if problem := schemas.problem_with(value, self._strict_validator):
            if self._has_wrappers:
                raise Unrestorable(problem)
            return value
        try:
            return self._restore(self.original, value, "output")
        except RecursionError:
            raise Unrestorable(schemas.TOO_DEEP) from None

    def _any_of(self, nodes: list[Any]) -> Schema:
        return self.translate(nodes[0]) if len(nodes) == 1 else {"anyOf": [*map(self.translate, nodes)]}

    def _object(self, node: Schema) -> Schema:
        properties = {}
        for name, each in _properties(node).items():
            strict = self.translate(each)
            is_required = name in node.get("required", ()) or self._fits(each, None)
            properties[name] = (
                strict if is_required else {"anyOf": [strict, _NULL], "description": "Null leaves it out."}
            )
        if others := _others(node):
            self._has_wrappers = True
            entry = closed({"key": _TEXT, "value": self._any_of(others)})
            properties[_entries_key(node)] = {"type": "array", "items": entry}
        return closed(properties)

    def _array(self, node: Schema) -> Schema:
        first, rest = schemas.positions(node)
        if not first:
            return {"type": "array", "items": self.translate(rest)} | schemas.bounds(node)
        self._has_wrappers = True
        items = {f"item_{index}": self.translate(each) for index, each in enumerate(first)}
        return closed(items | ({"rest": {"type": "array", "items": self.translate(rest)}} if rest else {}))

    def _restore(self, node: Schema | bool, value: Any, place: str) -> Any:
        node = node if isinstance(node, dict) else {}
        kind, choices = _kind(node)
        if kind == "reference":
            return self._restore(self.target(node["$ref"]), value, place)
        if kind == "union":
            return self._restore_any(choices, value, place)
        if kind == "object":
            return self._restore_object(node, value, place)
        if kind == "array":
            first, rest = schemas.positions(node)
            items = [(each, value[f"item_{index}"]) for index, each in enumerate(first)]
            items += ((rest, item) for item in (value.get("rest", ()) if first else value))
            return [self._restore(each, item, f"{place}[{index}]") for index, (each, item) in enumerate(items)]
        try:
            return parse_json(value["json"], "its `json`", read_int=short_integer) if kind == "json" else value
        except InvalidValue as error:
            raise Unrestorable(f"{place}: {error}") from None

    def _restore_any(self, nodes: list[Any], value: Any, place: str) -> Any:
        """Several choices may have the value's strict form. The first whose other rules it also keeps is taken."""
        restored, errors = [], []
        for node in nodes:
            if self._strict_validator.evolve(schema=self.translate(node)).is_valid(value):
                try:
                    restored.append(self._restore(node, value, place))
                except Unrestorable as error:
                    errors.append(error)
                else:
                    if self._fits(node, restored[-1]):
                        return restored[-1]
        if errors:
            raise errors[0]
        return restored[-1] if restored else value

    def _restore_object(self, node: Schema, value: dict[str, Any], place: str) -> dict[str, Any]:
        restored = {}
        for name, each in _properties(node).items():
            if value[name] is not None or name in node.get("required", ()) or self._fits(each, None):
                restored[name] = None if value[name] is None else self._restore(each, value[name], f"{place}.{name}")
        for entry in value.get(_entries_key(node), ()):
            key, brief = entry["key"], shorten(entry["key"], 80)
            if key in restored:
                raise Unrestorable(f"{place}: the key {brief!r} is given twice.")
            restored[key] = self._restore_any(_others(node), entry["value"], f"{place}.{brief}")
        return restored

    def _fits(self, node: Schema | bool, value: Any) -> bool:
        return bool(self.validator.evolve(schema=node).is_valid(value))

    def _spelled_out(self, node: Schema) -> Schema:
        parts = [
            self.target(each["$ref"]) if isinstance(each, dict) and "$ref" in each else each
            for each in node.get("allOf", ())
        ]
        return node | {"allOf": parts} if parts else node

    @cached_property
    def _strict_validator(self) -> Any:
        return schemas.validator_of(self.schema | {"$defs": self.definitions})


def _kind(node: Schema) -> tuple[str, list[Any]]:
    """How the node is translated, and for a union or an enum, its choices."""
    if "$ref" in node:
        return "reference", []
    if "const" in node or "enum" in node:
        values = [node["const"]] if "const" in node else node["enum"]
        groups = [group for kind in _TYPES if (group := [value for value in values if type(value) is kind])]
        if not values or sum(map(len, groups)) < len(values):
            return "json", []
        return ("enum", values) if len(groups) == 1 else ("union", [{"enum": group} for group in groups])
    if parts := node.get("allOf"):
        return ("union", parts) if len(parts) == 1 and "properties" not in node else ("json", [])
    if (choices := node.get("anyOf") or node.get("oneOf")) and "properties" not in node:
        return "union", choices
    kind = node.get("type") or ("object" if "properties" in node else "array" if "items" in node else "json")
    if isinstance(kind, list):
        bare = {key: value for key, value in node.items() if key != "description"}
        return "union", [bare | {"type": each} for each in kind]
    return kind, []


def _properties(node: Schema) -> Schema:
    named = dict.fromkeys(node.get("required", ()), node.get("additionalProperties", True)) | node.get("properties", {})
    return {name: named[name] for name in (*node.get("properties", ()), *named) if named[name] is not False}


def _others(node: Schema) -> list[Any]:
    """An object with named properties gets no others, unless its schema mentions them."""
    is_model = "properties" in node and not node.keys() & {"additionalProperties", "patternProperties"}
    values = [] if is_model else schemas.other_values(node)
    return values[:-1] if len(values) > 1 and "additionalProperties" not in node else values


def _entries_key(node: Schema) -> str:
    key = "entries"
    while key in _properties(node):
        key = f"other_{key}"
    return key
