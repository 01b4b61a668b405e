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


FIRST_VERSION = f"""{{"format":"ledgerwork-heads","version":1,"saved_at":"2026-01-01T00:00:00+00:00"}}
{{"stream":"run/é","seq":3,"hash":"{"aa" * 32}"}}
{{"stream":"run/z","seq":5,"hash":"{"bb" * 32}"}}
{{"streams":2,"sha256":"6e11b068e37d3acdbff49e08629957f461794ffba56cfb912c60acd523febbdf"}}
"""


@pytest.fixture(params=[1, 2], ids="version-{}".format)
def file(request, tmp_path):
    if request.param == 1:
        (tmp_path / "saved.jsonl").write_bytes(FIRST_VERSION.encode())
        return tmp_path / "saved.jsonl"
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
        (b'heads","version":', b'heads","version":9', "has version 9"),
        (b"aaaa", b"aaab", "is damaged: the heads do not match"),
        (b'"seq":3', b'"seq":"3"', "malformed or cut short at line 2"),
        (b'"ledgerwork-heads"', b'"other"', "holds no checkpoint|does not match its signature"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(file, old, new, message):
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    with pytest.raises(InvalidValue, match=message):
        read(file)


@pytest.mark.parametrize("file", [2], indirect=True)
def test_a_damaged_time_in_saved_heads_is_refused(file):
    file.write_bytes(b"2970-".join(file.read_bytes().rsplit(b"1970-", 1)))
    with pytest.raises(InvalidValue, match="differ in `complete_until`"):
        read(file)


def test_a_printed_checkpoint_is_taken_by_audit_and_by_verify(site, cli, report, refusal, run):
    cli("keygen", "key")
    (site.folder / "mailed").write_text(cli("checkpoint", "--key", "key").stdout)
    assert "and the checkpoint in mailed" in cli("audit", "--against", "mailed").stdout
    assert "would overwrite the checkpoint" in refusal("audit", "--against", "mailed", "--save", "mailed")
    site.forge("DELETE FROM events WHERE stream = 'run/r'; DELETE FROM run_states")
    cli("bundle", "out", "--key", "key")
    for command in (["verify", "out", "--public-key", "key.pub"], ["audit"]):
        assert [each["stream"] for each in report(*command, "--against", "mailed", code=1)["findings"]] == ["run/r"]
