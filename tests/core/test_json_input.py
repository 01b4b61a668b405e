"""What is said of a JSON text does not depend on the Python. The audit compares it with what was stored."""

import json

import pytest

from ledgerwork import InvalidValue
from ledgerwork.core.formats.workgraph import documents
from ledgerwork.core.formats.workgraph.bounds import Bounds
from ledgerwork.core.governance import canonical
from ledgerwork.core.json_input import parse_json
from ledgerwork.core.size_limits import Limits

READERS = [
    canonical.parse,
    lambda data: parse_json(data, "It"),
    lambda data: documents.read(data, Bounds.of(Limits()), as_json=True),
]


@pytest.mark.parametrize("read", READERS)
def test_a_text_that_only_a_late_python_could_parse_is_too_deep(read):
    for text in (b"[" * 5000, b"[" * 5000 + b"]" * 5000, b'{"a":' * 801 + b"1" + b"}" * 801):
        with pytest.raises(InvalidValue, match="nested"):
            read(text)


@pytest.mark.parametrize("read", READERS)
def test_brackets_in_strings_or_side_by_side_are_no_depth(read):
    value = ['\\"' + "[" * 1000, "\\", "{" * 1000, *[[]] * 1000]
    assert read(json.dumps(value).encode()) == value


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        (b'{"a":1,\n }', "Expecting property name enclosed in double quotes: line 2 column 2 (char 9)"),
        (b"[1, ]", "Expecting value: line 1 column 5 (char 4)"),
        (b"[1 2]", "Expecting ',' delimiter: line 1 column 4 (char 3)"),
        (b'{"a" 1}', "Expecting ':' delimiter: line 1 column 6 (char 5)"),
        (b'"a', "Unterminated string starting at: line 1 column 1 (char 0)"),
        (b'"\\u00e9', "Unterminated string starting at: line 1 column 1 (char 0)"),
        (b'"\\x"', "Invalid \\escape: line 1 column 2 (char 1)"),
        (b'"\\u12"', "Invalid \\uXXXX escape: line 1 column 3 (char 2)"),
        (b'"\t"', "Invalid control character at: line 1 column 2 (char 1)"),
        (b"1 2", "Extra data: line 1 column 3 (char 2)"),
    ],
)
def test_a_malformed_source_has_one_finding_on_every_python(text, detail):
    with pytest.raises(canonical.BadJson) as refusal:
        canonical.parse(text)
    assert str(refusal.value) == f"not JSON: {detail}"
