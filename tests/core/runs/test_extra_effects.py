"""Effects that took place in spite of a "not done", and corrections that have to reach forks."""

import json
import os
from contextlib import suppress
from random import Random

import pytest

from ledgerwork import ACCEPT, NOT_DONE, App, Context, Fail, Refused, Retry
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.status import standing
from ledgerwork.store.schema.rows import LedgerRow
from ledgerwork.testing import Harness
from simulation import checks
from simulation.script import Script

FIRST, SECOND = b'"first"', b'"second"'


def script(app, *, keyed=False):
    pay = app.step(lambda: 1, name="pay", effect="once", retry=Retry(1))
    pay.compensate(lambda: None)
    ship = app.step(lambda: 1, name="ship")

    @app.workflow
    def flow(flow):
        paid = flow.step(pay)
        return flow.step(ship).after(paid.key("order") if keyed else paid)

    return Script(app, "rb" if keyed else "r")


def books(run):
    rows = run.database.tables[LedgerRow].values()
    return sorted((row.kind, json.loads(row.receipt or "null") or "", row.source) for row in rows)


def kinds(run):
    return [kind for kind, _ in run.inbox]


def denied(run):
    """A call that is still out when a person says that it had no effect. The run fails."""
    run.end(frozen := run.start("pay"), "timed_out")
    run.ask(commands.Resolve("pay", None))
    return frozen


def pay_and_ship(run, receipt, *, ships=True):
    run.end(run.start("pay"), "succeeded", receipt)
    run.end(run.start("ship"), "succeeded" if ships else "failed")
    if not ships:
        run.end(run.start("pay", role="compensation"), "succeeded", b'"refund"')


def twice(app, *, ships=True):
    frozen = denied(run := script(app))
    run.ask(commands.Retry(None))
    pay_and_ship(run, SECOND, ships=ships)
    run.end(frozen, "succeeded", FIRST)
    return run


BOTH = [("performed", "first", "late_report"), ("performed", "second", "attempt")]
BY_HAND = ("undone", "", "person")


@pytest.mark.parametrize("ships", [True, False])
@pytest.mark.parametrize("reports", [True, False])
def test_a_charge_is_not_taken_for_the_one_that_another_run_has_made_under_its_key(app, ships, reports):
    frozen = denied(run := script(app, keyed=True))
    run.run_id = "b"
    pay_and_ship(run, SECOND, ships=ships)
    run.run_id, others = "r", books(run)
    if reports:
        run.end(frozen, "succeeded", FIRST)
        assert [row.disputed for row in run.database.tables[LedgerRow].values() if row.run_id == "r"] == [True]
    run.ask(commands.Resolve("pay", FIRST))
    own = ("performed", "first", "late_report" if reports else "person")
    assert (books(run), kinds(run), standing(run.state)) == (sorted([*others, own]), ["extra_effect"], "partial")
    assert [row.extra > 0 for row in run.database.tables[LedgerRow].values() if row.run_id == "r"] == [True]
    with pytest.raises(Refused, match="has had an extra effect"):
        run.ask(commands.Retry(None))
    run.ask(commands.Resolve("pay", None))
    assert (books(run), kinds(run), standing(run.state)) == (sorted([*others, own, BY_HAND]), [], "valid")


@pytest.mark.parametrize("ships", [True, False])
def test_the_receipt_that_another_run_has_under_the_key_is_of_the_same_effect(app, ships):
    denied(run := script(app, keyed=True))
    run.run_id = "b"
    pay_and_ship(run, FIRST, ships=ships)
    run.run_id = "r"
    run.ask(commands.Resolve("pay", FIRST))
    assert run.step("pay").effect.extras == ()


def test_a_correction_waits_for_another_runs_call_under_the_same_key(app):
    denied(run := script(app, keyed=True))
    run.run_id = "b"
    run.start("pay")
    run.run_id = "r"
    with pytest.raises(Refused, match="Run 'b' has called 'pay' with the same business key"):
        run.ask(commands.Resolve("pay", FIRST))


def test_a_late_report_is_in_the_ledger_while_it_is_disputed(app):
    frozen = denied(run := script(app))
    run.end(frozen, "succeeded", FIRST)
    assert books(run) == BOTH[:1]


