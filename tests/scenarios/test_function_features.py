"""Durable functions with the other features: governance, channels, other kinds of step, erasure and telemetry."""

import asyncio
import base64
import json
import logging
import threading
from datetime import UTC, datetime

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry
from pydantic import BaseModel, SecretStr
from standardwebhooks import Webhook

from ledgerwork import NOT_DONE, Client, Fail, Rejected, Retry, SendSignal
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.workers.telemetry.logs import add_step_fields
from support import slack as stand_in
from support.agents import script
from support.fleet import let_pass, outcomes, results
from support.governance import Log
from support.prometheus import samples
from support.waiting import PATIENCE, reaches, until

MARK = "zebrafinch"


def waits_at(run, node):
    until(lambda: any(step.node == node and step.status == "waiting" for step in run.steps()), f"{node} to wait")


def stored(site):
    tables = site.sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", site.schema)
    return str(site.sql(" UNION ALL ".join(f'SELECT t::text FROM "{name}" t' for (name,) in tables)))


def turn(number):
    return f"{MARK} {number} " + " ".join(str(number * each) for each in range(600))


@pytest.fixture
def eve(site):
    site.migrate()
    site.client.grant("eve", "executor")
    with Client(site.url, "eve", schema=site.schema) as eve:
        yield eve


# Governance


def test_a_bound_function_waits_at_its_gate_and_gives_one_account_however_often_it_continues(
    site, client, app, eve, shop
):
    @app.durable
    async def write(ctx, page=1):
        await ctx.step(shop.mail, item=page)
        await ctx.sleep("1ms")
        return page if page == 2 else await ctx.continue_as_new(page=2)

    site.worker(app, poll="50ms")
    client.work("first").create()
    client.work("t").create(depends_on="first")
    run = eve.start(write, work="t")
    until(lambda: "gate" in (run.info().reason or ""))
    assert run.attempts() == []
    eve.work("first").start()
    eve.work("first").report()
    client.grant(client.identity, "reviewer")
    client.work("first").accept()
    assert (run.result(PATIENCE), shop.done, client.work("t").show().state) == (2, ["mail 1", "mail 2"], "review")
    assert [each.type for each in client.work("t").show().objects] == ["TASK", "TRANSITION", "REPORT", "TRANSITION"]


def test_a_task_is_dispatched_to_a_function_that_takes_only_some_of_the_keys(site, client, app, eve):
    @app.durable
    def write(ctx, task: dict, round: int):
        return ctx.step(lambda: f"{task['title']} {round}")

    app.dispatch("writer", write, identity="eve")
    site.worker(app, poll="50ms")
    client.work("t").create("Write", to="writer")
    until(lambda: client.works("review"))
    client.grant(client.identity, "reviewer")
    assert client.work("t").reject("Too short").valid
    assert sorted(results(client.run(run.id) for run in client.runs())) == ["Write 1", "Write 2"]


def test_cancelled_work_cancels_its_function_its_child_and_a_run_that_it_started(site, client, app, eve):
    @app.durable
    async def idle(ctx):
        await ctx.wait_for("go")

    @app.durable
    async def write(ctx):
        await ctx.start(idle)
        await asyncio.gather(ctx.call(idle), ctx.step(asyncio.sleep, 3600), ctx.approval("Publish?"))

    site.worker(app)
    client.work("t").create()
    run = eve.start(write, work="t")
    until(lambda: [each.status for each in client.runs("idle")] == ["waiting"] * 2)
    client.work("t").move("cancel")
    reaches(run, "cancelled")
    assert (sorted(each.status for each in client.runs("idle")), client.inbox()) == (["cancelled"] * 2, [])


