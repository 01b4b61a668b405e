"""Errors' text and runs' outputs reach a log only if that was asked for, and can be kept out of Slack."""

import json
import logging

import pytest

from ledgerwork import App, Fail, InvalidValue, RunFailed
from ledgerwork.core.runs.notifications.summaries import payload_for
from ledgerwork.core.runs.state.step import Message
from support.apps import office as offices
from support.slack import words
from support.waiting import PATIENCE, until

CARD = "4242-4242"


def paying(app):
    """Workflows that put the card into each kind of sentence that a run's `reason` can be."""

    @app.step(effect="idempotent")
    def hold(card):
        return card

    @hold.compensate
    def release(card):
        raise Fail("too_late", card)

    @app.step
    def decline(card):
        raise Fail("declined", f"The card {card} is stolen.")

    parse = app.step(name="parse")(lambda card: int(card))
    app.workflow(lambda flow: flow.input, name="echo")
    app.workflow(lambda flow: flow.approval(flow.input, params={}, role="finance"), name="asks")
    child = app.workflow(lambda flow: flow.step(parse, card=flow.input["card"]), name="child")
    app.workflow(lambda flow: flow.call(child, card=flow.input), name="parent")
    app.workflow(lambda flow: flow.step(parse, card=flow.input), name="blocks", on_dead_end="block")
    app.workflow(lambda flow: flow.step(decline, card=flow.step(hold, card=flow.input)), name="undoes")
    return app


@pytest.mark.parametrize(
    ("workflow", "topic", "reason"),
    [
        ("parent", "run.failed", "'child' failed with ValueError."),
        ("blocks", "run.blocked", "'parse' failed with ValueError. It needs a person. See `ledgerwork inbox`."),
        ("undoes", "run.failed", "'decline' failed with Fail (declined). 'hold' is unsettled. See `ledgerwork inbox`."),
        ("asks", "approval.requested", None),
    ],
)
def test_a_summary_without_details_has_the_node_the_type_and_the_reason(app, harness, workflow, topic, reason):
    heard = []
    paying(app).subscriber("run.*", "approval.*", name="own")(lambda run: heard.append(run))
    h = harness(app)
    run = h.client.start(workflow, CARD, "r")
    h.drain()
    (stored,) = (event.payload for event in run.history() if event.data.get("topic") == topic)
    sent = payload_for(Message(topic, json.dumps(stored).encode()), details=False)
    assert sent["reason"] == reason and CARD not in json.dumps(sent)
    assert any(CARD in (each["reason"] or "") for each in heard)


def test_a_summary_that_was_stored_with_no_brief_gives_no_reason():
    stored = Message("run.failed", json.dumps({"run_id": "r", "reason": CARD}).encode())
    assert payload_for(stored, details=False) == {"run_id": "r", "reason": None}


def test_details_is_not_read_from_text():
    with pytest.raises(InvalidValue, match="True or False"):
        App().slack("C0RUNS", users={}, details="false")


@pytest.mark.parametrize("details", [False, True])
@pytest.mark.parametrize(("workflow", "said"), [("echo", "Succeeded: "), ("parent", "Failed: "), ("blocks", "Blocked")])
def test_slack_gets_outputs_and_errors_only_with_details(office, workflow, said, details):
    office.work(paying(offices.build(details=details)))
    office.sam.start(workflow, CARD, "r")
    office.hears(said)
    office.rests()
    assert (CARD in " ".join(map(words, office.slack.messages))) == details


@pytest.mark.parametrize("level", [logging.INFO, logging.DEBUG])
def test_a_log_has_an_errors_text_only_when_debugging(app, site, client, caplog, level):
    caplog.set_level(level, "ledgerwork.worker")
    site.worker(paying(app))
    with pytest.raises(RunFailed):
        client.start("child", {"card": CARD}).result(PATIENCE)
    until(lambda: "ValueError" in caplog.text, "the line")
    assert (CARD in caplog.text) == (level == logging.DEBUG)
