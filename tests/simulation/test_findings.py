"""What the simulator has found, each staged by hand, so that it does not depend on a seed."""

import pytest

from ledgerwork import Refused, Retry
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.status import delivery_state, status
from ledgerwork.core.runs.steps.journal import Journal
from simulation.script import Script


def steps(app, *names, **options):
    return [app.step(lambda **inputs: 1, name=name, **options) for name in names]


def with_way_back(app, first, second):
    def build(flow):
        entry = flow.step(first)
        return flow.step(second).after(entry).on_failure(to=entry)

    app.workflow(build, name="flow")
    return Script(app)


def test_a_receipt_never_goes_to_another_visit_than_the_one_meant(app):
    run = with_way_back(app, *steps(app, "plan"), *steps(app, "pay", effect="once", repeatable=True))
    run.end(run.start("plan"), "succeeded")
    run.end(frozen := run.start("pay"), "timed_out")
    run.ask(commands.Resolve("pay", None))
    run.end(run.start("plan", visit=2), "succeeded")
    run.end(run.start("pay", visit=2), "failed")
    assert "`ledgerwork resolve r 'pay (visit 2)'`" in run.inbox[0][1]
    run.end(frozen, "succeeded")
    with pytest.raises(Refused, match=r"has 2 effects to resolve. Name one, such as 'pay \(visit 1\)'"):
        run.ask(commands.Resolve("pay", None))
    run.ask(commands.Resolve("pay (visit 2)", b"7"))
    assert (run.step("pay").effect.disputed, run.step("pay", visit=2).effect.receipt) == (True, b"7")


def test_an_effect_without_a_receipt_is_not_taken_for_a_failure_that_an_edge_makes_up_for(app):
    run = with_way_back(app, *steps(app, "plan"), *steps(app, "pay", effect="once", repeatable=True))
    run.end(run.start("plan"), "succeeded")
    run.end(run.start("pay"), "unstorable")
    assert (status(run.state), [kind for kind, _ in run.inbox]) == ("blocked", ["no_receipt"])
    run.ask(commands.Resolve("pay", b"7"))
    assert (run.state.finished, run.state.result.output) == ("succeeded", b"7")


@pytest.mark.parametrize(("receipt", "state"), [(None, "compensated"), (b"1", "confirmed")])
def test_a_late_undoing_disputes_a_persons_word_that_the_effect_stands(app, receipt, state):
    (pay,), (ship,) = steps(app, "pay", effect="once"), steps(app, "ship")
    pay.compensate(lambda: None)
    app.workflow(lambda flow: flow.step(ship).after(flow.step(pay)), name="flow")
    run = Script(app)
    run.ask(commands.Report(run.start("pay"), "succeeded", b"1"))
    run.end(run.start("ship"), "failed")
    run.end(frozen := run.start("pay", role="compensation"), "timed_out")
    run.ask(commands.Resolve("pay", b"1"))
    run.end(frozen, "succeeded")
    assert [kind for kind, _ in run.inbox] == ["disputed_effect"]
    with pytest.raises(Refused):
        run.ask(commands.Retry(None))
    run.ask(commands.Resolve("pay", receipt))
    assert (run.step("pay").effect.state, run.inbox) == (state, [])


def failed_delivery(app):
    """Two messages. The first was given up as not sent, while a frozen worker was still sending it."""
    app.subscriber("run.*", name="ear", effect="once", retry=Retry(1))(lambda: None)
    app.workflow(lambda flow: None, name="flow")
    run = Script(app)
    run.end(frozen := run.start("ear", "1", role="delivery"), "timed_out")
    run.ask(commands.Resolve("ear", None))
    run.end(frozen, "succeeded")
    return run


def test_a_subscribers_name_never_settles_another_delivery_than_the_one_meant(app):
    run = failed_delivery(app)
    run.end(run.start("ear", "2", role="delivery"), "failed")
    with pytest.raises(Refused, match="Name one, such as 'r:1'"):
        run.ask(commands.Resolve("ear", None))


def test_a_failed_delivery_that_turns_out_to_have_arrived_leaves_the_inbox_and_is_not_sent_again(app):
    run = failed_delivery(app)
    run.ask(commands.Resolve("r:1", b"1"))
    assert (run.inbox, delivery_state(run.step("ear", "1", role="delivery"))) == ([], "delivered")
    with pytest.raises(Refused, match="has been delivered"):
        run.ask(commands.Redeliver("1"))


def test_a_revisit_waits_for_an_inner_step_that_has_outlived_the_steps_around_it(app):
    plan, outer, middle = steps(app, "plan", "outer", "middle")
    run = with_way_back(app, plan, outer)
    run.end(run.start("plan"), "succeeded")
    around = run.start("outer")
    between = run.start(*run.queue_inner(around, middle))
    innermost = run.start(*run.queue_inner(between, *steps(app, "pay", effect="idempotent")))
    run.end(between, "timed_out")
    run.end(around, "failed")
    assert run.state.current("plan").visit == 1
    run.end(innermost, "succeeded")
    assert run.state.current("plan").visit == 2


