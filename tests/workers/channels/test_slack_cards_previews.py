import json
import shlex

import pytest

from ledgerwork.workers.channels.slack import cards
from support.apps import office as offices
from support.slack import buttons, words
from support.tool_calls import TOOL_CALL, draws_all
from support.waiting import PATIENCE

LONG = {"memo": "x" * 1500, "to": "Mallory"}


@pytest.mark.parametrize("request_", [{"title": "Pay?", "params": LONG}, {"title": "x" * 1501, "params": 5}])
def test_a_card_that_shows_a_part_says_where_to_approve(office, site, request_):
    app = offices.build()
    app.workflow(lambda flow: flow.approval(flow.input["title"], params=flow.input["params"], role="finance"), name="a")
    office.work(app)
    run = office.sam.start("a", request_, "r")
    card = office.card("Reject")
    assert list(buttons(card)) == ["Reject"]
    (said,) = (block["text"]["text"] for block in card["blocks"] if "ledgerwork approve" in str(block))
    site.cli(*shlex.split(said.partition("run: ledgerwork ")[2]), "--identity", "fay")
    assert run.result(PATIENCE) == request_["params"]


def test_the_approve_button_of_an_older_preview_is_refused_and_reject_works(office, monkeypatch):
    office.work()
    with monkeypatch.context() as older:
        older.setattr(cards, "shows_whole", lambda title, params: True)
        _, card = office.ask(LONG)
    assert "Mallory" not in words(card)
    office.press(card, "Approve", "U0FAY")
    office.hears("cannot be approved here")
    office.press(card, "Reject", "U0FAY")
    office.shows(decision="refused rejected")
    assert office.app.paid == []


def test_a_tool_call_is_shown_whole_and_as_text_on_its_card_and_by_show(office, slack, site):
    run, card = office.work().ask(TOOL_CALL)
    (block,) = (each for each in card["blocks"] if "refund" in str(each.get("text")))
    assert (block["text"]["type"], block["text"]["emoji"], block["expand"]) == ("plain_text", False, True)
    (printed,) = (line for line in site.cli("show", "r").stdout.splitlines() if line.startswith("params"))
    for shown in (words({"blocks": [block]}), printed.removeprefix("params")):
        assert json.loads(shown) == TOOL_CALL and draws_all(shown) and "\u2764\ufe0f and" in shown
    office.press(card, "Approve", "U0FAY")
    assert (run.result(PATIENCE), slack.broken_limits) == ({"paid": TOOL_CALL}, [])
