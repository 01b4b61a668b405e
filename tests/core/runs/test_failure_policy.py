import asyncio
import threading

import pytest

from ledgerwork import Budget, Context, Fail, Refused, Retry, RunCancelled, RunFailed
from support.fleet import single, statuses
from support.waiting import PATIENCE, reaches, until


def outcomes(run):
    return [(a.kind, a.outcome) for a in run.attempts()]


def test_a_step_has_one_attempt_by_default_and_its_error_is_on_record(site, client, app):
    single(app, app.step(lambda: 1 / 0, name="divide"))
    site.worker(app)
    run = client.start("flow")
    with pytest.raises(RunFailed, match="'divide' failed: ZeroDivisionError: division by zero") as failure:
        run.result(PATIENCE)
    assert "1 / 0" in failure.value.error["traceback"]
    assert (outcomes(run), run.info().failed_node, run.info().standing) == ([("run", "failed")], "divide", "valid")


@pytest.mark.parametrize(
    ("strategy", "least", "most"),
    [
        ("fixed", [20, 20, 20], [20, 20, 20]),
        ("exponential", [20, 40, 50], [20, 40, 50]),
        ("jitter", [10, 20, 25], [20, 40, 50]),
    ],
)
def test_retries_wait_as_their_strategy_says(site, client, app, strategy, least, most):
    @app.step(retry=Retry(max_attempts=4, backoff="20ms", strategy=strategy, max_backoff="50ms"))
    def flaky(ctx: Context):
        if ctx.attempt < 4:
            raise OSError("not yet")
        return ctx.attempt

    single(app, flaky)
    site.worker(app)
    run = client.start("flow")
    assert run.result(PATIENCE) == 4
    delays = [e.data["delay_ms"] for e in run.history() if e.type == "step.scheduled"]
    assert all(low <= delay <= high for low, delay, high in zip(least, delays, most, strict=True))
    assert [a.cause for a in run.attempts()] == ["start", "retry", "retry", "retry"]


def test_a_retry_is_a_durable_timer_that_holds_no_slot(site, client, app):
    single(app, app.step(lambda: 1 / 0, name="slow", retry=Retry(2, "1h")))
    quick = app.step(lambda: "done", name="quick")
    app.workflow(lambda flow: flow.step(quick), name="other")
    site.worker(app, concurrency=1)
    info = reaches(client.start("flow"), "waiting")
    assert (info.wake_at - info.updated_at).total_seconds() == 3600
    assert info.reason == "'slow' will be tried again after attempt 1: ZeroDivisionError: division by zero."
    assert client.start("other").result(PATIENCE) == "done"


def test_a_verdict_is_not_retried(site, client, app):
    @app.step(retry=Retry(5, 0), effect="once")
    def charge():
        raise Fail("declined", note="no funds")

    single(app, charge)
    site.worker(app)
    run = client.start("flow")
    with pytest.raises(RunFailed, match="declined: no funds") as failure:
        run.result(PATIENCE)
    assert (failure.value.error["reason"], failure.value.error["note"]) == ("declined", "no funds")
    assert (outcomes(run), run.effects()[0].state) == ([("run", "verdict")], "not_done")


@pytest.mark.parametrize("is_async", [False, True])
def test_each_attempt_has_its_own_timeout_and_a_late_result_changes_nothing(site, client, app, is_async):
    release = threading.Event()

    def slow_once(ctx):
        return release.wait(PATIENCE) and "late" if ctx.attempt == 1 else "second"

    async def async_slow_once(ctx):
        return await asyncio.sleep(PATIENCE if ctx.attempt == 1 else 0, "second")

    single(app, app.step(async_slow_once if is_async else slow_once, timeout="1s", retry=Retry(2, 0)))
    site.worker(app, concurrency=1)
    run = client.start("flow")
    assert run.result(PATIENCE) == "second"
    release.set()
    if not is_async:
        until(lambda: run.attempts()[0].late_outcome == "succeeded")
    assert outcomes(run) == [("run", "timed_out"), ("run", "succeeded")]
    assert (run.result(0), run.info().standing) == ("second", "valid")