def test_a_person_can_say_that_both_effects_stand(app):
    run = twice(app)
    [(kind, reason)] = run.inbox
    assert (kind, books(run), '"first"' in reason, '"second"' in reason) == ("disputed_effect", BOTH, True, True)
    run.ask(commands.Rule("pay", "accept"))
    assert (books(run), kinds(run), standing(run.state)) == (BOTH, [], "valid")


@pytest.mark.parametrize(
    ("answer", "rows"),
    [
        (commands.Rule("pay", "accept"), BOTH),
        (commands.Resolve("pay", None), [*BOTH, BY_HAND]),
        (commands.Rule("pay", "keep"), BOTH[1:]),
    ],
)
def test_choosing_one_receipt_leaves_the_other_for_a_person(app, answer, rows):
    run = twice(app)
    run.ask(commands.Resolve("pay", SECOND))
    assert (books(run), kinds(run), standing(run.state)) == (BOTH, ["extra_effect"], "partial")
    run.ask(answer)
    assert (books(run), kinds(run), standing(run.state)) == (rows, [], "valid")
    run.ask(commands.Resolve("pay", FIRST))  # the answer is taken back
    assert ([row[:2] for row in books(run)], kinds(run)) == ([row[:2] for row in BOTH], ["extra_effect"])


def test_choosing_the_late_receipt_makes_the_recorded_effect_the_extra_one(app):
    run = twice(app)
    run.ask(commands.Resolve("pay", FIRST))
    assert (books(run), run.step("pay").effect.receipt, '"second"' in run.inbox[0][1]) == (BOTH, FIRST, True)
    run.ask(commands.Resolve("pay", None))
    assert (books(run), kinds(run)) == ([*BOTH, BY_HAND], ["wrong_receipt"])


def test_a_failed_run_undoes_the_second_effect_too(app):
    run = twice(app, ships=False)
    run.ask(commands.Resolve("pay", FIRST))
    run.end(run.start("pay", role="compensation"), "succeeded", b'"refund"')
    assert (books(run), kinds(run)) == ([*BOTH, *[("undone", "refund", "attempt")] * 2], [])


def test_if_neither_effect_stands_both_have_been_undone(app):
    run = twice(app)
    run.ask(commands.Resolve("pay", None))
    assert books(run) == [*BOTH, BY_HAND, BY_HAND]


@pytest.mark.parametrize("second", ["succeeded", "failed", "late"])
def test_a_report_that_comes_during_the_second_call_is_not_lost(app, second):
    frozen = denied(run := script(app))
    run.ask(commands.Retry(None))
    again = run.start("pay")
    run.end(frozen, "succeeded", FIRST)
    run.end(again, "timed_out" if second == "late" else second, SECOND)
    if second == "late":
        run.end(again, "succeeded", SECOND)
    run.ask(commands.Resolve("pay", SECOND))
    assert ([row[:2] for row in books(run)], kinds(run)) == ([row[:2] for row in BOTH], ["extra_effect"])


def test_two_calls_that_return_nothing_are_two_effects(app):
    frozen = denied(run := script(app))
    run.ask(commands.Retry(None))
    pay_and_ship(run, b"null")
    run.end(frozen, "succeeded", b"null")
    assert [row[0] for row in books(run)] == ["performed", "performed"]


def test_a_wrong_not_done_can_be_corrected_after_a_retry(app):
    denied(run := script(app))
    run.ask(commands.Retry(None))
    pay_and_ship(run, SECOND)
    run.ask(commands.Resolve("pay", FIRST))
    assert (books(run), kinds(run)) == ([("performed", "first", "person"), BOTH[1]], ["extra_effect"])
    for receipt in (FIRST, SECOND, b'"third"'):  # two calls have had two effects at most
        with pytest.raises(Refused, match="nothing to resolve"):
            run.ask(commands.Resolve("pay", receipt))


