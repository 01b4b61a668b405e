"""Failures cross between subgraphs, and a plan runs only once it is valid."""

import json

import pytest
import yaml

from ledgerwork import Fail, InvalidWorkflow, Refused
from support.waiting import PATIENCE
from support.work_graphs import Crew, document, save, subgraph

PLANNER = subgraph(document("brd>prd prd<brd", name="planning"))
CODER = subgraph(document("impl>test test<impl test<impl:red", name="coding"))


@pytest.fixture
def organisation(app, tmp_path):
    def load(**scripts):
        crew = Crew(app, "brd prd impl test", **scripts)
        app.load(save(tmp_path, document("planner>coder coder<planner", nodes={"planner": PLANNER, "coder": CODER})))
        return crew

    return load


def test_a_failure_that_blames_another_subgraph_reaches_its_entry_and_the_node_that_it_names(world, app, organisation):
    crew = organisation(test=[Fail("input_underspecified", "Which currency?", "prd")])
    assert world.serve(app).start("team", None).result(PATIENCE)["coder"] == {"impl": "impl.1", "test": "test.1"}
    assert crew.order == "brd prd impl test brd prd impl test"
    assert crew.told == [(name, "coder", "input_underspecified", "Which currency?") for name in ("brd", "prd")]
    assert crew.upstream["test"] == {"planner": {"brd": "brd.1", "prd": "prd.1"}, "impl": "impl.1"}


@pytest.mark.parametrize("verdict", [Fail("red", target="prd"), Fail("other", target="impl"), Fail("other")])
def test_an_exact_edge_comes_before_the_parent_and_the_parent_only_for_a_target_outside(
    harness, app, organisation, verdict
):
    crew = organisation(test=[verdict])
    harness(app).client.start("team", None).result()
    assert crew.order == "brd prd impl test impl test"


def test_each_child_has_its_own_breakers_and_is_retried_by_its_nodes_name(world, app, organisation):
    crew = organisation(test=["red"] * 3 + [Fail("thin", target="planner")] + ["red"] * 4)
    client = world.serve(app)
    run = client.start("team", None)
    (item,) = world.until(client.inbox)
    assert item.run_id.startswith(f"{run.id}/coder/") and "maxLoops" in item.reason
    assert crew.calls.count("test") == 8
    run.retry("coder")
    assert run.result(PATIENCE)["coder"] == {"impl": "impl.4", "test": "test.4"}


def test_erasing_a_run_takes_its_notes_and_the_audit_still_passes(site, app, organisation):
    organisation(prd=[Fail("thin", "A secret.")], test=[Fail("thin", "A secret.", "prd")])
    site.worker(app)
    site.client.start("team", None, subject="ada").result(PATIENCE)
    assert len(site.client.erase("ada").erased) == 5
    assert site.sql("SELECT type FROM events e WHERE strpos(e::text, 'secret') > 0") == []


def test_a_verdict_climbs_until_it_is_in_the_graph_that_holds_its_target(app, harness, tmp_path):
    crew = Crew(app, "vision brd prd impl test", impl=[Fail("thin", target="prd"), Fail("wrong", target="vision")])
    product = subgraph(document("planner>coder coder<planner", nodes={"planner": PLANNER, "coder": CODER}))
    app.load(save(tmp_path, document("vision>product product<vision", name="company", nodes={"product": product})))
    harness(app).client.start("company", None).result()
    assert crew.order == "vision brd prd impl brd prd impl vision brd prd impl test"


def test_an_invalid_plan_goes_back_to_its_planner_and_the_valid_one_is_stored_and_run(world, app, tmp_path):
    crew, notes = Crew(app, "impl test secret"), []
    app.step(lambda: 1, name="pay", effect="once")
    plans = [
        "nodes: [",
        document("impl>test test>secret impl>pay pay<impl"),
        yaml.dump(document("impl>test test<impl")),
    ]

    @app.step
    def plan(ctx):
        notes.append(ctx.remediation)
        return plans[ctx.visit - 1]

    node = {"nodeType": "subgraph", "graphFrom": "plan", "agents": ["impl", "test", "pay"]}
    app.load(save(tmp_path, document("plan>execute", nodes={"execute": node})))
    assert world.serve(app).start("team", None).result(PATIENCE)["execute"] == {"impl": "impl.1", "test": "test.1"}
    assert (crew.order, notes[1].reason) == ("impl test", "invalid_graph")
    assert "not YAML" in notes[1].note
    assert [line.partition(":")[0] for line in notes[2].note.splitlines()[1:]] == [
        "unknown-agent (secret)",
        "fail-fallback-edge (test)",
        "fail-fallback-edge (secret)",
        "repeated-effect (pay)",
    ]


