"""Decision, acknowledgement, card and result: each is recorded apart, and each can fail alone."""

import json
import re
import socket

import pytest
from msgspec.structs import replace
from starlette.testclient import TestClient

from ledgerwork import Client, RunFailed
from ledgerwork.engine.operations import inbound
from ledgerwork.interfaces.http.app import create_app
from ledgerwork.interfaces.http.channels import batch_writer
from ledgerwork.workers.channels import sweeper
from support.pages import code_of
from support.proxy import Proxy
from support.slack import buttons, click, signed, words
from support.waiting import PATIENCE, until

ORDER = {"to": "ACME", "cents": 1999}


def test_one_click_on_approve(office, slack, site):
    run, card = office.work().ask()
    assert json.dumps(ORDER, indent=2) in words(card)
    office.press(card, "Approve", "U0FAY")
    facts = office.shows(decision="approved", acknowledgement="acknowledged", card="closed closed", result="delivered")

    assert (run.result(PATIENCE), office.app.paid) == ({"paid": ORDER}, [ORDER])
    control, closed, result = slack.messages
    assert not buttons(control) and not buttons(closed)
    decided = next(event for event in run.history() if event.type == "approval.decided")
    assert words(closed) == f"{words(card)}\nApproved by fay at {decided.at:%H:%M:%S} UTC on {decided.at:%Y-%m-%d}."
    assert result["thread_ts"] == control["ts"] and '"paid"' in words(result)
    assert site.sql("SELECT creator, standing FROM objects WHERE type = 'DECISION'") == [("fay", "valid")]
    assert [(f.actor, f.node) for f in facts if f.fact == "decision"] == [("fay", "approval")]
    assert [(f.conversation, f.ts) for f in facts if f.fact == "card"] == [("C0RUNS", m["ts"]) for m in (control, card)]
    assert [each.id for each in site.client.runs()] == ["r"] and site.client.inbox() == []

    shown = json.loads(site.cli("show", "r", "--json").stdout)["channel_facts"]
    assert [(each["fact"], each["state"]) for each in shown] == [(each.fact, each.state) for each in facts]
    report, page = site.cli("show", "r").stdout, office.page("/runs/r")
    for fact in facts:
        assert re.search(rf"{fact.fact}\s+{fact.node or 'the run'}\s+{fact.state}", report)
        assert f"{fact.fact.capitalize()} {fact.state}" in page


def test_one_click_on_reject(office, slack):
    run, card = office.work().ask()
    office.press(card, "Reject", "U0FAY")
    office.shows(decision="rejected", acknowledgement="acknowledged", card="closed closed", result="delivered")
    with pytest.raises(RunFailed) as failed:
        run.result(PATIENCE)
    assert (failed.value.error["reason"], office.app.paid) == ("rejected", [])
    control, closed, result = slack.messages
    assert "Rejected by fay at" in words(closed) and not buttons(closed) and not buttons(control)
    assert "rejected by fay" in words(result)


def test_the_page_runs_as_it_is_written(office):
    (declare,) = code_of("interfaces/slack.md")
    _, card = office.work(declare()["app"]).ask({"to": "ACME", "cents": 125000})
    office.press(card, "Approve", "U0FAY")
    office.hears("paid 125000 to ACME")
    office.say("<@U0BOT> one two three")
    office.hears("Succeeded: count\n3")


def test_the_decision_fails_alone(office, site):
    directory = {}
    _, card = office.work(users=lambda user: directory[user]).ask()
    site.engine.transact(lambda tx: tx.record("subscriptions", _one_try(tx)))
    office.press(card, "Approve", "U0FAY")
    facts = office.shows(decision="failed", acknowledgement="acknowledged", card="open open", result="")
    assert "delivery_failed" in [item.kind for item in site.client.inbox()]

    directory["U0FAY"] = "fay"
    site.client.redeliver(next(each.delivery_id for each in facts if each.fact == "decision"))
    office.shows(decision="approved", acknowledgement="acknowledged", card="closed closed", result="delivered")


def _one_try(tx):
    known = tx.subscriptions.current["slack:inbound"]
    return replace(known, policy=replace(known.policy, retry=replace(known.policy.retry, max_attempts=1)))


