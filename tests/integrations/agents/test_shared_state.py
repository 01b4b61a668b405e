"""What tools change in the agent's deps is the same live and in a replay."""

import array
import asyncio
import copy
import functools
import gc
import io
import itertools
import json
import logging
import queue
import random
import sqlite3
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import pytest
from pydantic import BaseModel

from ledgerwork import KEEP, NOT_DONE, Fail, Flake, RunFailed, UsageError
from ledgerwork.api import codecs
from ledgerwork.core import payloads
from ledgerwork.integrations.agents.shared_state import Snapshot
from ledgerwork.integrations.agents.trees import Outside
from ledgerwork.integrations.pydantic_ai import current_context, inline, repeatable
from ledgerwork.testing import Harness
from ledgerwork.workers.functions.calls import Closure
from support.agent_runs import resumed, told
from support.model_server import script
from support.waiting import PATIENCE


class Wallet:
    def __init__(self):
        self.spent = []


class Line(BaseModel):
    cents: int = 0


@dataclass
class Notes:
    total: int = 0
    order: list = field(default_factory=list)
    wallet: Wallet = field(default_factory=Wallet)
    other: object = None


LEDGER = Wallet()


@pytest.fixture
def passes(app):
    """`passes(agent, prompt)` gives a harness and a run. `seen` has the deps after the agent, for each pass."""

    def start(agent, prompt, deps=Notes):
        @app.durable
        async def talk(ctx):
            await agent(prompt, notes := deps())
            start.seen.append((notes.total, notes.order, notes.wallet.spent))
            await ctx.sleep("1h")

        return (harness := Harness(app)), harness.client.start(talk)

    start.seen = []
    return start


@pytest.mark.parametrize("fault", [None, "flake", "crash", "not done", "done"])
def test_each_call_changes_the_deps_once(framework, passes, fault):
    flakes = [Flake("Not yet.")] * (fault == "flake")

    async def add(run: framework.RunContext, n: int) -> str:
        notes = framework.deps(run)
        notes.total += n
        notes.wallet.spent.append(n)
        await asyncio.sleep(0.002 * n)
        notes.order.append(n)
        if flakes:
            raise flakes.pop()
        return "added"

    agent = framework.agent(framework.tool(repeatable(add) if fault == "crash" else add))
    harness, run = passes(agent, script([("add", {"n": 10}), ("add", {"n": 1})]))
    if fault not in (None, "flake"):
        harness.crash("talk", call="add")
    if fault in ("not done", "done"):
        harness.drain()
        run.resolve("add", NOT_DONE if fault == "not done" else "added")
    run.result()
    assert passes.seen == [(1, [1], [1]) if fault == "done" else (11, [10, 1], [10, 1])] * 2


def test_a_global_in_the_deps_is_neither_stored_nor_changed_by_a_replay(framework, passes):
    def pay(run: framework.RunContext) -> str:
        framework.deps(run).other.spent.append("another run's secret")
        return "paid"

    LEDGER.spent.clear()
    _, run = passes(framework.agent(framework.tool(pay)), script(("pay", {})), lambda: Notes(other=LEDGER))
    run.result()
    assert len(LEDGER.spent) == 1 and "secret" not in repr(run.history())


def test_a_value_that_cannot_be_stored_is_refused(framework, passes):
    def choose(run: framework.RunContext) -> str:
        framework.deps(run).other = Wallet()
        return "chosen"

    with pytest.raises(RunFailed, match="choose has put a Wallet in other"):
        passes(framework.agent(framework.tool(choose)), script(("choose", {})))[1].result()


def test_a_cached_object_in_the_deps_is_changed_once_by_each_run(framework, passes):
    ledger = functools.cache(Wallet)

    def pay(run: framework.RunContext) -> str:
        framework.deps(run).other.spent.append(1)
        return "paid"

    agent, prompt = framework.agent(framework.tool(pay)), script(("pay", {}))
    harness, run = passes(agent, prompt, lambda: Notes(other=ledger()))
    assert (run.result(), harness.client.start("talk").result(), ledger().spent) == (None, None, [1, 1])


@pytest.mark.parametrize("collides", [False, True])
def test_what_another_task_changes_during_a_call_is_kept_or_fails_the_run(framework, app, site, collides):
    begun, may_end, seen = threading.Event(), threading.Event(), []

    def add(run: framework.RunContext) -> str:
        begun.set()
        assert may_end.wait(PATIENCE)
        framework.deps(run).total += 5
        framework.deps(run).order.append("tool")
        return "added"

    agent = framework.agent(framework.tool(add))

    @app.durable
    async def talk(ctx):
        notes = Notes(wallet=None)

        async def meanwhile():
            await ctx.step("begun", lambda: begun.wait(PATIENCE))
            notes.order.append("task")
            notes.total += 1000 * collides
            may_end.set()

        await asyncio.gather(agent(script(("add", {})), notes), meanwhile())
        seen.append((notes.total, notes.order))
        await ctx.wait_for("go")

    site.worker(app, poll="100ms")
    run = site.client.start(talk)
    if collides:
        with pytest.raises(RunFailed, match=r"add has changed total of the agent's deps.*one change would be lost"):
            run.result(timeout=PATIENCE)
    else:
        resumed(run).result(timeout=PATIENCE)
        assert seen and seen == [(5, ["task", "tool"])] * len(seen)


