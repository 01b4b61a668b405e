"""A failure travels along its edge, a bounded number of times, and a person can always take over."""

import pytest

from ledgerwork import ACCEPT, KEEP, NOT_DONE, REDO, Fail, Flake, InvalidWorkflow, Refused, RunFailed
from support.waiting import PATIENCE
from support.work_graphs import Crew, document, save


@pytest.fixture
def start(app, harness, tmp_path):
    """Run a graph on the harness until it comes to rest."""

    def run(text, **fields):
        app.load(save(tmp_path, document(text, **fields)), strict=False)
        bench = harness(app)
        started = bench.client.start("team", None)
        bench.advance("1h")
        return started

    return run


def test_work_goes_back_with_the_note_and_all_downstream_runs_again(world, app, tmp_path):
    crew = Crew(app, "brd prd sdd check", check=[Fail("input_underspecified", "Which currency?", "sdd")])
    app.load(
        save(tmp_path, document("brd>prd prd>sdd sdd>check prd<brd sdd<prd check<sdd check<prd:input_underspecified"))
    )
    run = world.serve(app).start("team", None)
    assert run.result(PATIENCE) == {"brd": "brd.1", "prd": "prd.2", "sdd": "sdd.2", "check": "check.2"}
    assert crew.told == [("prd", "check", "input_underspecified", "Which currency?")]
    assert crew.upstream["check"] == {"brd": "brd.1", "prd": "prd.2", "sdd": "sdd.2"}
    assert [(s.visit, s.status) for s in run.steps() if s.node == "check"] == [(1, "failed"), (2, "succeeded")]


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (Fail("other", target="a"), ("other", None)),
        (Fail("other", target="nobody"), ("other", None)),
        (KeyError("spec"), ("error", "'spec'")),
    ],
)
def test_any_other_failure_takes_the_default_edge_whoever_it_names(app, start, error, told):
    crew = Crew(app, "a b c", c=[error])
    assert start("a>b b>c c<a:thin c<b").status() == "succeeded"
    assert (crew.order, crew.told) == ("a b c b c", [("b", "c", *told)])


def test_flakes_stay_in_place_until_their_count_is_spent(app, start):
    crew = Crew(app, "a b", b=[Flake("no runner")] * 5)
    assert start("a>b b<a").result() == {"a": "a.2", "b": "b.2"}
    assert (crew.order, crew.told) == ("a b b b b a b b", [("a", "b", "blocked_infra", "no runner")])


def test_other_branches_keep_their_results_and_the_join_waits_for_the_new_visit(app, start):
    crew = Crew(app, "s a ta b join", ta=["red", "red"], join=["clash"])
    assert start("s>a a>ta s>b ta>join b>join ta<a join<b").status() == "succeeded"
    assert crew.upstream["join"] == {"s": "s.1", "a": "a.3", "ta": "ta.3", "b": "b.2"}
    assert crew.calls.count("join") == 2


@pytest.mark.parametrize(
    ("edges", "fields", "said", "calls"),
    [
        ("b<a", {}, "maxLoops has tripped: its edge to 'a' has been taken 3 times", 4),
        ("b<a b<a:thin*1", {}, "maxLoops has tripped: its edge to 'a' has been taken once", 2),
        ("b<a*99", {}, "maxBackward has tripped: backward edges have been taken 10 times", 11),
        ("b<a", {"maxBackward": 2, "onDeadEnd": "compensate"}, "maxBackward has tripped", 3),
    ],
)
def test_a_breaker_blocks_and_says_which_and_a_retry_resumes_with_fresh_counts(app, start, edges, fields, said, calls):
    crew = Crew(app, "a b", b=["thin"] * (calls + 1))
    run = start(f"a>b {edges}", **fields)
    assert (run.status(), crew.calls.count("b")) == ("blocked", calls)
    assert said in run.info().reason
    run.retry("b")
    assert run.result() == {"a": f"a.{calls + 1}", "b": f"b.{calls + 1}"}


def test_a_person_can_send_the_work_further_back_than_the_edge_did(world, app):
    seen = []

    @app.step(effect="once", repeatable=True)
    def write(ctx):
        seen.append((ctx.node, ctx.remediation and ctx.remediation.note, ctx.idempotency_key))

    @app.step
    def review():
        if len(seen) < 4:
            raise Fail("thin", "More, please.")

    @app.workflow
    def team(flow):
        brief = flow.step(write).named("brief")
        draft = flow.step(write).after(brief).on_failure(to=brief)
        return flow.step(review).after(draft).on_failure(to=draft, max_loops=1)

    run = world.serve(app).start("team", None)
    world.reaches(run, "blocked")
    run.retry("brief")
    run.result(PATIENCE)
    assert [each[:2] for each in seen[2:]] == [("write", "More, please."), ("brief", "More, please."), ("write", None)]
    assert len({key for *_, key in seen}) == 5


