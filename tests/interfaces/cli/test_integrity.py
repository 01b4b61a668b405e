import codecs
import json

import pytest

from ledgerwork import InvalidValue
from ledgerwork.core.events.chain import Head
from ledgerwork.interfaces.cli import audit_heads
from support.waiting import PATIENCE

SAVED = [("run/é", Head(3, b"\xaa" * 32)), ("run/z", Head(5, b"\xbb" * 32))]


@pytest.fixture
def run(site, client, working):
    run = client.start("echo", 1, id="r")
    run.result(PATIENCE)
    site.stop(working)
    return run


@pytest.fixture
def file(tmp_path):
    with audit_heads.Writer(tmp_path / "saved.jsonl") as writer:
        for stream, head in SAVED:
            writer.add(stream, head)
        return writer.finish(replace=True)


def read(path):
    with audit_heads.reading(path) as found:
        return list(found)


def test_a_file_can_be_checked_and_renewed_at_once_and_outlives_a_failed_audit(site, client, cli, report, run):
    path, both = site.folder / "heads", ["--save", "heads", "--against", "heads"]
    cli("audit", "--save", "heads")
    client.start("echo", id="later")
    assert cli("audit", *both).stdout.startswith("The audit passed.")
    assert dict(read(path))["run/later"].hash.hex() == client.run("later").history()[-1].hash

    evidence = path.read_bytes()
    site.forge("DELETE FROM events WHERE stream = 'run/r'")
    failed = report("audit", *both, code=1)
    assert [(finding["stream"], "deleted" in finding["detail"]) for finding in failed["findings"]] == [("run/r", True)]
    assert (path.read_bytes(), failed["saved"]) == (evidence, "heads.failed")
    assert sorted(each.name for each in site.folder.iterdir()) == ["heads", "heads.failed"]


def test_a_forged_event_fails_the_audit_and_its_run_can_still_be_shown(site, cli, report, run):
    site.forge("UPDATE events SET data = '[1]' WHERE stream = 'run/r' AND seq = 2")
    assert "Event 2 of run/r does not match its hash." in cli("audit", code=1).stdout
    assert report("show", "r")["standing"] == "quarantined"
    assert "data=[1]" in cli("history", "r").stdout
    assert report("rebuild", code=1)["quarantined"] == ["r"]


def test_rebuild_repairs_what_the_audit_finds_in_the_tables(site, cli, run):
    before = site.tables()
    site.sql("UPDATE run_states SET output = '0'")
    assert "`ledgerwork rebuild` restores" in cli("audit", code=1).stdout
    assert cli("rebuild").stdout.startswith("Rebuilt 1 run from")
    assert site.tables() == before


def test_an_unusable_file_never_passes_and_quarantines_nothing(site, client, refusal, run, file):
    assert "not one of the 2 saved heads is in this log" in refusal("audit", "--against", file, code=1)
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))
    assert "is cut short" in refusal("audit", "--against", file, "--save", file)
    assert "No such file" in refusal("audit", "--save", "absent/heads")
    assert (client.inbox(), list(site.folder.iterdir())) == ([], [file])


def test_heads_read_the_same_with_a_bom_crlf_and_other_spacing(file):
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in file.read_bytes().splitlines()]
    file.write_bytes(codecs.BOM_UTF8 + "\r\n".join([*lines, "", ""]).encode())
    assert read(file) == SAVED


def test_a_file_that_is_cut_at_any_byte_is_refused(file):
    whole = file.read_bytes().rstrip()
    for length in range(len(whole)):
        file.write_bytes(whole[:length])
        with pytest.raises(InvalidValue):
            read(file)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version":1', b'"version":2', "has version 2"),
        (b"aaaa", b"aaab", "has been changed"),
        (b'"seq":3', b'"seq":"3"', "malformed or cut short at line 2"),
        (b'"ledgerwork-heads"', b'"other"', "does not begin"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(file, old, new, message):
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    with pytest.raises(InvalidValue, match=message):
        read(file)