@pytest.mark.parametrize(("changed", "status"), [({"total": 120}, "blocked"), ({"other": "new"}, "succeeded")])
def test_new_code_may_change_the_deps_unless_a_recorded_change_would_be_lost(framework, app, changed, status):
    def spend(run: framework.RunContext) -> str:
        framework.deps(run).total -= 100
        return "spent"

    agent, first = framework.agent(framework.tool(spend)), {"total": 100}

    @app.durable
    async def talk(ctx):
        await agent(script(("spend", {})), Notes(**first))
        await ctx.wait_for("go")

    run = (harness := Harness(app)).client.start(talk)
    harness.drain()
    first |= changed
    harness.crash(talk, when="before")
    run.signal("go")
    harness.drain()
    assert run.status() == status


@pytest.mark.parametrize("balances", [(100, 100), (100, 500)])
@pytest.mark.parametrize("is_repeatable", [True, False])
def test_a_retry_takes_the_deps_as_an_input_of_a_tool(framework, app, balances, is_repeatable):
    held, failures, calls = [*balances], [Fail("down")], []

    @app.step(effect="once")
    def hold() -> int:
        return held.pop(0)

    @hold.compensate
    def release():
        pass

    @app.step
    def check():
        if failures:
            raise failures.pop()

    def quote(run: framework.RunContext) -> int:
        calls.append(cents := framework.deps(run)["cents"])
        return cents

    agent = framework.agent(framework.tool(repeatable(quote) if is_repeatable else quote))

    @app.durable
    async def talk(ctx):
        answer = await agent(script(("quote", {})), {"cents": await ctx.step(hold)})
        await ctx.step(check)
        await ctx.sleep("1h")
        return answer

    run = (harness := Harness(app)).client.start(talk)
    harness.drain()
    run.retry()
    harness.drain()
    if is_conflict := not is_repeatable and balances[1] != 100:
        assert [item.kind for item in harness.client.inbox()] == ["inputs_changed"]
        run.resolve("talk", KEEP)
    expected = [100] if is_conflict else sorted({*balances})
    assert (json.loads(run.result()), calls) == ([str(expected[-1])], expected)


@dataclass(eq=False)
class Seat:
    number: int = 0


@pytest.mark.parametrize("case", ["in a set", "as a key", "added to a set", "added as a key"])
def test_a_member_that_is_compared_by_identity_is_refused(framework, passes, case):
    def take(run: framework.RunContext) -> str:
        notes = framework.deps(run)
        notes.other.add(notes.order[0]) if "set" in case else notes.other.setdefault(notes.order[0], 1)
        return "taken"

    def deps():
        held = [] if "added" in case else [Seat()]
        return Notes(order=[Seat()], other={*held} if "set" in case else dict.fromkeys(held))

    with pytest.raises(RunFailed, match=r"a (key of the class )?Seat"):
        passes(framework.agent(framework.tool(take)), script(("take", {})), deps)[1].result()


def test_two_agents_whose_deps_have_a_list_in_common_take_turns(framework, app):
    mailed = []

    def mail(run: framework.RunContext) -> str:
        mailed.append(framework.deps(run)["coupons"].pop())
        return "sent"

    agent = framework.agent(framework.tool(mail))

    @app.durable
    async def talk(ctx):
        coupons = [f"coupon {n}" for n in range(1000)]
        await asyncio.gather(*(agent(script(("mail", {})), {"coupons": coupons}) for _ in range(2)))
        await ctx.sleep("1h")
        return len(coupons)

    run = Harness(app).client.start(talk)
    assert (run.result(), mailed) == (998, ["coupon 999", "coupon 998"])
    assert "coupon 500" not in repr(run.history())


class Till:
    """A service that leads back into the deps, and opens its connection when it is first needed."""

    def __init__(self, notes):
        self.notes, self._lock = notes, None

    def add(self, n):
        self._lock = self._lock or threading.Lock()
        self.notes.total += n


def pool():
    (connections := queue.Queue()).put(sqlite3.connect(":memory:", check_same_thread=False))
    connections.put(threading.Lock())
    return connections


class Dice(random.Random):
    pass