def test_a_function_starts_no_step_while_its_work_is_in_dispute(site, client, app, eve, shop):
    begun, go = threading.Event(), threading.Event()

    @app.durable
    async def write(ctx):
        await ctx.step(lambda: begun.set() or go.wait(PATIENCE))
        await ctx.step(shop.mail)

    site.worker(app, poll="50ms")
    client.work("t").create()
    run = eve.start(write, work="t")
    assert begun.wait(PATIENCE)
    client.ingest({"twin": Log().task("t")})
    go.set()
    until(lambda: "No further step starts" in (run.info().reason or ""))
    assert shop.done == []


# Channels


class Chat:
    def __init__(self, site, web, slack):
        self.site, self.http, self.slack = site, web.http(), slack

    def send(self, route, body):
        assert self.http.post(f"/slack/{route}", **stand_in.signed(body)).status_code == 200

    def card(self, title):
        def look():
            posted = {ts for (ts,) in self.site.sql("SELECT ts FROM channel_facts WHERE state = 'open'")}
            return [each for each in self.slack.saying(title) if each["ts"] in posted]

        return dict(until(look, f"the card {title!r}")[-1])

    def press(self, card, label):
        self.send("interactivity", stand_in.click(card, label, "U0FAY"))

    def hears(self, text):
        return until(lambda: self.slack.saying(text), f"a message with {text!r}")


@pytest.fixture
def chat(slack, patient, site, web):
    site.client.grant("fay", "finance")
    return Chat(site, web, slack)


USERS = {"U0FAY": "fay", "U0SAM": "sam"}


def test_each_life_of_a_function_has_its_own_card_and_an_old_click_decides_nothing(site, client, app, chat, slack):
    @app.durable
    async def payout(ctx, answers=()):
        try:
            answer = (await ctx.approval("Pay?", params={"cents": 5}, role="finance")).by
        except Rejected as rejected:
            answer = f"not {rejected.by}"
        return [*answers, answer] if answers else await ctx.continue_as_new(answers=[answer])

    app.slack("C0RUNS", users=USERS, settle="10ms")
    site.worker(app, poll="50ms")
    run = client.start(payout)
    chat.press(first := chat.card("Pay?"), "Approve")
    chat.hears("Approved by fay")
    second = until(lambda: (card := chat.card("Pay?"))["ts"] != first["ts"] and card)
    chat.press(first, "Approve")
    until(lambda: site.sql("SELECT 1 FROM channel_facts WHERE fact = 'decision' AND state IN ('ignored', 'refused')"))
    chat.press(second, "Reject")
    assert run.result(PATIENCE) == ["fay", "not fay"]
    chat.hears("Rejected by fay")
    until(lambda: not any(map(stand_in.buttons, slack.messages)))


def test_a_mention_starts_a_function_whose_progress_is_posted_once_and_whose_losing_card_is_closed(
    site, client, app, chat, slack
):
    @app.durable
    async def research(ctx, text: str):
        ctx.progress("reading", text)
        await ctx.step(lambda: ctx.progress("thinking"))
        winner, _ = await ctx.first(yes=ctx.approval("Publish?", role="finance"), no=ctx.wait_for("dropped"))
        return f"{text}: {winner}"

    app.slack(users=USERS, mention=research, settle="10ms")
    site.worker(app, poll="50ms")
    message = slack.add("C0CHAT", user="U0SAM", text="<@U0BOT> tides")
    chat.send("events", stand_in.event("app_mention", **message))
    card = chat.card("Publish?")
    client.run(client.runs()[0].id).signal("dropped")
    assert chat.hears("tides: no")[0]["thread_ts"] == message["ts"]
    until(lambda: not any(map(stand_in.buttons, slack.messages)))
    assert "withdrawn" in stand_in.words(slack.saying("Publish?")[0]).lower()
    chat.press(card, "Approve")
    chat.hears("nothing changed")
    said = " ".join(map(stand_in.words, slack.messages))
    assert (said.count("reading"), said.count("thinking")) == (1, 1)


class Payment(BaseModel):
    cents: int


@pytest.fixture
def secret(monkeypatch):
    monkeypatch.setenv("LEDGERWORK_WEBHOOK_SECRET_BILLING", secret := "whsec_" + base64.b64encode(bytes(32)).decode())
    return secret