@pytest.mark.parametrize("depth", [1, 2])
def test_no_fallback_passes_over_an_inner_once_step_that_may_yet_have_its_effect(app, depth):
    outer, middle = steps(app, "outer", "middle")
    app.workflow(lambda flow: flow.step(outer).fallback("by cheque"), name="flow")
    run = Script(app)
    attempts = [run.start("outer")]
    for step in [middle, *steps(app, "pay", effect="once")][-depth:]:
        attempts.append(run.start(*run.queue_inner(attempts[-1], step)))
    for attempt in attempts:
        run.end(attempt, "timed_out")
    assert (run.step("outer").outcome, status(run.state)) == (None, "blocked")
    run.ask(commands.Resolve("outer", None))
    assert (run.state.finished, run.state.result.output) == ("succeeded", b'"by cheque"')


def test_an_inner_steps_compensator_gets_the_inputs_of_the_call_that_had_the_effect(app):
    (pay,) = steps(app, "pay", effect="once")
    pay.compensate(lambda **inputs: inputs)
    run = with_way_back(app, *steps(app, "plan", "outer"))
    run.end(run.start("plan"), "succeeded")
    outer = run.start("outer")
    run.end(run.start(*run.queue_inner(outer, pay, b'{"cents":1}')), "succeeded")
    run.end(outer, "failed")
    run.end(run.start("plan", visit=2), "succeeded")
    outer = run.start("outer", visit=2)
    journal = Journal(run.state, run.step("outer", visit=2))
    assert journal.obstacle("pay", '{"cents":2}', pay.policy).kind == "inputs_changed"
    run.ask(commands.Cancel(compensate=True))
    run.end(outer, "cancelled")
    assert run.call(run.start("outer", "pay", role="compensation")) == {"cents": 1}


def test_a_refused_retry_of_a_node_says_that_it_cannot_be_retried(app):
    (work,) = steps(app, "work")
    app.workflow(lambda flow: flow.step(work), name="flow")
    with pytest.raises(Refused, match="is queued, and 'work' cannot be retried"):
        Script(app).ask(commands.Retry("work"))


@pytest.mark.parametrize("answer_comes", ["before the undoing ends", "after it", "after the retry", "never"])
def test_a_run_that_gave_up_on_a_shared_effect_never_goes_on_with_one_that_another_undid(app, answer_comes):
    (pay,) = steps(app, "pay", effect="idempotent")
    pay.compensate(lambda: None)
    (ship,) = steps(app, "ship")
    app.workflow(lambda flow: flow.step(ship).after(flow.step(pay).key("order")), name="flow", on_dead_end="block")
    run = Script(app, "rs")

    def answer(moment):
        if moment == answer_comes:
            run.run_id = "r"
            run.end(frozen, "succeeded", b'"first"')

    frozen = run.start("pay")
    run.end(frozen, "timed_out")
    run.run_id = "s"
    run.end(run.start("pay"), "succeeded", b'"first"')
    run.ask(commands.Cancel(compensate=True))
    undoing = run.start("pay", role="compensation")
    answer("before the undoing ends")
    run.run_id = "s"
    run.end(undoing, "succeeded")
    answer("after it")
    run.run_id = "r"
    old_key = run.step("pay").effect.key
    assert run.step("pay").effect.state == "compensated" or answer_comes != "after it"
    run.ask(commands.Retry(None))
    answer("after the retry")
    again = run.state.current("pay")
    run.end(run.start(*again), "succeeded", b'"second"')
    assert (run.step(*again).output, run.step(*again).effect.key != old_key) == (b'"second"', True)


def test_a_run_that_learns_of_a_shared_effect_while_another_undoes_it_hears_when_that_is_done(app):
    (pay,) = steps(app, "pay", effect="idempotent")
    pay.compensate(lambda: None)
    app.workflow(lambda flow: flow.wait_for("go").after(flow.step(pay).key("order").fallback(None)), name="flow")
    run = Script(app, "rs")
    run.end(run.start("pay"), "timed_out")
    run.run_id = "s"
    run.end(run.start("pay"), "succeeded")
    run.ask(commands.Cancel(compensate=True))
    undoing = run.start("pay", role="compensation")
    run.run_id = "r"
    run.ask(commands.Resolve("pay", b"1"))
    run.run_id = "s"
    run.end(undoing, "succeeded")
    assert run.database.run("r").steps[run.step("pay").id].effect.state == "compensated"


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_late_result_of_a_function_is_kept_unless_another_attempt_may_be_going_another_way(app, overtaken):
    (outer,) = steps(app, "outer")
    app.workflow(lambda flow: flow.step(outer), name="flow")
    run = Script(app)
    run.lose(frozen := run.start("outer"))
    if overtaken:
        run.start("outer")
    run.ask(commands.InnerStep(frozen, StepId("outer", "rate"), "rate", "digest", b"1"))
    assert (StepId("outer", "rate") in run.state.steps) != overtaken
