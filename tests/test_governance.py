"""`ledgerwork.governance`: profiles and sources from files, judged without a database."""

import json
import subprocess
import sys

import pytest

from ledgerwork.core.errors import InvalidValue
from ledgerwork.governance import Profile, ProfileError, load_sources, read
from support.governance import BUILTIN, DATA, PLAIN, Log

KEY = {"key_id": "k", "identity": "pat", "public_key": "A" * 43 + "="}


def test_a_profile_saved_with_a_bom_and_crlf_is_the_same_profile(tmp_path):
    path = tmp_path / "profile.json"
    path.write_bytes(b"\xef\xbb\xbf" + (DATA / "profile.json").read_bytes().replace(b"\n", b"\r\n"))
    assert (Profile.load(path).digest, Profile.load(str(path)).to_json()) == (PLAIN.digest, PLAIN.to_json())


def test_the_builtin_profile_has_one_admin_and_survives_a_round_trip():
    profile = Profile.builtin("ada")
    assert list(profile.assignments) == [("ada", "admin")]
    assert Profile.from_json(profile.to_json()).digest == profile.digest != BUILTIN.digest


MISTAKES = {
    "missing required field `initial_state`": lambda p: p.pop("initial_state"),
    "unknown field `transition`": lambda p: p.update(transition=[]),
    "`$.transitions[0].allowed_roles`": lambda p: p["transitions"][0].update(allowed_roles="planner"),
    "`$.risk_policy.human_approval_levels[0]`": lambda p: p["risk_policy"].update(human_approval_levels=["huge"]),
    "'open -start-> active' is listed twice": lambda p: p["transitions"].append(p["transitions"][0]),
    "Did you mean 'creator_roles'?": lambda p: p["extensions"].update(creator_role={}),
    "needs the type 'MEMO'": lambda p: p["extensions"].update(creator_roles={"MEMO": []}),
    "the key 'k' is listed twice": lambda p: p["extensions"].update(keys=[KEY, KEY]),
    "`$.extensions.keys[0].public_key`": lambda p: p["extensions"].update(keys=[KEY | {"public_key": "AAAA"}]),
    "unknown field `declared_role`": lambda p: p["extensions"]["lifecycles"]["fcop"].update(declared_role=True),
}


@pytest.mark.parametrize(("said", "spoil"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_in_a_profile_names_the_file_and_the_field(tmp_path, said, spoil):
    document, path = BUILTIN.document, tmp_path / "ours.json"
    spoil(document)
    path.write_text(json.dumps(document))
    with pytest.raises(ProfileError) as caught:
        Profile.load(path)
    assert str(caught.value).startswith(f"The profile {path} cannot be used: ")
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (None, "cannot be read: No such file"),
        (b"", "not JSON"),
        (b'{\n"id": 1,\n}', "line [23]"),
        (b"[]", "Expected `object`, got `array`"),
        (b'{"id": "a", "id": "b"}', "'id' appears twice"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_is_no_profile_says_why(tmp_path, data, said):
    if data is not None:
        (tmp_path / "ours.json").write_bytes(data)
    with pytest.raises(ProfileError, match=said):
        Profile.load(tmp_path / "ours.json")


def test_another_tools_extension_is_kept():
    document = BUILTIN.document
    document["extensions"]["x-dashboard"] = {"colour": "teal"}
    assert Profile(document).document == document


def test_a_folder_is_read_by_relative_path_and_gives_the_bytes_that_its_sources_do(tmp_path):
    sources = {"a.json": Log().task("a"), "deep/er/torn.bin": b"\xff"}
    (tmp_path / "deep/er").mkdir(parents=True)
    for name, data in sources.items():
        (tmp_path / name).write_bytes(data)
    reading = read(load_sources(tmp_path), BUILTIN)
    assert reading.to_json() == read(sources, BUILTIN).to_json()
    assert (list(reading.nodes), [each.source_id for each in reading.findings]) == (["a"], ["deep/er/torn.bin"])


def test_a_folder_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(InvalidValue, match="nowhere is not a folder"):
        read(load_sources(tmp_path / "nowhere"), BUILTIN)


def test_judging_loads_no_database_driver():
    code = "import ledgerwork.governance, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"psycopg", "sqlalchemy"}.isdisjoint(loaded)
