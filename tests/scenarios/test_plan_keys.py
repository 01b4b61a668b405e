"""No choice of key lets a plan skip or repeat an effect, or loop on a key that cannot work."""

import re

import pytest

from ledgerwork import Fail
from ledgerwork.core.runs.control import plans
from support.waiting import PATIENCE
from support.work_graphs import Crew, document, save, subgraph

INPUT = {"id": 1, "same": "1", "other": 2, "none": None, "blank": ""}
REPLAN = Fail("bad", target="plan")
PLANNED = {"nodeType": "subgraph", "graphFrom": "plan"}


def deploys(text, **keys):
    return document(text, nodes={name: {"agent": "deploy", "key": f"input.{key}"} for name, key in keys.items()})


def one(name="live", key="id"):
    return deploys(f"draft>{name} {name}>test {name}<draft test<{name}", **{name: key})


def two(key):
    return deploys("staging>test test>prod test<staging prod<test", staging="id", prod=key)


class Team:
    """A planner that gives these plans in turn, and a "once" step that records which nodes performed it."""

    def __init__(self, app, *plans, upstream=False, test=()):
        self.crew, self.deployed, self.refused = Crew(app, "draft test", test=test), [], []
        self._plans = list(plans)
        reads = (lambda ctx, upstream: self._deploy(ctx)) if upstream else self._deploy
        app.step(reads, name="deploy", effect="once")
        self.steps = [*app.handlers().values()]
        self.planner = app.step(self._plan, name="plan")

    def _deploy(self, ctx):
        self.deployed.append(ctx.node)
        return ctx.node

    def _plan(self, ctx):
        if ctx.remediation and ctx.remediation.reason == "invalid_graph":
            self.note = ctx.remediation.note
            self.refused += re.findall(r"^([\w-]+ \(.*?\)):", self.note, re.MULTILINE)
        return self._plans.pop(0)


@pytest.fixture
def load(app, tmp_path):
    return lambda graph=None: app.load(save(tmp_path, graph or document("plan>work", nodes={"work": PLANNED})))


def inside(graph, text="draft>box"):
    return document(text, nodes={"box": subgraph(graph | {"name": "box"})})


LOOP = deploys("draft>live live>test live<draft test<draft", live="id")
BRANCH = deploys("draft>live draft>test live<draft test<draft", live="id")
BOXED = deploys("live", live="id")
NESTED = document("live>box", nodes={"live": BOXED["nodes"][0], "box": subgraph(BOXED)})


@pytest.mark.parametrize(
    ("plan", "upstream", "problem"),
    [
        (two("id"), False, "shared-key (prod)"),
        (two("same"), False, "shared-key (prod)"),
        (NESTED, False, "shared-key (box/live)"),
        (one(key="order"), False, "unusable-key (live)"),
        (one(key="id.part"), False, "unusable-key (live)"),
        (one(key="none"), False, "unusable-key (live)"),
        (inside(one(key="blank")), False, "unusable-key (box/live)"),
        (LOOP, True, "key-conflict (live)"),
        (BRANCH, True, "key-conflict (live)"),
        (inside(LOOP), True, "key-conflict (box/live)"),
        (inside(BOXED, "draft>box box>test test<draft"), True, "key-conflict (box/live)"),
        (inside(one(), "box>test test<box"), True, "key-conflict (box/live)"),
    ],
)
def test_a_key_that_cannot_work_goes_back_to_the_planner_first(harness, app, load, plan, upstream, problem):
    team = Team(app, plan, two("other"), upstream=upstream)
    load()
    assert harness(app).client.start("team", INPUT).result()["work"]["prod"] == "prod"
    assert (team.refused, team.deployed, team.crew.order) == ([problem], ["staging", "prod"], "test")


