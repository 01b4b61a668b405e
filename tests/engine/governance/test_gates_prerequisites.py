"""Work is neither started nor accepted until what it depends on is accepted."""

from copy import deepcopy

import pytest

from ledgerwork.governance import Profile
from support.governance import Log


@pytest.fixture
def rae(person):
    return person("rae", "reviewer")


@pytest.fixture
def finish(eve, rae):
    def finish(id):
        assert eve.work(id).start().valid and eve.work(id).report().valid and rae.work(id).accept().valid

    return finish


def where(client, id):
    story = client.work(id).show()
    return story.state, story.acceptance, story.standing


@pytest.mark.parametrize(
    "start",
    [
        lambda eve: eve.work("b").start(),
        lambda eve: eve.publish("TRANSITION", work="b", action="start"),
        lambda eve: eve.publish("ISSUE", work="b", action="start"),
    ],
    ids=["verb", "publish", "publish with a cause"],
)
def test_a_start_is_refused_on_record_and_does_not_come_alive_later(site, client, eve, finish, start):
    client.work("a").create()
    client.work("b").create(depends_on=["a"])
    refused = start(eve)
    assert refused[1:] == ("rejected", ["b depends on a, which is open and not accepted"])
    assert site.sql("SELECT actor FROM events WHERE stream = %s", f"refusal/object/{refused.id}") == [("eve",)]
    assert client.work("b").show().next_steps == ["admin or planner may cancel it (to cancelled)"]
    finish("a")
    assert where(client, "b") == ("open", "not_required", "valid")
    finish("b")
    assert where(client, "b") == ("done", "accepted", "valid")


def test_neither_the_arrival_of_a_prerequisite_nor_an_approval_revives_a_start(client, eve, person):
    person("pat").work("b").create(depends_on=["a"], risk="high")
    assert eve.work("b").start().reasons == ["b depends on a, which is missing"]
    client.work("a").create()
    client.work("b").approve()
    assert where(client, "b") == ("open", "not_required", "valid")


def test_work_is_not_accepted_while_a_prerequisite_has_opened_again(site, client, eve, rae, finish):
    client.work("a").create()
    client.work("b").create(depends_on=["a"])
    finish("a")
    assert eve.work("b").start().valid
    client.work("part").create(parent="a")
    assert eve.work("b").report().valid
    for refused in (rae.work("b").accept(), rae.publish("TRANSITION", work="b", action="approve")):
        assert refused[1:] == ("rejected", ["b depends on a, which is done and not accepted"])
    assert site.sql("SELECT count(*) FROM objects WHERE work_id = 'b' AND creator = 'rae'") == [(0,)]
    assert rae.work("b").reject().valid and eve.work("b").report().valid
    client.work("part").move("cancel")
    assert where(client, "b") == ("review", "not_required", "valid")
    assert rae.work("b").accept().valid


def test_work_whose_prerequisite_was_cancelled_can_only_be_cancelled(client, eve):
    client.work("a").create()
    client.work("b").create(depends_on=["a"])
    client.work("a").move("cancel")
    assert eve.work("b").start().reasons == ["b depends on a, which is cancelled and not accepted"]
    assert client.work("b").move("cancel").valid


def test_a_history_from_elsewhere_is_kept_and_is_not_accepted_before_its_prerequisite(client, finish):
    client.work("a").create()
    log = Log()
    log.task("b", "depends_on:a")
    log.submit("b")
    log.accept("b")
    client.ingest(log.sources)
    assert where(client, "b") == ("done", "undetermined", "partial")
    assert client.work("b").show().problems == ["TASK b: it depends on a, which is not accepted"]
    finish("a")
    assert where(client, "b") == ("done", "accepted", "valid")


def test_a_review_does_not_accept_finished_work_before_its_prerequisite(client, eve, rae, finish):
    client.work("a").create()
    log, fcop = Log(), {"lifecycle": "fcop"}
    log.task("b", "depends_on:a", **fcop)
    log.add("found", "TRANSITION", "sam/importer", "b", transition=("new", "relocate", "done"), **fcop)
    log.add("result", "REPORT", "sam/executor", "b", **fcop)
    client.ingest(log.sources)
    assert rae.work("b").accept().standing == "rejected"
    finish("a")
    assert where(client, "b")[1] == "undetermined"
    assert rae.work("b").accept().valid
    assert where(client, "b") == ("done", "accepted", "valid")


def test_an_older_profile_keeps_its_judgments_and_lets_nothing_more_through(client, eve, rae):
    current, older = client.profile(), deepcopy(client.profile().document)
    del older["extensions"]["prerequisites"]
    client.set_profile(Profile(older))
    client.work("a").create()
    log = Log()
    log.task("early", "depends_on:a")
    log.submit("early")
    log.accept("early")
    client.ingest(log.sources)
    client.work("next").create(depends_on=["a"])
    assert (where(client, "early"), eve.work("next").start().standing) == (("done", "accepted", "valid"), "rejected")
    assert client.set_profile(current) == ["early"]