def stumble(run, chance, out):
    """One move of workers that time out and report late, or of a person who answers at random."""
    run.run_id = chance.choice([state.id for state in run.database.runs()])
    state = run.state
    due = [step.id for step in state.steps.values() if step.work and not step.attempt]
    if due and chance.random() < 0.7:
        if attempt := run.start(*min(due)):
            out.append((run.run_id, attempt))
            if chance.random() < 0.5:
                run.end(attempt, chance.choice(["timed_out", "timed_out", "failed"]))
    elif out and chance.random() < 0.3:
        run.run_id, attempt = out.pop(chance.randrange(len(out)))
        run.end(attempt, "succeeded", chance.choice([FIRST, SECOND, b'"third"']))
    else:
        answers = [commands.Resolve("pay", receipt) for receipt in (None, None, FIRST, SECOND)]
        others = [commands.Rule("pay", "accept"), commands.Rule("pay", "keep"), *[commands.Retry(None)] * 2]
        with suppress(Refused):
            run.ask(chance.choice([*answers, *others]))


@pytest.mark.parametrize("keyed", [False, True])
def test_no_order_of_answers_and_reports_breaks_a_law_or_a_table(keyed):
    for seed in range(int(os.environ.get("LEDGERWORK_TEST_SEEDS", "40"))):
        run, chance, out = script(App(), keyed=keyed), Random(seed), []
        try:
            for _ in range(50):
                stumble(run, chance, out)
            checks.tables_equal_a_rebuild(run.database)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise


@pytest.fixture
def h(app):
    """The first charge raises. `ship` fails while `app.is_open` is false."""
    app.charges, app.is_open = [], True

    @app.step(effect="once")
    def pay(ctx: Context) -> str:
        app.charges.append(ctx.idempotency_key)
        if len(app.charges) == 1:
            raise RuntimeError("The line has dropped.")
        return "second"

    @app.step
    def ship(receipt: str) -> None:
        if not app.is_open:
            raise Fail("closed")

    @app.workflow(on_dead_end="block")
    def order(flow):
        return flow.step(ship, receipt=flow.step(pay))

    @app.durable
    async def function(ctx: Context) -> None:
        await ctx.step(ship, receipt=await ctx.step(pay))

    @app.workflow
    def parent(flow):
        return flow.step(ship, receipt="none").after(flow.call(order))

    return Harness(app)


def resolved(h, workflow, answer):
    run = h.client.start(workflow, {}, id="old")
    h.drain()
    (unsure := h.client.run(h.client.inbox()[0].run_id)).resolve("pay", answer)
    h.drain()
    return run, unsure


def forked(h, run, node, id):
    fork = run.fork(node, id=id)
    h.drain()
    return fork


def incidents(h):
    return sorted((item.run_id, item.kind) for item in h.client.inbox())


@pytest.mark.parametrize("workflow", ["order", "function"])
@pytest.mark.parametrize("truth", [NOT_DONE, "right"])
def test_a_correction_reaches_every_fork_that_has_inherited_the_receipt(h, workflow, truth):
    run, _ = resolved(h, workflow, "false")
    last = forked(h, fork := forked(h, run, "ship", "fork"), "ship", "last")
    with pytest.raises(Refused, match="inherited from run 'old'"):
        fork.resolve("pay", truth)
    run.resolve("pay", truth)
    assert incidents(h) == [(run_id, "wrong_receipt") for run_id in ("fork", "last", "old")]
    assert (fork.info().standing, last.info().standing) == ("partial", "partial")


def test_a_correction_in_a_child_reaches_the_forks_of_its_parent(h):
    run, child = resolved(h, "parent", "false")
    fork = forked(h, run, "ship", "fork")
    child.resolve("pay", NOT_DONE)
    assert fork.info().standing == "partial"
    child.resolve("pay", ACCEPT)
    assert fork.info().standing == "valid"


def test_a_false_receipt_can_be_corrected_after_a_fork_has_taken_over(app, h):
    app.is_open = False
    run, _ = resolved(h, "order", "false")
    fork = forked(h, run, "ship", "fork")
    run.resolve("pay", NOT_DONE)
    assert [effect.state for each in (run, fork) for effect in each.effects()] == ["not_done", "not_done"]
    app.is_open = True
    fork.retry()
    h.drain()
    assert (fork.info().status, fork.info().standing, len(app.charges)) == ("succeeded", "valid", 2)


def test_a_wrong_not_done_can_be_corrected_after_a_fork_has_charged_again(h):
    run, _ = resolved(h, "order", NOT_DONE)
    forked(h, run, "pay", "fork")
    run.resolve("pay", "first")
    assert incidents(h) == [("old", "extra_effect")]
    run.resolve("pay", ACCEPT)
    assert incidents(h) == []
