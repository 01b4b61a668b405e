"""Mentions, the word "stop", and the stop button."""

import pytest
from pydantic import BaseModel

from ledgerwork import StartRun
from ledgerwork.workers.channels.adapter import is_stop
from support.apps.office import build
from support.slack import buttons, event, words
from support.waiting import PATIENCE, reaches, until


def decisions(site):
    return [state for (state,) in site.sql("SELECT state FROM channel_facts WHERE fact = 'decision' ORDER BY since")]


def test_a_mention_starts_one_run_and_its_result_goes_to_that_thread(office, slack, site):
    thread, body = office.say("<@U0BOT> tides &amp; &lt;moons&gt;")
    office.send(body, "events")
    office.work(channel=None).app.gate.set()
    (result,) = office.hears("About tides & <moons>")
    office.send(body, "events")
    (run,) = site.client.runs()
    office.shows(run.id, decision="started", acknowledgement="acknowledged", card="closed", result="delivered")
    assert (result["channel"], result["thread_ts"]) == ("C0CHAT", thread)
    assert site.client.run(run.id).history()[0].actor == "sam"


def test_words_in_a_runs_thread_point_to_its_stop_button_and_start_nothing(office, slack, site):
    thread, _ = office.work().say("<@U0BOT> tides")
    card = office.card("Stop")
    for text in ("stop", "<@U0BOT> Stop!", "<@U0BOT> 停止"):
        office.say(text, thread=thread)
    until(lambda: len(slack.saying("press Stop on its card")) == 3, "the replies")
    for reply in slack.saying("press Stop"):
        assert reply["thread_ts"] == thread and card["ts"].replace(".", "") in words(reply)
    assert [run.status for run in site.client.runs()] == ["running"]
    assert decisions(site) == ["started", "ignored", "ignored", "ignored"]


def test_stop_is_understood_when_it_comes_before_the_run_has_started(office, site):
    thread, _ = office.say("<@U0BOT> tides")
    office.say("stop that, wrong topic", thread=thread)
    office.say("<@U0BOT> stop")
    office.work().hears("press Stop on its card")
    office.hears("none was started")
    assert len(site.client.runs()) == 1


@pytest.mark.parametrize(
    ("text", "alone", "in_thread"),
    [
        *((text, True, True) for text in ("stop", "STOP!!", "please cancel it", "abort, now")),
        ("stop the staging server", False, True),
        *((text, False, False) for text in ("cancel order 42", "stopwatch prices", "don't stop", "")),
    ],
)
def test_what_counts_as_stop(text, alone, in_thread):
    assert (is_stop(text, in_thread=False), is_stop(text, in_thread=True)) == (alone, in_thread)


def test_other_talk_is_acknowledged_and_never_stored(office, site):
    thread, _ = office.say("lunch?")
    office.say("at noon", thread=thread)
    for fields in ({"bot_id": "B0BOT"}, {"edited": {"ts": "1.2"}}, {"subtype": "message_changed"}):
        office.send(
            event("app_mention", channel="C0CHAT", ts="1.1", user="U0SAM", text="<@U0BOT> hi", **fields), "events"
        )
    assert site.sql("SELECT count(*) FROM all_runs") == [(0,)]


def test_a_mention_that_cannot_start_a_run_is_answered(office, site):
    class Order(BaseModel):
        number: int

    app = build(mention=lambda said: StartRun("refund", {"number": said.text}) if said.text != "thanks" else None)
    app.workflow(lambda flow: flow.input, name="refund", input=Order)
    office.work(app)
    for text, user in (("<@U0BOT> thanks", "U0SAM"), ("<@U0BOT> twelve", "U0SAM"), ("<@U0BOT> 12", "U0NOBODY")):
        office.say(text, user)
    office.hears("Nothing was started. The input does not fit")
    office.hears("U0NOBODY is mapped to no identity")
    office.rests()
    assert (decisions(site), site.client.runs()) == (["ignored", "refused", "refused"], [])


@pytest.mark.parametrize("user", ["U0SAM", "U0ROOT"])
def test_only_the_requester_or_an_admin_stops_it_and_only_that_run(office, slack, user):
    other = office.work().sam.start("idle", id="other")
    office.shows("other", card="open")
    run = office.sam.start("idle", id="r")
    office.shows(card="open")
    card = office.card("Stop")
    stop = buttons(card)["Stop"]
    assert stop["style"] == "danger" and "are not undone" in stop["confirm"]["text"]["text"]

    office.press(card, "Stop", "U0FAY")
    office.hears("Only sam, who started the run, or an admin")
    assert run.status() == "waiting"
    office.press(card, "Stop", user)
    office.shows(decision="refused stopped", card="closed", result="delivered")
    assert (run.status(), reaches(other, "waiting").id) == ("cancelled", "other")
    assert [bool(buttons(each)) for each in slack.messages[:2]] == [True, False]


def test_stop_goes_ahead_of_the_steps_that_wait(office, site):
    run = office.work().sam.start("research", {"text": "tides"}, "r")
    card = office.card("Stop")
    site.stop(office.worker)
    office.app.gate.set()
    office.press(card, "Stop", "U0SAM")
    site.worker(office.app, concurrency=1)
    office.shows(decision="stopped", card="closed", result="delivered")
    assert run.status() == "cancelled"


def test_stop_comes_too_late_for_a_run_that_has_ended(office):
    run = office.work().sam.start("idle", id="r")
    card = office.card("Stop")
    run.signal("go", 1)
    assert run.result(PATIENCE) == 1
    office.press(card, "Stop", "U0SAM")
    office.hears("too late: the run has succeeded")