def test_a_webhook_signals_a_function_and_one_that_the_wait_refuses_is_in_the_inbox(
    site, client, app, secret, patient, web
):
    def post(id, body):
        body, at = json.dumps(body), datetime.now(UTC)
        headers = {"webhook-id": id, "webhook-timestamp": str(int(at.timestamp()))}
        headers["webhook-signature"] = Webhook(secret).sign(id, at, body)
        assert web.http().post("/webhooks/billing", content=body, headers=headers).status_code == 202

    @app.durable
    async def order(ctx):
        return (await ctx.wait_for("paid", type=Payment)).cents

    app.on_webhook("billing")(lambda body: SendSignal("r", "paid", body))
    site.worker(app)
    waits_at(run := client.start(order, id="r"), "paid")
    post("one", {"cents": "many"})
    [item] = until(client.inbox)
    assert "cents" in item.reason, item
    post("two", {"cents": 5})
    assert run.result(PATIENCE) == 5


def test_hooks_and_subscribers_hear_of_each_call_once(app, world):
    heard = []

    @app.step(effect="once")
    def pay(ctx, history):
        ctx.emit("news", "step")
        return len(history)

    pay.on_success(lambda history: heard.append(len(history)))
    app.subscriber("news", "run.succeeded", name="ear")(
        lambda topic, payload: heard.append(payload if topic == "news" else topic)
    )

    @app.durable
    async def order(ctx):
        ctx.emit("news", "function")
        await ctx.step(lambda: ctx.emit("news", "plain"))
        for count in (1, 2):
            await ctx.step(pay, [*map(turn, range(1, count + 4))])
            await ctx.sleep("1ms")

    world.serve(app)
    world.result(order)
    world.until(lambda: len(heard) >= 7 and "run.succeeded" in heard)
    assert [each for each in heard if isinstance(each, str)] == ["function", "plain", "step", "step", "run.succeeded"]
    assert sorted(each for each in heard if isinstance(each, int)) == [4, 5]


# Other kinds of step


def test_a_remote_step_gets_a_growing_history_whole_and_so_does_its_compensator(site, client, app, api):
    answer = app.remote("answer", queue="q", effect="once", compensate=True)

    @app.durable
    async def talk(ctx):
        history = [turn(1), turn(2), turn(3)]
        for number in range(4, 7):
            history += [turn(number), await ctx.step(answer, history=history)]
        raise Fail("enough")

    site.worker(app)
    run, call, seen = client.start(talk), api("far", "worker", queues=["q"]), []
    for number in range(6):
        [task] = until(lambda: call("POST", "/worker/claim", {"steps": ["answer"]})["tasks"])
        seen.append((task["kind"], task["inputs"]["history"]))
        call("POST", "/worker/complete", {"lease": task["lease"], "output": f"said {number}"})
    reaches(run, "failed")
    whole = [turn(1), turn(2), turn(3), turn(4), "said 0", turn(5), "said 1"]
    assert seen == [*(("run", whole[:n]) for n in (3, 5, 7)), *(("compensate", whole[:n]) for n in (7, 5, 3))]


