import pytest

from ledgerwork import Retry, RunFailed
from support.waiting import PATIENCE


def test_a_branch_skips_the_other_arms_and_what_depends_only_on_them(world, app):
    say = app.step(lambda value: value, name="say")

    @app.workflow
    def route(flow):
        arms = {}

        def arm(name):
            return lambda: arms.setdefault(name, flow.step(say, value=name).named(name))

        chosen = flow.branch(flow.input, {1: arm("one"), True is False: arm("no")}, otherwise=arm("other"))
        flow.step(say, value=arms["one"]).named("after one")
        return [chosen, flow.step(say, value=[arms["one"], arms["no"]]).named("join")]

    client = world.serve(app)
    run = client.start("route", False)
    assert run.result(PATIENCE) == ["no", [None, "no"]]
    assert {step.node for step in run.steps() if step.status == "skipped"} == {"one", "other", "after one"}
    assert [world.result("route", value) for value in (1.0, True)] == [["one", ["one", None]], ["other", None]]


def test_a_branch_without_a_match_fails_and_so_does_flow_fail(world, app):
    def build(flow):
        refuse = lambda: flow.fail("too_large", note=flow.input)  # noqa: E731
        return flow.branch(
            flow.input > 0, {True: lambda: flow.branch(flow.input > 9, {True: refuse, False: lambda: "ok"})}
        )

    app.workflow(build, name="strict")
    app.workflow(lambda flow: build(flow).fallback("none"), name="lenient")
    world.serve(app)
    assert (world.result("strict", 5), world.result("lenient", -1)) == ("ok", "none")
    for value, reason in ((-1, "no_match"), (10, "too_large")):
        with pytest.raises(RunFailed, match=reason) as failure:
            world.result("strict", value)
        assert failure.value.error["reason"] == reason


def test_a_loop_feeds_its_output_back_and_fails_when_it_is_exhausted(world, app):
    grow = app.step(lambda ctx, n: {"n": n * 2 // (ctx.attempt - 1)}, name="grow", retry=Retry(2, 0))

    @app.workflow
    def double(flow):
        body = lambda carry: flow.step(grow, n=carry["n"])  # noqa: E731
        return flow.loop(body, carry={"n": 1}, until=lambda output: output["n"] >= flow.input, max_loops=4)["n"]

    run = world.serve(app).start("double", 16)
    assert run.result(PATIENCE) == 16
    assert [(step.path, step.attempts) for step in run.steps() if step.node == "grow"] == [(p, 2) for p in "0123"]
    with pytest.raises(RunFailed, match="exhausted") as failure:
        world.result("double", 17)
    assert (failure.value.node, failure.value.error["reason"]) == ("loop", "exhausted")


def test_a_loop_with_no_step_in_it_ends_too(world, app):
    app.workflow(
        lambda flow: flow.loop(lambda carry: carry, until=lambda _: False, max_loops=2500).fallback(0), name="l"
    )
    world.serve(app)
    assert world.result("l") == 0


def test_constructs_nest_and_a_retry_resumes_inside_them(world, app):
    calls, broken = [], [True]
    add = app.step(lambda item, by: calls.append(item) or (item + by) // (not (broken and item == 12)), name="add")
    tell = app.step(lambda ctx: ctx.degraded, name="tell")

    @app.workflow
    def nested(flow):
        def round_(carry):
            shifted = lambda by: lambda: flow.map(add, over=carry, by=by).each(concurrency=1)  # noqa: E731
            paused = flow.sleep("1ms")
            flow.fail("ignored").named("soft").fallback(None)
            return flow.branch(carry[0] < 10, {True: shifted(10), False: shifted(100)}).after(paused)

        looped = flow.loop(round_, carry=flow.input, until=lambda output: output[0] > 100)
        return [looped, flow.step(tell).after(looped)]

    run = world.serve(app).start("nested", [1, 2])
    assert "add_2[1/1]: ZeroDivisionError" in world.reaches(run, "failed").reason
    broken.clear()
    run.retry()
    assert (run.result(PATIENCE), calls) == ([[111, 112], ["soft"]], [1, 2, 11, 12, 12])


@pytest.mark.parametrize(("kind", "done"), [("digital", ["mail link"]), ("physical", ["book box", "mail physical"])])
def test_what_follows_an_arm_is_skipped_with_it_though_it_reads_what_came_before(world, app, shop, kind, done):
    @app.workflow
    def job(flow):
        order, boxed = flow.step(shop.read), []
        arms = {"physical": lambda: boxed.append(flow.step(shop.book, item="box")) or boxed[0]}
        flow.branch(order, arms, otherwise=lambda: flow.step(shop.mail, item="link"))
        flow.step(shop.mail, item=order, rate=boxed[0])

    shop.now = kind
    world.serve(app)
    world.result("job")
    assert shop.done == done


def test_a_file_reports_only_what_follows_the_arm_that_was_taken(world, app, tmp_path):
    (path := tmp_path / "product.bloge").write_text("""graph product {
      transform item { kind = ctx.kind }
      branch on item.kind { "physical" -> weigh  otherwise -> license }
      transform weigh { grams = 250 }
      transform license { code = "L-1" }
      transform asPhysical { kind = item.kind  grams = weigh.grams }
      transform summary { kind = item.kind  grams = weigh.grams  code = license.code }
    }""")
    app.load(path)
    world.serve(app)
    found = world.result("product", {"kind": "digital"})
    assert (found["asPhysical"], found["summary"]) == (None, {"kind": "digital", "grams": None, "code": "L-1"})
