"""Files read the same however they were saved, and one that cannot be read says why."""

import json

import pytest
import yaml

from ledgerwork import App, InvalidWorkflow, Limits, NotFound
from support.work_graphs import Crew, document, save, subgraph

GRAPH = document("prd>设计 设计<prd 设计<prd:thin*2")
TEMPLATE = """
name: "{{team}}-flow"
placeholders: {loops: 3}
x-back: &back {condition: fail, edgeKind: backward}
nodes:
  - nodeName: no
    agent: {{writer}}
  - {nodeName: on, agent: sdd, description: "{{not a placeholder}}"}
edges:
  - {from: no, to: on}
  - {<<: *back, from: on, to: no, maxLoops: "{{loops}}"}
"""


def load(path, *arguments, **options):
    app = App()
    Crew(app, "prd sdd 设计")
    return app.load(path, *arguments, **options).graph


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", [".json", ".yaml", ".YML"])
def test_both_formats_give_one_graph_with_any_bom_and_crlf(tmp_path, suffix, encoding):
    text = (
        json.dumps(GRAPH, indent=1, ensure_ascii=False) if suffix == ".json" else yaml.dump(GRAPH, allow_unicode=True)
    )
    (path := tmp_path / f"saved{suffix}").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load(path).digest == load(save(tmp_path, GRAPH)).digest


def test_placeholders_take_values_and_defaults_and_add_no_structure(tmp_path):
    (path := tmp_path / "t.yaml").write_text(TEMPLATE)
    graph = load(path, {"team": 'a"}, {x: [', "writer": "prd"})
    assert graph.name == 'a"}, {x: [-flow'
    assert (graph.by_name["no"].policy.step, graph.by_name["on"].edges[0].max_loops) == ("prd", 3)
    assert load(path, {"team": "a", "writer": "prd", "loops": "7"}, name="b").by_name["on"].edges[0].max_loops == 7
    with pytest.raises(InvalidWorkflow, match=r"\{\{writer\}\} has no value"):
        load(path, {"team": "a"})
    with pytest.raises(InvalidWorkflow, match=r"no placeholder 'loop'\. Did you mean 'loops'"):
        load(path, {"team": "a", "writer": "prd", "loop": 1})


