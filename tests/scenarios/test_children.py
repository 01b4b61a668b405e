from types import SimpleNamespace

import pytest

from ledgerwork import KEEP, NOT_DONE, Budget, Fail, Refused, Retry, RunFailed
from support.waiting import PATIENCE


@pytest.fixture
def trip(app):
    """Each leg is a child that books (which can be undone) and mails (which cannot). Then the trip is paid."""
    log = SimpleNamespace(done=[], broken=set())

    def act(name, **options):
        def step(item=""):
            if f"{name} {item}".strip() in log.broken:
                raise Fail("refused")
            log.done.append(f"{name} {item}".strip())
            return item

        return app.step(step, name=name, **options)

    book, mail, pay = act("book"), act("mail", effect="once"), act("pay")
    book.compensate(lambda item: log.done.append(f"unbook {item}"))

    @app.workflow
    def leg(flow):
        return flow.step(mail, item=flow.step(book, item=flow.input["item"]))

    @app.workflow
    def trip(flow):
        legs = flow.map(leg, over=flow.input).each(concurrency=1)
        flow.step(pay).after(legs)
        return legs

    @app.workflow
    def held(flow):
        return flow.wait_for("go").after(flow.step(book, item="held"))

    app.workflow(lambda flow: flow.call("held"), name="holder")
    return log


def test_many_parents_and_one_slot_do_not_deadlock(world, app, trip):
    client = world.serve(app, concurrency=1)
    runs = client.start_many("trip", [[n] for n in range(30)])
    assert [run.result(PATIENCE) for run in runs] == [[n] for n in range(30)]
    assert {child.parent_id for child in client.runs("leg", "succeeded")} == {run.id for run in runs}


def test_a_parents_failure_undoes_its_children_and_its_retry_repeats_only_that(world, app, trip):
    trip.broken.add("pay")
    run = world.serve(app).start("trip", ["a", "b"])
    world.reaches(run, "failed")
    assert trip.done == ["book a", "mail a", "book b", "mail b", "unbook b", "unbook a"]
    trip.broken.clear()
    run.retry()
    assert (run.result(PATIENCE), trip.done[6:]) == (["a", "b"], ["book a", "book b", "pay"])


def test_a_childs_failure_is_its_nodes(world, app, trip):
    trip.broken.add("mail b")
    client = world.serve(app)
    run = client.start("trip", ["a", "b"])
    with pytest.raises(RunFailed) as failure:
        run.result(PATIENCE)
    assert (failure.value.error["reason"], trip.done[2:]) == ("refused", ["book b", "unbook b", "unbook a"])
    assert client.run(failure.value.error["run_id"]).info().failed_node == "mail"
    trip.broken.clear()
    run.retry()
    assert (run.result(PATIENCE), len(client.runs("leg"))) == (["a", "b"], 2)


@pytest.mark.parametrize("compensate", [False, True])
def test_cancelling_addresses_a_run_and_its_children(world, app, trip, compensate):
    client = world.serve(app)
    run = client.start("holder")
    child = client.run(client.runs("held")[0].id)
    world.reaches(child, "waiting")
    assert run.info().reason == f"'held' waits for the child run {child.id!r}."
    run.cancel(compensate=compensate)
    world.reaches(run, "cancelled")
    assert (child.status(), trip.done) == ("cancelled", ["book held", "unbook held"][: 1 + compensate])


def test_a_childs_cost_counts_against_its_parent(world, app):
    spend = app.step(lambda ctx: ctx.spend(2), name="spend")
    child = app.workflow(lambda flow: flow.step(spend), name="child")
    app.workflow(lambda flow: flow.map(child, over=range(9)).each(concurrency=1), name="flow", budget=Budget(cost=3))
    client = world.serve(app)
    with pytest.raises(RunFailed, match="budget of cost"):
        world.result("flow")
    assert len(client.runs("child", "succeeded")) == 2


def test_a_fork_inherits_what_came_before_and_performs_again_what_was_undone(world, app):
    calls, broken = [], [True]

    def counted(name, **options):
        return app.step(
            lambda ctx, value=None: calls.append(name) or f"{name} {calls.count(name)}", name=name, **options
        )

    plan, book, mail, write = counted("plan"), counted("book"), counted("mail", effect="once"), counted("write")
    book.compensate(lambda: None)
    check = app.step(lambda value: 1 / 0 if broken else value, name="check")

    @app.workflow
    def flow(flow):
        booked = flow.step(book, value=flow.step(plan))
        written = flow.step(write).after(flow.step(mail, value=booked))
        return flow.step(check, value=[booked, written])

    old = world.serve(app).start("flow")
    world.reaches(old, "failed")
    broken.clear()
    new = old.fork("write")
    world.asks("inputs_changed")  # the mail that went out names the first booking
    new.resolve("mail", KEEP)
    assert (new.result(PATIENCE), calls[4:]) == (["book 2", "write 2"], ["book", "write"])
    assert {"relation": "fork_of", "target": f"run/{old.id}"} in new.history()[0].refs
    assert (old.status(), new.fork("check").result(PATIENCE), len(calls)) == ("failed", ["book 2", "write 2"], 6)


def test_no_fork_passes_over_an_unknown_effect_even_a_childs(world, app):
    charge = app.step(lambda: 1 / 0, name="charge", effect="idempotent")
    child = app.workflow(lambda flow: flow.step(charge).fallback(None), name="child")
    app.workflow(lambda flow: flow.call(child), name="parent")
    run = world.serve(app).start("parent")
    run.result(PATIENCE)
    with pytest.raises(Refused, match="cannot be forked: nobody knows whether 'charge' took effect"):
        run.fork("child")


def test_retry_many_says_what_it_would_do_and_then_does_it(world, app, trip):
    trip.broken.add("pay")
    client = world.serve(app)
    failed = client.start_many("trip", [[], []], ids=["a", "b"])
    [world.reaches(run, "failed") for run in failed]
    trip.broken.clear()
    world.reaches(client.start("trip", [], id="c"), "succeeded")
    assert [run.id for run in client.runs(status="failed", failed_node="pay", since="1h")] == ["b", "a"]
    planned = client.retry_many(["a", "b", "c", "d"], dry_run=True)
    assert ([result.retried for result in planned], failed[0].status()) == ([True, True, False, False], "failed")
    assert client.retry_many(["a", "b", "c", "d"]) == planned
    assert [run.result(PATIENCE) for run in failed] == [[], []]


def test_a_parent_is_partial_until_what_its_child_left_is_settled(world, app):
    book = app.step(lambda: "seat", name="book")
    book.compensate(retry=Retry(1))(lambda: 1 / 0)
    child = app.workflow(lambda flow: flow.step(book), name="child")
    app.workflow(lambda flow: flow.fail("late").after(flow.call(child)), name="parent")
    client = world.serve(app)
    run = client.start("parent")
    info, [item] = world.reaches(run, "failed"), client.inbox()
    assert (info.standing, item.kind, item.run_id in info.reason) == ("partial", "compensation_failed", True)
    client.run(item.run_id).resolve("book", NOT_DONE)
    assert (run.info().standing, run.info().reason) == ("valid", "'fail' failed: late.")


def test_a_cancel_names_the_effects_that_stay_in_a_child(world, app, shop):
    app.workflow(lambda flow: flow.step(shop.mail), name="leg")
    app.workflow(lambda flow: flow.wait_for("go").after(flow.call("leg")), name="job")
    run = world.serve(app).start("job")
    world.until(lambda: "signal" in (run.info().reason or ""))
    assert run.cancel().kept == ["leg"]
