"""What a compensator reads, and what a retry keeps, when the values around a step have moved on."""

from itertools import count

import pytest

from ledgerwork import ACCEPT, KEEP, NOT_DONE, REDO, Budget, Fail, Refused, Retry
from support.waiting import PATIENCE


def blocked(world, app, shop, build, now):
    """A run of what `build` makes of `read`, which has got as far as its broken last step."""

    @app.workflow(on_dead_end="block")
    def job(flow):
        result = build(flow, flow.step(shop.read))
        flow.step(shop.last).after(result)
        return result

    shop.now = now
    run = world.serve(app).start("job")
    world.reaches(run, "blocked")
    return run


def read_again(world, shop, run, now):
    shop.now = now
    run.retry("read")
    world.reaches(run, "blocked")


def rule(world, run, node, ruling):
    """Settle the conflict that the run is in, and let it go on to its next dead end."""
    world.asks("inputs_changed")
    run.resolve(node, ruling)
    world.asks("dead_end")


def finish(shop, run):
    shop.broken.clear()
    run.retry()
    return run.result(PATIENCE)


def through(way, app, step):
    """A function that gives the step an item in one of the ways that a workflow can, and the node that does it."""
    leg = app.workflow(lambda flow: flow.step(step, item=flow.input["item"]), name="leg")
    outer = app.step(lambda ctx, item: ctx.step("inner", step, item=item), name="outer")

    @app.step
    async def later(ctx, item):
        return await ctx.step("inner", step, item=item)

    return {
        "step": (lambda flow, now: flow.step(step, item=now), step.name),
        "map": (lambda flow, now: flow.map(step, over=[now]), step.name),
        "loop": (lambda flow, now: flow.loop(lambda _: flow.step(step, item=now), until=lambda x: x != ""), step.name),
        "child": (lambda flow, now: flow.call("leg", item=now), "leg"),
        "map of children": (lambda flow, now: flow.map(leg, over=[now]), "leg"),
        "inner step": (lambda flow, now: flow.step(outer, item=now), "outer"),
        "async inner step": (lambda flow, now: flow.step(later, item=now), "later"),
    }[way]


WAYS = ["step", "map", "loop", "child", "map of children", "inner step", "async inner step"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("ruling", "result", "done"),
    [(KEEP, "old", []), (REDO, "new", ["unbook old", "book new"]), (ACCEPT, "new", ["book new"])],
    ids=["keep", "redo", "accept"],
)
def test_an_effect_that_would_get_other_inputs_waits_for_a_ruling(world, app, shop, way, ruling, result, done):
    build, node = through(way, app, shop.book)
    run = blocked(world, app, shop, build, "old")
    read_again(world, shop, run, "new")
    reason = world.asks("inputs_changed").reason
    assert ("old" in reason, "new" in reason.partition("Run `")[0], shop.done) == (True, True, ["book old"])
    rule(world, run, node, ruling)
    assert (finish(shop, run), shop.done) == ([result] if "map" in way else result, ["book old", *done, "last "])


def test_an_effect_that_nothing_can_undo_is_done_anew_once_a_person_has_undone_it(world, app, shop):
    run = blocked(world, app, shop, lambda flow, now: flow.step(shop.mail, item=now), "a")
    read_again(world, shop, run, "b")
    with pytest.raises(Refused, match=r"no compensator.*--not-done"):
        run.resolve("mail", REDO)
    rule(world, run, "mail", NOT_DONE)
    assert (finish(shop, run), shop.done) == ("b", ["mail a", "mail b", "last "])


@pytest.mark.parametrize("way", ["step", "child", "inner step"])
@pytest.mark.parametrize(("now", "new"), [(["c", "a", "b", "a"], []), (["d", "a", "c", "a", "a", "b"], ["a", "d"])])
def test_an_item_is_known_by_its_value_and_its_count_among_equals(world, app, shop, way, now, new):
    leg = app.workflow(lambda flow: flow.step(shop.mail, item=flow.input["item"]), name="leg")
    outer = app.step(lambda ctx, item: ctx.step("inner", shop.mail, item=item), name="outer")
    each = {"step": shop.mail, "child": leg, "inner step": outer}[way]
    run = blocked(world, app, shop, lambda flow, now: flow.map(each, over=now), ["a", "a", "b", "c"])
    read_again(world, shop, run, now)
    assert finish(shop, run) == now
    assert sorted(shop.done) == ["last ", *(f"mail {item}" for item in sorted([*"aabc", *new]))]


