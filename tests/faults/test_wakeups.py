"""Notifications are hints: repeating or losing them changes nothing."""

import signal

from ledgerwork import Retry
from support.fleet import outcomes, results
from support.waiting import PATIENCE, reaches, until


def listeners(site):
    return site.sql("SELECT pid FROM pg_stat_activity WHERE query ^@ %s", f'LISTEN "{site.schema}"')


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


def flood(site, channel):
    """More than any socket's buffers hold."""
    site.sql("SELECT count(pg_notify(%s, n || repeat('x', 7000))) FROM generate_series(1, 3000) n", channel)


def test_the_backend_of_a_frozen_listener_that_is_full_is_ended_and_an_applications_is_not(site, client, load):
    frozen = site.spawn("support.apps.faults:app", "--lease", "1h", "--poll", "1h")
    (backend,) = until(lambda: listeners(site))
    frozen.send_signal(signal.SIGSTOP)
    waits = "SELECT pid, wait_event FROM pg_stat_activity WHERE pid = ANY(%s)"
    with site.connect() as theirs:
        theirs.execute(f'LISTEN "{site.schema}"')
        both = [backend[0], theirs.info.backend_pid]
        flood(site, site.schema)
        until(lambda: {event for _, event in site.sql(waits, both)} == {"ClientWrite"})
        sweeper = site.worker(load.app, lease="1s", listen=False)
        until(lambda: site.sql(waits, both) == [(theirs.info.backend_pid, "ClientWrite")])
        site.stop(sweeper)
    frozen.send_signal(signal.SIGCONT)
    assert backend not in until(lambda: listeners(site))
    assert until(client.start("waiting", "never").attempts)


def test_with_no_other_worker_the_server_ends_a_frozen_listener_by_itself(site):
    frozen = site.spawn("support.apps.faults:app", "--lease", "1s")
    until(lambda: listeners(site))
    frozen.send_signal(signal.SIGSTOP)
    until(lambda: not listeners(site))
    frozen.send_signal(signal.SIGCONT)
    until(lambda: listeners(site))
