"""Every rule of the validator holds for work graphs and for Python, and each mistake is reported once."""

import json
import random

import pytest

from ledgerwork import App, InvalidWorkflow, Limits
from ledgerwork.api.authoring.work_graphs import WorkFile, templates
from support.work_graphs import document, save, subgraph

NEEDS, PRODUCES = ({"contracts": [{"name": "spec", "role": role}]} for role in ("needs", "produces"))


def found(problems):
    return sorted(f"{problem.rule} {problem.node}" for problem in problems)


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("a>b b<a", []),
        ("a>b b<a b<a:thin", []),
        ("a>b a!h b<a h<a", []),
        ("a>b", ["fail-fallback-edge b"]),
        ("a>b b<a:thin", ["fail-fallback-edge b"]),
        ("a>b b<a b<a b<a:thin b<a:thin b<a:thin", ["ambiguous-edge b"] * 2),
        ("a>b a>c b<c c<a", ["backward-edge b"]),
        ("a>b b<b", ["backward-edge b"]),
        ("a>b b<a a<b", ["backward-edge a"]),
        ("a>c b>c c<a", ["fail-fallback-edge a", "fail-fallback-edge b", "single-entry None"]),
        ("a>b b>c c>b b>d d>b b<a c<a d<a", ["acyclic b"]),
        ("a>b b>b b>c c>c b<a c<a", ["acyclic b", "acyclic c"]),
    ],
)
def test_a_graph_breaks_just_these_rules(problems, graph, expected):
    assert found(problems(document(graph))) == expected


def test_all_mistakes_come_at_once_and_each_once(problems):
    graph = document("a>b b>c c>d b<ghost c<ghost d<a", nodes={"d": NEEDS})
    graph["nodes"] = [node for node in graph["nodes"] if node["nodeName"] != "ghost"] + [{"nodeName": "a"}]
    graph["edges"] += [{"from": "c", "to": "dd"}, {"from": "d", "to": "a", "edgeKind": "backward"}]
    assert found(problems(graph)) == [
        "backward-edge d",
        "duplicate-node a",
        "unknown-node b",
        "unknown-node c",
        "unmet-need d",
    ]


def test_the_entry_is_exempt_by_its_place_and_never_by_its_name(problems):
    assert found(problems(document("zzz>start start>brd brd<start"))) == ["fail-fallback-edge start"]


def test_lenient_asks_for_a_default_only_beside_other_fail_edges(problems):
    assert found(problems(document("a>b b>c c<a:thin"), strict=False)) == ["fail-fallback-edge c"]


def test_the_detail_says_what_is_lacking_and_proposes_the_edge(problems):
    graph = document("s>a a>x s>b x>join b>join x<a:thin a<s b<s")
    join, x = sorted(problems(graph))
    assert "has no fail edge" in join.detail and "has fail edges but no default" in x.detail
    assert [json.loads(p.detail[p.detail.index("{") :])["to"] for p in (join, x)] == ["s", "a"]


def test_a_fail_edge_that_leads_back_without_saying_so_is_told_what_it_lacks(problems):
    assert any('"edgeKind": "backward"' in problem.detail for problem in problems(document("a>b b!a")))


def test_only_a_producer_upstream_meets_a_need(problems):
    edges = "a>b a>c c>d b<a c<a d<c"
    assert problems(document(edges, nodes={"a": PRODUCES, "d": NEEDS, "b": PRODUCES})) == []
    assert found(problems(document(edges, nodes={"b": PRODUCES, "d": NEEDS}))) == ["unmet-need d"]


def test_a_subgraphs_mistakes_are_named_by_its_node(problems):
    inner = subgraph(document("x>y"))
    assert found(problems(document("a>b", nodes={"a": inner, "b": inner}))) == [
        "fail-fallback-edge a/y",
        "fail-fallback-edge b/y",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_the_proposed_edges_make_any_graph_valid_and_lead_to_the_node_before_the_fork(tmp_path, problems, seed):
    rng = random.Random(seed)
    parents = {n: rng.sample(range(n), rng.randint(1, min(n, 3))) for n in range(1, 12)}
    graph = document(" ".join(f"n{parent}>n{n}" for n in parents for parent in parents[n]))
    fixed = WorkFile(str(save(tmp_path, graph)), Limits()).compile(fix=True).fixed
    assert problems(fixed) == []

    def paths(n):
        return [{parent, *path} for parent in parents[n] for path in paths(parent)] if n else [set()]

    back = {edge["from"]: edge["to"] for edge in fixed["edges"] if "condition" in edge}
    assert back == {f"n{n}": f"n{max(set.intersection(*paths(n)))}" for n in parents}


def test_the_templates_are_strictly_valid_and_run(harness):
    assert [*templates()] == [
        *("content", "development", "executor", "executor-fanout", "operations", "organisation", "planner", "validator")
    ]
    for name in templates():
        app, graphs = App(), WorkFile(name, Limits(), strict=True).graphs()
        for step in {node.policy.step for graph in graphs for node in graph.nodes if hasattr(node, "policy")}:
            app.step(lambda: "done", name=step)
        app.load(name)
        assert [*harness(app).client.start(name, None).result()] == [*graphs[0].by_name]


def test_python_is_not_strict_but_keeps_every_other_rule(app):
    step = app.step(lambda: 1, name="s")

    def mistaken(flow):
        first, beside = flow.step(step).named("first"), flow.step(step).named("beside")
        flow.step(step).named("last").after(first).on_failure(to=beside, reason="thin")
        flow.loop(lambda carry: flow.step(step).named("inner").on_failure(to=first), until=lambda _: True)

    with pytest.raises(InvalidWorkflow) as invalid:
        app.workflow(mistaken)
    assert found(invalid.value.problems) == ["backward-edge last", "fail-fallback-edge last", "out-of-scope inner"]


@pytest.mark.parametrize("where", ["target", "between", "beside", "in a child"])
def test_an_edge_may_repeat_a_once_step_only_if_it_has_a_key_or_opts_in(where):
    def build(key=None, **options):
        app = App()
        pay, work = app.step(lambda: 1, name="pay", effect="once", **options), app.step(lambda: 1, name="work")

        def paying(flow):
            return flow.step(pay).key(key) if key else flow.step(pay)

        def top(flow):
            first = paying(flow) if where == "target" else flow.step(work)
            other = (
                flow.call(child) if where == "in a child" else flow.step(work) if where == "target" else paying(flow)
            )
            other.after(first)
            flow.step(work).after(first if where == "beside" else other).on_failure(to=first)

        child = app.workflow(paying)
        return app.workflow(top).graph

    assert build(key="order-1") and build(repeatable=True)
    with pytest.raises(InvalidWorkflow, match="would repeat the \"once\" step 'pay'"):
        build()
