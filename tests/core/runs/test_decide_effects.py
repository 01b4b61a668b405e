import threading
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from ledgerwork import NOT_DONE, Context, Fail, NotFound, Refused, Retry, RunFailed
from support.waiting import PATIENCE, reaches, until


class Receipt(BaseModel):
    id: str


@pytest.fixture
def shop(site, client, app):
    """Declare a workflow around one charge, and start it."""

    def start(charge, reconcile=None, fallback=None, **options):
        step = app.step(charge, name="charge", **options)
        if reconcile:
            step.reconcile(settle=0)(reconcile)
        app.workflow(
            lambda flow: flow.step(step) if fallback is None else flow.step(step).fallback(fallback), name="pay"
        )
        site.worker(app, lease="1s")
        return client.start("pay", id="order")

    return start


def boom():
    raise OSError("the line went dead")


def kinds(run):
    return [attempt.kind for attempt in run.attempts()]


def test_an_idempotent_step_is_retried_under_one_key(shop):
    keys = []
    run = shop(
        lambda ctx: keys.append(ctx.idempotency_key) or (len(keys) == 3 or boom()),
        effect="idempotent",
        retry=Retry(3, 0),
    )
    assert run.result(PATIENCE) is True
    assert keys == [run.effects()[0].key] * 3
    types = [event.type for event in run.history()]
    assert types[-3:] == ["effect.confirmed", "step.succeeded", "run.succeeded"]


def test_a_once_step_whose_reconciler_finds_the_receipt_is_not_run_again(shop):
    ledger = {}

    def charge(ctx: Context) -> Receipt:
        ledger[ctx.idempotency_key] = Receipt(id=f"ch_{len(ledger)}")
        boom()

    run = shop(charge, lambda ctx: ledger[ctx.idempotency_key], effect="once", retry=Retry(3, 0))
    assert (run.result(PATIENCE), len(ledger), kinds(run)) == ({"id": "ch_0"}, 1, ["run", "reconcile"])
    assert (run.effects()[0].state, run.effects()[0].receipt) == ("confirmed", {"id": "ch_0"})


def test_a_once_step_runs_again_only_after_not_done(shop):
    run = shop(lambda ctx: ctx.attempt == 2 or boom(), lambda: NOT_DONE, effect="once", retry=Retry(2, 0))
    assert (run.result(PATIENCE), kinds(run)) == (True, ["run", "reconcile", "run"])


@pytest.mark.parametrize("reconcile", [None, boom, lambda: None, lambda: False])
def test_an_unknown_once_effect_blocks_until_a_person_settles_it(shop, client, reconcile):
    run = shop(boom, reconcile, fallback="free", effect="once", retry=Retry(3, 0))
    info = reaches(run, "blocked")
    assert (info.standing, run.effects()[0].state) == ("partial", "unknown")
    assert kinds(run) == ["run"] + ["reconcile"] * (3 if reconcile else 0)
    assert [(item.kind, item.run_id, item.reason) for item in client.inbox()] == [
        ("unknown_effect", "order", info.reason)
    ]
    assert "ledgerwork resolve order charge" in info.reason
    with pytest.raises(NotFound, match="Did you mean 'charge'"):
        run.resolve("chrage", NOT_DONE)
    run.resolve("charge", Receipt(id="ch_9"), note="seen in the dashboard")
    assert (run.result(PATIENCE), run.info().standing, client.inbox()) == ({"id": "ch_9"}, "valid", [])
    resolved = next(event for event in run.history() if event.type == "effect.resolved")
    assert (resolved.actor, resolved.payload) == ("tester", "seen in the dashboard")
    with pytest.raises(Refused, match="its effect is confirmed"):
        run.resolve("charge", Receipt(id="ch_9"))


def test_neither_retry_nor_compensation_passes_over_an_unknown_effect(shop):
    run = shop(lambda ctx: ctx.attempt == 2 or boom(), effect="once", retry=Retry(2, 0))
    reaches(run, "blocked")
    with pytest.raises(Refused, match="nobody knows whether 'charge' took effect"):
        run.retry()
    assert run.cancel(compensate=True).status == "blocked"
    run.resolve("charge", NOT_DONE)
    assert (run.status(), run.info().standing, kinds(run)) == ("cancelled", "valid", ["run"])


def test_retry_asks_a_reconciler_again(shop):
    answers = []
    run = shop(boom, lambda: answers[0], effect="once")
    reaches(run, "blocked")
    answers.append("found")
    run.retry()
    assert run.result(PATIENCE) == "found"