def test_the_entry_has_nowhere_to_go_and_blocks_until_it_is_retried(app, start):
    Crew(app, "a b", a=["thin"])
    run = start("a>b b<a")
    assert (run.status(), run.info().failed_node) == ("blocked", "a")
    run.retry("a")
    assert run.result() == {"a": "a.1", "b": "b.1"}


@pytest.mark.parametrize(("script", "order"), [([], "a b end"), (["broken"], "a mend end")])
def test_a_forward_edge_runs_its_handler_in_place_of_what_follows_a_success(app, start, script, order):
    crew = Crew(app, "a b mend end", a=script)
    assert start("a>b a!mend b>end mend>end").status() == "succeeded"
    assert (crew.order, crew.told) == (order, [("mend", "a", "broken", None)] if script else [])


def test_a_need_gates_the_start_and_what_a_node_produces_never_does(app, start):
    told = []
    app.step(lambda ctx: told.append(ctx.remediation) or ({"spec": "text"} if ctx.remediation else {}), name="a")
    crew = Crew(app, "b")
    promises = [{"name": "spec", "role": "produces"}, {"name": "never", "role": "produces"}]
    nodes = {"a": {"contracts": promises}, "b": {"contracts": [{"name": "spec", "role": "needs"}, promises[1]]}}
    assert start("a>b b<a", nodes=nodes).result()["b"] == "b.2"
    assert (crew.order, told[1].reason) == ("b", "missing_required_input")


def test_a_rejected_approval_an_expired_one_and_a_wait_that_times_out_are_routed(app, harness):
    told = []
    draft = app.step(lambda ctx: told.append(ctx.remediation and ctx.remediation[1:3]) or ctx.visit, name="draft")

    @app.workflow
    def publish(flow):
        text = flow.step(draft)
        approved = flow.approval("Publish?", params=text, timeout="1h").on_failure(to=text)
        return [approved, flow.wait_for("printed", timeout="1h").after(approved).on_failure(to=text)]

    bench = harness(app)
    run = bench.client.start("publish", None)
    bench.drain()
    run.reject("approval", note="Too long.")
    bench.advance("61m")
    run.approve("approval")
    bench.advance("61m")
    run.signal("printed", "early")
    run.approve("approval")
    assert run.result() == [4, "early"]
    assert [told[0], told[1], told[2][0], told[3][0]] == [None, ("rejected", "Too long."), "timeout", "timeout"]


def test_compensation_undoes_every_visit_with_the_inputs_that_it_had(world, app):
    undone = []
    plan = app.step(lambda ctx: ctx.visit, name="plan")
    book = app.step(lambda size: f"room-{size}", name="book", effect="once", repeatable=True)
    book.compensate(lambda size, receipt: undone.append((size, receipt)))
    pay = app.step(lambda: undone.append("paid"), name="pay", effect="once")
    pay.compensate(lambda: undone.append("refunded"))

    @app.step
    def check(size):
        if size < 3:
            raise Fail("small")

    @app.workflow
    def trip(flow):
        size = flow.step(plan)
        paid = flow.step(pay).key("trip-1").after(flow.step(book, size=size))
        flow.fail("off").after(flow.step(check, size=size).after(paid).on_failure(to=size))

    world.serve(app)
    with pytest.raises(RunFailed, match="off"):
        world.result("trip")
    assert undone == ["paid", (3, "room-3"), (2, "room-2"), "refunded", (1, "room-1")]


@pytest.mark.parametrize("effect", ["once", "idempotent"])
def test_no_revisit_passes_over_an_unknown_effect(world, app, effect):
    plan = app.step(lambda ctx: ctx.visit, name="plan")

    @app.step(effect=effect, repeatable=True)
    def send(visit):
        if visit == 1:
            raise ConnectionError
        return visit

    @app.workflow
    def mail(flow):
        planned = flow.step(plan)
        return flow.step(send, visit=planned).on_failure(to=planned)

    run = world.serve(app).start("mail", None)
    info = world.reaches(run, "blocked")
    assert (info.standing, max(step.visit for step in run.steps())) == ("partial", 1)
    assert "Nobody knows whether 'send' took effect" in info.reason
    with pytest.raises(Refused):
        run.retry()
    run.resolve("send", NOT_DONE)
    assert run.result(PATIENCE) == 2


