"""A decision on a run's approval is a governance object, and counts only if the Reader says so."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledgerwork import Refused, RunFailed
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.governance import Profile
from support.waiting import PATIENCE, reaches


@pytest.fixture
def run(site, client, app):
    """A payment that the tester has asked for, and that waits for someone in finance."""

    @app.step
    def pay(order):
        return order

    @app.workflow
    def payout(flow):
        return flow.step(pay, order=flow.approval("Pay?", params=flow.input, role="finance"))

    site.worker(app)
    run = client.start("payout", {"to": "secret account", "cents": 5}, "r")
    reaches(run, "waiting")
    return run


def decisions(site):
    return site.sql("SELECT creator, role, standing FROM objects WHERE type = 'DECISION' ORDER BY 1, 3")


def test_what_was_approved_by_digest_is_what_is_written(site, client, person, run):
    (digest,) = (event.data["digest"] for event in run.history() if event.type == "approval.requested")
    assert [(item.kind, item.who) for item in client.inbox()] == [("approval", "finance")]
    fay = person("fay", "finance").run("r")
    with pytest.raises(Refused, match="names other parameters"):
        fay.approve("approval", "sha256:0")
    fay.approve("approval", digest, note="secret note")
    fay.approve("approval", digest)
    assert run.result(PATIENCE) == {"to": "secret account", "cents": 5}
    assert decisions(site) == [("fay", "finance", "valid")]
    decision = json.loads(client.sources("published/decision-")[0].data)
    assert decision["content"]["body"]["params_digest"] == digest and "secret" not in str(decision)
    (decided,) = (event for event in run.history() if event.type == "approval.decided")
    assert decided.refs[0] == {"relation": "decision", "target": decision["id"]}
    assert (client.inbox(), client.works()) == ([], [])


def test_a_decision_without_the_role_stays_on_record_and_leaves_the_request_open(site, client, person, run):
    sam = person("sam").run("r")
    with pytest.raises(Refused, match="sam has not been given the role finance"):
        sam.approve("approval")
    client.grant("sam", "finance")
    assert (run.status(), decisions(site)) == ("waiting", [("sam", "finance", "partial")])
    assert [event.actor for event in run.history() if event.type == "approval.refused"] == ["sam"]
    sam.reject("approval", "Too much")
    with pytest.raises(RunFailed, match="rejected by sam: Too much"):
        run.result(PATIENCE)


def test_the_role_is_needed_under_a_profile_that_does_not_check_decisions(client, person, run):
    document = client.profile().document
    del document["extensions"]["creator_roles"]["DECISION"]
    client.set_profile(Profile(document))
    with pytest.raises(Refused, match="sam has not been given the role finance"):
        person("sam").run("r").approve("approval")


def test_whoever_asks_cannot_decide(site, client, run):
    client.grant("tester", "finance")
    with pytest.raises(Refused, match="whoever asks cannot also decide"):
        run.approve("approval")
    assert (run.status(), decisions(site)) == ("waiting", [])


def test_of_two_contrary_decisions_the_second_is_too_late_and_no_object(site, person, run):
    def decide(act):
        try:
            return act("approval")
        except Refused as refusal:
            return str(refusal)

    acts = [person("fay", "finance").run("r").approve, person("fred", "finance").run("r").reject]
    with ThreadPoolExecutor(2) as pool:
        (late,) = filter(None, pool.map(decide, acts))
    assert "It came too late" in late and len(decisions(site)) == 1


def test_a_run_whose_decision_is_not_in_the_log_is_partial_until_that_is_back(site, client, person, run):
    person("fay", "finance").run("r").approve("approval")
    run.result(PATIENCE)
    [source] = client.sources("published/decision-")
    [(stream,)] = site.sql("SELECT max(stream) FROM events WHERE stream LIKE %s", "source/%")
    site.forge("DELETE FROM events WHERE stream = %s", stream)
    rebuild(site.engine)
    client.acknowledge(stream, "The disk has lost it.")
    assert [(finding.kind, finding.stream) for finding in audit(site.engine).findings] == [("partial", "run/r")]
    assert (run.info().standing, [item.kind for item in client.inbox()]) == ("partial", ["missing_decision"])
    client.ingest([source])
    assert (audit(site.engine).findings, run.info().standing, client.inbox()) == ([], "valid", [])
    site.audited = True
