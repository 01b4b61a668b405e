import pytest

from ledgerwork import NOT_DONE, Context, NotFound, Refused, Retry, RunFailed
from ledgerwork.engine import registry
from ledgerwork.engine.operations.rebuild import rebuild
from support.waiting import PATIENCE, reaches, until


@pytest.fixture
def emitter(app):
    @app.step(retry=Retry(2, 0))
    def tell(ctx: Context, numbers: list[int], topic: str = "order.paid"):
        for number in numbers:
            ctx.emit(topic, {"n": number, "attempt": ctx.attempt})
        if ctx.attempt == 1:
            raise OSError("after emitting")

    app.workflow(lambda flow: flow.step(tell, numbers=flow.input), name="flow")
    app.workflow(lambda flow: flow.step(tell, numbers=[1], topic="run.succeeded"), name="forger")


def states(run):
    return [delivery.state for delivery in run.deliveries()]


def test_messages_commit_with_success_only_and_arrive_in_order(site, client, app, emitter):
    got = []
    app.subscriber("order.*", name="mail")(lambda topic, message: got.append((topic, message)))
    app.subscriber("other", name="deaf")(lambda: pytest.fail("not its topic"))
    site.worker(app)
    site.worker(app)
    run = client.start("flow", list(range(20)))
    until(lambda: states(run) == ["delivered"] * 20)
    assert got == [("order.paid", {"n": n, "attempt": 2}) for n in range(20)]
    rebuild(site.engine)
    assert site.sql("SELECT count(*) FROM queue") == [(0,)]


def test_run_events_are_topics_that_steps_cannot_forge(site, client, app, emitter):
    got = []
    app.subscriber("run.succeeded", "run.failed", name="audit")(lambda ctx, payload: got.append((ctx.topic, payload)))
    site.worker(app)
    with pytest.raises(RunFailed, match="Only Ledgerwork sends"):
        client.start("forger", id="f").result(PATIENCE)
    until(lambda: got)
    assert [(topic, body["run_id"], body["status"], body["failed_node"]) for topic, body in got] == [
        ("run.failed", "f", "failed", "tell")
    ]


def test_a_failed_delivery_holds_nothing_back_and_can_be_sent_again(site, client, app, emitter):
    got, keys, refused = [], [], {1}

    @app.subscriber("order.paid", retry=Retry(2, 0))
    def mail(ctx: Context, payload: dict):
        if payload["n"] == 1:
            keys.append(ctx.idempotency_key)
        if payload["n"] in refused:
            raise OSError("mailbox full")
        got.append(payload["n"])

    site.worker(app)
    run = client.start("flow", [1, 2], id="a:b")
    until(lambda: states(run) == ["failed", "delivered"])
    assert (run.status(), run.info().standing) == ("succeeded", "valid")
    assert [(item.kind, "ledgerwork redeliver a:b:1" in item.reason) for item in client.inbox()] == [
        ("delivery_failed", True)
    ]
    with pytest.raises(Refused, match="has been delivered"):
        client.redeliver(run.deliveries()[1].id)
    with pytest.raises(NotFound):
        client.redeliver("a:b:9")
    refused.clear()
    client.redeliver(run.deliveries()[0].id)
    until(lambda: states(run) == ["delivered"] * 2)
    assert (got, len(keys), len(set(keys)), client.inbox()) == ([2, 1], 3, 1, [])


@pytest.mark.parametrize(("how", "expected"), [("redeliver", [1, 1, 2]), ("resolve", [1, 2])])
def test_an_unknown_delivery_holds_back_later_ones(site, client, app, emitter, how, expected):
    got = []

    @app.subscriber("order.paid", effect="once")
    def text(payload):
        got.append(payload["n"])
        if len(got) == 1:
            raise OSError("no answer")

    site.worker(app)
    run = client.start("flow", [1, 2])
    until(client.inbox)
    assert (states(run), got, run.status()) == (["unknown", "pending"], [1], "succeeded")
    client.redeliver(run.deliveries()[0].id) if how == "redeliver" else run.resolve("text", None)
    until(lambda: states(run) == ["delivered"] * 2)
    assert got == expected


def test_a_subscriber_is_reconciled_like_any_effect(site, client, app, emitter):
    sent = []
    text = app.subscriber("order.paid", effect="once", name="text")(lambda payload: sent.append(payload["n"]) or 1 / 0)
    text.reconcile(settle=0)(lambda payload: "sid" if payload["n"] in sent else NOT_DONE)
    site.worker(app)
    run = client.start("flow", [1, 2])
    until(lambda: states(run) == ["delivered"] * 2)
    assert sent == [1, 2]


def test_recipients_are_fixed_when_a_message_is_emitted(site, client, app, emitter):
    site.stop(site.worker(app))
    first = site.worker(app)
    before = client.start("flow", [1])
    reaches(before, "succeeded")
    site.stop(first)
    app.subscriber("order.paid", name="newcomer")(lambda: None)
    site.worker(app)
    during = client.start("flow", [1])
    until(lambda: states(during) == ["delivered"])
    site.engine.transact(lambda tx: registry.unsubscribe(tx, "newcomer"))
    after = client.start("flow", [1])
    reaches(after, "succeeded")
    rebuild(site.engine)
    assert (states(before), states(during), states(after)) == ([], ["delivered"], [])
