"""The planner prompt says what the validator checks, and offers what the app has."""

import ast
import json
import re
import sys
from functools import partial
from typing import Annotated

import msgspec
import pytest

from ledgerwork import App, Fail, InvalidValue, NotFound
from ledgerwork.api.authoring.work_graphs import templates
from ledgerwork.core.formats.workgraph import prompt
from ledgerwork.core.formats.workgraph.bounds import Bounds
from ledgerwork.core.formats.workgraph.compiler import Host
from ledgerwork.core.formats.workgraph.fields import FileEdge, Shape
from ledgerwork.core.formats.workgraph.plans import InvalidPlan, compile_plan
from ledgerwork.core.graphs.policy import Policy
from ledgerwork.core.graphs.rules import Rule
from ledgerwork.core.size_limits import Limits
from support.paths import ROOT
from support.work_graphs import Crew, document, save, subgraph

VALIDATOR = [*(ROOT / "core" / "graphs").glob("*.py"), *(ROOT / "core" / "formats" / "workgraph").glob("*.py")]
STAND_INS = "RESEARCHER DESIGNER BUILDER TESTER REVIEWER"


def section(text, title):
    return text.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def plans_in(text):
    return re.findall(r"```json\n.*?```", text, re.DOTALL)


def files_with(found):
    return {path.name for path in VALIDATOR if any(map(found, ast.walk(ast.parse(path.read_text()))))}


def plan_with(app, folder, planner):
    app.step(planner, name="planner")
    app.load(save(folder, document("planner>work", nodes={"work": {"nodeType": "subgraph", "graphFrom": "planner"}})))


@pytest.fixture
def text(app):
    Crew(app, "a")
    return app.planner_prompt()


def test_the_validator_can_report_only_rules_that_the_prompt_and_the_manual_state(text):
    assert files_with(lambda node: isinstance(node, ast.Call) and ast.unparse(node.func) == "Problem") == {"rules.py"}
    assert section(text, "Rules").splitlines()[3:] == [f"- `{rule.code}`: {rule.value}" for rule in Rule]
    assert len(Rule) == len(Rule.__members__), "two rules with the same words are one member"
    manual = section((ROOT / "docs/reference/work-graphs.md").read_text(), "Validation")
    assert [rule.code for rule in Rule if f"`{rule.code}`" not in manual] == []


def test_a_graph_is_too_large_only_by_a_bound_and_a_plan_is_refused_only_by_the_compiler():
    sizing = files_with(lambda node: isinstance(node, ast.Attribute) and node.attr == Rule.GRAPH_SIZE.name)
    assert sizing == {"bounds.py", "validator.py"}  # the second words the limit on nodes, for every format
    assert sum(path.read_text().count("raise InvalidPlan") for path in VALIDATOR) == 1


@pytest.mark.parametrize("bound", Bounds.__struct_fields__)
def test_each_bound_moves_the_prompt_and_the_validator_together(app, text, monkeypatch, bound):
    inner = subgraph(document("b", nodes={"b": subgraph(document("a"))}))
    check = partial(
        compile_plan, "---\n" + json.dumps(document("c", nodes={"c": inner})), Host({"a": Policy(step="a")})
    )
    check(Limits(), 10)
    of = Bounds.of

    def lowered_for_plans(limits, parents_backward=None):
        return msgspec.structs.replace(of(limits, parents_backward), **{bound: 1} if parents_backward else {})

    monkeypatch.setattr(Bounds, "of", lowered_for_plans)
    with pytest.raises(InvalidPlan):
        check(Limits(), 10)
    (changed,) = {*app.planner_prompt().splitlines()} - {*text.splitlines()}
    assert changed.startswith("- At most 1 ")


def test_the_limits_are_the_apps_own():
    Crew(app := App(limits=Limits(nodes=20, payload_bytes=50_000, depth=30)), "a")
    limits = section(app.planner_prompt(max_backward=25), "Limits")
    assert re.findall(r"At most ([\d,]+)", limits) == ["20", "50,000", "12,000", "30", "16", "25"]


