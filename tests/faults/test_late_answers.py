"""An attempt that was taken over, and then answered, was no crash."""

import pytest

from ledgerwork import Retry
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state.step import Message
from simulation.script import Script


@pytest.fixture
def script(app):
    def script(**options):
        work = app.step(lambda: 1, name="work", **options)
        app.subscriber("news")(lambda payload: None)
        app.workflow(lambda flow: flow.step(work), name="flow")
        return Script(app)

    return script


def lose(run, times):
    attempts = []
    for _ in range(times):
        attempts.append(run.start("work"))
        run.lose(attempts[-1])
    return attempts


def test_a_result_that_comes_before_the_next_attempt_stands_and_its_messages_are_sent_once(script):
    run = script()
    for attempt in lose(run, 2):
        run.ask(commands.Report(attempt, "succeeded", b"%d" % attempt, (Message("news", b"1"),)))
    first = min(run.state.attempts)
    assert (run.state.finished, run.step("work").output, run.state.messages.deliveries) == (
        "succeeded",
        b"%d" % first,
        1,
    )


def test_one_that_comes_while_another_attempt_is_open_changes_no_outcome_and_clears_the_blame(script):
    run = script()
    lost, current = lose(run, 2), run.start("work")
    run.end(lost[0], "succeeded")
    assert (run.step("work").attempt, run.step("work").outcome) == (current, None)
    run.lose(current)
    assert (run.step("work").crashes, run.inbox) == (2, [])


@pytest.mark.parametrize("effect", [None, "idempotent"])
@pytest.mark.parametrize(("answer", "runs"), [("succeeded", 3), ("failed", 4)])
def test_any_answer_ends_the_parking_and_a_result_needs_no_further_attempt(script, effect, answer, runs):
    run = script(effect=effect)
    lost = lose(run, 3)
    assert run.step("work").hold == "parked"
    run.end(lost[0], answer)
    if runs > 3:
        run.end(run.start("work"), "succeeded")
    assert (run.state.finished, run.step("work").runs, run.inbox) == ("succeeded", runs, [])


def test_a_result_from_before_a_retry_of_the_run_does_not_stand_since_the_inputs_may_have_changed(script):
    run = script(retry=Retry(1))
    (old,) = lose(run, 1)
    run.end(run.start("work"), "failed")
    run.ask(commands.Retry())
    lose(run, 1)
    run.end(old, "succeeded")
    assert (run.step("work").outcome, run.step("work").crashes) == (None, 1)
