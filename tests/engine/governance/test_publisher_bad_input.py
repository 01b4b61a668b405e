"""Whatever the bytes are, they are kept, reported by name, and never stop the rest."""

import json

import pytest

from ledgerwork import SourceTooLarge
from ledgerwork.core.governance import MAX_SOURCE_BYTES
from support.governance import Log

GOOD = Log().task("good", body={"text": "naïve \0 \ud800 %s {s}"})
BAD = {
    "empty": (b"", "SCHEMA_INVALID"),
    "truncated": (GOOD[:90], "SCHEMA_INVALID"),
    "undecodable": (b"\xff\xfe{\x00}\x00", "SCHEMA_INVALID"),
    "nul": (b'{"id": "\x00"}', "SCHEMA_INVALID"),
    "escaped nul": (b'{"id": "a\\u0000", "\\ud800": 1}', "SCHEMA_INVALID"),
    "repeated key": (b'{"id": "a", "id": "b"}', "SCHEMA_INVALID"),
    "deep": (b"[" * 200_000, "SCHEMA_INVALID"),
    "huge number": (b"1" * 10_000, "SCHEMA_INVALID"),
    "forged": (GOOD.replace(b'"pat"', b'"sam"'), "INTEGRITY_MISMATCH"),
    "unknown type": (Log().add("u", "POEM", "pat/planner", "u"), "UNKNOWN_TYPE"),
}


def test_bad_sources_are_kept_exactly_and_reported_by_name(site, client):
    sources = {name: data for name, (data, _) in BAD.items()} | {"good": GOOD}
    assert client.ingest(sources).stored == len(sources)
    assert client.ingest(sources).known == len(sources)
    assert client.sources() == list(sources.items())
    assert dict(site.sql("SELECT source_id, code FROM findings")) == {name: code for name, (_, code) in BAD.items()}
    assert site.sql("SELECT id, standing FROM work") == [("good", "valid")]


def test_a_bom_or_crlf_changes_the_bytes_and_not_the_object(site, client):
    pretty = b"\xef\xbb\xbf" + json.dumps(json.loads(GOOD), indent=2).replace("\n", "\r\n").encode()
    client.ingest({"clean": GOOD, "windows": pretty})
    assert site.sql("SELECT id, standing FROM objects") == [("good", "valid")]
    assert client.sources("win") == [("windows", pretty)]


def test_any_source_id_is_stored(client):
    ids = ["", "a\0b", "caf\udce9", "😀" * 5000, "😀" * 5001, "'; DROP TABLE sources; --%s"]
    assert client.ingest(dict.fromkeys(ids, b"x")).stored == 6
    stored = [id for id, _ in client.sources()]
    assert stored[:3] == ["", "a\\x00b", "caf\\udce9"] and len({*stored}) == 6


def test_the_longest_names_fit_every_index(site, client):
    name = "".join(chr(0x1F000 + number * 7) for number in range(512))
    assert client.work(name).create(depends_on=[name[::-1]], parent=name[1:]).standing == "partial"
    assert client.work(name).report(submit=False).valid


def test_a_source_past_the_limit_is_refused_and_the_rest_are_stored(client):
    with pytest.raises(SourceTooLarge, match="'big' has 4,194,305 bytes and the limit is 4,194,304"):
        client.ingest({"big": b" " * (MAX_SOURCE_BYTES + 1), "good": GOOD, "fits": b"\0" * MAX_SOURCE_BYTES})
    assert [id for id, _ in client.sources()] == ["good", "fits"]


def test_a_long_cycle_is_found_when_its_last_link_arrives(site, client):
    log, length = Log(), 1050
    for number in range(length):
        log.task(f"t{number}", f"depends_on:t{(number + 1) % length}")
    client.ingest(log.sources[1:])
    client.ingest(log.sources[:1])
    assert site.sql("SELECT standing, count(*) FROM work GROUP BY 1") == [("quarantined", length)]