def test_a_new_field_is_in_the_prompt_or_there_is_no_prompt(app, text, monkeypatch):
    assert {*prompt._SHAPES.values()} == {*Shape.__subclasses__()}
    assert "- `maxBackward` (whole number from 1, default 10)" in text and "`graphFrom`" not in text

    class Described(FileEdge, kw_only=True):
        give_up_after: Annotated[int, msgspec.Meta(description="In seconds.")]

    class Bare(FileEdge, kw_only=True):
        weight: int = 1

    monkeypatch.setitem(prompt._SHAPES, "edge", Described)
    assert "- `giveUpAfter` (whole number, required): In seconds." in app.planner_prompt()
    monkeypatch.setitem(prompt._SHAPES, "edge", Bare)
    with pytest.raises(TypeError, match="weight needs a description"):
        app.planner_prompt()


@pytest.mark.parametrize(
    ("example", "failures", "again"),
    [
        (0, {"REVIEWER": ["input_underspecified", "ugly"]}, {"DESIGNER": 2, "BUILDER": 3, "REVIEWER": 3}),
        (1, {"TESTER": ["red"] * 4}, {"DESIGNER": 2, "BUILDER": 7, "TESTER": 5}),
    ],
)
def test_each_example_is_a_valid_plan_whose_failures_go_where_it_says(harness, app, tmp_path, example, failures, again):
    crew = Crew(app, STAND_INS, **failures)
    examples = plans_in(section(app.planner_prompt(), "Examples"))
    assert len(examples) == 2
    plan_with(app, tmp_path, lambda: examples[example])
    assert [*harness(app).client.start("team", None).result()["work"]][:2] == ["research", "plan"]
    assert {name: count for name in crew.calls if (count := crew.calls.count(name)) > 1} == again
    assert (crew.calls[0], crew.calls[-1]) == ("RESEARCHER", "REVIEWER")


def test_it_offers_just_the_steps_that_a_plan_can_call_and_says_what_each_does(app):
    @app.step
    def survey(input):
        """Reads the code
        and reports on it.

        This is for programmers.
        """

    app.step(partial(lambda: 1), name='say "hi"')
    app.step(lambda cents: cents, name="unfit")
    app.step(lambda: 1, name="pay", effect="once")
    app.agent("impl", preset="codex", prompt="Write the code.\n\nUse tabs.")
    app.check("tests", ["pytest"])
    app.durable(lambda ctx: 1, name="function")
    app.subscriber("news", name="ear")(lambda payload: 1)
    assert section(app.planner_prompt(), "Agents").splitlines()[3:] == [
        '- "survey": Reads the code and reports on it.',
        r'- "say \"hi\""',
        '- "pay": Its effect must not be repeated, so its node needs a `key`.',
        '- "impl": Write the code. It has an effect, which may be repeated. It reads `upstream`.',
        '- "tests": Runs tests, and fails unless they pass.',
    ]
    assert section(app.planner_prompt([survey, "pay"]), "Agents").count("\n- ") == 2
    chosen = app.planner_prompt({"tests": "Runs\n## the suite.", "survey": ""})
    assert section(chosen, "Agents").splitlines()[3:] == [
        '- "tests": Runs ## the suite.',
        '- "survey": Reads the code and reports on it.',
    ]


def test_it_offers_just_the_templates_that_are_valid_plans_for_those_steps(app, text):
    assert "## Templates" not in text
    names = {name for data in templates().values() for name in re.findall(r'agent: "{{(\w+)}}"', data.decode())}
    Crew(app, " ".join(names))

    def offered(text):
        return re.findall(r"^`([\w-]+)`:$", section(text, "Templates"), re.MULTILINE)

    everything = app.planner_prompt()
    assert offered(everything) == [*templates()]
    host = Host({name: Policy(step=name) for name in names})
    for name, plan in zip(templates(), plans_in(section(everything, "Templates")), strict=True):
        copied, loaded = compile_plan(plan, host, Limits(), 10), [each.graph for each in app.load(name).family]
        assert {*map(outline, copied)} == {*map(outline, loaded)}
    assert offered(app.planner_prompt(["impl", "test", "validator"])) == ["executor"]
    assert offered(app.planner_prompt([App().step(lambda: 1, name="impl", effect="once"), "test", "validator"])) == []


