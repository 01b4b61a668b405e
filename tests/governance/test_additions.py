"""Signatures, revocations and gates under the built-in profile."""

from governance.helpers import BUILTIN, Log, codes, extended
from ledgerwork.core.governance import Signer, explain, gate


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
