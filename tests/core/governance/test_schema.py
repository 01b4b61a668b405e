"""The published JSON Schema and the Reader's own check give the same answers."""

import json

import pytest
from jsonschema import Draft202012Validator

from ledgerwork.core.governance import OBJECT_SCHEMA, BadJson, BadObject, Signer
from ledgerwork.core.governance.canonical import parse
from ledgerwork.core.governance.schema import check_shape
from support.governance import CASES, Log, sources_of

# Formats are not asserted, as most validators do not by default. The pattern has to do the whole job.
VALIDATOR = Draft202012Validator(OBJECT_SCHEMA)
CLAIM = {"id": "c", "predicate": "finished", "subject": "a", "evidence": ["e"]}
FULL = Log().move(
    "m",
    "start",
    "eve/executor",
    "a",
    "follows:x",
    parent_id="p",
    thread_id="t",
    claims=[CLAIM],
    risk="low",
    extensions={"x": 1},
    signer=Signer("k", bytes(32)),
)
PLAIN = Log().task("a")
VALUES = [None, True, 0, 1, -1, 1.0, 1.5, 2**53, 2**54, "", "x", "x\n", "\0", "\ud800", "TRANSITION", "high", [], {}]
VALUES += ["x" * 512, "x" * 513, "\U0001f600" * 512, ["x"], [None]]


def answers(document):
    document = parse(json.dumps(document).encode())
    try:
        check_shape(document)
    except BadObject:
        return False, VALIDATOR.is_valid(document)
    return True, VALIDATOR.is_valid(document)


def variations(value):
    """The value with any one part replaced, removed, added or repeated."""
    yield from VALUES
    if isinstance(value, dict):
        yield value | {"extra": "x"}
        for key in value:
            yield {name: item for name, item in value.items() if name != key}
            yield from (value | {key: changed} for changed in variations(value[key]))
    elif isinstance(value, list) and value:
        yield value * 2
        yield from ([changed] for changed in variations(value[0]))


def test_the_published_schema_is_a_valid_one():
    Draft202012Validator.check_schema(OBJECT_SCHEMA)


@pytest.mark.parametrize("data", [FULL, PLAIN], ids=["full", "plain"])
def test_they_agree_on_every_change_to_one_field(data):
    results = [(answers(document), document) for document in variations(parse(data))]
    assert [document for (ours, theirs), document in results if ours != theirs] == []
    assert {pair for pair, _ in results} == {(True, True), (False, False)}


def test_they_agree_on_every_object_of_the_cases():
    for data in {data for case in CASES for _, data in sources_of(case)}:
        try:
            ours, theirs = answers(parse(data))
        except BadJson:
            continue
        assert ours == theirs, data


def test_they_agree_on_every_mix_of_signature_fields():
    document, options = parse(PLAIN), lambda name: [{}, {name: None}, {name: "x"}]
    mixes = [a | b | c for a in options("signature_algorithm") for b in options("key_id") for c in options("signature")]
    results = [answers(document | {"integrity": document["integrity"] | mix}) for mix in mixes]
    assert (results.count((True, True)), results.count((False, False))) == (9, 18)


TIMES = dict.fromkeys(["2027-03-01t08:00:60.5z", "2027-12-31T23:59:59-23:59", "0000-01-01T00:00:00Z"], True)
TIMES |= dict.fromkeys(["2027-03-01T08:00:00", "2027-03-01 08:00:00Z", "2027-03-01T24:00:00Z"], False)
TIMES |= dict.fromkeys(["2027-03-01T08:00:00Z\n", "\u0662027-03-01T08:00:00Z", "2027-13-01T08:00:00Z"], False)
TIMES |= {f"2027-{day}T08:00:00Z": real for day, real in {"01-00": False, "01-32": False, "04-31": False}.items()}
TIMES |= {f"{year}-02-29T08:00:00Z": leap for year, leap in {2027: False, 2028: True, 2100: False, 2000: True}.items()}


@pytest.mark.parametrize(("time", "valid"), TIMES.items())
def test_they_agree_on_times(time, valid):
    assert answers(parse(PLAIN) | {"created_at": time}) == (valid, valid)
