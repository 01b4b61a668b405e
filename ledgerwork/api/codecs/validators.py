"""Pydantic's validation, with a say over which of the user's functions run.

Pydantic has no way to tell it that a validator has been applied already. So these are built from a copy of an
annotation's core schema, in which each function and each model is wrapped.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from ledgerwork.core.runs.sharing import derive

Schema = dict[str, Any]

# While a value is validated: for the id of each part, the names of the validators that it has been through.
APPLIED: ContextVar[Mapping[int, list[str]]] = ContextVar("applied")

_FUNCTIONS = ("function-before", "function-after", "function-wrap", "function-plain")
_RECORDS = ("model", "dataclass")
_NOT_SCHEMAS = {"metadata", "serialization", "default", "config", "function", "expected", "members"}


def name_of(function: Any) -> str:
    """The same in every process. Two lambdas differ in it, and so do two functions that one factory has made."""
    bound = (*function.args, *function.keywords.values()) if isinstance(function, partial) else ()
    function = function.func if isinstance(function, partial) else function
    function = getattr(function, "__func__", function)
    name, code = getattr(function, "__qualname__", type(function).__qualname__), getattr(function, "__code__", None)
    held = [cell.cell_contents for cell in getattr(function, "__closure__", None) or () if repr(cell)[-6:] != "empty>"]
    if code and name.endswith("<lambda>"):
        held += [*code.co_names, *code.co_consts]
    if code and "." not in name:
        held.append(code.co_filename.rpartition("/")[2])
    held += vars(function).values() if not code and hasattr(function, "__dict__") else ()
    return derive(name, *(each for each in (*bound, *held) if isinstance(each, str | int | float)))[:8]


def applying_each_once(schema: Mapping[str, Any]) -> SchemaValidator:
    return SchemaValidator(_rewritten(schema, _once))


def applying_none(schema: Mapping[str, Any]) -> SchemaValidator:
    """It refuses only what the whole validation would, whatever the user's functions do."""
    return SchemaValidator(_rewritten(schema, _never))


def _rewritten(part: Any, change: Callable[[Schema], Any]) -> Any:
    if isinstance(part, list | tuple):
        return type(part)(_rewritten(each, change) for each in part)
    if not isinstance(part, dict):
        return part
    if not isinstance(part.get("type"), str):
        return {key: _rewritten(each, change) for key, each in part.items()}
    schema = {key: each if key in _NOT_SCHEMAS else _rewritten(each, change) for key, each in part.items()}
    ref = schema.pop("ref", None)
    return {**change(schema), **({"ref": ref} if ref else {})}


def _once(schema: Schema) -> Any:
    if schema["type"] in _FUNCTIONS:
        name = name_of(schema["function"]["function"])
        return _unless(lambda value: name in APPLIED.get().get(id(value), ()), schema)
    if schema["type"] in _RECORDS:
        return _unless(lambda value: isinstance(value, schema["cls"]), _afresh(schema))
    return schema


def _unless(is_done: Callable[[Any], bool], schema: Schema) -> Any:
    def once(value: Any, validate: Callable[[Any], Any]) -> Any:
        return value if is_done(value) else validate(value)

    return core_schema.no_info_wrap_validator_function(once, schema)


def _never(schema: Schema) -> Any:
    kind = schema["type"]
    if kind == "function-after":
        return {key: part for key, part in schema["schema"].items() if key != "ref"}
    if kind == "chain":
        return schema["steps"][0]
    if kind in _FUNCTIONS or kind == "call":
        return core_schema.any_schema()
    if kind not in _RECORDS:
        return schema
    if schema["schema"]["type"] == "any" or schema.get("custom_init") or schema.get("post_init"):
        return core_schema.any_schema()
    return _unless(lambda value: isinstance(value, schema["cls"]), _afresh(schema))


def _afresh(schema: Schema) -> Schema:
    """Given the class itself, pydantic would use the validator that it has built for that, and ignore our copy."""
    cls = schema["cls"]
    stand_in = type(cls.__name__, (), {"__new__": lambda _: cls.__new__(cls)})
    return schema if schema.get("custom_init") else schema | {"cls": stand_in}
