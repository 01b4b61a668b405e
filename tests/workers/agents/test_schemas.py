"""Each program gets a schema that it takes, and what comes back is judged by the original."""

import json

import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from pydantic import TypeAdapter

from ledgerwork.workers.agents.schemas import Lenient
from ledgerwork.workers.agents.strict_schemas import Strict, Unrestorable
from support.output_schemas import CASES, Survey, assert_strict, entries


def whole(translation):
    return {"anyOf": [translation.schema], "$defs": translation.definitions}


@pytest.mark.parametrize(("schema", "output", "_"), CASES.values(), ids=CASES)
def test_claudes_schema_allows_the_output_under_either_draft(schema, output, _):
    sent = whole(Lenient(schema))
    assert not any(f'"{word}":' in json.dumps(sent) for word in ("discriminator", "prefixItems", "definitions"))
    for draft in (Draft7Validator, Draft202012Validator):
        draft.check_schema(sent)
        assert draft(sent).is_valid(output) and not draft(sent).is_valid({})


@pytest.mark.parametrize(("schema", "output", "strict_output"), CASES.values(), ids=CASES)
def test_codexs_schema_is_strict_and_its_values_are_restored(schema, output, strict_output):
    assert_strict(whole(strict := Strict(schema)))
    assert strict.restore(strict_output) == output and strict.problem(output) is None


@pytest.mark.parametrize(
    ("kind", "given", "restored"),
    [
        (dict[str, int] | list[int], entries(), {}),
        (dict[str, int] | list[int], [], []),
        (tuple[int, int] | tuple[int, int, int] | None, {"item_0": 1, "item_1": 2, "item_2": 3}, [1, 2, 3]),
        (dict[str, dict[str, tuple[bool]]], entries(a=entries(b={"item_0": True})), {"a": {"b": [True]}}),
        (dict, entries(a={"json": "[1]"}), {"a": [1]}),
        (list, [{"json": "null"}], [None]),
        (tuple[int, ...], [1, 2], [1, 2]),
    ],
)
def test_containers_come_back_as_they_were_declared(kind, given, restored):
    assert_strict(whole(strict := Strict(TypeAdapter(kind).json_schema())))
    assert strict.restore(given) == restored and strict.problem(restored) is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"spot": ["a", 1]}, r"output.spot["),
        ({"price": 0.005}, "not a multiple of 0.01"),
        ({"seen": "yesterday"}, "not a date-time"),
        ({"code": "ab"}, "does not match"),
        ({"pets": [{"kind": "dog", "tricks": ["sit", "sit"]}]}, "output.pets[0]"),
    ],
)
def test_a_rule_that_the_programs_do_not_enforce_is_still_checked(change, words):
    assert words in Lenient(Survey.model_json_schema()).problem(CASES["model"][1] | change)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"counts": {"entries": entries(a=1)["entries"] * 2}}, "output.counts: the key 'a' is given twice"),
        ({"owners": {"entries": entries(b=None)["entries"] * 2}}, "output.owners: the key 'b' is given twice"),
        ({"extra": {"json": "hello"}}, "output.extra: its `json` is not JSON"),
        ({"spot": {"item_0": "a", "item_1": "a"}}, "output.spot.item_0: 'a' is not of type 'integer'"),
    ],
)
def test_a_value_that_cannot_be_restored_is_blamed_and_no_other(change, words):
    schema, _, strict_output = CASES["model"]
    with pytest.raises(Unrestorable, match=words):
        Strict(schema).restore(strict_output | change)


def test_a_wrapper_is_never_taken_for_the_value_itself():
    with pytest.raises(Unrestorable):
        Strict(TypeAdapter(dict).json_schema()).restore(entries(a=1))
