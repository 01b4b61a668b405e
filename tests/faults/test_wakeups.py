"""Notifications are hints: repeating or losing them changes nothing."""

from ledgerwork import Retry
from support.fleet import outcomes, results
from support.waiting import PATIENCE, reaches, until


def listeners(site):
    return site.sql("SELECT pid FROM pg_stat_activity WHERE query = %s AND state = 'idle'", f'LISTEN "{site.schema}"')


def test_one_notification_many_times_is_one_dispatch(site, client, load):
    for _ in range(3):
        site.worker(load.app)
    until(lambda: len(listeners(site)) == 3)
    run = client.start("held", 1)
    with site.connect() as connection:
        for hint in ["work"] * 200 + ["cancel", "", "nonsense"] * 10:
            connection.execute("SELECT pg_notify(%s, %s)", (site.schema, hint))
    assert client.start("quick", 2).result(PATIENCE) == 2
    load.gate.set()
    assert run.result(PATIENCE) == 1
    assert (load.calls.count(run.id), outcomes(run)) == (1, [("hold", "succeeded")])


def test_with_every_notification_lost_work_timers_messages_and_cancels_are_still_found(site, client, app):
    delivered = []

    @app.step(retry=Retry(2, "50ms"))
    def send(ctx):
        assert ctx.attempt == 2
        ctx.emit("sent", "hello")

    @app.step
    def linger(ctx):
        until(lambda: ctx.cancelled)

    @app.subscriber("sent")
    def receive(payload):
        delivered.append(payload)

    app.workflow(lambda flow: flow.step(linger).after(flow.step(send)), name="both")
    site.worker(app, listen=False, poll="100ms")
    run = client.start("both")
    until(lambda: delivered and ("linger", None) in outcomes(run))
    assert run.cancel()
    reaches(run, "cancelled")
    assert (delivered, listeners(site)) == (["hello"], [])


def test_wakeups_resume_after_the_listener_is_terminated(site, client, load):
    site.worker(load.app, poll="1h")
    first = until(lambda: listeners(site))
    site.sql("SELECT pg_terminate_backend(%s)", first[0][0])
    missed = client.start("quick", 1)
    until(lambda: listeners(site) not in ([], first))
    assert missed.result(PATIENCE) == 1
    assert client.start("quick", 2).result(PATIENCE) == 2


def test_a_batch_whose_names_would_not_fit_a_notification_commits(site, client, app):
    @app.step(queue="q" * 200)
    def echo(value):
        return value

    app.workflow(lambda flow: flow.step(echo, value=flow.input), name="long")
    site.worker(app, poll="1h")
    runs = client.start_many("long", range(60), [f"{n:é>255}" for n in range(60)])
    assert results(runs) == list(range(60))