@pytest.mark.parametrize("way", ["map", "map of children", "map of inner steps", "loop", "loop of children"])
@pytest.mark.parametrize("ruling", [KEEP, REDO, ACCEPT, NOT_DONE], ids=["keep", "redo", "accept", "by hand"])
def test_an_effect_that_a_shorter_list_or_loop_would_drop_waits_for_a_ruling(world, app, shop, way, ruling):
    leg = app.workflow(lambda flow: flow.step(shop.book, item=flow.input["item"], rate="a"), name="leg")
    outer = app.step(lambda ctx, item: ctx.step("inner", shop.book, item=item, rate="a"), name="outer")

    def build(flow, now):
        if "map" in way:
            each, more = {"map": (shop.book, {"rate": "a"}), "map of children": (leg, {})}.get(way, (outer, {}))
            return flow.map(each, over=now["items"], **more).each(concurrency=1).named("all")

        def body(carry):
            return flow.step(shop.book, item=carry, rate="a") if way == "loop" else flow.call(leg, item=carry)

        return flow.loop(body, carry="a", until=lambda output: output == now["last"]).named("all")

    run = blocked(world, app, shop, build, {"items": ["a", "aa"], "last": "aaa"})
    read_again(world, shop, run, {"items": ["a"], "last": "aa"})
    rule(world, run, "all", ruling)
    run.retry()
    world.asks("dead_end")
    assert shop.done == ["book a", "book aa"] + ["unbook aa"] * (ruling is REDO)
    results = ["aa", "aaa"] if ruling is KEEP else ["aa"]
    assert (finish(shop, run), run.info().standing) == (results if "map" in way else results[-1], "valid")


@pytest.mark.parametrize("way", ["step", "child"])
def test_an_effect_that_was_undone_by_hand_is_not_compensated_as_well(world, app, shop, way):
    build, node = through(way, app, shop.book)
    run = blocked(world, app, shop, build, "old")
    read_again(world, shop, run, "new")
    rule(world, run, node, NOT_DONE)
    run.cancel(compensate=True)
    world.reaches(run, "cancelled")
    assert shop.done == ["book old", "book new", "unbook new"]


def test_so_does_the_effect_of_a_compensated_child_that_nothing_could_undo(world, app, shop):
    leg = app.workflow(
        lambda flow: [flow.step(step, item=flow.input["item"]) for step in (shop.book, shop.mail)], name="leg"
    )
    app.workflow(lambda flow: flow.step(shop.last).after(flow.map(leg, over=flow.step(shop.read))), name="job")
    shop.now = ["a", "b"]
    world.reaches(run := world.serve(app).start("job"), "failed")
    shop.now = ["a"]
    run.retry("read")
    assert "leave those items out" in world.asks("inputs_changed").reason


def test_a_fork_that_would_drop_an_item_waits_for_a_ruling_too(world, app, shop):
    @app.workflow
    def job(flow):
        items = flow.step(shop.read).after(flow.step(shop.book))
        return flow.step(shop.last).after(flow.map(shop.mail, over=items))

    shop.now = ["a", "b"]
    world.reaches(run := world.serve(app).start("job"), "failed")
    shop.now = ["a"]
    fork = run.fork("last")
    assert (world.asks("inputs_changed").run_id, shop.done.count("mail a")) == (fork.id, 1)


def test_an_effect_that_a_forward_edge_would_now_pass_by_waits_for_a_ruling(world, app, shop):
    @app.workflow(on_dead_end="block")
    def job(flow):
        stock = flow.step(shop.pure, item="stock")
        stock.on_failure(flow.step(shop.mail, item="sorry"), forward=True)
        flow.step(shop.last).after(flow.step(shop.book, item="a").after(stock))

    world.reaches(run := world.serve(app).start("job"), "blocked")
    shop.broken = {"pure stock"}
    run.retry("pure")
    world.asks("inputs_changed")
    with pytest.raises(Refused, match="Nothing on record"):
        run.resolve("book", KEEP)
    run.resolve("book", REDO)
    run.result(PATIENCE)
    assert sorted(shop.done) == ["book a", "mail sorry", "pure stock", "unbook a"]


