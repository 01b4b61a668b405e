"""Mentions, the word "stop", and the stop button."""

import asyncio

import pytest
from pydantic import BaseModel

from ledgerwork import InvalidValue, StartRun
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
    for text in ("请停止。", "<@U0BOT> Stop!", "<@U0BOT> 停止"):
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


def test_the_server_hears_the_apps_own_stop_words_and_no_others(office, slack, site, stored):
    office.work(stop_words={"Arrête", "basta ya"}).say("<@U0BOT> <!here> ＡＲＲＥＴＥ <@U0FAY> !")  # noqa: RUF001
    office.hears("none was started")
    thread, _ = office.say("<@U0BOT> stop")  # no stop word here, so it is a request
    office.card("Stop")
    for text in ("stop", "停止", "¡Basta ya, Wilhelmina!"):
        office.say(text, thread=thread)
    office.hears("press Stop on its card")
    assert (decisions(site), "Wilhelmina" in stored()) == (["ignored", "started", "ignored"], False)


@pytest.mark.parametrize("words", [None, [""], ["stop", 1], ["!!"], ["🛑"]])
def test_a_stop_word_that_nobody_could_type_is_refused(words):
    with pytest.raises(InvalidValue, match=r"stop.word"):
        build(stop_words=words)


def test_the_stop_button_says_what_it_cannot_interrupt(office, slack):
    app = build()

    @app.step
    async def nap():
        await asyncio.Event().wait()

    app.workflow(lambda flow: flow.step(nap), name="nap")
    app.workflow(lambda flow: flow.call(app.workflows["research"], text="tides"), name="delegate")
    office.work(app)

    def stop(workflow):
        run = office.sam.start(workflow, {"text": "tides"}, workflow)
        office.shows(run.id, card="open")
        assert workflow == "nap" or app.dug.wait(PATIENCE)
        app.dug.clear()
        office.press(card := office.card("Stop"), "Stop", "U0SAM")
        office.shows(run.id, decision="stopped")
        return run, buttons(card)["Stop"]["confirm"]["text"]["text"]

    run, asked = stop("nap")
    reaches(run, "cancelled")
    office.rests()
    assert "interrupted" not in asked and slack.saying("pressed Stop") == []
    run, asked = stop("research")
    assert "'dig' cannot be interrupted" in asked
    assert "A sync or remote step cannot be interrupted" in stop("delegate")[1]
    said = "sam pressed Stop. Nothing more will start, but 'dig' cannot be interrupted"
    until(lambda: len(slack.saying(said)) == 2, "both replies")
    assert run.status() == "running"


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
