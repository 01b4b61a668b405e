"""No input stops the Reader."""

import pytest

from ledgerwork.core.governance import MAX_SOURCE_BYTES, SourceTooLarge, check_size, read
from support.governance import BUILTIN, Log, codes
from support.trials import EVERYTHING

GOOD = Log().task("a", body="here")
BODIES = [b'{"k":1,"k":2}', b"[" * 200 + b"]" * 200, b"[" * 100_000, b'"\xff"', b"9" * 5000, b"1e999", b"NaN"]
BAD = [GOOD.replace(b'"here"', body) for body in BODIES]
BAD += [GOOD.replace(b'"pat"', name) for name in (rb'"\u0000"', rb'"\ud800"')]
BAD += [GOOD.replace(b'"role"', rb'"\ud800"'), b"", b"[]", GOOD + b" " * MAX_SOURCE_BYTES]


@pytest.mark.parametrize("data", BAD, ids=range(len(BAD)))
def test_a_bad_source_is_reported_by_name_and_the_rest_is_read(data):
    result = read({"bad": data, "good": GOOD}, BUILTIN).to_dict()
    assert [(issue["code"], issue["source_id"]) for issue in result["issues"]] == [("SCHEMA_INVALID", "bad")]
    assert [node["judgment"] for node in result["nodes"]] == ["valid"]


def test_an_object_with_a_bom_and_crlf_is_the_same_object():
    reading = read({"clean": GOOD, "saved": b"\xef\xbb\xbf" + GOOD.replace(b"\n", b"\r\n")}, BUILTIN)
    assert reading.nodes["a"].source_ids == ("clean", "saved")


def test_a_source_past_the_limit_is_refused_with_its_size_and_the_limit():
    with pytest.raises(SourceTooLarge, match="4,194,305 bytes and the limit is 4,194,304"):
        check_size("big", MAX_SOURCE_BYTES + 1)


def test_doubt_passes_down_a_deep_chain_beside_a_long_cycle():
    """50,000 deep and 10,000 long under `make limits`. Either way, both are past Python's limit on recursion."""
    log, (depth, length) = Log(), (50_000, 10_000) if EVERYTHING else (5000, 2000)
    for number in range(depth):
        log.task(f"t{number}", f"depends_on:t{number + 1}")
    for number in range(length):
        log.task(f"c{number}", f"depends_on:c{(number + 1) % length}")
    reading = read(log.sources, BUILTIN)
    assert reading.works["t0"].standing == "partial"
    assert codes(reading) == ["MISSING_REFERENCE"] + ["PROHIBITED_CYCLE"] * length
