"""An agent's `output_schema`: the form of it that Claude Code takes, and the check of an output against the original.

Neither program takes all of JSON Schema. Each gets a schema that allows at least what the original does, with the
remaining rules told to the model in descriptions. So only the check here says whether an output fits.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from typing import Any

from pydantic_core import SchemaError, SchemaValidator

from ledgerwork.api.authoring.programs import schema_at
from ledgerwork.core.names import shorten

Schema = dict[str, Any]

TOO_DEEP = "It is nested too deeply to check."

# Both programs enforce these, if their values are numbers.
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems")
_TOLD = (
    *("default", "format", "pattern", "minLength", "maxLength", "multipleOf", "uniqueItems", "contains", "not"),
    *("minProperties", "maxProperties", "propertyNames", "dependentRequired", "if", "then", "else"),
)
_FORMATS = {"date-time": "datetime", "date": "date", "time": "time", "duration": "timedelta", "uuid": "uuid"}


class Translation:
    """Another form of a schema. Whatever the original refers to is gathered in `definitions`."""

    def __init__(self, original: Schema) -> None:
        self.original, self.definitions, self._names = original, dict[str, Schema](), dict[str, str]()
        self.schema = self.translate(original)

    def translate(self, node: Schema | bool) -> Schema:
        raise NotImplementedError

    def restore(self, value: Any) -> Any:
        """The value in the form that the original describes."""
        return value

    def problem(self, value: Any) -> str | None:
        """Why the value does not fit the original."""
        return problem_with(value, self.validator)

    @cached_property
    def validator(self) -> Any:
        return validator_of(self.original)

    def target(self, reference: str) -> Any:
        return schema_at(self.original, reference)

    def refer(self, reference: str) -> Schema:
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_]", "_", reference.rpartition("/")[2].lstrip("#")) or "Output"
            name += str(len(self._names)) if name in self._names.values() else ""
            self._names[reference] = name
            self.definitions[name] = self.translate(self.target(reference))
        return {"$ref": f"#/$defs/{self._names[reference]}"}


class Lenient(Translation):
    """For Claude Code, which takes only the keywords that drafts 7 and 2020-12 share. Values keep their form."""

    def translate(self, node: Schema | bool) -> Schema:
        if isinstance(node, bool):
            return {} if node else {"not": {}}
        kept: Schema = {key: node[key] for key in ("type", "enum", "const", "minLength", "maxLength") if key in node}
        kept |= bounds(node) | ({"required": node["required"]} if node.get("required") else {})
        parts = [self.refer(node["$ref"])] if "$ref" in node else []
        parts += map(self.translate, node.get("allOf", ()))
        parts += ({"anyOf": [*map(self.translate, node[key])]} for key in ("anyOf", "oneOf") if key in node)
        if "properties" in node:
            kept["properties"] = {name: self.translate(each) for name, each in node["properties"].items()}
        if "additionalProperties" in node or "patternProperties" in node:
            kept["additionalProperties"] = self._any_of(other_values(node))
        first, rest = positions(node)
        if first or "items" in node:
            kept["items"] = self._any_of([*first, *([rest] if rest else [])] if first else [rest])
        if parts:
            kept = parts[0] if len(parts) == 1 and not kept else kept | {"allOf": parts}
        order = f"Its items are, in order: {json.dumps([*map(self.translate, first)])}." if first else ""
        return described(kept, node, order)

    def _any_of(self, nodes: list[Any]) -> Schema | bool:
        choices = [self.translate(node) for node in nodes if node is not False]
        return {"anyOf": choices} if len(choices) > 1 else choices[0] if choices else False


def problem_with(value: Any, validator: Any) -> str | None:
    from jsonschema.exceptions import best_match

    try:
        error = best_match(validator.iter_errors(value))
    except RecursionError:
        return TOO_DEEP
    return error and f"output{error.json_path[1:]}: {shorten(error.message, 400)}."


def bounds(node: Schema) -> Schema:
    return {key: node[key] for key in _BOUNDS if type(node.get(key)) in (int, float)}


def positions(node: Schema) -> tuple[list[Any], Any]:
    """The schemas of an array's first items, and that of the rest, which is False if there can be no more."""
    if isinstance(node.get("items"), list):  # as drafts before 2020-12 spell it
        first, rest = node["items"], node.get("additionalItems", True)
    else:
        first, rest = node.get("prefixItems", []), node.get("items", True)
    return first, False if first and node.get("maxItems") == len(first) else rest or rest == {}


def other_values(node: Schema) -> list[Any]:
    """The schemas of the values that an object may have besides its named properties."""
    patterned = [*node.get("patternProperties", {}).values()]
    return [each for each in (*patterned, node.get("additionalProperties", True)) if each is not False]


def described(schema: Schema, node: Schema, *more: str) -> Schema:
    rules = {key: node[key] for key in _TOLD if key in node and key not in schema}
    rules |= {"key patterns": [*node["patternProperties"]]} if "patternProperties" in node else {}
    words = [node.get("description"), *more, f"Also: {json.dumps(rules, ensure_ascii=False)}" if rules else ""]
    if not (text := " ".join(filter(None, words))):
        return schema
    if "$ref" in schema:  # nothing may stand beside a reference
        return {"anyOf": [schema], "description": text}
    return schema | {"description": f"{text} {schema.get('description', '')}".strip()}


def validator_of(schema: Schema) -> Any:
    # Slow to import, and only agents with an output schema need it.
    from jsonschema import Draft202012Validator, ValidationError, validators
    from referencing import Registry

    def pattern(_validator: object, wanted: str, value: object, _schema: object) -> Iterator[ValidationError]:
        if isinstance(value, str) and not _matches(wanted, value):
            yield ValidationError(f"{value!r} does not match {wanted!r}")

    def multiple(_validator: object, step: float, value: object, _schema: object) -> Iterator[ValidationError]:
        if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):  # 19.99 is a multiple of 0.01
            yield ValidationError(f"{value!r} is not a multiple of {step}")

    def readable(_validator: object, kind: str, value: object, _schema: object) -> Iterator[ValidationError]:
        reader = kind in _FORMATS and SchemaValidator({"type": _FORMATS[kind]})
        if reader and isinstance(value, str) and not reader.isinstance_python(value):
            yield ValidationError(f"{value!r} is not a {kind}")

    draft = validators.validator_for(schema, default=Draft202012Validator)
    exact = validators.extend(draft, {"pattern": pattern, "multipleOf": multiple, "format": readable})  # type: ignore[no-untyped-call]
    # With `$schema`, a reference to the root would go back to the plain validator. The empty registry fetches nothing.
    return exact({key: value for key, value in schema.items() if key != "$schema"}, registry=Registry())


def _matches(pattern: str, text: str) -> bool:
    """Pydantic's own engine comes first, since the pattern was probably written for it, and it cannot be made slow."""
    with suppress(SchemaError):
        return SchemaValidator({"type": "str", "pattern": pattern}).isinstance_python(text)
    with suppress(re.error):
        return bool(re.search(pattern, text))
    return False