def test_a_planner_that_never_learns_trips_the_breaker(app, harness):
    work = app.step(lambda input: input["n"], name="work")
    plan = app.step(lambda: {"graph": {"nodes": []}}, name="plan")
    app.workflow(lambda flow: flow.run_plan(flow.step(plan)["graph"], [work], n=5), name="planned")
    bench = harness(app)
    run = bench.client.start("planned", None)
    bench.drain()
    assert (run.status(), len(bench.calls(plan))) == ("blocked", 4)
    bench.stub(plan, {"graph": document("work")})
    run.retry("plan")
    assert run.result() == {"work": 5}


def test_a_plan_in_json_text_is_read_as_json(app, harness):
    work = app.step(lambda: 1, name="work")
    plan = app.step(lambda: json.dumps(document("work", description="\N{ROCKET}"), indent="\t"), name="plan")
    app.workflow(lambda flow: flow.run_plan(flow.step(plan), [work]), name="planned")
    assert harness(app).client.start("planned", None).result() == {"work": 1}


@pytest.mark.parametrize("way", ["file", "plan in a file", "plan in Python"])
def test_a_key_compares_upstream_only_for_a_step_that_takes_it(app, harness, tmp_path, way):
    Crew(app, "draft check", check=["thin"] * 2)
    paid = []
    app.step(lambda input: paid.append("pay"), name="pay", effect="once")
    app.step(lambda upstream: paid.append("bill"), name="bill", effect="once")
    keys = {name: {"key": "input.order"} for name in ("pay", "bill")}
    graph = document("draft>pay pay>bill bill>check pay<draft bill<draft*1 check<draft", nodes=keys)
    steps = [*app.handlers().values()]
    plan = app.step(lambda: graph, name="plan")
    if way == "plan in Python":
        app.workflow(lambda flow: flow.run_plan(flow.step(plan), steps, order=7), name="team")
    else:
        outer = document("plan>execute", nodes={"execute": {"nodeType": "subgraph", "graphFrom": "plan"}})
        app.load(save(tmp_path, graph if way == "file" else outer))
    bench = harness(app)
    bench.client.start("team", {"order": 7})
    bench.drain()
    (item,) = bench.client.inbox()
    if way == "file":
        assert "'bill' failed: key_conflict" in item.reason and paid == ["pay", "bill"]
        assert "have its step take no upstream" in item.reason
    else:
        assert "key-conflict (bill)" in item.reason and "(pay)" not in item.reason and paid == []


def test_a_refused_retry_names_the_command_that_retries_a_blocked_subgraph_at_any_depth(app, harness, tmp_path):
    Crew(app, "impl", impl=["no"])
    middle = subgraph(document("inner", name="middle", nodes={"inner": subgraph(document("impl", name="low"))}))
    app.load(save(tmp_path, document("outer", nodes={"outer": middle})))
    bench = harness(app)
    run = bench.client.start("team", None)
    bench.drain()
    with pytest.raises(Refused) as refused:
        run.retry()
    run_id, node = str(refused.value).rpartition("`ledgerwork retry ")[2].removesuffix("`.").split()
    bench.client.run(run_id).retry(node)
    assert run.result() == {"outer": {"inner": {"impl": "impl.1"}}}


@pytest.mark.parametrize("source", ["a", "later", "nobody"])
def test_a_remediation_is_passed_on_only_from_a_handler_upstream(app, tmp_path, source):
    Crew(app, "a b later")
    with pytest.raises(InvalidWorkflow, match="remediation-from"):
        app.load(save(tmp_path, document("a>b b!later later<b", nodes={"b": {"remediationFrom": source}})))
