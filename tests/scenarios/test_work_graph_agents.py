"""Agent processes on a work graph: what they are told, when they are ended, and the evidence that they leave."""

import json

import pytest

from ledgerwork import Client, Fail
from support.agents import PYTHON, is_alive, script
from support.waiting import PATIENCE, reaches
from support.work_graphs import Crew, document, save, subgraph

JUNIT = '<testsuite><testcase name="t">{}</testcase></testsuite>'


@pytest.fixture(autouse=True)
def agent_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGERWORK_AGENT_FOLDER", str(tmp_path / "agents"))


def test_an_agent_that_an_edge_supersedes_is_ended_before_the_new_visit_begins(site, app):
    slow = """
        if task["visit"] == 1:
            note(os.getpid())
            open(os.environ["STAGE"] + "/gate-running", "w").close()
            wait_for("never")
        answer("produced", output=task["upstream"]["split"])
    """
    picky = """
        wait_for("running")
        if task["visit"] == 1:
            answer("attributed", fail_reason="thin", note="$(touch x)")
    """

    @app.step
    def split(ctx):
        return ctx.remediation and [ctx.remediation.note, is_alive((site.folder / "notes").read_text())]

    for name, code in (("slow", slow), ("picky", picky)):
        app.agent(name, command=script(code), env={"STAGE": site.folder})
    app.load(save(site.folder, document("split>slow split>picky slow<split picky<split")))
    site.worker(app)
    assert site.client.start("team", None).result(PATIENCE)["slow"] == ["$(touch x)", False]


def test_reports_and_checks_become_evidence_and_acceptance_stays_someone_elses(site, app):
    site.migrate()
    for identity, role in (("tester", "planner"), ("bot", "executor"), ("ada", "reviewer")):
        site.client.grant(identity, role)
    (report := site.folder / "report.xml").write_text(JUNIT.format("<failure/>"))
    Crew(app, "prd sdd", sdd=[Fail("input_underspecified", "A secret.")])
    app.agent("impl", command=script(f"task['remediation'] and open({str(report)!r}, 'w').write({JUNIT.format('')!r})"))
    copy = "import sys; open(sys.argv[2], 'w').write(x := open(sys.argv[1]).read()); sys.exit('failure' in x)"
    app.check("tests", command=[*PYTHON, "-c", copy, report, "{junit}"])
    coder = subgraph(document("impl>tests tests<impl", name="coding"))
    app.load(save(site.folder, document("prd>sdd sdd<prd sdd>coder", nodes={"coder": coder})))
    site.worker(app)

    site.client.publish("TASK", {"title": "Ship it"}, work="task-1", role="planner")
    with Client(site.url, "bot", schema=site.schema) as bot, Client(site.url, "ada", schema=site.schema) as ada:
        reaches(bot.start("team", None, work="task-1"), "succeeded")
        stored = site.sql("SELECT payload FROM events WHERE stream ^@ 'source/' ORDER BY stream")
        assert "secret" not in str(stored)
        objects = [(each["type"], each["content"].get("body") or {}) for each in (json.loads(row[0]) for row in stored)]
        assert [(type, body.get("node"), body.get("status")) for type, body in objects if "status" in body] == [
            ("REPORT", "prd", "produced"),
            ("ISSUE", "sdd", "failed"),
            ("REPORT", "prd", "produced"),
            ("REPORT", "sdd", "produced"),
            ("REPORT", "impl", "produced"),
            ("INSPECTION", "tests", "FAIL"),
            ("REPORT", "impl", "produced"),
            ("INSPECTION", "tests", "PASS"),
            ("REPORT", None, "succeeded"),
        ]
        assert site.sql("SELECT DISTINCT standing FROM objects") == [("valid",)]
        assert site.sql("SELECT state, acceptance FROM work WHERE id = 'task-1'") == [("review", "not_required")]
        assert ada.work("task-1").accept().standing == "valid"
        assert site.sql("SELECT state, acceptance FROM work WHERE id = 'task-1'") == [("done", "accepted")]
