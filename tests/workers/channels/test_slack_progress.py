"""A thread shows the stage and the cost so far, whoever reports them."""

from ledgerwork import Budget
from ledgerwork.engine import notifications
from support.apps.office import build
from support.mcp_agent import ask
from support.slack import buttons, words
from support.waiting import until


def test_a_remote_steps_cost_comes_with_each_stage_and_alone_only_when_it_is_news(office, slack, api, monkeypatch):
    app = build()
    job = app.remote("job", queue="q")
    app.workflow(lambda flow: flow.step(job), name="far", budget=Budget(cost=5))
    office.work(app).sam.start("far", id="r")
    call = api("node", "worker", queues=["q"])
    (task,) = until(lambda: call("POST", "/worker/claim", {"steps": ["job"]})["tasks"])

    def report(**fields):
        before = len(slack.messages)
        call("POST", "/worker/progress", {"lease": task["lease"], **fields})
        office.rests()
        return [words(each) for each in slack.messages[before:]]

    assert "'job' cannot be interrupted" in buttons(office.card("Stop"))["Stop"]["confirm"]["text"]["text"]
    assert report(stage="Reading", total_cost=0.6) == ["Reading\nCost so far: 0.6 of 5"]
    assert report(total_cost=0.7) == []
    assert report(total_cost=1.2) == ["Cost so far: 1.2 of 5"]
    monkeypatch.setattr(notifications, "_QUIET_MICROSECONDS", 0)
    assert report(total_cost=1.2) == []
    assert report(total_cost=1.3) == ["Cost so far: 1.3 of 5"]
    stages = [report(stage=stage) for stage in ("Fixing", "Reading", "Reading")]
    assert stages == [["Fixing\nCost so far: 1.3 of 5"], ["Reading\nCost so far: 1.3 of 5"], []]
    result = report(total_cost=6)[-1]
    assert "budget of cost" in result and "Cost: 6 of 5" in result


def test_an_outside_agent_is_followed_and_stopped_from_slack(office, slack, web, client):
    client.grant("bot", "executor")
    client.work("fix").create("Fix it")
    office.work()
    said = ask(web, "bot", "report_progress", work="fix", stage="Testing", fact="<!here>", total_cost=0.25)
    office.hears("Testing: <!here>\nCost so far: 0.25")
    card = office.card("Stop")
    assert "agent cannot be interrupted" in buttons(card)["Stop"]["confirm"]["text"]["text"]
    office.press(card, "Stop", "U0ROOT")
    office.hears("told to stop when it next reports")
    office.shows(said["run"], card="closed", result="delivered")
    assert ask(web, "bot", "report_progress", work="fix", stage="Fixing")["stop"]