def test_an_approval_is_asked_anew_when_its_effect_was_undone(world, app, shop):
    def job(flow):
        return flow.step(shop.last).after(flow.step(shop.book, item=flow.approval("Book?", params="a")))

    app.workflow(job)
    world.serve(app)
    run = world.client.run(world.client_as("sam").start("job").id)
    world.asks("approval")
    run.approve("approval")
    world.reaches(run, "failed")
    run.retry()
    world.asks("approval")
    assert shop.done == ["book a", "unbook a"]


def test_a_child_of_a_failed_parent_is_retried_through_that_parent(world, app, shop):
    app.workflow(lambda flow: flow.step(shop.last), name="leg")
    app.workflow(lambda flow: flow.step(shop.mail).after(flow.call("leg")), name="job")
    client = world.serve(app)
    run = client.start("job", id="the-parent")
    world.reaches(run, "failed")
    with pytest.raises(Refused, match="ledgerwork retry the-parent"):
        client.run(client.runs("leg")[0].id).retry()
    assert (finish(shop, run), shop.done) == ("", ["last ", "mail "])


def test_each_round_is_compensated_with_its_own_carry(world, app, shop):
    def rounds(flow):
        def body(carry):
            return flow.step(shop.book, item=carry, rate="x")

        return flow.step(shop.last).after(flow.loop(body, carry="a", until=lambda output: output == "axxx"))

    app.workflow(rounds)
    world.reaches(world.serve(app).start("rounds"), "failed")
    assert shop.done == ["book a", "book ax", "book axx", "unbook axx", "unbook ax", "unbook a"]


def test_a_compensator_gets_the_inputs_that_the_effect_had(world, app, shop):
    run = blocked(world, app, shop, lambda flow, now: flow.step(shop.book, item=now), "a")
    read_again(world, shop, run, "b")
    run.cancel(compensate=True)
    world.reaches(run, "cancelled")
    assert shop.done == ["book a", "unbook a"]


def test_an_item_that_has_left_the_list_is_compensated_as_itself(world, app, shop):
    run = blocked(world, app, shop, lambda flow, now: flow.map(shop.book, over=now).each(concurrency=1), ["a", "b"])
    read_again(world, shop, run, ["c"])
    rule(world, run, "book", ACCEPT)
    run.cancel(compensate=True)
    world.reaches(run, "cancelled")
    assert shop.done == ["book a", "book b", "book c", "unbook c", "unbook b", "unbook a"]


def test_a_new_item_is_not_taken_for_the_old_one_after_a_retry_that_stopped_short(world, app, shop):
    run = blocked(world, app, shop, lambda flow, now: flow.map(shop.mail, over=now).each(concurrency=1), ["a", "b"])
    shop.broken.add("mail c")
    read_again(world, shop, run, ["c", "d"])
    rule(world, run, "mail", ACCEPT)
    assert finish(shop, run) == ["c", "d"]
    assert shop.done == ["mail a", "mail b", "mail c", "mail d", "last "]


def test_a_new_item_does_not_get_the_key_of_an_old_one_that_is_in_doubt(world, app, shop):
    receipts = {}

    @app.step(effect="idempotent")
    def send(ctx, item):
        receipt = receipts.setdefault(ctx.idempotency_key, item)
        return 1 / 0 if item == "a" else receipt

    run = blocked(world, app, shop, lambda flow, now: flow.map(send, over=now), ["a"])
    read_again(world, shop, run, ["b"])
    with pytest.raises(Refused, match=r"First settle the effect of 'send\[0\]'"):
        run.resolve("send", ACCEPT)
    run.resolve("send[0]", "a")
    rule(world, run, "send", ACCEPT)
    assert (finish(shop, run), len(receipts)) == (["b"], 2)


def test_a_result_stays_stale_after_a_retry_that_stopped_short_of_it(world, app, shop):
    def build(flow, now):
        return flow.map(shop.pure, over=["a", "b"], rate=now).each(concurrency=1)

    run = blocked(world, app, shop, build, 1)
    shop.broken.add("pure a")
    read_again(world, shop, run, 2)
    assert finish(shop, run) == ["a2", "b2"]


