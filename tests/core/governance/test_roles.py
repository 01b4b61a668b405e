"""Who may create what, and how roles are given, taken and given back."""

import pytest

from support.governance import Log, codes, extended

REVOKED = "revoke-eve-executor"


def starts(log, works, **fields):
    for work in works:
        log.task(work)
        log.move(f"{work}-start", "start", "eve/executor", work, **fields)


def started(log):
    return "".join(id for id, work in sorted(log.read().works.items()) if work.state == "active")


@pytest.mark.parametrize(
    ("by", "found", "standing"),
    [
        ("rae/reviewer", [], "valid"),
        ("eve/executor", ["AUTHORITY_DENIED"], "rejected"),
        ("eve/reviewer", ["AUTHORITY_UNDETERMINED"], "partial"),
    ],
)
def test_a_listed_type_needs_a_listed_role_that_its_creator_holds(by, found, standing):
    log = Log().staff()
    log.task("a")
    log.add("review", "REVIEW", by, "a", "reviews:a")
    reading = log.read()
    assert (codes(reading), reading.nodes["review"].standing, reading.works["a"].standing) == (found, standing, "valid")


def test_a_type_that_is_not_listed_is_open_to_all():
    log = Log(extended(creator_roles={}))
    log.task("a")
    log.add("review", "REVIEW", "stranger/reviewer", "a", "reviews:a")
    assert codes(log.read()) == []


def test_a_review_without_the_role_starts_no_dispute_until_the_role_is_granted():
    log = Log().staff()
    log.task("a")
    log.add("yes", "REVIEW", "rae/reviewer", "a", "reviews:a", {"decision": "approve"})
    log.add("no", "REVIEW", "sam/reviewer", "a", "reviews:a", {"decision": "reject"})
    assert log.read().works["a"].standing == "valid"
    log.grant("sam/reviewer")
    assert log.read().works["a"].standing == "disputed"


def test_a_grant_covers_earlier_attempts_unless_after_leaves_them_out():
    for terms, expected in (({}, "abc"), ({"after": {"eve": 2}}, "c"), ({"after": {"another": 9}}, "abc")):
        log = Log()
        starts(log, "abc")
        log.grant("eve/executor", **terms)
        assert started(log) == expected


def test_a_grant_of_some_actions_denies_the_others():
    log = Log()
    log.grant("eve/executor", actions=["submit"])
    starts(log, "a")
    assert codes(log.read()) == ["AUTHORITY_DENIED"]


@pytest.mark.parametrize(
    ("regrant", "expected"),
    [
        ({}, "a"),
        ({"refs": f"supersedes:{REVOKED}"}, "abc"),
        ({"refs": f"supersedes:{REVOKED}", "after": {"eve": 2}}, "ac"),
        ({"refs": f"supersedes:{REVOKED}", "by": "eve/admin"}, "a"),
    ],
    ids=["not superseding", "superseding", "from here on", "by the holder"],
)
def test_a_role_comes_back_only_by_an_admins_grant_that_supersedes_the_revocation(regrant, expected):
    log = Log().staff()
    starts(log, "abc")
    log.revoke("eve/executor", {"eve": 1})
    log.grant("eve/executor", id="again", **regrant)
    assert started(log) == expected


def test_a_role_that_came_back_can_be_revoked_again_and_a_new_stream_does_not_escape():
    log = Log().staff()
    starts(log, "abc")
    starts(log, "d", stream="fresh")
    log.revoke("eve/executor", {"eve": 1})
    log.grant("eve/executor", id="again", refs=f"supersedes:{REVOKED}")
    terms = {"identity": "eve", "role": "executor", "streams": {"eve": 2}}
    log.add("once-more", "REVOCATION", "root/admin", "once-more", body=terms)
    assert started(log) == "ab"


@pytest.mark.parametrize(("last", "expected"), [(1, "a"), (0, "")])
def test_revoking_an_admin_voids_only_the_grants_past_the_cut(last, expected):
    log = Log()
    log.grant("ada/admin")
    log.grant("eve/executor", by="ada/admin")
    starts(log, "a")
    log.revoke("ada/admin", {"ada": last})
    assert started(log) == expected


def test_reusing_an_id_voids_a_grant_and_does_not_lift_a_revocation():
    for reused in ("grant-eve-executor", REVOKED):
        log = Log().staff()
        starts(log, "a")
        if reused == REVOKED:
            log.revoke("eve/executor", {})
        log.task(reused, by="eve/executor", stream="aside")
        assert started(log) == ""