def test_the_acknowledgement_fails_alone_when_slack_has_hung_up(office, web, site):
    _, card = office.work().ask()
    request, port = signed(click(card, "Approve", "U0FAY")), int(web.serve().rpartition(":")[2])
    head = {"Host": "127.0.0.1", "Content-Length": len(request["content"])} | request["headers"]
    lines = ["POST /slack/interactivity HTTP/1.1", *(f"{name}: {value}" for name, value in head.items())]
    with site.connect(autocommit=False) as holder, socket.create_connection(("127.0.0.1", port)) as caller:
        holder.execute("LOCK channel_rows")
        caller.sendall("\r\n".join([*lines, "", request["content"]]).encode())
        waiting = "SELECT 1 FROM pg_locks WHERE relation = 'channel_rows'::regclass AND NOT granted"
        until(lambda: site.sql(waiting), "the click to reach the database")
        caller.shutdown(socket.SHUT_WR)
        assert caller.recv(1) == b""
    office.shows(decision="approved", acknowledgement="late", card="closed closed", result="delivered")


def test_an_acknowledgement_that_is_not_on_record_is_unknown(office, monkeypatch):
    _, card = office.work().ask()
    monkeypatch.setattr(inbound, "acknowledge", lambda tx, **_: None)  # as when the server dies after the commit
    office.press(card, "Approve", "U0FAY")
    office.shows(decision="approved", acknowledgement="unknown", card="closed closed", result="delivered")


def test_the_card_fails_alone_and_the_sweep_closes_it(office, slack, site, monkeypatch):
    run, card = office.work().ask()
    slack.fail("chat.update", "cant_update_message", when="Approved")
    office.press(card, "Approve", "U0FAY")
    office.shows(decision="approved", acknowledgement="acknowledged", card="closed left_open", result="delivered")
    assert (run.status(), run.status().standing) == ("succeeded", "valid") and buttons(slack.messages[1])

    monkeypatch.setattr(sweeper, "PAUSE_SECONDS", 0.05)
    site.worker(office.app)
    office.shows(card="closed closed")
    assert not buttons(slack.messages[1]) and site.client.inbox() == []


def test_a_close_that_must_wait_does_not_hold_the_result_back(office, slack):
    _, card = office.work().ask()
    slack.fail("chat.update", "429 600")
    office.press(card, "Approve", "U0FAY")
    office.shows(decision="approved", acknowledgement="acknowledged", card="closing closing", result="delivered")


def test_the_result_fails_alone(office, slack, site):
    run, card = office.work().ask()
    slack.fail("chat.postMessage", "is_archived")
    office.press(card, "Approve", "U0FAY")
    facts = office.shows(decision="approved", acknowledgement="acknowledged", card="closed closed", result="failed")
    (result,) = (each for each in facts if each.fact == "result")
    assert run.status() == "succeeded" and "is_archived" in result.detail
    assert [item.kind for item in site.client.inbox()] == ["delivery_failed"]
    site.client.redeliver(result.delivery_id)
    office.shows(result="delivered")


def test_without_the_database_a_click_gets_an_error_and_does_nothing(office, site, monkeypatch):
    run, card = office.work().ask()
    monkeypatch.setattr(batch_writer, "PATIENCE_SECONDS", 0.2)
    proxy = Proxy(site.url)
    proxy.refuse()
    with Client(proxy.url, "server", schema=site.schema) as cut_off:
        answer = TestClient(create_app(cut_off)).post("/slack/interactivity", **signed(click(card, "Approve", "U0FAY")))
    proxy.close()
    assert (answer.status_code, run.status()) == (503, "waiting")
    office.shows(decision="", acknowledgement="", card="open open")


def test_a_click_is_acknowledged_with_no_worker_and_acted_on_when_one_starts(office, site, slack):
    _, card = office.work().ask()
    site.stop(office.worker)
    body, calls = click(card, "Approve", "U0FAY"), len(slack.calls)
    for _ in range(3):
        office.send(body)
    facts = office.shows(decision="pending", acknowledgement="acknowledged")
    assert [each.repeats for each in facts if each.fact == "acknowledgement"] == [2] and len(slack.calls) == calls
    office.work().shows(decision="approved", card="closed closed", result="delivered")