HIDDEN = {
    "a subclass of Random": (Dice, lambda it: it.random()),
    "Queue": (queue.Queue, lambda it: it.put(1)),
    "asyncio's Queue": (asyncio.Queue, lambda it: it.put_nowait(1)),
    "SimpleQueue": (queue.SimpleQueue, lambda it: it.put(1)),
    "list_iterator": (lambda: iter([1, 1]), next),
    "count": (itertools.count, next),
    "generator": (lambda: (1 for _ in range(3)), next),
    "islice": (lambda: itertools.islice(itertools.count(), 5), next),
    "Random": (lambda: random.Random(1), lambda it: it.random()),
    "StringIO": (io.StringIO, lambda it: it.write("a")),
    "array": (lambda: array.array("i", [1]), lambda it: it.append(2)),
    "Event": (threading.Event, lambda it: it.set()),
    "a method of a count": (lambda: itertools.count().__next__, lambda it: it()),
}
SHARED_QUEUE = queue.Queue()
HARMLESS = {
    "mock": (Mock, lambda it: it.pay(1)),
    "client": (lambda: httpx.Client(verify=False), lambda it: it.cookies.set("a", "b")),
    "lock": (threading.Lock, lambda it: it.acquire(blocking=False)),
    "pool": (pool, lambda it: it.put(it.get())),
    "executor": (ThreadPoolExecutor, lambda it: it.shutdown()),
    "logger": (lambda: logging.getLogger("shop"), lambda it: it.debug("Hello.")),
    "global": (lambda: SHARED_QUEUE, lambda it: it.put(1)),
}


@pytest.mark.parametrize("kind", [*HIDDEN, *HARMLESS])
def test_a_change_inside_a_librarys_object_is_noticed_unless_that_is_a_resource(kind):
    make, use = (HIDDEN | HARMLESS)[kind]
    snapshot = Snapshot(notes := Notes(other=make()), Outside((), None))
    for _ in range(1 if kind == "Event" else 2):
        inside = snapshot.library_contents()
        assert not snapshot.hidden_changes(inside)
        use(notes.other)
        assert [change[1] for change in snapshot.hidden_changes(inside)] == [["other"]] * (kind in HIDDEN)


@pytest.mark.parametrize("fault", [None, "flake"])
def test_a_tool_that_takes_from_an_iterator_is_refused(framework, passes, fault):
    faults = [Flake("Not yet.")] * bool(fault)

    def take(run: framework.RunContext) -> str:
        if faults or not fault:
            next(framework.deps(run).customer)
        if faults:
            raise faults.pop()
        return "taken"

    _, run = passes(framework.agent(framework.tool(take)), script(("take", {})), lambda: Fixed(iter("abc")))
    with pytest.raises(RunFailed, match=r"take may have changed customer of .*a replay would lose the change"):
        run.result()


class Api:
    def __init__(self):
        self.headers, self.timeout, self.lock = {"key": "k"}, 30, threading.Lock()


@pytest.mark.parametrize(
    ("make", "is_kept_out"),
    [(Api, True), (threading.Lock, True), (Wallet, False), (queue.Queue, False), (lambda: [Api(), 1], False)],
)
def test_a_cache_is_left_out_only_if_it_holds_a_client_and_no_state(make, is_kept_out):
    snapshot = Snapshot(till := Till(None), Outside((), None))
    till._lock = make()
    assert [change[0] for change in snapshot.changes()] == ["unstorable"] * (not is_kept_out)


def test_a_replay_refuses_a_change_to_a_client_in_a_cache_that_it_has_not_filled():
    (till := Till(None))._lock = Api()
    live, replayed = Snapshot(till, Outside((), None)), Snapshot(Till(None), Outside((), None))
    till._lock._token = "new"
    replayed.apply("tool", live.changes())
    till._lock.timeout += 1
    with pytest.raises(UsageError, match="a cache that a replay does not fill"):
        replayed.apply("tool", live.changes())


@pytest.mark.parametrize("through", ["service", "callback"])
def test_a_tool_sees_what_it_changes_through_a_service_or_a_callback(framework, passes, through):
    def deps():
        notes = Notes(wallet=SimpleNamespace(spent=[]))
        notes.other = Till(notes) if through == "service" else Till(notes).add
        return notes

    def add(run: framework.RunContext, n: int) -> int:
        notes = framework.deps(run)
        (notes.other.add if through == "service" else notes.other)(n)
        notes.order.append(notes.total)
        return n

    passes(framework.agent(framework.tool(add)), script(("add", {"n": 1}), ("add", {"n": 2})), deps)[1].result()
    assert passes.seen == [(3, [1, 3], [])] * 2


