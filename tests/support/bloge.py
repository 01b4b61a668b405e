"""Compiling `.bloge` text with no app and no files."""

import pytest

from ledgerwork.core.formats.bloge.compiler import compile_file
from ledgerwork.core.formats.bloge.source import InvalidFile
from ledgerwork.core.graphs.expressions import descend, evaluate
from ledgerwork.core.size_limits import Limits
from support.paths import SUPPORT

EVERYTHING = (SUPPORT / "data" / "everything.bloge").read_text(encoding="utf-8")


def compiled(text, limits=None, **others):
    """The graph of the text or bytes. `others` are the files that it may import."""

    def read(_, path):
        name = path.removesuffix(".bloge").removeprefix("./")
        if name not in others:
            raise FileNotFoundError("no such file")
        return f"{name}.bloge", others[name].encode()

    data = text.encode() if isinstance(text, str) else text
    return compile_file("main.bloge", data, read, limits or Limits()).graph


def mistakes(text, limits=None, **others):
    with pytest.raises(InvalidFile) as raised:
        compiled(text, limits, **others)
    return raised.value.mistakes


def computed(member, ctx):
    """The output of a transform or a table that reads only the run's input."""
    (node,) = compiled(f"graph g {{ {member} }}").nodes
    return evaluate(node.value, lambda ref: descend(ctx, ref))


def result(expression, ctx):
    return computed(f"transform t {{ it = {expression} }}", ctx)["it"]