@pytest.mark.parametrize(
    ("suffix", "text", "said"),
    [
        (".json", "", "It is empty"),
        (".json", '{"nodes": [{"nodeName": "a"', "not JSON at line 1, column 28"),
        (".json", '{"nodes": [],}', "comma"),
        (".json", '// Ours\n{"nodes": []}', "a comment"),
        (".json", '```json\n{"nodes": []}\n```', "code fence"),
        (".yaml", "```yaml\nnodes: []\n```", "code fence"),
        (".yaml", "name:\xa0team\nnodes: []", "line 1: it has a no-break space"),
        (".json", '{"nodes": [], "nodes": []}', "'nodes' twice"),
        (".json", "[" * 100_000, "nested too deeply"),
        (".json", b'{"name": "\xe9"}', "UTF-8"),
        (".json", "[]", "Expected an object"),
        (".json", '{"nodes": []}', "Exactly one node"),
        (".json", '{"nodes": [{"nodeName": "\\ud800"}]}', "control character"),
        (".json", '{"nodes": [{"nodeName": "a", "nodeType": "\\ud800"}]}', "nodes[0]"),
        (".yaml", "", "It is empty"),
        (".yaml", "nodes:\n\t- a", "not YAML at line 2: it has a tab"),
        (".yaml", "nodes:\r\n  - nodeName: a\r\n\tagent: b".encode("utf-16"), "line 3: it has a tab"),
        (".yaml", "nodes:\n-\tnodeName: a", "line 2: it has a tab"),
        (".yaml", "nodes:\n  - nodeName: a\n    description: |\n\tText", "line 4: it has a tab"),
        (".yaml", "nodes: [\n\t{nodeName: a}}", "line 2: did not find expected"),
        (".yaml", "nodes: []\nnodes: []", "'nodes' twice"),
        (".yaml", "nodes: []\n---\nnodes: []", "several YAML documents"),
        (".yaml", "nodes: &n [*n]", "names nothing that ends before it"),
        (".yaml", "[" * 1000, "nested more than 64"),
        (".yaml", "nodes: [{nodename: a}]", "Did you mean 'nodeName'"),
        (".yaml", "nodes: [{nodeName: a, nodeType: agent}]", "Choose from: agent_call, subgraph"),
        (".yaml", "nodes: [{nodeName: a, graph: b}]", '"nodeType": "subgraph"'),
        (".yaml", "nodes: [{nodeName: a}]\nedges: [{from: a}]", "edges[0]: Object missing required field `to`"),
        (".yaml", "nodes: [{nodeName: a}]\nedges: [{from: a, to: a, failReason: x}]", '"condition": "fail"'),
        (".yaml", "nodes: [{nodeName: a}]\nmaxBackward: 0", "maxBackward: Expected `int` >= 1"),
        (".yaml", "nodes: [{nodeName: a, nodeType: subgraph, graph: gone.yaml}]", "gone.yaml cannot be read"),
        (".yaml", "nodes: [{nodeName: a, nodeType: subgraph, graph: team.yaml}]", "hold each other"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_has_one_problem_that_names_the_cause(problems, suffix, text, said):
    (problem,) = problems(text, suffix)
    assert said in problem.detail


def test_a_yaml_file_cannot_expand_past_the_graph_limit(problems, tmp_path):
    laughs = "x-0: &a0 [x]\n" + "".join(f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
    nested = "x-0: &g0 {nodes: [{nodeName: a}]}\n"
    for n in range(1, 4):
        nodes = ", ".join(f"{{nodeName: n{each}, nodeType: subgraph, graph: *g{n - 1}}}" for each in range(5))
        nested += f"x-{n}: &g{n} {{nodes: [{nodes}]}}\n"
    filled = f"placeholders: {{p: {'x' * 10_000}}}\nname: '{'{{p}}' * 10_000}'\nnodes: []"
    (tmp_path / "part.yaml").write_text(f"nodes: [{{nodeName: a}}] #{'x' * 100_000}")
    included = "nodes:\n" + "".join(f"- {{nodeName: n{n}, nodeType: subgraph, graph: part.yaml}}\n" for n in range(9))
    for text in (included, laughs + "nodes: *a29", nested + "<<: *g3", filled, "#" * 300_000):
        assert [problem.rule for problem in problems(text, ".yaml", limits=Limits(nodes=100))] == ["graph-size"]


def test_a_chain_as_long_as_the_limit_is_valid_and_one_node_more_is_not(problems):
    chain = document(" ".join(f"n{n}>n{n + 1} n{n + 1}<n0" for n in range(1999)))
    assert problems(chain, limits=Limits(nodes=2000)) == []
    assert [problem.rule for problem in problems(chain, limits=Limits(nodes=1999))] == ["graph-size"]


def test_loading_names_what_the_app_lacks(app, tmp_path):
    app.step(lambda order_id: 1, name="prd")
    app.step(lambda: 1, name="sdd")
    graph = document("prd>sd sd>more sd<prd", nodes={"more": subgraph("nowhere")})
    with pytest.raises(InvalidWorkflow) as invalid:
        app.load(save(tmp_path, graph))
    assert [problem.rule for problem in invalid.value.problems] == ["unfit-agent", "unknown-agent", "unknown-graph"]
    assert "Did you mean 'sdd'" in str(invalid.value)
    with pytest.raises(NotFound, match="Did you mean 'planner'"):
        app.load("planer")


def test_a_subgraph_is_a_file_a_template_or_a_workflow_of_the_app(app, harness, tmp_path):
    Crew(app, "prd build test validator")
    save(tmp_path, document("prd", name="part"))
    echo = app.step(lambda value: value, name="echo")
    app.workflow(lambda flow: flow.step(echo, value=flow.input), name="python")
    parts = {
        "a": subgraph("part.json"),
        "b": subgraph("executor") | {"values": {"impl": "build"}},
        "c": subgraph("python"),
    }
    app.load(save(tmp_path, document("a>b b>c", nodes=parts)))
    assert harness(app).client.start("team", 7).result() == {
        "a": {"prd": "prd.1"},
        "b": {"impl": "build.1", "test": "test.1", "validator": "validator.1"},
        "c": 7,
    }


def test_validate_reports_fixes_and_draws_without_a_database(site):
    (site.folder / "t.yaml").write_text("nodes: [{nodeName: '{{first}}'}, {nodeName: b}]\nedges: [{from: a, to: b}]")
    done = site.cli("validate", "t.yaml", "--set", "first=a", "--json")
    (error,) = json.loads(done.stdout)["errors"]
    assert (done.returncode, [*error], error["node"]) == (1, ["rule", "node", "detail"], "b")
    assert site.cli("validate", "t.yaml", "--set", "first=a", "--lenient").returncode == 0

    fixed = site.cli("validate", "t.yaml", "--set", "first=a", "--fix")
    assert (fixed.returncode, yaml.safe_load(fixed.stdout)["edges"][-1]["to"]) == (0, "{{first}}")
    (site.folder / "fixed.yaml").write_text(fixed.stdout)
    assert 'n1 -.->|"any failure, at most 3"| n0' in site.cli("graph", "fixed.yaml", "--set", "first=a").stdout
    assert "constraint=false" in site.cli("graph", "template:organisation", "executor", "--format", "dot").stdout

    beyond = site.cli("validate", save(site.folder, document("a>c b>c")), "--fix")
    assert (beyond.returncode, len(json.loads(beyond.stdout)["edges"])) == (1, 3)
    assert "single-entry" in beyond.stderr
    assert site.cli("validate", "planner").returncode == 0
