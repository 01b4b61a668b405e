"""A step counts as emitting unless its source shows that it does not."""

import ast
import asyncio
import functools

import pytest

from ledgerwork.api.authoring import syntax
from ledgerwork.api.authoring.context_uses import may_use


def record(ctx, what):
    return record(ctx, what[1:]) if what else ctx.idempotency_key


def announce(what, ctx):
    ctx.emit("news", what)


def announce_as(context):
    context.emit("news")


def logged(fn):
    return functools.wraps(fn)(lambda **inputs: fn(**inputs))


@logged
def decorated(ctx):
    return record(ctx=ctx, what="charge")


async def on_a_thread(ctx):
    return await asyncio.to_thread(record, ctx, "charge")


def in_a_closure(ctx):
    return [ctx.emit(topic) for topic in "ab"]


def under_another_name(ctx):
    alias = ctx
    alias.emit("news")


@pytest.mark.parametrize(
    ("fn", "emits"),
    [
        (lambda ctx: ctx.idempotency_key, False),
        (lambda ctx: record(ctx, "charge"), False),
        (decorated, False),
        (on_a_thread, False),
        (lambda ctx: ctx.emit("news"), True),
        (lambda ctx: announce("paid", ctx), True),
        (lambda ctx: announce_as(ctx), True),
        (lambda ctx: record(None, ctx), True),
        (lambda ctx, service: service.pay(ctx), True),
        (lambda ctx, record: record(ctx, "charge"), True),
        (in_a_closure, True),
        (under_another_name, True),
        (eval("lambda ctx: 1"), True),
    ],
)
def test_the_context_is_followed_as_far_as_it_can_be_seen(fn, emits):
    assert may_use(fn, "emit") == emits


def test_a_parse_that_another_thread_spoils_is_made_again(monkeypatch):
    parse, faults = ast.parse, [SystemError("AST constructor recursion depth mismatch")] * 2

    def spoilt(source):
        if faults:
            raise faults.pop()
        return parse(source)

    with monkeypatch.context() as patch:
        patch.setattr(ast, "parse", spoilt)
        tree = syntax.parse("x = 1")
    assert (ast.unparse(tree), syntax.parse("%magic")) == ("x = 1", None)
