"""The organisation templates, from end to end and along each of their failure edges."""

import pytest

from ledgerwork import Fail, Refused
from support.waiting import PATIENCE, until
from support.work_graphs import Crew

DESIGN, BUILD = "prd sdd design_review", "impl test code_review"
OUTLINE, WRITE = "brief outline", "draft edit"
PLAN = "triage diagnose runbook risk_review"
STEPS = {
    "development": f"research {DESIGN} {BUILD} acceptance",
    "content": f"research {OUTLINE} {WRITE} fact_check final_review",
    "operations": f"{PLAN} apply health_check rollback report",
}
THIN = "input_underspecified"

# The template, the node that fails and its failures, and the node at which the work goes on after the last of them.
ROUTES = [
    ("development", "prd", ["no"], "research"),
    ("development", "sdd", ["no"], "prd"),
    ("development", "design_review", ["no"], "sdd"),
    ("development", "design_review", [THIN], "prd"),
    ("development", "design_review", ["no"] * 4, "research"),
    ("development", "impl", ["no"], "prd"),
    ("development", "test", ["no"], "impl"),
    ("development", "test", ["no"] * 4, "prd"),
    ("development", "code_review", ["no"], "impl"),
    ("development", "code_review", [Fail("no", target="sdd")], "prd"),
    ("development", "acceptance", ["no"], "impl"),
    ("development", "acceptance", [THIN], "prd"),
    ("content", "brief", ["no"], "research"),
    ("content", "outline", ["no"], "brief"),
    ("content", "outline", ["no"] * 4, "research"),
    ("content", "draft", ["no"], "brief"),
    ("content", "edit", ["no"], "draft"),
    ("content", "edit", ["no"] * 4, "brief"),
    ("content", "fact_check", ["no"], "draft"),
    ("content", "fact_check", ["unsupported_claim"], "research"),
    ("content", "final_review", ["no"], "draft"),
    ("content", "final_review", [THIN], "brief"),
    ("operations", "diagnose", ["no"], "triage"),
    ("operations", "runbook", ["no"], "diagnose"),
    ("operations", "risk_review", ["no"], "runbook"),
    ("operations", "risk_review", [THIN], "diagnose"),
    ("operations", "apply", ["no"], "rollback"),
    ("operations", "health_check", ["no"], "rollback"),
]


@pytest.mark.parametrize("template", STEPS)
def test_with_no_failure_each_step_runs_once_in_order(harness, app, template):
    crew = Crew(app, STEPS[template])
    app.load(template)
    harness(app).client.start(template, None).result()
    assert crew.order == STEPS[template].replace(" rollback", "")


@pytest.mark.parametrize(("template", "node", "failures", "goes_to"), ROUTES)
def test_each_failure_reaches_the_step_that_can_mend_it(harness, app, template, node, failures, goes_to):
    crew = Crew(app, STEPS[template], **{node: failures})
    app.load(template)
    harness(app).client.start(template, None).result()
    last_failure = [at for at, name in enumerate(crew.calls) if name == node][len(failures) - 1]
    steps = STEPS[template].split()
    rest = [name for name in steps[steps.index(goes_to) :] if name != "rollback" or goes_to == "rollback"]
    assert crew.calls[last_failure + 1 :] == rest
    assert goes_to in [name for name, *_ in crew.told]


@pytest.mark.parametrize(
    ("template", "node", "tries"), [("development", "test", 8), ("content", "edit", 8), ("operations", "runbook", 4)]
)
def test_work_that_gets_nowhere_stops_for_a_person_who_can_resume_it(site, app, template, node, tries):
    crew = Crew(app, STEPS[template], **{node: ["no"] * tries})
    app.load(template)
    site.worker(app)
    run = site.client.start(template, None)
    (item,) = until(site.client.inbox, "the breaker")
    assert (item.kind, "maxLoops" in item.reason, crew.calls.count(node)) == ("dead_end", True, tries)
    site.client.run(item.run_id).retry()
    assert run.result(PATIENCE) and crew.calls[-1] == STEPS[template].split()[-1]


def test_the_general_organisation_sends_a_stage_that_gets_nowhere_back_a_stage(harness, app):
    steps = "brd prd sdd benchmark validator impl test triager benchmark_check test_data_check"
    crew = Crew(app, steps, test=["no"] * 4, benchmark_check=["no"] * 4)
    app.load("organisation")
    harness(app).client.start("organisation", None).result()
    assert [told[:2] for told in crew.told if told[2] == "breaker_tripped"] == [("brd", "coder"), ("impl", "validator")]


def test_a_change_is_applied_once_though_its_check_its_rollback_and_its_report_all_fail(world, app):
    crew = Crew(app, STEPS["operations"].replace("apply", ""), health_check=["down"], rollback=["no"], report=["no"])
    applied = []
    app.step(lambda: applied.append(1) or "deployed", name="deploy", effect="once")
    app.load("operations", {"apply": "deploy"})
    client = world.serve(app)
    run = client.start("operations", None)
    for node in ("recovery", "reporting"):
        world.until(lambda node=node: [item for item in client.inbox() if f"/{node}/" in item.run_id])
        with pytest.raises(Refused, match=f"`ledgerwork retry {run.id} {node}`"):
            run.retry()
        run.retry(node)
    result = run.result(PATIENCE)
    assert (applied, result["health_check"], result["recovery"]) == ([1], None, {"rollback": "rollback.1"})
    assert {("rollback", "health_check", "down", None), ("report", "health_check", "down", None)} <= {*crew.told}
    assert crew.upstream["report"].keys() == {"planning", "apply", "recovery"}


@pytest.mark.parametrize("failed", [None, "apply", "health_check"])
def test_the_report_is_told_why_a_change_was_rolled_back(harness, app, failed):
    crew = Crew(app, STEPS["operations"], **{failed: [Fail("down", note="503")]} if failed else {})
    app.load("operations")
    harness(app).client.start("operations", None).result()
    assert crew.told == [(name, failed, "down", "503") for name in ("rollback", "report") if failed]
