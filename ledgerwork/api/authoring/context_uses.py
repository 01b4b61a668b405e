"""Reads a step's source to find out whether it may call `ctx.emit` or `ctx.step`.

The first decides whether a success that a reconciler found shows as `messages_missing`. The second decides whether two
forks may run the step at once. So if `ctx` is passed to code that cannot be inspected, the answer is yes.
"""

import ast
import asyncio
import inspect
import linecache
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FunctionType

from ledgerwork.api.authoring import syntax
from ledgerwork.api.authoring.functions import CONTEXT

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def may_use(fn: Callable[..., object], method: str, seen: frozenset[object] = frozenset()) -> bool:
    """Follows `ctx` into functions that are called by name and whose parameter is also named `ctx`."""
    fn = inspect.unwrap(fn)
    if not isinstance(fn, FunctionType) or CONTEXT not in inspect.signature(fn).parameters:
        return True
    if fn in seen:
        return False
    uses = _uses(fn.__code__.co_filename, fn.__code__, method)
    return any(use is None or _callee_may_use(fn, use, method, seen | {fn}) for use in uses)


def _callee_may_use(fn: FunctionType, call: ast.Call, method: str, seen: frozenset[object]) -> bool:
    callee, arguments = _named(fn, call.func), call.args
    if callee is asyncio.to_thread and arguments:
        callee, arguments = _named(fn, arguments[0]), arguments[1:]
    if not isinstance(callee, FunctionType):
        return True
    names = [*inspect.signature(callee).parameters, *[None] * len(arguments)]
    given = [*zip(names, arguments, strict=False), *((keyword.arg, keyword.value) for keyword in call.keywords)]
    return any(name != CONTEXT for name, value in given if _is_context(value)) or may_use(callee, method, seen)


def _named(fn: FunctionType, expression: ast.expr) -> object:
    """The object that a global name, or an attribute of a module, refers to."""
    if isinstance(expression, ast.Attribute):
        module = _named(fn, expression.value)
        return getattr(module, expression.attr, None) if inspect.ismodule(module) else None
    name = expression.id if isinstance(expression, ast.Name) else ""
    return fn.__globals__.get(name) if name in fn.__code__.co_names else None


@cache
def _uses(file: str, code: CodeType, method: str) -> list[ast.Call | None]:
    """Each call that is passed `ctx`, and None for each use that is of `method` or cannot be followed."""
    definitions = _definitions("".join(linecache.getlines(file))).get(code.co_firstlineno)
    return [use for definition in definitions for use in _uses_in(definition, method)] if definitions else [None]


def _uses_in(definition: Definition, method: str) -> Iterator[ast.Call | None]:
    for node in ast.walk(definition):
        parts = [each.value if isinstance(each, ast.keyword) else each for each in ast.iter_child_nodes(node)]
        if isinstance(node, ast.keyword) or not any(map(_is_context, parts)):
            continue
        if isinstance(node, ast.Call):
            yield node
        elif not isinstance(node, ast.Attribute) or node.attr == method:
            yield None


@cache
def _definitions(source: str) -> dict[int, list[Definition]]:
    """The functions in the source, by their first line, counting decorators."""
    found: dict[int, list[Definition]] = {}
    for node in ast.walk(tree) if (tree := syntax.parse(source)) else ():
        if isinstance(node, Definition):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def _is_context(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == CONTEXT