def outline(graph):
    nodes = tuple((node.name, node.after, node.edges, node.remediation_from, type(node)) for node in graph.nodes)
    return nodes, graph.on_dead_end, graph.max_backward


@pytest.mark.parametrize(
    ("given", "error", "said"),
    [
        ({"agents": ["imp"]}, NotFound, "no step or agent 'imp'.*'impl'"),
        ({"agents": [3]}, NotFound, "no step or agent 3"),
        ({"agents": "impl"}, InvalidValue, "as a list"),
        ({"agents": []}, InvalidValue, "Declare the agents before"),
        ({"agents": ["unfit"]}, InvalidValue, "needs cents"),
        ({"agents": {"impl": 3}}, InvalidValue, "Say in text"),
        ({"max_backward": 0}, InvalidValue, "max_backward"),
    ],
)
def test_a_wrong_argument_is_named(app, given, error, said):
    Crew(app, "impl")
    app.step(lambda cents: cents, name="unfit")
    with pytest.raises(error, match=said):
        app.planner_prompt(**given)


def test_a_plan_cannot_lift_its_own_breaker():
    plan = document("b", nodes={"b": subgraph(document("a", maxBackward=11))})
    with pytest.raises(InvalidPlan, match="graph-size: maxBackward may be at most 10"):
        compile_plan(plan, Host(), Limits(), 3)
    assert len(compile_plan(plan, Host(), Limits(), 11)) == 2


PRESET = """
import json, re, sys
prompt = json.loads(sys.stdin.readline())["message"]["content"]
plan = re.search(r"`executor`:\\s*(```json.*?```)", prompt, re.DOTALL)[1]
answer = {"verdict": "produced", "output": plan, "fail_reason": None, "note": None, "target_node": None}
print(json.dumps({"type": "result", "subtype": "success", "session_id": "s", "structured_output": answer}))
"""


def test_a_preset_gets_the_prompt_and_the_template_that_it_copies_runs(harness, app):
    crew = Crew(app, "impl test validator", test=[Fail("red")])
    command = [sys.executable, "-c", PRESET]
    planner = app.agent("planner", command, preset="claude-code", prompt=app.planner_prompt())
    steps = [step for step in app.handlers().values() if step is not planner]
    app.workflow(lambda flow: flow.run_plan(flow.step(planner), steps), name="team")
    assert harness(app).client.start("team", None).result()["validator"] == "validator.1"
    assert crew.order == "impl test impl test validator"


APP = """
from ledgerwork import App
app = App()
impl, test, other = (app.step(lambda: 1, name=name) for name in ("impl", "test", "größe"))
plan = app.step(lambda: 1, name="plan")
app.workflow(lambda flow: flow.run_plan(flow.step(plan), [impl, test, plan]), name="team", max_backward=20)
app.workflow(lambda flow: flow.step(impl), name="plain")
"""


def test_the_command_prints_it_for_an_app_a_workflow_or_some_agents(site, tmp_path):
    (file := tmp_path / "crew.py").write_text(APP)

    def offered(*arguments):
        done = site.cli("planner-prompt", str(file), *arguments)
        return re.findall(r'^- "(.*)"$', done.stdout, re.MULTILINE), "20 as the" in done.stdout, done.stderr

    assert offered() == (["impl", "test", "größe", "plan"], False, "")
    assert offered("team") == (["impl", "test"], True, "")
    assert offered("--agent", "test") == (["test"], False, "")
    assert "runs no plan" in offered("plain")[2]
