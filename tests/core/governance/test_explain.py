"""What a person is told about a work item."""

import pytest

from ledgerwork.core.errors import NotFound
from ledgerwork.core.governance import explain
from support.governance import BUILTIN, Log


def told(log, work="a"):
    return str(explain(work, log.index(), BUILTIN)).splitlines()


@pytest.fixture
def log():
    log = Log().staff()
    log.task("a")
    return log


def test_work_in_review_says_who_may_move_it_and_what_they_must_cite(log):
    log.submit("a")
    assert told(log) == [
        "a is review. Its standing is valid.",
        "Next:",
        "  - reviewer may approve it (to done), with references for `accepts`, `reviews`",
        "  - reviewer may reject it (to active), with references for `reviews`",
    ]


def test_a_failed_attempt_is_listed_as_having_no_effect(log):
    log.move("try", "start", "sam/executor", "a")
    assert told(log)[-2:] == ["No effect:", "  - TRANSITION try: sam has not been given the role executor"]


def test_opposed_reviews_name_both_sides_and_who_settles_them(log):
    log.add("yes", "REVIEW", "rae/reviewer", "a", "reviews:a", {"decision": "approve"})
    log.add("no", "REVIEW", "rob/reviewer", "a", "reviews:a", {"decision": "reject"})
    assert told(log)[:6] == [
        "a is open. Its standing is disputed.",
        "Why:",
        "  - REVIEW no: the reviews no, yes disagree about a",
        "  - REVIEW yes: the reviews no, yes disagree about a",
        "Next:",
        "  - admin may settle the conflict with a decision that resolves all sides and selects one",
    ]


def test_a_fork_offers_no_move_but_its_settlement(log):
    log.move("go", "start", "eve/executor", "a")
    log.move("stop", "cancel", "pat/planner", "a")
    assert told(log)[3:] == [
        "  - TRANSITION stop: go, stop leave open for different states, unordered",
        "Next:",
        "  - admin may settle the conflict with a decision that resolves all sides and selects one",
    ]


def test_a_duplicate_id_lists_the_digests_to_choose_from(log):
    log.task("a", body="other")
    first, second = sorted(row.digest for row in log.read().objects if row.id == "a")
    assert told(log) == [
        "a is open. Its standing is quarantined.",
        "Why:",
        f"  - TASK a: 2 different objects use the id a: {first}, {second}",
        "Next:",
        "  - admin may name the version of a to keep",
    ]


def test_inherited_doubt_and_a_missing_carrier_are_named(log):
    log.task("b", "depends_on:c")
    log.task("c", risk="high")
    log.add("stray", "REPORT", "eve/executor", "d")
    assert told(log, "b")[1:] == ["Why:", "  - TASK b: it rests on c, which is not valid"]
    assert told(log, "d")[:3] == ["d is open. Its standing is partial.", "Why:", "  - its carrier d is missing"]


def test_a_parent_names_the_child_that_holds_it(log):
    log.submit("a")
    log.accept("a")
    log.task("b", parent_id="a")
    assert told(log)[:5] == [
        "a is done and not accepted. Its standing is partial.",
        "Why:",
        "  - TASK a: its child b is still open",
        "Next:",
        "  - anyone may see that b is finished",
    ]


def test_work_that_is_done_and_unaccepted_says_how_to_accept_it(log):
    log.task("b", lifecycle="fcop")
    log.add("report", "REPORT", "dev/dev", "b")
    log.add("found", "TRANSITION", "importer/importer", "b", transition=("new", "relocate", "done"))
    assert told(log, "b") == [
        "b is done and not accepted. Its standing is partial.",
        "Why:",
        "  - TASK b: it is done, but nobody else has accepted it",
        "Next:",
        "  - anyone may accept someone else's result with a review",
        "  - anyone may reopen_task it (to active)",
        "  - anyone may archive_task it (to archive)",
        "  - importer may relocate it (to inbox or active or review or archive)",
    ]


def test_unknown_work_is_not_found(log):
    with pytest.raises(NotFound, match="There is no work item 'z'"):
        told(log, "z")
