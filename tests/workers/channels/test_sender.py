"""Everything outbound goes through the outbox, and a post of unknown outcome is looked up before it is sent again."""

import socket

import pytest

from ledgerwork import Fail, Flake
from ledgerwork.workers.channels import sweeper
from ledgerwork.workers.channels.adapter import MayHaveSucceeded
from ledgerwork.workers.channels.slack.api import Api
from support.slack import TOKEN, buttons, words
from support.waiting import until

POST = "chat.postMessage"


def attempts(run):
    return [(each.kind, each.outcome) for each in run.attempts() if each.node == "slack:post"]


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        *((code, Fail) for code in ("missing_scope", "not_in_channel", "invalid_blocks", "token_revoked")),
        *((code, Fail) for code in ("token_expired", "restricted_action_read_only_channel")),
        *((code, Flake) for code in ("ratelimited", "service_unavailable", "request_timeout", "429 0")),
        *((code, MayHaveSucceeded) for code in ("fatal_error", "internal_error", "never_heard_of", "503", "hang up")),
    ],
)
def test_each_failure_has_its_class_and_is_one_call(slack, fault, raised):
    slack.fail(POST, fault)
    with pytest.raises(raised):
        Api(TOKEN, slack.url).call("chat_postMessage", channel="C0RUNS", text="hello")
    assert slack.count(POST) == 1


def test_a_connection_that_is_refused_had_no_effect():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(Flake):
            Api(TOKEN, f"http://127.0.0.1:{unused.getsockname()[1]}/").call("auth_test")


def test_a_post_that_was_accepted_before_the_hang_up_is_found_among_many(office, slack):
    slack.fail(POST, "accept and hang up")
    slack.fail("conversations.history", "429 0")
    office.work(settle="300ms")
    run = office.sam.start("idle", id="r")
    ours = until(lambda: slack.messages)[0]
    for _ in range(4):
        slack.add(bot_id="B0OTHER", metadata=ours["metadata"])
    (card,) = office.shows(card="open")
    assert (card.ts, slack.count(POST)) == (ours["ts"], 1)
    assert attempts(run) == [("run", "failed"), ("reconcile", "failed"), ("reconcile", "succeeded")]


@pytest.mark.parametrize(("fault", "posts"), [("accept and internal_error", 2), ("503", 3)])
def test_a_post_in_a_thread_is_sent_again_only_if_it_is_not_there(office, slack, fault, posts):
    slack.fail(POST, fault, when="Pay this")
    office.work().ask()
    assert (len(slack.messages), slack.count(POST)) == (2, posts) and slack.count("conversations.replies")


def test_if_the_lookup_fails_nothing_is_sent_and_the_sweep_asks_again(office, slack, site, monkeypatch):
    slack.scopes.remove("channels:history")
    slack.fail(POST, "accept and hang up")
    office.work(settle="1ms")
    run = office.sam.start("idle", id="r")
    until(lambda: [item.kind for item in site.client.inbox()] == ["delivery_unknown"], "the inbox")
    run.cancel()
    office.shows(card="unknown", result="pending")
    assert slack.count(POST) == 1

    slack.scopes.append("channels:history")
    monkeypatch.setattr(sweeper, "PAUSE_SECONDS", 0)
    until(lambda: sweeper.sweep(site.engine, "slack", office.app.channels["slack"]) or not site.client.inbox())
    office.shows(card="closed", result="delivered")
    assert len(slack.messages) == 2 and not buttons(slack.messages[0])


def test_a_card_that_a_person_vouched_for_is_looked_up_to_be_closed(office, slack, site):
    slack.scopes.remove("channels:history")
    slack.fail(POST, "accept and hang up")
    office.work(settle="1ms")
    run = office.sam.start("idle", id="r")
    until(site.client.inbox, "the inbox")
    run.resolve("slack:post", None)
    slack.scopes.append("channels:history")
    run.cancel()
    office.shows(card="closed", result="delivered")
    assert "Stopped at" in words(slack.messages[0])


def test_429_is_honoured_by_every_run_and_uses_up_no_attempt(office, slack):
    slack.fail(POST, "429 1", "ratelimited", "ratelimited")
    office.work()
    first = office.sam.start("idle", id="r")
    until(lambda: attempts(first)[:1] == [("run", "flaked")])
    office.sam.start("idle", id="other")
    office.shows(card="open")
    office.shows("other", card="open")
    refused, *later = (at for _, at in slack.calls)
    assert min(later) - refused >= 1 and len(slack.messages) == 2


def test_a_worker_killed_between_post_and_record_leaves_one_card(office, slack, site):
    slack.fail(POST, "accept and hang", when="Pay this")
    doomed = site.spawn("support.apps.office:app", "--lease", "500ms", "--log-level", "debug")
    run = office.sam.start("payout", {"to": "ACME"}, "r")
    office.hears("Pay this")
    doomed.kill()
    office.work().press(office.card("Approve"), "Approve", "U0FAY")
    office.shows(decision="approved", card="closed closed", result="delivered")
    assert len(slack.saying("Pay this")) == 1 and not any(map(buttons, slack.messages))
    assert attempts(run)[1:3] == [("run", "lost"), ("reconcile", "succeeded")]
    assert TOKEN not in doomed.log.read_text()