@pytest.mark.parametrize("kind", ["app step", "inline"])
def test_an_inline_tool_sees_what_an_earlier_call_of_its_turn_has_changed(framework, app, passes, kind):
    paid = []

    def choose(run: framework.RunContext) -> str:
        framework.deps(run).total = 7
        return "chosen"

    @app.step(effect="once")
    def pay(cents: int) -> None:
        paid.append(cents)

    @inline
    async def settle(run: framework.RunContext) -> None:
        await current_context().step(pay, cents=framework.deps(run).total)

    is_step = kind == "app step"
    second = (
        framework.step_tool(pay, inputs={"cents": lambda notes: notes.total}) if is_step else framework.tool(settle)
    )
    agent = framework.agent(framework.tool(choose), second)
    passes(agent, script([("choose", {}), ("pay" if is_step else "settle", {})]))[1].result()
    assert paid == [7]


@dataclass(frozen=True)
class Fixed:
    customer: str


@pytest.mark.parametrize("takes_context", [True, False])
def test_tools_that_cannot_change_the_deps_run_together(framework, chat, takes_context):
    both = asyncio.Barrier(2)

    async def meet(n: int) -> int:
        await both.wait()
        return n

    async def meet_with(run: framework.RunContext, n: int) -> int:
        return await meet(n)

    tool, deps = (meet_with, lambda: Fixed("ada")) if takes_context else (meet, Notes)
    agent = framework.agent(framework.tool(tool))
    run = chat(lambda prompt: agent(prompt, deps()))(script([(tool.__name__, {"n": n}) for n in (1, 2)]))
    assert told(run) == ["1", "2"]


def made_up(chance, depth=0):
    leaves = [lambda: chance.randrange(3), lambda: None, lambda: {chance.randrange(3)}, Line, lambda: {(1, 2): 3}]
    inner = [made_up(chance, depth + 1) for _ in range(chance.randrange(3))] if depth < 3 else []
    holders = [lambda: inner, lambda: dict(enumerate(inner)), lambda: deque(range(len(inner))), lambda: (*inner,)]
    return chance.choice([*leaves, *holders[:2] * 2, *holders[2:] * (not depth)])()


def within(value, found):
    """Each object that can be changed, and in `found` the number of each, as often as it occurs."""
    if isinstance(value, dict | list | set | deque | Line) and all(value is not each for each in found[0]):
        found[0].append(value)
        for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            within(part, found)
    found[1].append(next((at for at, each in enumerate(found[0]) if each is value), None))
    return found


def change(root, chance):
    value = chance.choice(objects := within(root, ([], []))[0])
    others = [each for each in objects if all(value is not part for part in within(each, ([], []))[0])]
    new = chance.choice([made_up(chance, 2), *([[chance.choice(others)], chance.choice(others)] if others else [])])
    if isinstance(value, Line):
        value.cents += chance.randrange(2)
    elif isinstance(value, set):
        value.add(chance.randrange(9))
    elif isinstance(value, list | deque):
        chance.choice([lambda: value.append(new if isinstance(value, list) else True), value.reverse, value.clear])()
    elif (key := chance.randrange(3)) and key in value:
        moved = value.pop(key)
        value.update({key: moved} if key == 1 else {})
    else:
        value[chance.randrange(3)] = new


def whole(value):
    """Its contents, their order and types, which of them are one object, and which fields of a model were given."""
    objects, numbers = within(value, ([], []))
    shown = [
        sorted(each) if isinstance(each, set) else repr(each) for each in objects if not isinstance(each, list | dict)
    ]
    order = [[*each] for each in objects if isinstance(each, dict)]
    return (
        copy.deepcopy(value),
        shown,
        order,
        numbers,
        [{*each.model_fields_set} for each in objects if isinstance(each, Line)],
    )


@pytest.mark.parametrize("first", range(0, 1500, 500))
def test_stored_changes_turn_the_old_object_into_the_one_that_the_tool_left(first):
    for seed in range(first, first + 500):
        chance, holder = random.Random(seed), Wallet()
        holder.spent = live = {name: made_up(chance) for name in "abc"}
        change(live, chance)
        old, before = whole(live), Snapshot(holder if seed % 2 else live, Outside((), chance))
        own = before.for_a_try()
        for _ in range(5):
            change(changed := own.shared.spent if seed % 2 else own.shared, chance)
        new = whole(changed)
        stored = payloads.load(codecs.ANY.encode(own.changes(), "changes", payloads.UNLIMITED))
        before.undo()
        assert whole(live) == old, seed
        before.apply("tool", codecs.ANY.restore(stored, "changes"))
        assert whole(live) == new, seed


def test_a_function_lets_go_of_each_call_that_has_ended(framework, app):
    def look() -> str:
        return "seen"

    agent = framework.agent(framework.tool(look))

    def closures():
        return sum(type(each) is Closure for each in gc.get_objects())

    @app.durable
    async def talk(ctx):
        await asyncio.create_task(agent(script(*[("look", {})] * 3)))
        return closures()

    gc.collect()
    before = closures()
    assert Harness(app).client.start(talk).result() <= before + 1
