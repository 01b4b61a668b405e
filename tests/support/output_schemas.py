"""Schemas that use what neither preset's program takes, each with an output in its own form and in the strict form."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: set[str]


class Survey(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    spot: tuple[int, str]
    counts: dict[str, int]
    owners: dict[str, Cat | None] = {}
    code: str = Field(pattern=r"^\p{Lu}+$", max_length=5, description="In capitals.")
    price: float = Field(multiple_of=0.01, gt=0)
    seen: datetime
    remark: str | None = "none"
    retries: int = 3
    extra: Any = None


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


def entries(**values):
    return {"entries": [{"key": key, "value": value} for key, value in values.items()]}


_SAME = {"code": "ÄB", "price": 19.99, "seen": "2027-01-02T03:04:05Z", "remark": None}
_DOG = {"kind": "dog", "tricks": ["sit"]}
_POINT = {"type": "array", "items": [{"type": "number"}, {"type": "number"}], "additionalItems": False}
_DRAFT_7 = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "definitions": {"Point": _POINT},
    "type": "object",
    "properties": {
        "at": {"allOf": [{"$ref": "#/definitions/Point"}], "description": "Where."},
        "next": {"$ref": "#"},
        "size": {"enum": ["small", 2, None]},
        "id": {"type": ["integer", "string"]},
    },
    "required": ["at"],
    "additionalProperties": {"type": "boolean"},
}

CASES = {
    "model": (
        Survey.model_json_schema(),
        _SAME
        | {"pets": [{"kind": "cat"}, _DOG], "spot": [1, "a"], "counts": {"a": 1}, "extra": {"b": [1, None]}}
        | {"owners": {"ada": {"kind": "cat", "lives": 2}, "bob": None}},
        _SAME
        | {"pets": [{"kind": "cat", "lives": None}, _DOG], "spot": {"item_0": 1, "item_1": "a"}}
        | {"counts": entries(a=1), "extra": {"json": '{"b": [1, null]}'}, "retries": None}
        | {"owners": entries(ada={"kind": "cat", "lives": 2}, bob=None)},
    ),
    "recursive": (
        Tree.model_json_schema(),
        {"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]},
        {"name": "a", "children": [{"name": "b", "children": [{"name": "c", "children": None}]}]},
    ),
    "draft 7": (
        _DRAFT_7,
        {"at": [1, 2], "size": 2, "id": "x", "next": {"at": [3, 4], "size": None}, "open": True},
        {"at": {"item_0": 1, "item_1": 2}, "size": 2, "id": "x", **entries(open=True)}
        | {"next": {"at": {"item_0": 3, "item_1": 4}, "size": None, "id": None, "next": None, **entries()}},
    ),
}

_STRICT_KEYWORDS = {
    *("type", "description", "enum", "anyOf", "$ref", "$defs", "properties", "required", "additionalProperties"),
    *("items", "minItems", "maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}


def assert_strict(node):
    """The rules that OpenAI documents for a schema that is sent with `strict: true`."""
    assert node.keys() <= _STRICT_KEYWORDS and node.keys() & {"type", "anyOf", "$ref"}, node
    assert "$ref" not in node or (len(node) == 1 and node["$ref"].startswith("#/$defs/")), node
    if node.get("type") == "object":
        assert node["additionalProperties"] is False and node["required"] == [*node["properties"]], node
    named = (*node.get("properties", {}).values(), *node.get("$defs", {}).values())
    for each in (*named, *node.get("anyOf", ()), *([node["items"]] if node.get("type") == "array" else ())):
        assert_strict(each)
