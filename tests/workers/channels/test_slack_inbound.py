"""Wrong signatures, tampered buttons, the wrong person, what nothing handles, and text that tries to be more."""

import json
import re
import shlex
from urllib.parse import urlencode

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ledgerwork import App, InvalidValue, UsageError
from ledgerwork.core.events.runs import StepId
from ledgerwork.ops.doctor import examine
from ledgerwork.workers.channels import adapter
from ledgerwork.workers.channels.buttons import Button
from ledgerwork.workers.channels.slack import cards
from ledgerwork.workers.channels.slack.settings import SCOPES
from ledgerwork.workers.worker import Worker
from support.apps.office import build
from support.paths import ROOT
from support.slack import buttons, check_message, event, interaction, mentions, signed, stamp, words

ROUTES = ("/slack/events", "/slack/interactivity")


def test_a_wrong_signature_or_an_old_timestamp_gets_401(office, site):
    for route, body in zip(ROUTES, (event("reaction_added"), interaction(type="shortcut")), strict=True):
        good = signed(body)
        wrong = [signed(body, secret="other"), signed(body, age=400), signed(body, age=-400), {"content": body}]
        wrong += [good | {"content": body + " "}, good | {"content": b"\xff"}]
        for name in good["headers"]:
            wrong += [good | {"headers": good["headers"] | {name: value}} for value in ("", "9" * 400, b"\xe9")]
        assert {office.http.post(route, **request).status_code for request in wrong} == {401}
    assert site.sql("SELECT count(*) FROM all_runs") == [(0,)]


def test_slacks_probes_are_answered(office, site):
    asked = json.dumps({"type": "url_verification", "challenge": "3eZbrw1a"})
    assert office.http.post(ROUTES[0], **signed(asked)).json() == {"challenge": "3eZbrw1a"}
    for unsigned in ("ssl_check=1&token=x", "token=x&ssl_check=1", "ssl_check=1&" + interaction(type="shortcut")):
        assert office.http.post(ROUTES[1], content=unsigned).status_code == 200
    assert site.sql("SELECT count(*) FROM all_runs") == [(0,)]


def test_a_signed_body_that_makes_no_sense_gets_a_4xx(office):
    deep = '{"x":' + "[" * 100_000 + ',"type":"event_callback"}'
    texts = ["", "[]", "{}", '{"type":7}', '{"type":"\\ud800"}', deep, '{"type":"event_callback","event_id":"\\u0000"}']
    bodies = [(ROUTES[0], text) for text in texts] + [(ROUTES[1], urlencode({"payload": text})) for text in texts[:6]]
    bodies += [(ROUTES[1], interaction(type="block_actions", user={"id": "U0FAY"}, actions=[]))]
    bodies += [(ROUTES[1], event("app_mention")), (ROUTES[0], interaction(type="block_actions"))]
    assert {office.http.post(route, **signed(body)).status_code for route, body in bodies} == {422}
    assert office.http.post(ROUTES[0], **signed(" " * 2_000_000)).status_code == 413


def test_what_nothing_handles_is_in_the_inbox_by_name_with_no_worker(office, site):
    action = {"action_id": "order_pizza\0", "action_ts": stamp(), "value": "pepperoni"}
    for _ in range(2):
        office.send(interaction(type="block_actions", user={"id": "U0FAY"}, actions=[action]))
    office.send(interaction(type="view_submission"))
    office.send(event("reaction_added"), "events")
    items = site.client.inbox()
    assert [item.kind for item in items] == ["unhandled"] * 3
    assert all(name in item.reason for item, name in zip(items, ("order_pizza", "view_sub", "reaction_"), strict=True))
    assert "is dismissed" in site.cli(*shlex.split(items[0].reason.split("`")[1])[1:]).stdout
    assert site.client.inbox() == items[1:]


def test_a_tampered_button_or_the_wrong_person_changes_nothing_and_is_recorded(office, slack, site):
    run, card = office.work().ask()
    offered = buttons(card)
    for value in (offered["Approve"]["value"].replace('"r"', '"s"'), offered["Reject"]["value"], "é", None):
        office.press(card, "Approve", "U0FAY", value=value)
    for user in ("U0NOBODY", "U0ADA", "U0SAM"):
        office.press(card, "Approve", user)
    office.shows(decision="refused refused refused", reply="delivered delivered delivered", card="open open")
    office.rests()
    assert len(slack.saying("no such button")) == 4 and (run.status(), office.app.paid) == ("waiting", [])
    for reason in ("mapped to no identity", "ada has not been given the role", "whoever asks cannot also decide"):
        assert len(slack.saying(reason)) == 1
    assert site.sql("SELECT count(*) FROM channel_facts WHERE state = 'refused'") == [(7,)]


