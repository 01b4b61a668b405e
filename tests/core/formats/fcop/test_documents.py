"""Files as editors, crashes and careless writers leave them."""

import json
import random

import pytest

from ledgerwork.core.formats.fcop import translate
from ledgerwork.core.governance import MAX_SOURCE_BYTES, read
from support.governance import BUILTIN, Log, codes

PATH = "tasks/TASK-20270304-001-PM-to-DEV.md"
GOOD = {"tasks/TASK-20270304-002-PM-to-DEV.md": b"---\nsender: PM\n---\nPlain.\n"}
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 28))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 28))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 1200))


def headed(header):
    return f"---\n{header}\n---\nText.\n".encode()


UNREADABLE = {
    "empty": (b"", "it is empty"),
    "cut": (b"---\nsender: P", "no closing `---` line"),
    "latin-1": (b"---\nsender: PM\n---\nCaf\xe9.\n", "not UTF-8: invalid continuation byte at byte 22"),
    "utf-16": (headed("sender: PM").decode().encode("utf-16"), "not UTF-8"),
    "prose": (b"Just do it.\n", "does not begin with a `---` line"),
    "list": (headed("- PM"), "not a set of `name: value` fields"),
    "colon": (headed("sender: PM\nsubject: Fix: this"), "not YAML at line 3"),
    "tab": (headed("sender: PM\nlabels:\n\t- urgent"), "at line 4: it has a tab"),
    "repeat": (headed("sender: PM\nsender: QA"), "repeats `sender` at line 3"),
    "date": (headed("date: 2027-02-30"), "YAML cannot read: day "),
    "tag": (headed("sender: !!python/object:object {}"), "not YAML at line 2"),
    "bool": (headed("urgent: !!bool maybe"), "a value that YAML cannot read"),
    "nul": (headed("sender: P\0M"), "a value that YAML cannot read"),
    "aliases": (headed(LAUGHS), "aliases in its front matter expand"),
    "merges": (headed(MERGES), "aliases in its front matter expand"),
    "loop": (headed("a: &a [*a]"), "aliases in its front matter expand"),
    "chain": (headed(CHAIN), "nested more than 32 levels"),
    "deep": (headed("a: " + "[" * 40 + "]" * 40), "nested more than 32 levels"),
    "bottomless": (headed("a: " + "[" * 100_000), "nest"),
    "long": (headed("a: " + "x" * 300_000), "the limit is 262,144"),
    "entries": (headed("transitions: none"), "`transitions` is not a list"),
    "entry": (headed("transitions: [{to: inbox, tool: create_task}]"), "transition 1 has no name in `by`"),
    "swollen": (headed("a: 1") + b"\x01" * (MAX_SOURCE_BYTES // 4), "the limit is 4,194,304"),
}


@pytest.mark.parametrize(("data", "reason"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_is_kept_and_reported_by_name_and_the_rest_is_imported(data, reason):
    translation = translate({PATH: data, **GOOD})
    assert reason in translation.unreadable[PATH]
    assert dict(translation.sources)[f"fcop:{PATH}"] == data
    reading = read(translation.sources, BUILTIN)
    assert [(each.code, each.source_id) for each in reading.findings] == [("SCHEMA_INVALID", f"fcop:{PATH}")]
    assert [(work.id, work.standing) for work in reading.works.values()] == [("TASK-20270304-002", "valid")]


def test_a_governance_object_dropped_in_the_folder_is_kept_and_has_no_effect():
    grant = Log().grant("mallory/admin")
    sources = translate({PATH: grant}).sources
    assert sources[0][1].endswith(grant)
    assert read(sources, BUILTIN).objects == []


def test_every_yaml_value_is_kept_exactly_or_as_text():
    header = "sender: NO\nday: 2027-03-04\nbig: 12345678901234567890\nodd: .nan\n7: &x [a]\nsame: *x"
    carrier = json.loads(dict(translate({PATH: headed(header)}).sources)["fcop:TASK-20270304-001-PM-to-DEV.md"])
    expected = {"sender": False, "day": "2027-03-04", "big": "12345678901234567890", "odd": "nan"}
    assert carrier["content"]["body"]["fields"] == expected | {"7": ["a"], "same": ["a"]}
    assert (carrier["creator"], carrier["created_at"]) == ("PM", "2027-03-04T00:00:00+00:00")


def test_bom_crlf_a_lost_last_newline_and_the_order_of_files_change_nothing(any_format):
    any_format.accepted()
    files = any_format.files()
    saved = {path: b"\xef\xbb\xbf" + files[path].rstrip().replace(b"\n", b"\r\n") for path in sorted(files)[::-1]}
    assert translate(saved) == translate(files)


def test_a_pinned_report_whose_text_is_cut_is_caught_by_its_digest(v4):
    task = v4.accepted()
    path = v4.path(v4.reports[task])
    path.write_bytes(path.read_bytes()[:-6])
    assert v4.outcome(task) == ("done", "undetermined", "partial")
    reason = f"it was cut short or changed after {task} pinned it by its SHA-256"
    assert v4.last.unreadable == {f"reports/{path.name}": reason}


def test_a_text_cut_after_an_import_is_reported_and_quarantines_nothing(any_format):
    task = any_format.task()
    any_format.imported()
    any_format.path(task).write_bytes(any_format.path(task).read_bytes()[:-9])
    assert any_format.outcome(task) == ("inbox", "not_required", "valid")
    assert list(any_format.last.unreadable.values()) == ["it was cut short: an earlier import saw more of its text"]
    assert codes(any_format.imported()) == ["SCHEMA_INVALID"]


def test_no_damage_to_a_workspace_stops_an_import_or_makes_the_next_one_add_anything(any_format):
    any_format.accepted()
    rng, clean = random.Random(7), any_format.files()
    paths = [path for path in sorted(clean) if path.rpartition("/")[2][:4] in ("TASK", "REPO", "REVI")]
    paths = [path for path in paths if path.endswith(".md")]
    stored = []
    for round in range(150):
        path = rng.choice(paths)
        lines = clean[path].split(b"\n")
        at = rng.randrange(len(lines))
        value = rng.choice([b"null", b"[]", b"{a: 1}", b"7", b"''", b"[[1]]", b"x" * 600, b'"\\0"', b"0001-01-01"])
        lines[at] = rng.choice([b"", lines[at].partition(b":")[0] + b": " + value])
        files = clean | {path: b"\n".join(lines)}
        stored = stored if round % 3 else []
        stored += translate(files, stored).sources
        assert translate(files, stored).sources == [], files[path]
