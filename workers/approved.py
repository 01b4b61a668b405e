"""A step acts on what was approved, so a model may not change that afterwards.

It could where a person or a remote worker gave JSON for the model, since an approval shows that as it was given.
"""

from collections.abc import Callable
from typing import Any

from ledgerwork.api.codecs import codec_of
from ledgerwork.api.codecs.shapes import Shape
from ledgerwork.api.inference import Inference
from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.graphs import comparisons
from ledgerwork.core.graphs.expressions import Expression, Lookup, references, spell
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Approval, Node


def check(graph: Graph, expression: Expression, lookup: Lookup, returns: Callable[[Node], Shape]) -> None:
    """For an input that goes into a model. Raises `PayloadError`."""
    inference = Inference(graph, lambda node: None if isinstance(node, Approval) else returns(node), combines=True)
    for ref in references(expression):
        if ref.node and isinstance(graph.by_name[ref.node], Approval):
            given, place = lookup(ref), spell(ref)
            try:
                made = codec_of(inference.of(ref)).adopt(payloads.dump(given), place)
            except PayloadError:  # it may be a fallback, of another type, which its parameter is to judge
                continue
            if changed := _first_change(given, payloads.load(made), place):
                raise PayloadError(
                    f"{changed} was approved as it was given, and its model would now change it. "
                    "Pass the value through a step before the approval."
                )


def _first_change(given: Any, made: Any, place: str) -> str | None:
    """What the model adds, such as a default, or has under another name, is no change."""
    ours, theirs = typed.fields(given), typed.fields(made)
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return None if comparisons.equal(given, made) else place
    changes = (_first_change(ours[key], theirs[key], place + payloads.spell_key(key)) for key in ours if key in theirs)
    return next(filter(None, changes), None)
