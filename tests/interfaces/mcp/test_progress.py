"""An agent reports its stage and cost on a work item. That needs no worker."""

from functools import partial

import pytest

from support.mcp_agent import ask
from support.waiting import PATIENCE


@pytest.fixture
def bot(web, client):
    client.grant("bot", "executor")
    client.grant("tester", "reviewer")
    client.work("fix").create({"title": "Fix it", "cost_budget": 2})
    return partial(ask, web, "bot")


@pytest.fixture
def report(bot):
    bot("start_work", work="fix")
    return partial(bot, "report_progress", work="fix")


def stages(run):
    return [event.payload["stage"] for event in run.history() if event.type == "run.progress"]


def test_the_latest_stage_and_the_cost_are_shown_and_a_repeat_counts_once(bot, report, client, site):
    for stage, cost in (("Testing", 0.1), ("Testing", 0.1), ("Fixing", None), ("Testing", 0.3), ("Testing", 0.3)):
        said = report(stage=stage, fact={"failed": 2}, total_cost=cost)
    run = client.run(said.pop("run"))
    assert said == {"stop": False, "reason": None, "total_cost": 0.3, "budget_left": 1.7}
    assert stages(run) == ["Testing", "Fixing", "Testing"]
    shown = bot("show_run", run=run.id)
    assert (shown["stage"]["text"], shown["cost"], shown["work_id"]) == ('Testing: {"failed":2}', 0.3, "fix")
    assert shown["reason"] == "The agent 'bot' is at work on 'fix'."
    printed = [line.split(None, 1) for line in site.cli("show", run.id).stdout.splitlines()]
    assert ["stage", 'Testing: {"failed":2} (in agent)'] in printed and ["cost", "0.3"] in printed
    assert [each["id"] for each in bot("list_runs", workflow="(work session)")["items"]] == [run.id]


def test_a_session_ends_with_its_round_and_publishes_nothing(bot, report, client, web):
    first = client.run(report(total_cost=1.5)["run"])
    web.client_for("bot").work("fix").report("Done")  # by any way in
    assert (first.status(), first.info().standing) == ("succeeded", "valid")
    late = report(total_cost=1.75)
    assert (late["stop"], late["reason"], late["total_cost"]) == (True, "The work fix is review.", 1.75)

    client.work("fix").reject("Again")
    report(error="your total for 'fix' is 1.75 already", stage="Anew", total_cost=1)
    second = report(stage="Anew", total_cost=2.75)
    assert (second["stop"], second["budget_left"], bot("show_run", run=second["run"])["cost"]) == (False, 1, 1)
    bot("publish_report", work="fix", summary="Done again")
    assert client.work("fix").accept().valid
    story = client.work("fix").show()
    assert [run.status for run in story.runs] == ["succeeded", "succeeded"] and client.inbox() == []
    assert [each.type for each in story.objects if each.type not in ("TRANSITION", "REVIEW")] == [
        *("TASK", "REPORT", "REPORT")
    ]


def test_the_budget_stops_an_agent_until_a_person_renews_it(report, client):
    assert not report(total_cost=2)["stop"]
    for said in (report(total_cost=2.5), report(stage="Going on")):
        assert (said["stop"], said["budget_left"], "budget of cost" in said["reason"]) == (True, 0, True)
    client.run(said["run"]).retry()
    said = report(total_cost=3)
    assert (said["stop"], said["budget_left"]) == (False, 1.5)


@pytest.mark.parametrize(("stopped", "reason"), [("run", "stopped your session"), ("work", "fix is cancelled")])
def test_an_agent_learns_that_it_has_been_stopped(report, client, stopped, reason):
    run = client.run(report(stage="Reading")["run"])
    run.cancel() if stopped == "run" else client.work("fix").move("cancel")
    said = report(stage="Writing", total_cost=1)
    assert (said["stop"], reason in said["reason"], said["total_cost"]) == (True, True, 1)
    assert (run.status(), client.inbox()) == ("cancelled", [])


def test_each_agent_has_a_session_of_its_own(report, web, client):
    client.grant("other", "executor")
    mine, theirs = report(total_cost=2), ask(web, "other", "report_progress", work="fix", total_cost=1)
    assert (mine["run"] != theirs["run"], theirs["total_cost"], theirs["stop"]) == (True, 1, False)


def test_a_refused_report_starts_no_session(report, web, client):
    client.work("later").create("Then", depends_on=["fix"])
    client.work("odd").create({"cost_budget": "plenty"})
    client.work("gone").create("Never").valid and client.work("gone").move("cancel")
    ask(web, "stranger", "report_progress", "holds no role", work="fix", stage="a")
    for work, error in (("later", "cannot begin"), ("odd", "cost_budget"), ("gone", "cancelled"), ("x", "no work")):
        report(error=error, work=work, stage="a")
    for fields in ({}, {"stage": ""}, {"fact": 1, "total_cost": 1}):
        report(error="Give `stage`", **fields)
    report(error="A cost is a number", total_cost=-1)
    report(error="total_cost", total_cost=True)
    assert client.runs() == []


def test_a_session_ends_when_a_workers_run_submits_the_work(report, bot, client, working):
    session = client.run(report(stage="Delegating")["run"])
    bot("start_run", workflow="echo", id="r", work="fix")
    client.run("r").result(PATIENCE)
    assert (client.work("fix").show().state, session.status()) == ("review", "succeeded")