def test_a_revisit_runs_maps_and_inner_steps_again_but_not_an_inner_once_step(app, harness):
    calls = []
    mail = app.step(lambda: calls.append("mail"), name="mail", effect="once")

    @app.step
    def work(ctx, item):
        ctx.step("think", lambda: calls.append(ctx.remediation and ctx.remediation.reason))
        ctx.step("tell", mail)
        return ctx.visit

    @app.step
    def check(visits):
        if visits == [1]:
            raise Fail("thin")
        return visits

    @app.workflow
    def batch(flow):
        done = flow.map(work, over=[0])
        return flow.step(check, visits=done).on_failure(to=done)

    assert harness(app).client.start("batch", None).result() == [2]
    assert calls == [None, "mail", "thin"]


@pytest.mark.parametrize("way", ["step", "child"])
def test_no_edge_may_repeat_an_effect_on_one_approval(app, shop, way):
    leg = app.workflow(lambda flow: flow.step(shop.book, item=flow.input["item"]), name="leg")

    def leading_back_to(target):
        def job(flow):
            nodes = {"approval": flow.approval("Book?")}
            add, what = (flow.step, shop.book) if way == "step" else (flow.call, leg)
            nodes["book"] = add(what, item=nodes["approval"]).named("book")
            return flow.step(shop.last).after(nodes["book"]).on_failure(nodes[target])

        return job

    with pytest.raises(InvalidWorkflow, match="would repeat the effect of 'book' on one approval"):
        assert app.workflow(leading_back_to("book"), name="unsafe").graph
    assert app.workflow(leading_back_to("approval"), name="safe").graph.repeated


@pytest.fixture
def approved(world, app, shop):
    """Start a run that books on an approval, and is then sent back once by an edge that the validator allows."""
    outer = app.step(lambda ctx, item: ctx.step("inner", shop.book, item=item), name="outer")
    nested = app.step(lambda ctx, item: ctx.step("outer", outer, item=item), name="nested")
    leg = app.workflow(lambda flow: flow.step(outer, item=flow.input["item"]), name="leg")
    asking = app.workflow(lambda flow: flow.approval("Book?", params="a"), name="asking")

    @app.step
    def check(ctx):
        if ctx.visit == 1:
            raise Fail("thin")

    def checked(flow, booked, back=None):
        return flow.step(check).after(booked.named("booked")).on_failure(booked if back is None else back)

    again = app.workflow(lambda flow: checked(flow, flow.step(shop.book, item=flow.input["item"])), name="again")

    def job(flow, way):
        yes = flow.call(asking) if way == "approval in a child" else flow.approval("Book?", params="a")
        return {
            "inner step": lambda: checked(flow, flow.step(outer, item=yes)),
            "nested": lambda: checked(flow, flow.step(nested, item=yes)),
            "map": lambda: checked(flow, flow.map(outer, over=[yes])),
            "child": lambda: checked(flow, flow.call(leg, item=yes)),
            "approval in a child": lambda: checked(flow, flow.step(shop.book, item=yes)),
            "edge in a child": lambda: flow.call(again, item=yes),
            "back to the approval": lambda: checked(flow, flow.step(outer, item=yes), yes),
        }[way]()

    def start(way):
        app.workflow(lambda flow: job(flow, way), name="job")
        world.serve(app)
        run = world.client.run(world.client_as("sam").start("job").id)
        world.client.run(world.asks("approval").run_id).approve("approval")
        return run

    return start


@pytest.mark.parametrize("way", ["inner step", "nested", "map", "child", "approval in a child", "edge in a child"])
def test_a_repeat_on_one_approval_that_the_validator_cannot_see_waits_for_a_ruling(world, shop, approved, way):
    run = approved(way)
    item = world.asks("inputs_changed")
    assert ("on the same approval" in item.reason, shop.done) == (True, ["book a"])
    world.client.run(item.run_id).resolve("booked", REDO)
    run.result(PATIENCE)
    assert shop.done == ["book a", "unbook a", "book a"]


@pytest.mark.parametrize("way", ["inner step", "nested", "map"])
@pytest.mark.parametrize(("ruling", "times"), [(KEEP, 1), (ACCEPT, 2)], ids=["keep", "accept"])
def test_a_person_says_whether_the_new_visit_keeps_an_inner_effect(world, shop, approved, way, ruling, times):
    run = approved(way)
    world.asks("inputs_changed")
    run.resolve("booked", ruling)
    run.result(PATIENCE)
    assert shop.done == ["book a"] * times


def test_an_inner_effect_is_repeated_on_an_approval_of_its_own(world, shop, approved):
    run = approved("back to the approval")
    world.until(lambda: shop.done)
    world.asks("approval")
    run.approve("approval")
    run.result(PATIENCE)
    assert shop.done == ["book a", "book a"]
