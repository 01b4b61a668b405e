"""Whatever the text and whatever the data, only our own errors come out."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.formats.bloge.source import InvalidFile
from ledgerwork.core.graphs import diagrams
from ledgerwork.core.graphs.model import Graph
from support.bloge import EVERYTHING, compiled, result

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

WORDS = re.findall(r'"[^"\n]*"|\w+|\s+|[-=!<>?&|.]+|.', EVERYTHING)
PLACES = [place for place, word in enumerate(WORDS) if not word.isspace()]
# Most random edits are syntax errors. A word in place of a word gets through to the compiler.
SWAPPABLE = [place for place in PLACES if re.match(r'["\w]', WORDS[place])]
ODD = ["null", "[]", "{}", "-1", "1e999", "0s", '""', '"${ctx}"', "ctx", "(x, y)", "max()", "x -> x", "when {}"]


def compiles_or_is_refused(data):
    try:
        graph = compiled(data)
    except InvalidFile as error:
        assert all(found.line >= 1 and found.column >= 1 and found.detail for found in error.mistakes)
    else:
        assert Graph.decode(graph.encoded) == graph
        assert diagrams.mermaid(graph) and diagrams.dot(graph)


def edited(edits):
    return "".join(edits.get(place, word) for place, word in enumerate(WORDS))


@seeded
@given(st.binary(max_size=60) | st.lists(st.sampled_from(WORDS), max_size=20).map(" ".join))
def test_noise_is_refused(data):
    compiles_or_is_refused(data)


@seeded
@given(st.dictionaries(st.sampled_from(PLACES), st.sampled_from(WORDS) | st.text(max_size=3), min_size=1, max_size=3))
def test_a_damaged_file_compiles_or_is_refused(edits):
    compiles_or_is_refused(edited(edits))


@seeded
@given(st.sampled_from(SWAPPABLE), st.sampled_from(ODD) | st.sampled_from(SWAPPABLE).map(WORDS.__getitem__))
def test_a_file_with_a_wrong_word_compiles_or_is_refused(place, word):
    compiles_or_is_refused(edited({place: word}))


OPERATORS = ["+", "-", "*", "/", "%", "==", "!=", "<", ">=", "in", "&&", "||", "??"]
FORMS = [
    *(f"(@ {operator} @)" for operator in OPERATORS),
    *("(!@)", "(-@)", "(@ ? @ : @)", "(@ < @ <= @)", "[@, @]", "{a: @}", "when (@) { @ -> @ }", "(@).a", "(@)?.a"),
    *("(@)[@]", "(@)?[@]", "(@).size", "(@).split(@)", "(@).filter(x -> x == @)", "(@)?.count(x -> @)"),
    *("max(@)", "max(@, @)", "ifNull(@, @)", "duration(@)", '("${ctx.a}" + @)'),
]
LEAVES = ["ctx.a", "ctx.b", "ctx.a", "ctx.b", "0", "2", "0.5", "1e308", "9" * 90, '"a"', '""', "true", "null", "5s"]


def fill(form, parts):
    return form.replace("@", "%s").replace(" % ", " %% ") % parts[: form.count("@")]


expressions = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(fill, st.sampled_from(FORMS), st.tuples(*[inner] * 3)),
    max_leaves=9,
)
numbers = (
    st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.integers(0, 9).map(lambda n: 9 ** (n * 600))
)
data = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "size"]), inner),
    max_leaves=4,
)


@settings(seeded, max_examples=500)
@given(expressions, data, data)
def test_an_expression_gives_json_or_our_own_error(expression, a, b):
    try:
        value = result(expression, {"a": a, "b": b})
    except (InvalidFile, PayloadError):
        return
    assert payloads.decode(payloads.dump(value)) == value