def test_an_effect_is_not_repeated_when_retries_leave_its_arm_and_come_back(world, app, shop):
    def build(flow, now):
        return flow.branch(now, {"yes": lambda: flow.step(shop.mail, item="a"), "no": lambda: None})

    run = blocked(world, app, shop, build, "yes")
    for _ in range(2):
        read_again(world, shop, run, "no")
        rule(world, run, "branch", ACCEPT)
        read_again(world, shop, run, "yes")
    assert (finish(shop, run), shop.done) == ("a", ["mail a", "last "])


def test_a_child_that_a_retry_has_replaced_is_still_compensated(world, app, shop):
    app.workflow(lambda flow: flow.step(shop.book, item=flow.input["item"]), name="leg")
    run = blocked(world, app, shop, lambda flow, now: flow.call("leg", item=now), "a")
    read_again(world, shop, run, "b")
    rule(world, run, "leg", ACCEPT)
    run.cancel(compensate=True)
    world.reaches(run, "cancelled")
    assert shop.done == ["book a", "book b", "unbook b", "unbook a"]


def test_a_budget_of_time_ends_a_child_that_a_dead_end_is_waiting_for(world, app, shop):
    app.workflow(lambda flow: flow.wait_for("never"), name="held")
    app.workflow(lambda flow: [flow.call("held"), flow.step(shop.last)], name="job", budget=Budget(time="1s"))
    client = world.serve(app)
    world.reaches(client.start("job"), "failed")
    assert [child.status for child in client.runs("held")] == ["cancelled"]


def test_an_inner_verdict_stands_when_its_outer_step_is_tried_again(world, app, shop):
    shop.broken = {"mail card"}

    @app.step(retry=Retry(2, 0))
    def pay(ctx):
        try:
            paid = ctx.step("card", shop.mail, item="card")
        except Fail:
            paid = ctx.step("invoice", shop.mail, item="invoice")
        shop.broken.clear()
        return paid if ctx.attempt == 2 else 1 / 0

    app.workflow(lambda flow: flow.step(pay), name="job")
    world.serve(app)
    assert (world.result("job"), shop.done) == ("invoice", ["mail invoice"])


def test_an_inner_verdict_does_not_say_that_the_outer_step_had_no_effect(world, app, shop):
    @app.step(effect="once")
    def charge(ctx):
        shop.done.append("charge")
        return ctx.step("last", shop.last)

    app.workflow(lambda flow: flow.step(charge), name="job")
    run = world.serve(app).start("job")
    world.until(lambda: run.status() in ("blocked", "failed"))
    assert (run.status(), [effect.state for effect in run.effects()]) == ("blocked", ["unknown"])


@pytest.mark.parametrize("way", [*WAYS, "shorter list", "shorter list of a failed map"])
def test_a_fork_is_no_way_around_a_ruling(world, app, shop, way):
    is_list = way.startswith("shorter list")
    build, node = through("map" if is_list else way, app, shop.book)

    def then_another(flow, now):
        paid = flow.map(shop.book, over=now) if is_list else build(flow, now)
        return flow.step(shop.pure, item=paid)

    shop.broken.add("book stuck")
    old, new = (["old"] + ["stuck"] * ("failed" in way), []) if is_list else ("old", "new")
    run = blocked(world, app, shop, then_another, old)
    read_again(world, shop, run, new)
    world.asks("inputs_changed")
    shop.broken.clear()
    fork = run.fork("last")
    world.until(lambda: [(item.kind, item.run_id) for item in world.client.inbox()] == [("inputs_changed", fork.id)])
    fork.resolve(node, REDO)
    assert (fork.result(PATIENCE) in (str(new), str([new])), shop.done.count("unbook old")) == (True, 1)


def test_a_fork_can_be_forked_before_it_has_paid_anew_what_was_undone(world, app, shop):
    prices = count()
    deposit = app.step(lambda item: next(prices), name="deposit", effect="once")
    deposit.compensate(lambda: None)

    @app.workflow
    def job(flow):
        rounds = flow.loop(
            lambda carry: flow.step(shop.mail, item=flow.step(deposit, item=carry)), until=lambda sent: sent != "0"
        )
        return flow.step(shop.last).after(rounds)

    run = world.serve(app).start("job")
    world.reaches(run, "failed")
    fork = run.fork("last")
    world.asks("inputs_changed")
    second = fork.fork("last")
    world.until(lambda: [(item.kind, item.run_id) for item in world.client.inbox()] == [("inputs_changed", second.id)])
    assert shop.done == ["mail 0", "mail 1"]