def test_a_fallback_comes_after_the_last_attempt_and_later_steps_know(site, client, app):
    price = app.step(lambda: 1 / 0, name="price", retry=Retry(2, 0))
    see = app.step(lambda ctx, value=None: [value, ctx.degraded], name="see")

    @app.workflow
    def flow(flow):
        priced = flow.step(price).fallback({"cents": flow.input})
        direct = flow.step(see, value=priced["cents"])
        return [direct, flow.step(see).after(direct), flow.step(see).named("apart")]

    site.worker(app)
    run = client.start("flow", 7)
    assert run.result(PATIENCE) == [[7, ["price"]], [None, ["price"]], [None, []]]
    fell_back = next(step for step in run.steps() if step.node == "price")
    assert (fell_back.status, fell_back.attempts, fell_back.degraded) == ("succeeded", 2, True)
    assert fell_back.error["type"] == "ZeroDivisionError"


def test_at_a_dead_end_running_siblings_settle_and_nothing_new_starts(site, client, app):
    release = threading.Event()
    slow = app.step(lambda: release.wait(PATIENCE), name="slow")
    bad = app.step(lambda: 1 / 0, name="bad")
    later = app.step(lambda: pytest.fail("it started"), name="later")
    app.workflow(lambda flow: [flow.step(later).after(flow.step(slow)), flow.step(bad)], name="flow")
    site.worker(app)
    run = client.start("flow")
    until(lambda: statuses(run).get("bad") == "failed")
    assert run.status() == "running"
    release.set()
    reaches(run, "failed")
    assert statuses(run) == {"slow": "succeeded", "bad": "failed", "later": "not_reached"}


@pytest.mark.parametrize(("on_dead_end", "status"), [("compensate", "failed"), ("block", "blocked")])
def test_retry_reopens_the_run_and_repeats_nothing_that_succeeded(site, client, app, on_dead_end, status):
    calls, broken = [], [True]
    first = app.step(lambda: calls.append("first") or 1, name="first")
    second = app.step(lambda value: value / (not broken), name="second")
    last = app.step(lambda value: value + 1, name="last")

    @app.workflow(on_dead_end=on_dead_end)
    def flow(flow):
        return flow.step(last, value=flow.step(second, value=flow.step(first)))

    site.worker(app)
    run = client.start("flow", id="same")
    reaches(run, status)
    assert [item.kind for item in client.inbox()] == (["dead_end"] if status == "blocked" else [])
    broken.clear()
    run.retry()
    assert (run.result(PATIENCE), calls, client.inbox()) == (2, ["first"], [])
    assert (run.info().failed_node, run.info().reason) == (None, None)
    assert [e.actor for e in run.history() if e.type == "run.retried"] == ["tester"]
    with pytest.raises(Refused, match="is succeeded, and nothing in it can be retried"):
        run.retry()


def test_cancel_tells_sync_steps_and_interrupts_async_ones(site, client, app):
    started = threading.Barrier(2)

    @app.step
    def polite(ctx: Context):
        started.wait(PATIENCE)
        return until(lambda: ctx.cancelled)

    @app.step(retry=Retry(3, 0))
    async def sleeper():
        await asyncio.sleep(PATIENCE)

    app.workflow(lambda flow: flow.step(polite).named("next").after(flow.step(polite), flow.step(sleeper)), name="flow")
    site.worker(app)
    run = client.start("flow")
    started.wait(PATIENCE)
    assert run.cancel()
    with pytest.raises(RunCancelled):
        run.result(PATIENCE)
    assert statuses(run) == {"polite": "succeeded", "sleeper": "cancelled", "next": "not_reached"}


def test_cancel_ends_a_waiting_run_at_once_and_says_when_it_is_too_late(site, client, app):
    single(app, app.step(lambda: 1 / 0, name="slow", retry=Retry(2, "1h")))
    app.workflow(lambda flow: "done", name="empty")
    site.worker(app)
    run = client.start("flow")
    reaches(run, "waiting")
    assert (run.cancel().status, run.cancel().cancelled, run.info().wake_at) == ("cancelled", True, None)
    late = client.start("empty").cancel()
    assert (bool(late), late.status) == (False, "succeeded")


def test_a_budget_of_time_holds_on_a_worker_with_no_slot_to_spare(site, client, app):
    due = "SELECT 1 FROM queue WHERE role = 'deadline' AND due_at < now()"
    slow = app.step(lambda: bool(until(lambda: site.sql(due))), name="slow")
    app.workflow(lambda flow: flow.step(slow).after(flow.step(slow)), name="flow", budget=Budget(time="1s"))
    site.worker(app, concurrency=1)
    run = client.start("flow")
    with pytest.raises(RunFailed, match="budget of time"):
        run.result(PATIENCE)
    assert len(run.attempts()) <= 1
