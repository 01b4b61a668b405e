"""Pydantic validation that can skip the user's validator functions.

Pydantic cannot be told that a validator has already been applied. So these validators are built from a copy of an
annotation's core schema, in which each function and each model is wrapped.
"""

import dis
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema

from ledgerwork.core.runs.effects.idempotency import derive

Schema = dict[str, Any]

# While a value is validated: for the id of each part, the names of the validators that it has been through.
APPLIED: ContextVar[Mapping[int, list[str]]] = ContextVar("applied")
# Two extra marks in those lists: the part is an instance of its model, or it was validated as this same type.
MADE, SAME_TYPE = "(made)", "(same type)"
# Whether the function that is about to be called has been applied to its value.
_IS_APPLIED = ContextVar("is_applied", default=False)

_FUNCTIONS = ("function-before", "function-after", "function-wrap", "function-plain")
_RECORDS = ("model", "dataclass")
_REWRITING = ("custom_init", "post_init", "strip_whitespace", "to_lower", "to_upper")
_NOT_SCHEMAS = {"metadata", "serialization", "default", "config", "function", "expected", "members"}


def name_of(function: Any) -> str:
    """A digest that is the same in every process. It tells apart two lambdas, or two closures of one factory."""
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


def for_json(adapter: TypeAdapter[Any]) -> Any:
    """Pydantic's own validator, unless that would turn a list into an iterator."""
    schema = dict(adapter.core_schema)
    return SchemaValidator(_rewritten(schema, _eager)) if "'type': 'generator'" in repr(schema) else adapter


def applying_each_once(adapter: TypeAdapter[Any]) -> SchemaValidator:
    return SchemaValidator(_rewritten(dict(adapter.core_schema), lambda part: _once(_eager(part))))


def applying_none(adapter: TypeAdapter[Any]) -> SchemaValidator:
    """Runs no user function, and refuses only what full validation is certain to refuse."""
    return SchemaValidator(_rewritten(dict(adapter.core_schema), _without_user_code))


def may_change_values(adapter: TypeAdapter[Any]) -> bool:
    """Whether validation runs a function, rewrites text, or reads a field under another name than it writes."""
    found = False

    def note(schema: Schema) -> Schema:
        nonlocal found
        settings = schema | {key.removeprefix("str_"): value for key, value in schema.get("config", {}).items()}
        renames = schema.get("validation_alias") != schema.get("serialization_alias")
        found = found or renames or schema["type"] in _FUNCTIONS or any(map(settings.get, _REWRITING))
        return schema

    _rewritten(dict(adapter.core_schema), note)
    return found


def _eager(schema: Schema) -> Schema:
    """An `Iterable` gets a list. Pydantic's iterator would be empty the second time that it is read."""
    return schema | {"type": "list"} if schema["type"] == "generator" else schema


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
    if schema["type"] in _RECORDS:
        return _unless_instance(schema) | {"metadata": {"record": True}}
    if schema["type"] not in _FUNCTIONS:
        return schema
    function, inner = schema["function"], schema.get("schema", {})
    below = inner.get("metadata", {})
    is_of_record = below.get("record") or inner.get("type") in ("model-fields", "dataclass-args")
    sees_more = bool(is_of_record or _reads_context(function))
    name = name_of(function["function"])
    chain, may_skip_all = {name, *below.get("chain", ())}, not (sees_more or below.get("sees_more"))

    def once(value: Any, validate: Callable[[Any], Any]) -> Any:
        marks = APPLIED.get().get(id(value), ())
        if chain.issubset(marks) and (MADE in marks or (SAME_TYPE in marks and may_skip_all)):
            return value
        token = _IS_APPLIED.set(name in marks)
        try:
            return validate(value)
        finally:
            _IS_APPLIED.reset(token)

    guarded = partial(_guarded, function["function"], schema["type"] == "function-wrap", sees_more)
    metadata = {"chain": chain, "sees_more": not may_skip_all, "record": is_of_record}
    wrapped = schema | {"function": function | {"function": guarded}}
    return core_schema.no_info_wrap_validator_function(once, wrapped, metadata=metadata)


def _guarded(function: Callable[..., Any], wraps: bool, sees_more: bool, value: Any, *rest: Any) -> Any:
    """Skip a validator that has been applied. If it can read other fields, run it, but refuse any change."""
    if not _IS_APPLIED.get():
        return function(value, *rest)
    unchanged = rest[0](value) if wraps else value
    if sees_more and (before := repr(unchanged)) and repr(function(value, *rest)) != before:
        name = getattr(function, "__name__", "a validator")
        raise ValueError(f"{name} would change this value a second time. Pass on the model that holds it, as it is")
    return unchanged


def _reads_context(function: Mapping[str, Any]) -> bool:
    """Whether a validator reads its `cls` or its `info`."""
    called = function["function"]
    code = getattr(getattr(called, "__func__", called), "__code__", None)
    if code is None:
        return False
    parameters = code.co_varnames[: code.co_argcount]
    watched = {*parameters[: hasattr(called, "__self__")], *parameters[-1:] * (function["type"] == "with-info")}
    loads = (each.argval for each in dis.get_instructions(code) if each.opname.startswith("LOAD_"))
    names = (each if isinstance(each, tuple) else [each] for each in loads if isinstance(each, str | tuple))
    return any(map(watched.intersection, names))


def _unless_instance(schema: Schema) -> Any:
    """Wrap the schema of a model or a dataclass so that an instance passes without being validated again."""
    cls = schema["cls"]

    def once(value: Any, validate: Callable[[Any], Any]) -> Any:
        return value if isinstance(value, cls) else validate(value)

    # Given the class itself, pydantic would use the validator that it has already built, and ignore our copy.
    stand_in = type(cls.__name__, (), {"__new__": lambda _: cls.__new__(cls)})
    inner = schema if schema.get("custom_init") else schema | {"cls": stand_in}
    return core_schema.no_info_wrap_validator_function(once, inner)


def _without_user_code(schema: Schema) -> Any:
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
    return _unless_instance(schema)