def test_the_same_decision_changes_nothing_and_a_contrary_one_is_too_late(office, site):
    _, card = office.work().ask()
    states = []
    for label, state in (("Approve", "approved"), ("Approve", "ignored"), ("Reject", "refused")):
        office.press(card, label, "U0FAY")
        states.append(state)
        office.shows(decision=" ".join(states), result="delivered")
    office.hears("It came too late: 'fay' has approved it.")
    assert len(office.app.paid) == 1 and site.sql("SELECT count(*) FROM objects WHERE type = 'DECISION'") == [(1,)]


def test_long_parameters_are_a_preview_with_a_link_to_all_of_them(office):
    office.work()
    whole, long = ("<!channel> & @here " * 100)[:1500], "x" * 1501
    assert whole in words(office.ask(whole)[1])
    office.sam.start("payout", long, "a/b")
    (card,) = office.hears("PREVIEW")
    assert "1,500 of 1,501 characters" in words(card) and long not in words(card)
    assert long in office.page(re.search(r"<http://127.0.0.1:8000(\S+)\|Read all of it>", words(card))[1])


_NASTY = st.sampled_from(
    ["<!channel>", "<@U0FAY>", "@here", "&", "<", "😀", "\u202e", "\U000e0041", "\0", '"', "\\", " "]
)
_TEXT = st.builds(
    lambda parts, times: "".join(parts) * times, st.lists(_NASTY, max_size=3), st.sampled_from([1, 500, 1500])
)
_NAME = _TEXT.map(lambda text: text.replace("\0", "")[:255] or "n")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(_NAME, _TEXT, _TEXT | st.dictionaries(_TEXT, _TEXT, max_size=2))
def test_no_text_mentions_anyone_or_passes_a_limit(name, text, value):
    answer = Button("approve", name, about=StepId(name, "9/" * 100), digest="sha256:" + "0" * 64)
    approval = adapter.ApprovalCard(name, name, text, value, name, answer.digest, None, answer, answer)
    control = adapter.ControlCard(name, name, name, Button("stop", name, name, name))
    others = [adapter.Stages([(text, value)] * 10), adapter.Reply(text, None)]
    others.append(adapter.Result(name, name, "failed", "partial", text, value, "http://127.0.0.1/" + "a" * 3000))
    messages = [cards.posted(content) for content in (approval, control, *others)]
    for message in (*messages, cards.closed(approval, adapter.Ending("approved", name))):
        check_message(message)
        assert mentions(message) == [] and "\u202e" not in words(message)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        *((text, text) for text in ("one\r\ntwo", "\u0645\u06cc\u200c\u0631\u0648\u0645", "👩\u200d🔬", "支払い")),
        ("AC\u200dME\r\x7f\u202e", r"AC\u200dME\r\u007f\u202e"),
    ],
)
def test_ordinary_text_is_shown_as_it_is_and_what_hides_is_spelled_out(text, shown):
    assert words(cards.posted(adapter.Reply(text, None))) == shown


def test_doctor_names_a_missing_scope_and_the_manifest_has_no_other(site, slack, monkeypatch):
    def check():
        return next((each for each in examine(lambda: site.engine.database, 600) if each.name == "slack"), None)

    manifest = yaml.safe_load((ROOT / "docs" / "interfaces/slack-manifest.yaml").read_text())
    assert manifest["oauth_config"]["scopes"]["bot"] == sorted(SCOPES) and check().status == "ok"
    slack.scopes.remove("channels:history")
    assert check().status == "problem" and "channels:history" in check().detail
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-revoked")
    assert "invalid_auth" in check().detail and "xoxb" not in check().detail
    monkeypatch.delenv("SLACK_BOT_TOKEN")
    assert check().status == "note" and slack.count("auth.test") == 5
    monkeypatch.delenv("SLACK_SIGNING_SECRET")
    assert check() is None


def test_a_worker_that_serves_slack_refuses_to_start_without_the_token(slack, server_url, monkeypatch):
    monkeypatch.delenv("SLACK_BOT_TOKEN")
    with pytest.raises(UsageError, match="SLACK_BOT_TOKEN"):
        Worker(build(queue="chat"), server_url)
    Worker(build(queue="chat"), server_url, queues=["default"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channel": "#payments"}, "not its name"),
        ({"channel": None}, "a channel to follow"),
        ({"users": {"fay": "fay"}}, "not a Slack user's id"),
        ({"workflows": ["payuot"]}, "no workflow 'payuot'"),
    ],
)
def test_a_wrong_declaration_is_refused(options, message):
    with pytest.raises(InvalidValue, match=message):
        App().slack(**{"channel": "C0RUNS", "users": {}} | options)