def test_agents_and_checks_are_called_as_steps(app, world, tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGERWORK_AGENT_FOLDER", str(tmp_path / "agents"))
    agent = app.agent(
        "agent", script("answer('produced', output=[task['node'], task['input'][-1], len(task['input'])])")
    )
    report = """echo '<testsuite><testcase name="a"/></testsuite>' > $0"""
    check = app.check("tests", ["sh", "-c", report, "{junit}"], cwd=tmp_path)

    @app.durable
    async def build(ctx):
        made = [await ctx.step(agent, input=[*map(turn, range(1, count))]) for count in (5, 6)]
        return [*made, (await ctx.step(check))["status"]]

    world.serve(app)
    assert world.result(build) == [["agent", turn(4), 4], ["agent_2", turn(5), 5], "PASS"]


def test_a_step_on_another_queue_waits_for_that_queue_and_holds_no_slot(site, client, app):
    render = app.step(lambda: "drawn", name="render", queue="gpu")

    @app.durable(queue="light")
    async def draw(ctx):
        return await ctx.step(render)

    site.worker(app, queues=["light"], concurrency=1, name="light")
    site.worker(app, queues=["gpu"], name="gpu")
    client.pause(queue="gpu")
    runs = client.start_many(draw, [{}] * 3)
    until(lambda: all(outcomes(run) == [("draw", "suspended")] for run in runs))
    client.resume(queue="gpu")
    assert results(runs) == ["drawn"] * 3
    assert {(each.node, each.worker) for each in runs[0].attempts()} == {("draw", "light"), ("render", "gpu")}


# Erasure and rebuild


@pytest.mark.parametrize("how", ["erase", "prune"])
def test_erasure_reaches_all_that_a_function_and_the_runs_that_it_started_have_stored(site, client, app, how):
    @app.step(effect="once")
    def answer(history: list[str], token: SecretStr):
        assert (token.get_secret_value(), history) == (f"{MARK}-key", [*map(turn, range(1, len(history) + 1))])
        return MARK

    @app.durable
    async def aside(ctx, text):
        return await ctx.wait_for("go")

    def refuse(text):
        raise OSError(text)

    @app.durable
    async def talk(ctx, token: SecretStr, text: str, last: bool = False):
        for count in (5, 6, 7):
            await ctx.step(answer, [*map(turn, range(1, count))], token)
        ctx.progress(text, text)
        await asyncio.gather(ctx.step(refuse, text), return_exceptions=True)
        await ctx.first(a=ctx.approval(text, params=text), b=ctx.wait_for("said", type=str))
        return (
            await ctx.start(aside, text=text) if last else await ctx.continue_as_new(token=token, text=text, last=True)
        )

    site.worker(app)
    run = client.start(talk, {"token": f"{MARK}-key", "text": MARK}, "r", subject="ada")
    for _ in range(2):
        run.signal("said", MARK)
    started = client.run(run.result(PATIENCE))
    until(lambda: started.status() == "waiting")
    assert f"{MARK}-key" not in f"{run.history()} {run.steps()} {site.tables()}"
    tables = site.tables()
    rebuild(site.engine)
    assert site.tables() == tables

    def erase():
        return client.erase("ada") if how == "erase" else client.prune(0)

    assert erase().erased == ["r"]
    started.signal("go", MARK)
    assert (started.result(PATIENCE), erase().erased) == (MARK, [started.id])
    assert MARK not in stored(site) and MARK.encode().hex() not in stored(site)


# Telemetry


def test_a_functions_attempts_are_counted_and_traced_and_its_log_lines_name_them(
    site, client, app, caplog, monkeypatch
):
    provider, exporter, registry = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter(), CollectorRegistry()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    caplog.handler.addFilter(add_step_fields)
    far = app.step(lambda: None, name="far", queue="far")

    def say(text):
        with provider.get_tracer("user").start_as_current_span(text):
            logging.getLogger("user").warning(text)

    @app.durable
    async def talk(ctx):
        await ctx.step(say, "before")
        await ctx.step(far)
        await ctx.step(say, "after")

    worker = site.worker(app, queues=["default"], metrics=registry)
    run = client.start(talk, id="r")
    until(lambda: outcomes(run) == [("talk", "suspended")])
    site.worker(app, queues=["far"])
    run.result(PATIENCE)
    site.stop(worker)
    caplog.handler.removeFilter(add_step_fields)

    counted = {key[2:]: value for key, value in samples(registry).items() if key[0] == "worker_attempts_total"}
    assert counted == {("suspended", "talk"): 1, ("succeeded", "talk"): 1}
    assert samples(registry)["worker_running_steps",] == 0
    lines = [(each.message, each.run_id, each.node, each.attempt) for each in caplog.records if each.name == "user"]
    assert lines == [("before", "r", "talk", 1), ("after", "r", "talk", 2)]
    spans = exporter.get_finished_spans()
    assert sorted(span.name for span in spans if span.parent) == ["after", "before", "run far", "run talk", "run talk"]
    assert len({span.context.trace_id for span in spans}) == 1 and all(span.status.is_ok for span in spans)


# The harness


@pytest.fixture
def checkout(app):
    charges = {}

    @app.step(effect="once")
    def pay(ctx, cents):
        assert ctx.idempotency_key not in charges
        return charges.setdefault(ctx.idempotency_key, cents)

    pay.reconcile(lambda ctx: charges.get(ctx.idempotency_key, NOT_DONE))

    @app.durable
    async def checkout(ctx, cents: int):
        paid = await ctx.step(pay, cents)
        await ctx.sleep("1d")
        return paid

    checkout.charges = charges
    return checkout


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("what", ["pay", "checkout"])
def test_the_harness_crashes_a_function_or_its_step(app, harness, checkout, what, when):
    test = harness(app)
    test.crash(what, when)
    run = test.client.start(checkout, {"cents": 5})
    assert (run.result(), [*checkout.charges.values()], outcomes(run).count((what, "lost"))) == (5, [5], 1)


def test_the_harness_stubs_a_functions_steps_and_children_and_counts_no_replay_as_a_call(app, harness, checkout):
    @app.durable
    def basket(ctx):
        return ctx.call(checkout, cents=5)

    test = harness(app)
    test.stub("pay", 7)
    assert test.client.start(basket).result() == 7
    assert (test.calls("pay"), test.calls(checkout), test.calls(basket)) == ([{"cents": 5}], [{"cents": 5}], [{}])
    test.stub(checkout, lambda cents: cents * 2)
    assert (test.client.start(basket).result(), checkout.charges) == (10, {})


# Plain calls and threads


def test_sync_functions_that_wait_fail_or_end_leave_no_thread_behind(site, client, app):
    inside = []

    @app.durable
    def nap(ctx, fails):
        inside.append(ctx.run_id)
        try:
            ctx.step(list)
            ctx.sleep("1ms")
            assert not fails
            ctx.wait_for("never")
        finally:
            inside.remove(ctx.run_id)

    site.worker(app)
    reaches(client.start(nap, {"fails": True}), "failed")
    waits_at(client.start(nap, {"fails": False}), "never")
    until(lambda: not inside)


def test_a_plain_call_that_has_lost_is_not_tried_again_after_its_backoff(site, client, app):
    tries = []

    def flaky():
        tries.append("try")
        raise OSError

    @app.durable
    async def race(ctx):
        retrying = ctx.with_options(retry=Retry(2, "1s"))
        return await ctx.first(flaky=retrying.step(flaky), told=ctx.wait_for("stop"))

    site.worker(app)
    run = client.start(race)
    until(lambda: tries)
    run.signal("stop")
    run.result(PATIENCE)
    let_pass(site, 1.2)
    assert len(tries) == 1


def test_what_a_plain_call_spends_after_it_has_lost_is_counted(site, client, app):
    begun, go, far = threading.Event(), threading.Event(), app.step(lambda: None, name="far", queue="far")

    @app.durable
    async def race(ctx):
        slow = ctx.step(lambda: (begun.set(), go.wait(PATIENCE), ctx.spend(3)))
        await ctx.first(slow=slow, told=ctx.wait_for("stop"))
        await ctx.step(far)
        await ctx.step(go.set)
        await ctx.wait_for("never")

    site.worker(app, queues=["default"])
    run = client.start(race)
    assert begun.wait(PATIENCE)
    run.signal("stop")
    until(lambda: outcomes(run) == [("race", "suspended")])
    site.worker(app, queues=["far"])
    until(lambda: any(event.type == "run.spent" for event in run.history()))