@pytest.mark.parametrize(
    ("plan", "upstream"), [(LOOP, False), (one(), True), (inside(BOXED, "draft>box box>test test<box"), True)]
)
def test_a_loop_that_brings_a_keyed_node_the_same_inputs_finishes(harness, app, load, plan, upstream):
    team = Team(app, plan, upstream=upstream, test=["red"])
    load()
    harness(app).client.start("team", INPUT).result()
    assert (team.refused, team.deployed) == ([], ["live"])


@pytest.mark.parametrize(
    ("plans", "upstream", "refused", "deployed"),
    [
        ([one(), one()], False, [], ["live"]),
        ([one(), one(key="other"), one()], False, ["changed-key (live)"], ["live"]),
        ([one(), one("prod"), one()], False, ["changed-key (prod)"], ["live"]),
        (
            [inside(one()), document("test"), one(key="other"), document("test")],
            False,
            ["changed-key (live)"],
            ["live"],
        ),
        ([one(), one(), document("test")], True, ["key-conflict (live)"], ["live"]),
        ([one("staging"), two("other")], False, [], ["staging", "prod"]),
        ([two("other"), one("prod", "other")], True, [], ["staging", "prod"]),
    ],
)
def test_a_later_plan_neither_repeats_nor_skips_an_effect(world, app, load, plans, upstream, refused, deployed):
    team = Team(app, *plans, upstream=upstream, test=[REPLAN] * (len(plans) - len(refused) - 1))
    load()
    world.serve(app).start("team", INPUT).result(PATIENCE)
    assert (team.refused, team.deployed) == (refused, deployed)


def test_a_key_may_change_while_nothing_stands_under_it(harness, app, load):
    team = Team(app, deploys("test>live live<test", live="id"), one(key="other"), test=[REPLAN])
    load()
    harness(app).client.start("team", INPUT).result()
    assert (team.refused, team.deployed) == ([], ["live"])


@pytest.mark.parametrize("way", ["fork", "edge above", "loop"])
def test_the_key_is_held_however_the_planner_comes_to_run_again(world, app, load, way):
    team = Team(app, one(), one(key="other"), one(), test=[None, "red"] if way == "edge above" else [])
    if way == "loop":
        inner = app.workflow(lambda flow: flow.run_plan(flow.step(team.planner), team.steps, **INPUT), name="inner")
        second = app.step(lambda: team.crew.calls.count("test") == 2, name="second")

        @app.workflow(name="team")
        def rounds(flow):
            return flow.loop(lambda _: flow.step(second).after(flow.call(inner)), until=lambda out: out)

    else:
        planning = document("plan>work", nodes={"work": PLANNED})
        load(inside(planning, "box>test test<box") if way == "edge above" else planning)
    run = world.serve(app).start("team", INPUT)
    run.result(PATIENCE)
    if way == "fork":
        run.fork("plan").result(PATIENCE)
    assert (team.refused, team.deployed) == (["changed-key (live)"], ["live"])
    assert '"key": "input.id"' in team.note


def test_two_plans_of_one_graph_do_not_share_an_effect(harness, app, load):
    team = Team(app, one("staging"), one("prod"), one("prod", "other"))
    nodes = {"work": PLANNED, "second": {"agent": "plan"}, "more": PLANNED | {"graphFrom": "second"}}
    load(document("plan>work work>second second>more second<work", nodes=nodes))
    harness(app).client.start("team", INPUT).result()
    assert (team.refused, team.deployed) == (["shared-key (prod)"], ["staging", "prod"])


def test_a_plan_that_began_before_these_rules_is_retried_as_it_is(harness, app, load, monkeypatch):
    team = Team(app, LOOP, LOOP, upstream=True, test=[REPLAN] * 2)
    load(document("plan>work work<plan*1", nodes={"work": PLANNED}))
    bench = harness(app)
    with monkeypatch.context() as before:
        before.setattr(plans, "check_keys", lambda *_: None)
        run = bench.client.start("team", INPUT)
        bench.stub(team.steps[0], "the same draft")
        bench.drain()
    assert run.status() == "blocked"
    run.retry()
    assert (run.result()["work"]["live"], team.refused, team.deployed) == ("live", [], ["live"])
