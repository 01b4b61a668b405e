"""An input that `dev` can suggest for a workflow, made from the JSON Schema of its input."""

import math
from typing import Any

_PLAIN = {"string": "text", "boolean": True}
_FORMATS = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "time": "09:00:00",
    "duration": "PT1H",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "email": "ada@example.com",
    "uri": "https://example.com/",
}


def sample(schema: Any, root: dict[str, Any], inside: tuple[str, ...] = ()) -> Any:
    """The schema's own example, or else a placeholder. `inside` has the definitions that are being filled in."""
    if not isinstance(schema, dict):
        return None
    if given := schema.get("examples") or schema.get("enum") or [schema.get("const")] * ("const" in schema):
        return given[0]
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return None if name in inside else sample(root.get("$defs", {}).get(name), root, (*inside, name))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return sample(options[0], root, inside)
    kind = str(schema.get("type"))
    if kind == "object":
        return {
            name: sample(schema.get("properties", {}).get(name), root, inside) for name in schema.get("required", ())
        }
    if kind == "array":
        items = schema.get("prefixItems") or [schema.get("items")] * schema.get("minItems", 0)
        return [sample(item, root, inside) for item in items]
    if kind in ("integer", "number"):
        least = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + 1)
        return min(max(1, least), schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - 1))
    return _FORMATS.get(schema.get("format", ""), _PLAIN.get(kind))
