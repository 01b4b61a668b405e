"""What the pages declare can be run: presets, checks, subscribers, approvals, plans and `.bloge` files."""

import json
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from ledgerwork import Context
from support.agents import alone, stand_in
from support.pages import blocks
from support.paths import ROOT
from support.waiting import PATIENCE, reaches


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LEDGERWORK_AGENT_FOLDER", str(tmp_path / "agents"))
    return tmp_path


def test_the_presets_find_their_programs_on_the_path(app, harness, checkout, monkeypatch):
    launch = f"STAGE={shlex.quote(str(checkout))} exec"
    for name in ("claude", "codex"):
        (checkout / name).write_text(f'#!/bin/sh\n{launch} {shlex.join(stand_in(name))} "$@"\n')
        (checkout / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(checkout))
    exec(blocks("reference/presets.md", "python")[0].replace("/srv/checkout", "."), page := {"app": app})
    workflows = [alone(app, page[name]) for name in ("coder", "reviewer")]
    client = harness(app).client
    for workflow in workflows:
        assert client.start(workflow, [{"verdict": {"verdict": "produced", "output": "done"}}]).result() == "done"


def test_the_sandboxed_agent_is_declared_as_it_is_written(app):
    exec(blocks("reference/containment.md", "python")[0], page := {"app": app})
    assert page["coder"].program.sandbox.hosts == ("packages.example.com",)


def test_the_check_accepts_a_suite_that_ran_in_part(app, harness, checkout):
    (checkout / "test_shop.py").write_text("import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()\n")
    exec(blocks("reference/agents.md", "python")[2].replace("/srv/checkout", "."), page := {"app": app, "sys": sys})
    workflow = alone(app, page["tests"])
    evidence = harness(app).client.start(workflow).result()
    assert (evidence["status"], evidence["passed"], evidence["not_run"]) == ("PARTIAL", 1, 1)


def test_the_subscriber_gets_the_topics_that_it_names(app, harness):
    (declared,) = (block for block in blocks("reference/python.md", "python") if "@app.subscriber" in block)
    exec(declared, {"app": app, "Context": Context})

    @app.step
    def ship(ctx):
        ctx.emit("order.shipped", {"id": 1})
        ctx.emit("parcel.lost", {"id": 1})

    workflow = app.workflow(lambda flow: flow.step(ship), name="order")
    h = harness(app)
    run = h.client.start(workflow)
    h.drain()
    assert [(each.topic, each.state) for each in run.deliveries()] == [("order.shipped", "delivered")]


def test_the_bloge_file_imports_another_which_calls_the_function(app, harness, checkout):
    Path("checkout.bloge").write_text(blocks("reference/bloge.md", "")[0])
    Path("payment.bloge").write_text("graph payment { node due : bill { input { cents = cents(19.99) } } }")
    app.step(lambda cents: cents, name="bill")
    exec(*blocks("reference/bloge.md", "python"), {"app": app})
    assert harness(app).client.start("checkout", {"id": "A1"}).result() == {"pay": {"due": 1999}}


def test_the_saga_page_quotes_its_example_and_gives_its_results(site, client, checkout):
    page, example = "how-to/bloge-saga.md", ROOT / "examples" / "order_saga.py"
    saga, steps = (example.with_suffix(suffix).read_text() for suffix in (".bloge", ".py"))
    assert all(line in saga for line in blocks(page, "")[0].splitlines())
    assert all(line.removesuffix(" ...") in steps for line in blocks(page, "python")[0].splitlines())
    site.worker(runpy.run_path(str(example))["app"])
    _, succeeds, fails = ([shlex.split(line)[1:] for line in block.splitlines()] for block in blocks(page, "sh"))
    _, result = site.cli(*succeeds[0]).stdout.split("\n", 1)
    assert json.loads(result) == json.loads(*blocks(page, "json"))
    assert site.cli(*fails[0]).returncode == 1
    assert [effect.state for effect in client.run("A2").effects()].count("compensated") == 2


def test_the_approval_is_given_with_the_commands_on_its_page(site, client):
    exec(*blocks("how-to/approvals.md", "python"), page := {})
    site.worker(page["app"])
    for line in blocks("how-to/approvals.md", "sh")[0].splitlines():
        command = shlex.split(line, comments=True)[1:]
        assert site.cli(*command, env=site.environment() | {"LEDGERWORK_IDENTITY": client.identity}).returncode == 0, (
            line
        )
        if command[0] == "start":
            reaches(client.run("payout-1"), "waiting")
    assert client.run("payout-1").result(PATIENCE) == "paid 125000 to ACME"


def test_a_rejected_article_goes_back_to_its_draft(app, harness):
    draft = app.step(lambda ctx: f"draft {ctx.visit}", name="draft")
    publish = app.step(lambda text: text, name="publish")
    exec(blocks("reference/work-graphs.md", "python")[1], {"app": app, "draft": draft, "publish": publish})
    h = harness(app)
    run = h.client.start("article")
    for decide in (run.reject, run.approve):
        h.drain()
        decide("approval")
    assert run.result() == "draft 2"


def test_a_plan_is_run_with_the_agents_that_it_is_allowed(app, harness, checkout):
    Path("planned.yaml").write_text(blocks("reference/work-graphs.md", "yaml")[2])
    app.step(lambda input: {"nodes": [{"nodeName": input}]}, name="plan")
    for name in ("impl", "test", "deploy"):
        app.step(lambda ctx: ctx.node, name=name)
    workflow = app.load("planned.yaml")
    h = harness(app)
    assert h.client.start(workflow, "impl").result()["execute"] == {"impl": "impl"}
    refused = h.client.start(workflow, "deploy")
    h.drain()
    assert refused.status() == "blocked"
