"""Durable functions in ordinary use: their inputs, calls, waits and failures."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr

from ledgerwork import (
    Context,
    Fail,
    InnerStepFailed,
    InvalidInput,
    PayloadError,
    Rejected,
    Retry,
    RunFailed,
    WaitTimeout,
)
from ledgerwork.testing import Harness
from support.waiting import PATIENCE, until


class Receipt(BaseModel):
    order: str
    cents: int


class Note(BaseModel):
    text: str
    id: UUID = Field(default_factory=uuid4)


def statuses(run):
    return {step.node: step.status for step in run.steps()}


def failure(world, workflow, input=None):
    with pytest.raises(RunFailed) as caught:
        world.result(workflow, input)
    return caught.value


def test_a_refund_waits_for_its_approval_pays_once_and_reminds_only_the_silent(app, world):
    done = []

    @app.step(effect="once")
    def pay(order: str, cents: int) -> Receipt:
        done.append(("pay", order))
        return Receipt(order=order, cents=cents)

    remind = app.step(lambda order: done.append(("remind", order)), name="remind")

    @app.durable
    async def refund(ctx: Context, order: str, cents: int, patience: str = "7d") -> Receipt:
        if cents > 5000:
            await ctx.approval("Refund?", params={"order": order, "cents": cents}, timeout="3d")
        receipt = await ctx.step(pay, order=order, cents=cents)
        outcome, _ = await ctx.first(thanked=ctx.wait_for("thanks"), silent=ctx.sleep(patience))
        if outcome == "silent":
            await ctx.step(remind, order=order)
        return receipt

    client = world.serve(app)
    world.grant("admin", "ada")
    run = client.start(refund, {"order": "42", "cents": 9900})
    assert world.asks("approval").node == "approval"
    assert not done
    world.client_as("ada").run(run.id).approve("approval")
    world.until(lambda: "waits for the signal 'thanks'" in (run.info().reason or ""))
    assert run.signal("thanks") == "delivered"
    assert run.result(PATIENCE) == Receipt(order="42", cents=9900)
    assert statuses(run) == dict.fromkeys(["refund", "approval", "pay", "thanks"], "succeeded") | {"sleep": "cancelled"}
    assert world.result("refund", {"order": "7", "cents": 1, "patience": "50ms"}) == {"order": "7", "cents": 1}
    assert done == [("pay", "42"), ("pay", "7"), ("remind", "7")]


def test_a_sync_function_makes_the_same_calls_without_await(app, world):
    double = app.step(lambda n: 2 * n, name="double")

    async def later(n):
        return n + 1

    @app.durable
    def work(ctx, n: int):
        n = ctx.step(later, ctx.step(double, n=n))
        ctx.sleep("10ms")
        return ctx.first(told=lambda: ctx.wait_for("told"), late=lambda: ctx.sleep("1d")), ctx.step("own", double, n=n)

    run = world.serve(app).start("work", {"n": 3})
    run.signal("told", "hello")
    assert run.result(PATIENCE) == [["told", "hello"], 14]
    assert [*statuses(run)] == ["work", "double", "later", "sleep", "told", "sleep_2", "own"]


def test_calls_are_named_as_nodes_are_and_the_function_is_not_replayed_between_them(app, world):
    began, pay = [], app.step(lambda: "paid", name="pay", effect="once")

    @app.durable
    async def thrice(ctx):
        began.append(1)
        return [await ctx.step(pay) for _ in range(3)] + [await ctx.step(len, [1, 2]), await ctx.step(lambda: 5)]

    run = world.serve(app).start(thrice)
    assert run.result(PATIENCE) == ["paid", "paid", "paid", 2, 5]
    assert [*statuses(run)] == ["thrice", "pay", "pay_2", "pay_3", "len", "lambda"]
    assert len({effect.key for effect in run.effects()}) == 3
    assert began == [1]


def test_an_exception_that_escapes_fails_the_run_and_undoes_its_effects_in_reverse(app, world, shop):
    @app.durable
    async def trip(ctx, own: bool):
        for item in "abc":
            await ctx.step(shop.book, item=item)
        if own:
            raise ValueError("no seats")
        await ctx.step(shop.last)

    world.serve(app)
    error = failure(world, trip, {"own": True})
    assert (error.node, error.error["type"], error.error["message"]) == ("trip", "ValueError", "no seats")
    assert "in trip" in error.error["traceback"]
    assert shop.done == ["book a", "book b", "book c", "unbook c", "unbook b", "unbook a"]
    error = failure(world, trip, {"own": False})
    assert (error.node, error.error["reason"]) == ("last", "refused")


@pytest.mark.parametrize(
    ("input", "said"),
    [
        ({}, "'cents' is a required"),
        ({"cents": "x"}, "input.cents"),
        ({"cents": 1, "dry": True}, "'dry_run'"),
        (5, "object"),
    ],
)
def test_an_input_that_does_not_bind_starts_nothing(app, harness, input, said):
    @app.durable
    def pay(cents: int, dry_run: bool = False): ...

    with pytest.raises(InvalidInput, match=said):
        harness(app).client.start(pay, input)


def test_an_input_model_binds_by_field_or_whole(app, world):
    by_field = app.durable(lambda order, cents: f"{order} {cents}", name="by_field", input=Receipt)
    whole = app.durable(lambda receipt: receipt.cents, name="whole", input=Receipt)
    world.serve(app)
    assert world.result(by_field, {"order": "a", "cents": 2}) == "a 2"
    assert world.result(whole, Receipt(order="a", cents=3)) == 3


def test_defaults_that_a_model_makes_up_are_the_same_in_every_replay(app, world):
    seen = []

    @app.durable
    async def notes(ctx, first: Note):
        second = await ctx.wait_for("note", type=Note)
        seen.append((first.id, second.id))
        await ctx.sleep("10ms")

    run = world.serve(app).start(notes, {"first": {"text": "a"}})
    run.signal("note", {"text": "b"})
    run.result(PATIENCE)
    assert len(seen) > 1
    assert len(set(seen)) == 1


def test_a_signal_of_another_type_is_refused_or_shown_and_never_taken(app, world):
    @app.durable
    async def paid(ctx):
        await ctx.wait_for("go")
        return (await ctx.wait_for("paid", type=Receipt)).cents

    run = world.serve(app).start(paid)
    assert run.signal("paid", {"order": "early"}) == "kept"
    run.signal("go")
    assert world.asks("late_signal").node == "paid"
    with pytest.raises(PayloadError, match=r"payload\.cents"):
        run.signal("paid", {"order": "a", "cents": "many"})
    run.signal("paid", {"order": "a", "cents": 5})
    assert run.result(PATIENCE) == 5


def test_secrets_in_inputs_and_declared_signals_are_masked_from_the_start(app, world):
    class Login(BaseModel):
        password: SecretStr

    @app.durable(signals={"login": Login})
    async def connect(ctx, key: SecretStr):
        login = await ctx.wait_for("login")
        raise ValueError(f"{key.get_secret_value()} {login.password.get_secret_value()}")

    @app.durable
    async def undeclared(ctx):
        await ctx.wait_for("login", type=Login)

    run = world.serve(app).start(connect, {"key": "first-secret"})
    run.signal("login", {"password": "second-secret"})
    info = world.reaches(run, "failed")
    assert "-secret" not in repr((info, run.history(), run.steps()))
    assert "signals=" in str(failure(world, undeclared))


def test_a_timeout_and_a_rejection_raise_and_an_approval_says_who_gave_it(app, world):
    @app.durable
    async def ask(ctx):
        said = []
        for wait in (lambda: ctx.wait_for("never", timeout="10ms"), lambda: ctx.approval("?", timeout=ctx.now())):
            try:
                await wait()
            except WaitTimeout:
                said.append("timeout")
        try:
            await ctx.approval("First?", name="one")
        except Rejected as no:
            said.append([no.by, no.note])
        yes = await ctx.approval("Second?", params=Receipt(order="a", cents=1), name="two")
        return [*said, [yes.by, yes.note, yes.params.cents]]

    run = world.serve(app).start("ask")
    world.grant("admin", "ada")
    ada = world.client_as("ada").run(run.id)
    world.until(lambda: [item.node for item in world.client.inbox()] == ["one"])
    ada.reject("one", "too much")
    world.until(lambda: [item.node for item in world.client.inbox()] == ["two"])
    ada.approve("two", note="fine")
    assert run.result(PATIENCE) == ["timeout", "timeout", ["ada", "too much"], ["ada", "fine", 1]]


def test_a_sleep_may_end_at_a_time(app):
    @app.durable
    async def wake(ctx, at: datetime):
        await ctx.sleep(at)
        return ctx.now()

    client, at = Harness(app, now="2030-01-01T00:00Z").client, datetime(2031, 5, 1, tzinfo=UTC)
    assert client.start(wake, {"at": at}).result() == at
    with pytest.raises(RunFailed, match="no time zone"):
        client.start(wake, {"at": at.replace(tzinfo=None)}).result()


def test_time_randomness_messages_and_cost_are_recorded_once(app, world):
    seen, heard = [], []
    app.subscriber("hello")(lambda payload: heard.append(payload))

    @app.durable
    async def draw(ctx):
        seen.append((ctx.now(), ctx.random(), ctx.random(), ctx.uuid()))
        ctx.emit("hello", 1)
        ctx.spend(2)
        ctx.progress("drawn")
        for _ in range(2):
            await ctx.sleep("20ms")
        return ctx.now() - seen[0][0] >= timedelta(milliseconds=40)

    run = world.serve(app).start(draw)
    assert run.result(PATIENCE) is True
    assert (len(seen), len(set(seen)), len(set(seen[0]))) == (3, 1, 4)
    types = [event.type for event in run.history()]
    assert [types.count(each) for each in ("run.spent", "run.progress", "message.emitted")] == [1, 1, 1]
    assert [*statuses(run)] == ["draw", "sleep", "sleep_2"]
    world.until(lambda: heard == [1])


def test_functions_and_graphs_call_each_other_and_a_started_run_outlives_its_starter(app, world):
    double = app.step(lambda n: 2 * n, name="double")

    @app.durable
    async def inner(ctx, item: int) -> Receipt:
        return Receipt(order="x", cents=await ctx.step(double, n=item))

    graph = app.workflow(lambda flow: flow.map(inner, over=flow.input["items"]), name="graph")

    @app.durable
    async def later(ctx):
        return await ctx.wait_for("go")

    @app.durable
    async def outer(ctx):
        first, rest = await ctx.call(inner, item=1), await ctx.call("graph", items=[2, 3])
        raise Fail("done", f"{first.cents} {[each.cents for each in rest]} {await ctx.start(later)}".replace(", ", ","))

    client = world.serve(app)
    error = failure(world, outer)
    first, rest, started = error.error["note"].split()
    assert (first, rest, graph.name) == ("2", "[4,6]", "graph")
    assert client.run(started).info().parent_id == error.run_id
    client.run(started).signal("go", 1)
    assert client.run(started).result(PATIENCE) == 1


def test_a_plain_callable_can_have_retries_and_a_timeout(app, world):
    tries, release = [], threading.Event()

    def flaky(url):
        tries.append(url)
        if len(tries) < 3:
            raise ConnectionError
        return url

    async def slow():
        await asyncio.sleep(PATIENCE)

    @app.durable
    async def fetch(ctx):
        got = [await ctx.with_options(retry=Retry(3, "1ms")).step(flaky, url="u")]
        for fn in (slow, release.wait):
            try:
                await ctx.with_options(timeout="20ms", retry=Retry(2, 0)).step(fn)
            except TimeoutError as error:
                got.append(str(error))
        return got

    world.serve(app)
    assert world.result(fetch) == ["u", *["It timed out after 20ms."] * 2]
    assert len(tries) == 3
    release.set()


def test_what_a_plain_callable_does_to_its_arguments_does_not_reach_the_function(app, world):
    @app.durable
    async def keep(ctx):
        await ctx.step(lambda items: items.append(2), items=(items := [1]))
        return items

    world.serve(app)
    assert world.result(keep) == [1]


def test_repeating_a_call_whose_effect_is_in_doubt_keeps_its_key(app, world):
    keys = []

    @app.step(effect="idempotent")
    def charge(ctx):
        keys.append(ctx.idempotency_key)
        if len(keys) < 3:
            raise ConnectionError
        return "charged"

    @app.durable
    async def insist(ctx):
        for tries in range(1, 5):
            try:
                receipt = await ctx.step(charge)
            except InnerStepFailed:
                await ctx.sleep("10ms")
            else:
                await ctx.sleep("10ms")
                return tries, receipt
        return None

    run = world.serve(app).start("insist")
    assert run.result(PATIENCE) == [3, "charged"]
    assert (len(keys), len(set(keys)), run.info().standing) == (3, 1, "valid")


def test_being_put_aside_records_and_performs_nothing(app, world, shop):
    unwound = []

    async def guarded(ctx):
        try:
            await ctx.wait_for("go")
        except BaseException:
            ctx.emit("leak")
            await ctx.step(shop.mail, item="except")
            raise
        finally:
            unwound.append(1)
            await ctx.step(shop.mail, item="finally")

    def guarded_sync(ctx):
        try:
            ctx.wait_for("go")
        finally:
            unwound.append(1)
            ctx.step(shop.done.append, "plain")

    functions = [app.durable(guarded), app.durable(guarded_sync)]
    client = world.serve(app)
    runs = [client.start(each) for each in functions]
    world.until(lambda: all(run.status() == "waiting" for run in runs))
    until(lambda: len(unwound) == 2)  # on a thread of its own
    assert (shop.done, [[*statuses(run)][1:] for run in runs]) == ([], [["go"], ["go"]])
    for run in runs:
        run.signal("go")
        run.result(PATIENCE)
    assert shop.done == ["mail finally", "plain"]


async def _direct(ctx, shop):
    shop.pure()


async def _wrapped_effect(ctx, shop):
    await ctx.step(lambda: shop.mail())


async def _dropped(ctx, shop):
    ctx.sleep("1d")
    await ctx.step(shop.mail)


async def _held_approval(ctx, shop):
    asked = ctx.approval("Pay?")
    await ctx.step(shop.mail)
    await asked


async def _tested_approval(ctx, shop):
    if ctx.approval("Pay?"):
        await ctx.step(shop.mail)


async def _last_step(ctx, shop):
    ctx.step(shop.mail)


async def _nested(ctx, shop):
    await ctx.step(lambda: ctx.sleep(1))


async def _socket(ctx, shop):
    await asyncio.open_unix_connection("nowhere.sock")


async def _stuck(ctx, shop):
    await asyncio.Event().wait()


async def _retry_option(ctx, shop):
    await ctx.step(lambda: 1, retry=Retry())


async def _forgotten_task(ctx, shop):
    asyncio.ensure_future(ctx.step(shop.last))  # noqa: RUF006


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (_direct, "Call it with ctx.step(pure, ...)"),
        (_wrapped_effect, "Call it with ctx.step(mail, ...)"),
        (_dropped, "ctx.sleep was never awaited"),
        (_held_approval, "ctx.approval was never awaited"),
        (_tested_approval, "ctx.approval was never awaited"),
        (_last_step, "ctx.step(mail) was never awaited"),
        (_nested, "cannot be used inside a function that ctx.step has called"),
        (_socket, "cannot do I/O"),
        (_stuck, "can never happen"),
        (_retry_option, "ctx.with_options"),
        (_forgotten_task, "refused"),
    ],
)
def test_a_mistake_fails_the_run_with_advice_and_performs_nothing(app, harness, shop, body, said):
    @app.durable
    async def mistaken(ctx):
        await body(ctx, shop)

    with pytest.raises(RunFailed) as caught:
        harness(app).client.start(mistaken).result()
    assert said in str(caught.value)
    assert not shop.done


def test_a_call_from_the_wrong_kind_of_context_says_what_to_do(app, harness):
    napping = app.step(lambda ctx: ctx.sleep(1), name="napping")
    graph = app.workflow(lambda flow: flow.step(napping), name="graph")

    @app.durable
    def racing(ctx):
        return ctx.first(
            told=ctx.wait_for("told"),
            late=ctx.sleep("1d"),
        )

    client = harness(app).client
    for workflow, said in ((graph, "@app.durable"), (racing, "lambda: ")):
        with pytest.raises(RunFailed, match=said):
            client.start(workflow).result()
    with pytest.raises(PayloadError, match="Harness"):
        Context().sleep(1)


def test_a_schedule_starts_a_function_whether_or_not_it_takes_the_slot(app):
    seen = []
    app.schedule(app.durable(lambda ctx: seen.append(ctx.slot.hour), name="without"), "0 9 * * *")
    app.schedule(app.durable(lambda slot: seen.append(slot), name="taking"), "0 10 * * *")
    Harness(app, now="2030-01-01T00:00Z").advance("12h")
    assert seen == [9, "2030-01-01T10:00:00+00:00"]


def test_a_client_that_is_collected_in_a_function_gives_it_no_task(app, harness):
    class Connection:
        def __del__(self):
            asyncio.get_running_loop().create_task(asyncio.to_thread(int))

    @app.durable
    async def tidy(ctx):
        Connection()
        return await ctx.step("one", lambda: 1)

    assert harness(app).client.start(tidy).result() == 1
