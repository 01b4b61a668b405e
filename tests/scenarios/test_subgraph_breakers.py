"""A breaker that trips in a subgraph takes the parent's edge for `breaker_tripped`, and no other."""

import pytest

from ledgerwork import Context, Fail, RunFailed
from ledgerwork.core.graphs.validator import InvalidWorkflow
from support.waiting import PATIENCE
from support.work_graphs import Crew, document, save, subgraph

RED = Fail("red", "2 tests fail.", "impl")


def load(app, folder, text, inner="impl>test test<impl*1", **fields):
    return app.load(save(folder, document(text, nodes={"coder": subgraph(document(inner, name="coding", **fields))})))


@pytest.mark.parametrize(
    ("inner", "fields", "said"),
    [
        ("impl>test test<impl*1", {}, "maxLoops has tripped: its edge to 'impl' has"),
        ("impl>test test<impl", {"maxBackward": 1}, "maxBackward has tripped: backward edges have"),
    ],
)
def test_the_work_goes_back_with_the_breaker_and_the_last_failure(world, app, tmp_path, inner, fields, said):
    crew = Crew(app, "plan impl test", test=[RED] * 3)
    load(app, tmp_path, "plan>coder coder<plan coder<plan:breaker_tripped", inner, **fields)
    client = world.serve(app)
    run = client.start("team", None)
    assert run.result(PATIENCE)["coder"] == {"impl": "impl.2", "test": "test.2"}
    assert crew.order == "plan impl test impl test plan impl test impl test"
    note = f"The breaker {said} been taken once. The last failure of 'test' was red: 2 tests fail."
    assert ("plan", "coder", "breaker_tripped", note) in crew.told
    assert (client.inbox(), run.status().standing) == ([], "valid")


def test_the_parents_own_breaker_ends_it_with_one_inbox_item_and_a_retry_resumes_the_same_child(world, app, tmp_path):
    crew = Crew(app, "plan impl test", test=[RED] * 4)
    load(app, tmp_path, "plan>coder coder<plan coder<plan:breaker_tripped*1")
    client = world.serve(app)
    run = client.start("team", None)
    (item,) = world.until(client.inbox)
    assert item.run_id == run.id and "its edge to 'plan'" in item.reason and "2 tests fail" in item.reason
    crew.calls.clear()
    run.retry()
    assert (run.result(PATIENCE)["plan"], crew.order) == ("plan.2", "test")


def test_it_climbs_for_as_long_as_each_parent_names_it(harness, app, tmp_path):
    crew = Crew(app, "vision plan impl test", test=[RED] * 4)
    coder = subgraph(document("impl>test test<impl*1", name="coding"))
    product = subgraph(document("plan>coder coder<plan coder<plan:breaker_tripped*1", nodes={"coder": coder}))
    text = "vision>product product<vision product<vision:breaker_tripped"
    app.load(save(tmp_path, document(text, name="company", nodes={"product": product})))
    assert harness(app).client.start("company", None).result()["vision"] == "vision.2"
    assert crew.calls.count("test") == 5


def paying(app, ledger, **options):
    @app.step(effect="once", **options)
    def pay(ctx: Context):
        ledger.append(key := ctx.idempotency_key)
        return key

    @pay.compensate
    def refund(receipt):
        ledger.remove(receipt)

    return pay


@pytest.mark.parametrize(("on_dead_end", "standing"), [("block", 1), ("compensate", 0)])
def test_the_childs_effects_stand_or_are_undone_as_it_says_and_the_parent_can_still_undo_them(
    world, app, tmp_path, on_dead_end, standing
):
    Crew(app, "plan impl test", test=[RED] * 2)
    paying(app, ledger := [])
    app.step(lambda: len(ledger), name="count")
    Crew(app, "close", close=["no"])
    text = "plan>coder coder!count coder!count:breaker_tripped count>close count!close"
    coder = subgraph(document("pay>impl impl>test test<impl*1", name="coding", onDeadEnd=on_dead_end))
    app.load(save(tmp_path, document(text, nodes={"coder": coder}, onDeadEnd="compensate")), strict=False)
    run = world.serve(app).start("team", None)
    with pytest.raises(RunFailed, match="close"):
        run.result(PATIENCE)
    assert ([step.output for step in run.steps() if step.node == "count"], ledger) == ([standing], [])


def test_an_edge_that_would_repeat_an_effect_of_the_subgraph_is_refused_and_a_key_shares_it(harness, app, tmp_path):
    Crew(app, "plan impl test", test=[RED] * 2)
    paying(app, ledger := [])
    text, inner = "plan>coder coder<plan coder<plan:breaker_tripped", "pay>impl impl>test impl!test test<impl*1"
    with pytest.raises(InvalidWorkflow, match="repeated-effect"):
        load(app, tmp_path, text, inner)
    load(app, tmp_path, text, inner, nodes={"pay": {"key": "input.order"}})
    assert harness(app).client.start("team", {"order": 7}).result()["plan"] == "plan.2"
    assert len(ledger) == 1


def test_an_inner_step_that_no_validator_can_see_is_not_repeated_either(harness, app, tmp_path):
    Crew(app, "plan test", test=[RED] * 2)
    pay = paying(app, ledger := [])
    app.step(lambda ctx: ctx.step(pay), name="impl")
    load(app, tmp_path, "plan>coder coder<plan coder<plan:breaker_tripped")
    bench = harness(app)
    run = bench.client.start("team", None)
    bench.drain()
    assert (run.status(), len(ledger), len(bench.client.inbox())) == ("blocked", 1, 1)


def test_the_edge_of_a_map_takes_the_breaker_of_an_items_child(harness, app):
    tried = []
    start = app.step(lambda ctx: ctx.visit, name="start")

    @app.step
    def check(round):
        tried.append(round)
        if round == 1:
            raise Fail("red")

    @app.workflow
    def child(flow):
        first = flow.step(start)
        flow.step(check, round=flow.input["round"]).after(first).on_failure(first, max_loops=1)

    @app.workflow
    def parent(flow):
        first = flow.step(start)
        flow.map(child, over=[0], round=first).on_failure(first).on_failure(first, "breaker_tripped")

    harness(app).client.start(parent, None).result()
    assert tried == [1, 1, 2]


def test_a_plan_whose_breaker_trips_goes_back_to_its_planner(harness, app, tmp_path):
    crew = Crew(app, "impl test", test=[RED] * 2)
    app.step(lambda ctx: document("impl" if ctx.remediation else "impl>test test<impl*1"), name="plan")
    node = {"nodeType": "subgraph", "graphFrom": "plan"}
    app.load(save(tmp_path, document("plan>execute execute<plan:breaker_tripped", nodes={"execute": node})))
    assert harness(app).client.start("team", None).result()["execute"] == {"impl": "impl.1"}
    assert crew.order == "impl test impl test impl"
