"""What a person types on an approval's card goes with their decision."""

import pytest

from ledgerwork import Rejected
from support import slack as stand_in
from support.apps.office import build
from support.waiting import PATIENCE

NOTE = "Too much: <b> & <!channel> 多すぎる"


def notes(run):
    return [(event.type, event.payload) for event in run.history() if event.type.startswith("approval.")][1:]


@pytest.mark.parametrize(("typed", "note"), [(f" {NOTE}\n", NOTE), ("  ", None), (None, None)])
def test_a_rejections_note_reaches_the_function_and_the_record(office, slack, typed, note):
    app = build()

    @app.durable
    async def refund(ctx):
        try:
            await ctx.approval("Refund?", params={"tool": "refund", "arguments": {"cents": 5}}, role="finance")
        except Rejected as rejected:
            return [rejected.by, rejected.note]

    run = office.work(app).sam.start("refund", {}, "r")
    body = stand_in.click(office.card("Reject"), "Reject", "U0FAY", typed)
    office.send(body)
    office.send(body)
    assert (run.result(PATIENCE), notes(run)) == (["fay", note], [("approval.decided", note)])
    office.shows(decision="rejected", card="closed closed", result="delivered")
    assert [block for each in slack.messages for block in each["blocks"] if block["type"] == "input"] == []
    assert len(slack.saying("Note: Too much")) == bool(note)


@pytest.mark.parametrize("details", [True, False])
def test_the_closed_card_shows_the_note_as_plain_text_unless_details_are_off(office, slack, details):
    _, card = office.work(details=details).ask()
    office.press(card, "Reject", "U0FAY", typed=NOTE)
    (closed,) = office.hears("Rejected by fay")
    office.rests()
    last = {"type": "plain_text", "text": "Note: Too much: &lt;b&gt; &amp; &lt;!channel&gt; 多すぎる", "emoji": False}
    assert (closed["blocks"][-1]["text"] == last, bool(slack.saying("Too much"))) == (details, details)
    assert "Too much" not in closed["text"]


def test_a_note_is_erased_with_its_run_whether_or_not_its_decision_counted(office, site, stored):
    run, card = office.work().ask(subject="customer-7")
    office.press(card, "Reject", "U0NOBODY", typed="Wilhelmina is a stranger")
    office.hears("mapped to no identity")
    office.press(card, "Approve", "U0FAY", typed="Wilhelmina rang")
    run.result(PATIENCE)
    assert notes(run) == [("approval.decided", "Wilhelmina rang")]
    office.rests()
    site.client.erase("customer-7")
    assert "Wilhelmina" not in stored()


def test_typing_alone_decides_nothing_and_is_not_stored(office, stored):
    run, card = office.work().ask()
    office.press(card, "Reject", "U0FAY", typed="Wilhelmina", action_id="ledgerwork_note", value="Wilhelmina")
    too_long = stand_in.signed(stand_in.click(card, "Reject", "U0FAY", "Wilhelmina" * 301))
    assert office.http.post("/slack/interactivity", **too_long).status_code == 422
    assert (run.status(), "Wilhelmina" in stored()) == ("waiting", False)
