"""An infrastructure flake is tried again in place, under a count of its own."""

import pytest

from ledgerwork import Flake, Retry, RunFailed


def test_flakes_use_up_no_retry_and_leave_no_effect_in_doubt(world, app):
    @app.step(effect="once", retry=Retry(max_attempts=1, backoff=0))
    def deploy(ctx):
        if ctx.attempt <= 3:
            raise Flake("the runner went away")
        return ctx.visit

    app.workflow(lambda flow: flow.step(deploy), name="ship")
    run = world.serve(app).start("ship", None)
    assert run.result(40) == 1
    assert [(a.outcome, a.cause) for a in run.attempts()] == [
        ("flaked", "start"),
        ("flaked", "flake"),
        ("flaked", "flake"),
        ("succeeded", "flake"),
    ]


@pytest.mark.parametrize("most", [0, 2])
def test_past_its_count_a_flake_is_a_failure_and_a_retry_renews_the_count(harness, app, most):
    @app.step(max_flakes=most, retry=Retry(max_attempts=9))
    def deploy():
        raise Flake("the runner went away")

    app.workflow(lambda flow: flow.step(deploy), name="ship")
    bench = harness(app)
    run = bench.client.start("ship", None)
    for rounds in (1, 2):
        with pytest.raises(RunFailed) as failed:
            run.result()
        assert failed.value.error["reason"] == "blocked_infra"
        assert len(bench.calls(deploy)) == rounds * (most + 1)
        run.retry()


def test_a_step_and_its_reconciler_wait_as_long_as_they_were_told_to(harness, app):
    asks = []

    @app.step(effect="once")
    def post(ctx):
        raise Flake("429", retry_after="90s") if ctx.attempt == 1 else ConnectionResetError()

    @post.reconcile(settle="1s")
    def find(ctx):
        asks.append(ctx.attempt)
        if ctx.attempt == 1:
            raise Flake("429", retry_after=60)
        return "found"

    app.workflow(lambda flow: flow.step(post), name="tell")
    world = harness(app)
    run = world.client.start("tell")
    assert run.result() == "found"
    first, second, asked, asked_again = (attempt.started_at for attempt in run.attempts())
    assert [(second - first).total_seconds(), (asked_again - asked).total_seconds()] == [90, 60]
