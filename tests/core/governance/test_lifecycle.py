"""Further lifecycles, and observations of a state."""

import pytest

from ledgerwork.core.governance import gate
from support.governance import BUILTIN, Log, codes, extended

FCOP = BUILTIN.document["extensions"]["lifecycles"]["fcop"]
STEPS = [("new", "create_task", "inbox"), ("inbox", "claim_task", "active"), ("active", "finish_task", "done")]


def finished(refs="", task_refs="", **changes):
    """Work that nobody has accepted yet. `refs` go on its second transition."""
    log = Log(extended(lifecycles={"fcop": FCOP | changes}))
    log.task("a", task_refs, lifecycle="fcop")
    log.add("report", "REPORT", "dev/dev", "a")
    for number, step in enumerate(STEPS):
        log.add(f"step{number}", "TRANSITION", "dev/dev", "a", refs if number == 1 else "", transition=step)
    return log


def outcome(log):
    work = log.read().works["a"]
    return work.state, work.acceptance, work.standing


def test_the_carrier_alone_picks_the_lifecycle():
    log = Log().staff()
    for work, name in (("a", "fcop"), ("b", "unheard-of")):
        log.task(work, lifecycle=name)
        log.move(f"{work}-start", "start", "eve/executor", work)
    reading = log.read()
    assert (reading.works["a"].state, reading.works["b"].state) == ("new", "active")
    assert codes(reading, "a-start") == ["LIFECYCLE_UNDETERMINED"]


def test_roles_are_taken_on_trust_only_where_the_lifecycle_says_so():
    assert outcome(finished())[0] == "done"
    log = finished(declared_roles=False)
    assert (outcome(log)[0], codes(log.read(), "step0")) == ("new", ["AUTHORITY_UNDETERMINED"])


def test_a_declared_role_reviews_nothing_outside_its_work_item():
    log = finished()
    log.task("b")
    log.add("review", "REVIEW", "qa/reviewer", "a", "reviews:b", {"decision": "reject"})
    assert codes(log.read(), "review") == ["AUTHORITY_UNDETERMINED"]


def test_work_may_be_done_before_it_is_accepted_only_where_the_lifecycle_says_so():
    assert outcome(finished()) == ("done", "undetermined", "partial")
    assert outcome(finished(enters_unaccepted=False)) == ("active", "undetermined", "partial")


@pytest.mark.parametrize(("by", "acceptance"), [("qa/qa", "accepted"), ("dev/qa", "undetermined")])
def test_a_later_review_accepts_only_anothers_result(by, acceptance):
    log = finished()
    log.add("review", "REVIEW", by, "a", "accepts:report")
    assert outcome(log)[1] == acceptance


def test_accepting_a_result_that_was_superseded_accepts_nothing():
    log = finished()
    log.add("review", "REVIEW", "qa/qa", "a", "accepts:report")
    log.add("rework", "REPORT", "dev/dev", "a", "supersedes:report")
    assert outcome(log) == ("done", "undetermined", "partial")


@pytest.mark.parametrize(
    ("missing", "stuck"), [({"refs": "cites:lost"}, "inbox"), ({"task_refs": "cites:lost"}, "new")]
)
def test_a_history_that_lacks_evidence_applies_only_where_the_lifecycle_says_so_and_opens_no_gate(missing, stuck):
    assert outcome(finished(**missing, applies_partial=False))[0] == stuck
    log = finished(**missing)
    log.add("review", "REVIEW", "qa/qa", "a", "accepts:report")
    log.task("b", "depends_on:a")
    assert outcome(log) == ("done", "accepted", "partial")
    assert not gate("b", log.index(), log.profile).open
    log.task("lost")
    assert outcome(log) == ("done", "accepted", "valid")


def observed(by="eye/observer", profile=BUILTIN, **fields):
    """Open work that was seen as active, and then as open."""
    log = Log(profile)
    log.task("a")
    log.add("old", "STATE_OBSERVATION", "eye/observer", "a", body={"state": "active"}, sequence=2)
    log.add("new", "STATE_OBSERVATION", by, "a", "supersedes:old", {"state": "open"}, **fields)
    return log


@pytest.mark.parametrize("fields", [{}, {"stream": "elsewhere"}])
def test_an_observation_that_its_creator_supersedes_stays_and_is_not_held_against_the_state(fields):
    reading = observed(**fields).read()
    assert (reading.nodes["old"].standing, reading.works["a"].standing, codes(reading)) == ("valid", "valid", [])


@pytest.mark.parametrize(
    "how",
    [{"by": "other/observer"}, {"sequence": 1}, {"profile": extended(superseded_observations=False)}],
    ids=["by another", "by an earlier one", "turned off"],
)
def test_any_other_superseding_leaves_the_dispute(how):
    reading = observed(**how).read()
    assert (codes(reading, "old"), reading.works["a"].standing) == (["STATE_EVIDENCE_CONFLICT"], "disputed")


def test_observations_that_supersede_each_other_both_count():
    log = Log()
    log.task("a")
    for id, other, state in (("x", "y", "active"), ("y", "x", "done")):
        log.add(id, "STATE_OBSERVATION", "eye/observer", "a", f"supersedes:{other}", {"state": state}, stream=id)
    assert codes(log.read()) == ["STATE_EVIDENCE_CONFLICT"] * 2
