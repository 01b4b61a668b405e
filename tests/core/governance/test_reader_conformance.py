"""The conformance cases and digest vectors."""

import json
import random
from collections import Counter

import pytest

from ledgerwork.core.governance import Profile, read, seal
from ledgerwork.core.governance.canonical import canonical, digest, object_digests, parse
from support.governance import CASES, DATA, PLAIN, sources_of

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['criterion']}-{case['name']}")
RULES = PLAIN.document
ROLES = {assignment["role"] for assignment in RULES["extensions"]["assignments"]}
NEW_NAMES = {name: f"x-{name[::-1]}" for name in (*RULES["states"], *RULES["actions"], *ROLES)}


def check(result, expect):
    found = Counter(issue["code"] for issue in result["issues"])
    nodes = {node["id"]: node for node in result["nodes"]}
    summary = result["extensions"]["summary"]
    exact = {
        "judgment": result["judgment"],
        "view_state": result["view_state"],
        "issue_count": len(result["issues"]),
        "node_ids": list(nodes),
        "ordering_edge_count": sum(edge["ordering"] for edge in result["edges"]),
    }
    for name, wanted in expect.items():
        if name in exact:
            assert exact[name] == wanted, name
        elif name in summary:
            assert {work: summary[name][work] for work in wanted} == wanted, name
        elif name == "nodes":
            assert {id: {key: nodes[id][key] for key in fields} for id, fields in wanted.items()} == wanted
        elif name == "code_counts":
            assert {code: found[code] for code in wanted} == wanted
        elif name == "codes_include":
            assert set(wanted) <= set(found)
        elif name == "codes_exclude":
            assert not set(wanted) & set(found)
        else:
            assert name == "issue_source_ids_include"
            assert set(wanted) <= {issue["source_id"] for issue in result["issues"]}


def rename(value):
    if isinstance(value, dict):
        return {key: item if key == "decision" else rename(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rename(item) for item in value]
    return NEW_NAMES.get(value, value)


def renamed_source(data):
    """An intact object is sealed again under the new names; a broken one stays as broken as it was."""
    try:
        document = parse(data)
        intact = object_digests(document)[0] == document["integrity"]["digest"]
    except (ValueError, KeyError):
        return data
    if not intact:
        return data
    fields = {key: rename(document[key]) for key in ("role", "lifecycle", "content") if key in document}
    sealed = parse(seal(document | fields))
    integrity = document["integrity"] | {"digest": ""}
    sealed["integrity"] = integrity
    integrity["digest"] = object_digests(sealed)[0]
    return canonical(sealed)


@each_case
def test_case_gives_the_expected_result_and_the_same_bytes_in_any_order(case):
    sources = sources_of(case)
    first = read(sources, PLAIN).to_json()
    result = json.loads(first)
    check(result, case["expect"])
    assert result["source_set_digest"] == case["source_set_digest"]
    for seed in range(3):
        random.Random(seed).shuffle(sources)
        assert read(dict(sources), PLAIN).to_json() == first


@each_case
def test_case_holds_with_every_state_action_and_role_renamed(case):
    sources = [(source_id, renamed_source(data)) for source_id, data in sources_of(case)]
    random.Random(0).shuffle(sources)
    expect = json.loads(json.dumps(case["expect"]))
    for name in expect.keys() & {"work_state", "responsibility"}:
        expect[name] = rename(expect[name])
    for fields in expect.get("nodes", {}).values():
        fields.pop("canonical_digest", None)
    check(read(sources, Profile(rename(RULES))).to_dict(), expect)


@pytest.mark.parametrize("vector", json.loads((DATA / "digests.json").read_bytes()))
def test_digest_vector(vector):
    value = parse(vector["json"].encode())
    assert canonical(value) == vector["canonical"].encode()
    assert digest(value) == vector["digest"]


def test_edges_and_issues_are_named_by_the_digest_of_what_they_say():
    case = next(case for case in CASES if case["name"] == "absent-target-and-evidence")
    result = read(sources_of(case), PLAIN).to_dict()
    edge = {"source_id": "rep", "relation": "depends_on", "target_id": "draft"}
    assert result["edges"] == [edge | {"id": digest(edge), "source_object_id": "rep", "ordering": True}]
    issue = {"code": "MISSING_REFERENCE", "object_id": "rep", "relation": "depends_on", "target_id": "draft"}
    assert result["issues"][1]["issue_id"] == digest(issue | {"profile_digest": digest(RULES)})
    assert len(result["profile"]) == 8
