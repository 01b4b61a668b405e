"""Signatures, revocations and gates under the built-in profile."""

import pytest

from ledgerwork.core.governance import Signer, explain, gate
from support.governance import BUILTIN, Log, codes, extended


def test_only_the_creators_own_key_authenticates():
    signer = Signer("k", bytes(32))
    log = Log(extended(keys=[{"key_id": "k", "identity": "pat", "public_key": signer.public_key}]))
    log.task("a", signer=signer)
    log.task("b", by="eve/planner", signer=signer)
    reading = log.read()
    assert [row.authenticated for row in reading.objects] == [True, False]
    assert codes(reading) == ["SIGNATURE_UNVERIFIED"]


def test_a_revocation_does_not_reach_back_and_a_denied_attempt_shuts_no_gate():
    log = Log().staff()
    for work in "ab":
        log.task(work)
        log.move(f"{work}-start", "start", "eve/executor", work)
    log.revoke("eve/executor", {"eve": 1})
    reading = log.read()
    assert (reading.works["a"].state, reading.works["b"].state) == ("active", "open")
    assert codes(reading) == ["AUTHORITY_DENIED"]
    assert gate("b", log.index(), BUILTIN).open


def test_a_gate_opens_on_approval_and_an_accepted_prerequisite():
    log = Log().staff()
    log.task("a")
    log.submit("a")
    log.task("b", "depends_on:a", risk="high")
    assert explain("b", log.index(), BUILTIN).next_steps[0] == "admin may approve b"
    log.add("yes", "DECISION", "root/admin", "b", "human_approves:b", {"decision": "approve"})
    assert gate("b", log.index(), BUILTIN).reason == "b depends on a, which is review and not accepted"
    log.accept("a")
    assert gate("b", log.index(), BUILTIN).evidence == ("b", "yes", "a-approve")


def test_a_task_that_was_withdrawn_unapproved_opens_no_gate_and_takes_no_other_move():
    log = Log().staff()
    log.task("a", risk="high")
    log.move("go", "start", "eve/executor", "a")
    log.move("stop", "cancel", "pat/planner", "a")
    reading = log.read()
    assert (reading.works["a"].state, reading.works["a"].standing) == ("cancelled", "valid")
    assert sorted(codes(reading)) == ["HUMAN_APPROVAL_REQUIRED", "LIFECYCLE_UNDETERMINED"]
    assert gate("a", log.index(), BUILTIN).reason == "a is cancelled, and was never approved"


def declined(profile=BUILTIN):
    log = Log(profile).staff()
    log.task("a", risk="high")
    log.move("go", "start", "eve/executor", "a")
    log.move("again", "start", "eve/executor", "a", "follows:go")
    log.move("stop", "cancel", "pat/planner", "a", "follows:again")
    log.add("yes", "DECISION", "root/admin", "a", "human_approves:a", {"decision": "approve"})
    return log


def test_an_approval_revives_no_attempt_that_a_cancellation_follows():
    log = declined()
    reading = log.read()
    assert (reading.works["a"].state, reading.works["a"].standing) == ("cancelled", "valid")
    assert [reading.nodes[id].reasons for id in ("go", "again")] == [
        ["it had no effect when stop cancelled the work"]
    ] * 2
    assert gate("a", log.index(), BUILTIN).reason == "a is cancelled"
    assert declined(extended(withdrawals=False)).read().works["a"].state == "active"


@pytest.mark.parametrize(("by", "refs"), [("eve/executor", ""), ("sam/planner", ""), ("pat/planner", "depends_on:go")])
def test_a_cancellation_that_is_not_sound_overrules_nothing(by, refs):
    log = Log().staff()
    log.task("a")
    log.move("go", "start", "eve/executor", "a")
    log.move("stop", "cancel", by, "a", f"follows:go {refs}")
    assert log.read().works["a"].state == "active"


def test_a_cancellation_neither_settles_a_fork_nor_reaches_back_past_a_later_state():
    log = Log().staff()
    for work in "ab":
        log.task(work)
    log.move("go", "start", "eve/executor", "a")
    log.move("stop", "cancel", "pat/planner", "a")
    log.move("really", "cancel", "root/admin", "a", "follows:go follows:stop")
    log.submit("b")
    log.move("late", "cancel", "pat/planner", "b", "follows:b-submit")
    works = log.read().works
    assert [(works[id].state, works[id].standing) for id in "ab"] == [("open", "disputed"), ("review", "valid")]


@pytest.mark.parametrize("checked", [True, False])
def test_work_is_not_accepted_before_what_it_depends_on(checked):
    log = Log(extended(prerequisites=checked)).staff()
    log.task("epic")
    log.task("a")
    log.task("b", "depends_on:a", parent_id="epic")
    for work in ("b", "epic"):
        log.submit(work)
        log.accept(work)
    assert sorted(codes(log.read())) == ["CHILD_WORK_OPEN", "PREREQUISITE_OPEN"] * checked
    log.submit("a")
    log.accept("a")
    assert codes(log.read()) == []