def test_a_cancelled_run_with_an_unknown_effect_stays_partial(shop, client):
    run = shop(boom, effect="once")
    reaches(run, "blocked")
    assert (run.cancel().status, run.info().standing, len(client.inbox())) == ("cancelled", "partial", 1)
    run.resolve("charge", "found")
    assert (run.status(), run.info().standing, client.inbox()) == ("cancelled", "valid", [])


def test_an_unknown_idempotent_effect_lets_a_fallback_follow_and_stays_in_the_inbox(shop, client):
    run = shop(boom, fallback="free", effect="idempotent", retry=Retry(2, 0))
    assert (run.result(PATIENCE), run.info().standing) == ("free", "partial")
    assert [item.kind for item in client.inbox()] == ["unknown_effect"]
    run.resolve("charge", "paid after all")
    assert (run.result(0), run.info().standing, run.effects()[0].state) == ("free", "partial", "confirmed")


def test_a_verdict_does_not_vouch_for_an_earlier_attempt(shop):
    def charge(ctx):
        raise Fail("declined") if ctx.attempt == 2 else OSError()

    run = shop(charge, lambda: "the first one went through", effect="idempotent", retry=Retry(5, 0))
    assert (run.result(PATIENCE), kinds(run)) == ("the first one went through", ["run", "run", "reconcile"])


def test_an_effect_whose_result_cannot_be_stored_has_still_happened(shop):
    run = shop(lambda: {"at": object()}, effect="once", retry=Retry(3, 0))
    with pytest.raises(RunFailed, match=r"output\.at is of type object"):
        run.result(PATIENCE)
    assert (run.effects()[0].state, kinds(run)) == ("confirmed", ["run"])
    with pytest.raises(Refused, match="has no receipt"):
        run.retry()
    run.resolve("charge", {"at": "noon"})
    run.retry()
    assert (run.result(PATIENCE), kinds(run)) == ({"at": "noon"}, ["run"])


@pytest.fixture
def late(shop):
    """A once charge that has timed out and blocked its run, and answers when it is released."""
    held = SimpleNamespace(release=threading.Event(), answer=lambda: "ch_1")

    def charge(ctx):
        if ctx.attempt > 1:
            return "ch_2"
        held.release.wait(PATIENCE)
        return held.answer()

    held.run = shop(charge, effect="once", timeout="300ms", retry=Retry(2, 0))
    reaches(held.run, "blocked")
    held.arrive = lambda: held.release.set() or until(lambda: held.run.attempts()[0].late_outcome)
    return held


def test_a_late_report_settles_an_effect_that_is_still_unknown(late):
    late.arrive()
    assert (late.run.result(PATIENCE), late.run.info().standing, kinds(late.run)) == ("ch_1", "valid", ["run"])


def test_a_late_verdict_settles_it_as_not_done(late):
    def declined():
        raise Fail("declined")

    late.answer = declined
    late.arrive()
    assert late.run.result(PATIENCE) == "ch_2"


@pytest.mark.parametrize(
    ("said", "output", "standing"),
    [("ch_1", "ch_1", "valid"), ("ch_7", "ch_7", "disputed"), (NOT_DONE, "ch_2", "disputed")],
)
def test_a_late_report_never_overwrites_and_disputes_what_it_contradicts(late, client, said, output, standing):
    late.run.resolve("charge", said)
    assert late.run.result(PATIENCE) == output
    late.arrive()
    assert (late.run.result(0), late.run.info().standing, late.run.effects()[0].receipt) == (output, standing, output)
    assert [item.kind for item in client.inbox()] == ["disputed_effect"] * (standing == "disputed")
    if standing == "disputed":
        late.run.resolve("charge", output)
        if said is NOT_DONE:  # both calls have charged
            assert [item.kind for item in client.inbox()] == ["extra_effect"]
            late.run.resolve("charge", NOT_DONE)
        assert (late.run.info().standing, client.inbox()) == ("valid", [])


@pytest.mark.parametrize("stands", ["ch_1", NOT_DONE])
def test_a_dispute_that_is_settled_against_the_result_leaves_the_run_partial(late, client, stands):
    late.run.resolve("charge", "ch_7")
    assert late.run.result(PATIENCE) == "ch_7"
    late.arrive()
    late.run.resolve("charge", stands)
    assert (late.run.info().standing, [item.kind for item in client.inbox()]) == ("partial", ["wrong_receipt"])
    assert late.run.effects()[0].state == ("confirmed" if stands == "ch_1" else "not_done")
