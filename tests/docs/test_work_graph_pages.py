"""The graphs and the code on the pages about work graphs run as they are written."""

import runpy
from pathlib import Path

from ledgerwork import App
from support.pages import blocks
from support.paths import ROOT


def test_the_first_example_mends_itself(harness, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("planning.yaml").write_text(blocks("reference/work-graphs.md", "yaml")[0])
    Path("planning.py").write_text(blocks("reference/work-graphs.md", "python")[0])
    run = harness(runpy.run_path("planning.py")["app"]).client.start("planning", {"goal": "A shop"})
    assert run.result()["sdd"] == "Prices are in EUR."


def test_the_how_to_quotes_its_example_and_declares_a_real_agent():
    quoted, real = blocks("how-to/agent-team.md", "python")
    assert quoted in (ROOT / "examples" / "team.py").read_text()
    exec(real, {"app": (app := App()), "project": Path})
    assert [step.program.preset for step in app.handlers().values()] == ["claude-code"]


def test_the_planner_is_told_of_the_agents_that_its_plan_may_use(app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = "reference/work-graphs.md"
    Path("planned.yaml").write_text(next(block for block in blocks(page, "yaml") if "graphFrom" in block))
    exec(next(block for block in blocks(page, "python") if "planner_prompt" in block), {"app": app})
    prompt = next(step.program.prompt for step in app.handlers().values() if step.name == "plan")
    assert all(f'- "{name}": ' in prompt for name in app.workflows["planned"].graph.by_name["execute"].plan.steps)
