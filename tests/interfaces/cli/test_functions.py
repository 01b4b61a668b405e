"""The commands, on the runs of durable functions."""

import json
import re

import pytest

from ledgerwork import App, Context, Fail
from ledgerwork.interfaces.cli.samples import sample
from support.apps.refunds import CHAT, Thanks, app
from support.waiting import PATIENCE, reaches, until


@pytest.fixture
def working(site):
    return site.worker(app)


def rows(text, title):
    """The cells of a section of `show`."""
    return [re.split(r"  +", line) for line in text.split(f"\n{title}\n")[1].split("\n\n")[0].splitlines()[1:]]


def test_a_refund_is_started_approved_signalled_drawn_and_forked(working, client, cli, refusal, report):
    assert "'cents' is a required property" in refusal("start", "refund", '{"order": "a"}')
    for id in ("yes", "no"):
        cli("start", "refund", '{"order": "a", "cents": 9900}', "--id", id, "--identity", "shop")
        reaches(client.run(id), "waiting")
    assert '{"order": "a", "cents": 9900}' in cli("show", "yes").stdout.split("Waiting for approval")[1]
    cli("reject", "no", "--note", "too much", "--identity", "tester")
    cli("approve", "yes", "--identity", "tester")
    assert reaches(client.run("no"), "failed").failed_node == "approval"
    until(lambda: "thanks" in (client.run("yes").info().reason or ""))
    assert "payload.stars: 'x' is not of type 'integer'" in refusal("signal", "yes", "thanks", '{"stars": "x"}')
    assert cli("signal", "yes", "thanks", '{"stars": 5}').stdout == "delivered\n"
    assert client.run("yes").result(PATIENCE) == {"id": "re_a"}

    calls = ["refund", "look_up", "approval", "pay", "thanks", "sleep"]
    drawn = cli("graph", "yes").stdout
    assert re.findall(r'"(\w+)<br>', drawn) == calls and "n3 --> n4\n  n3 --> n5" in drawn
    fork = client.run(report("fork", "yes", "thanks")["id"])
    until(lambda: "thanks" in (fork.info().reason or ""))
    for id in ("yes", fork.id):
        assert [row[0] for row in rows(cli("show", id).stdout, "Steps")] == calls

    assert "counted only while it is queued" in cli("versions").stderr
    assert ("function", "refund", 1) in [(s["kind"], s["name"], s["in_flight"]) for s in report("versions")["steps"]]


def test_a_call_of_a_later_visit_is_shown_in_its_place_and_resolved_as_the_inbox_says(working, client, cli):
    run = client.start("chat", CHAT, "chat")
    for text in ("a", "b", "c", "hang up"):
        run.signal("said", text)
    assert "`ledgerwork resolve chat 'answer (visit 2)'`" in reaches(run, "blocked").reason
    steps = rows(cli("show", "chat").stdout, "Steps")
    assert (steps[0][0], steps[0][-1]) == ("chat", "continued as new")
    assert [row[0] for row in steps[5:]] == [
        "said_3",
        "answer_3",
        "chat (visit 2)",
        "said (visit 2)",
        "answer (visit 2)",
    ]
    cli("resolve", "chat", "answer (visit 2)", "--receipt", '"found"')
    until(lambda: "said_2" in (run.info().reason or ""))


def test_many_calls_are_shortened_whatever_their_names(working, client, cli):
    client.start("count", {"to": 120}, "long").result(PATIENCE)
    shown = cli("show", "long")
    steps = rows(shown.stdout, "Steps")
    assert (len(steps), steps[10][-1], steps[-2][0]) == (41, "and 82 succeeded", "tally-119")
    assert len(rows(cli("show", "long", "--all").stdout, "Steps")) == 122
    assert [row[0] for row in rows(cli("show", "long", "--node", "tally-50").stdout, "Steps")] == ["tally-50"]
    assert len(cli("history", "long").stdout.splitlines()) < 55
    assert "last 100 of 121 calls" in cli("graph", "long").stderr


def test_runs_are_found_and_retried_by_their_failed_call_even_if_another_run_started_them(
    site, client, report, refusal
):
    declined = []

    shop = App()

    def pay():
        if not declined:
            declined.append(True)
            raise Fail("declined")

    @shop.durable
    async def order(ctx: Context) -> None:
        await ctx.step(pay)

    @shop.durable
    async def basket(ctx: Context) -> str:
        return await ctx.start(order)

    shop.workflow(lambda flow: flow.sleep("1h"), name="nap")
    site.worker(shop)
    assert report("runs", "--failed-node", "pay") == []
    assert "is not known" in refusal("runs", "--failed-node", "pay", "--workflow", "nap")
    started = client.run(client.start(basket).result(PATIENCE))
    reaches(started, "failed")
    assert [run["id"] for run in report("retry", "--all", "--failed-node", "PAY")] == [started.id]
    reaches(started, "succeeded")


def test_a_signal_that_a_race_has_returned_or_a_wait_has_passed_over_is_not_shown_as_taken(site, client, report):
    shop = App()

    async def hear(ctx, name):
        return await ctx.wait_for(name)

    @shop.durable
    async def listen(ctx: Context) -> None:
        await ctx.first(a=hear(ctx, "a"), b=hear(ctx, "b"))
        await ctx.wait_for("thanks", type=Thanks)

    run = client.start(listen)
    for name in ("a", "b", "thanks"):
        run.signal(name, "text")
    site.worker(shop)
    until(lambda: "thanks" in (run.info().reason or ""))
    assert "signal.returned" in [event.type for event in run.history()]
    assert [each["state"] for each in report("show", run.id)["signals"]] == ["taken", "kept", "unfit"]


def test_the_doctor_names_a_function_that_no_worker_has(site, client, report):
    client.start(app.workflows["split"], {"orders": []})
    assert "No live worker has function split@1" in json.dumps(report("doctor", code=1))


def test_the_input_that_dev_suggests_fits_the_functions_parameters(working, client):
    schema = app.workflows["chat"].graph.input_schema
    assert sample(schema, schema) == CHAT | {"address": {"city": "text", "floor": 3}, "to": 1}
    assert "said" in reaches(client.start("chat", sample(schema, schema)), "waiting").reason
