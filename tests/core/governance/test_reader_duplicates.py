"""Choosing among the versions of one id."""

import pytest

from ledgerwork.core.governance.canonical import object_digests, parse
from support.governance import Log, codes, extended


def twins(profile=None):
    log = Log(profile) if profile else Log()
    return log, [object_digests(parse(log.task("a", body=body, stream=body)))[1] for body in ("first", "second")]


def keep(log, digest, id="keep", by="root/admin", **fields):
    log.add(id, "DECISION", by, id, body={"keeps": {"id": "a", "canonical_digest": digest}}, **fields)


@pytest.mark.parametrize("kept", [0, 1])
def test_an_authority_admits_the_version_that_it_names_and_the_other_stays_stored(kept):
    log, digests = twins()
    log.add("report", "REPORT", "eve/executor", "a", "reports:a")
    assert log.read().works["a"].standing == "quarantined"
    keep(log, digests[kept])
    reading = log.read()
    assert reading.nodes["a"].node.digest == digests[kept]
    assert reading.records[digests[1 - kept]].standing == "quarantined"
    assert [(each.code, each.severity) for each in reading.findings] == [("DUPLICATE_ID_CONFLICT", "info")]
    assert (reading.works["a"].standing, reading.nodes["report"].standing, reading.standing) == ("valid",) * 3


FUTILE = {
    "no role": lambda log, digests: keep(log, digests[0], by="eve/admin"),
    "not an approving role": lambda log, digests: (log.staff(), keep(log, digests[0], by="rae/reviewer")),
    "unknown digest": lambda log, digests: keep(log, "sha256:" + "0" * 64),
    "disagreement": lambda log, digests: (keep(log, digests[0]), keep(log, digests[1], "keep-too")),
    "its own id is duplicated": lambda log, digests: (keep(log, digests[0]), keep(log, digests[0])),
    "it awaits approval": lambda log, digests: keep(log, digests[0], risk="high"),
    "it cites what is missing": lambda log, digests: keep(log, digests[0], refs="follows:nothing"),
}


@pytest.mark.parametrize("decide", FUTILE.values(), ids=FUTILE)
def test_a_choice_without_clear_authority_settles_nothing(decide):
    log, digests = twins()
    decide(log, digests)
    reading = log.read()
    assert ("a" in reading.nodes, reading.works["a"].standing) == (False, "quarantined")


def test_authorities_that_agree_settle_it_and_a_later_third_version_does_not_reopen_it():
    log, digests = twins()
    keep(log, digests[1])
    keep(log, digests[1], "keep-too")
    log.task("a", body="third", stream="third")
    assert log.read().nodes["a"].node.digest == digests[1]


def test_a_choice_counts_only_where_the_profile_turns_it_on():
    log, digests = twins(extended(choose_duplicates=False))
    keep(log, digests[0])
    assert log.read().works["a"].standing == "quarantined"


def test_a_malformed_choice_is_reported():
    log = Log()
    log.add("keep", "DECISION", "root/admin", "keep", body={"keeps": "a"})
    assert codes(log.read()) == ["SCHEMA_INVALID"]
