"""Random durable functions. Each is a tree of statements, which a real async function carries out.

A statement is a tuple of its kind, its site and its parts. The site tells payees and results apart.
"""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from ledgerwork import Fail, InnerStepFailed, Rejected, RunCancelled, RunFailed, WaitTimeout
from simulation import steps

_CALLS = ["step"] * 6 + ["call"] * 3 + ["plain", "harmless", "wait"] * 2 + ["outer", "sleep", "approval"]
_SIMPLE = ["approved"] * 2 + ["again"] * 4 + ["hurried"] * 2
_SIMPLE += ["priced", "start", "value", "chat", "nap", "fail", "patch"]
_NESTED = ["gather", "group", "first", "first", "first", "timeout", "caught", "caught", "finally", "branch", "loop"]
FAILURES = Fail, InnerStepFailed, Rejected, RunCancelled, RunFailed, WaitTimeout, ConnectionError, TimeoutError
_PAGE = " ".join(f"word{number}" for number in range(320))  # enough to make inputs large


class Writer:
    """It favours a few kinds of statement, so that these meet each other."""

    def __init__(self, rng, sites, app_steps, children):
        self._rng, self._sites, self._children = rng, sites, children
        self._plain, self._harmless, self._outer, *self._effects = app_steps
        self._favoured = rng.sample([*_CALLS, *_SIMPLE, *_NESTED], 3) * rng.choice([0, 3, 8])

    def block(self, depth, most):
        return "block", next(self._sites), *(self._statement(depth) for _ in range(self._rng.randint(1, most)))

    def _statement(self, depth):
        kinds = [*_CALLS, *_SIMPLE, *_NESTED * 2, *self._favoured]
        return self._make(self._rng.choice([kind for kind in kinds if depth or kind not in _NESTED]), depth)

    def _call(self):
        return self._make(self._rng.choice(_CALLS + [kind for kind in self._favoured if kind in _CALLS]), 0)

    def _make(self, kind, depth):
        rng, site = self._rng, next(self._sites)
        match kind:
            case "call" | "start" if self._children:
                return kind, site, rng.choice(self._children)
            case "step" | "call" | "start":
                return "step", site, rng.choice([self._plain, *self._effects])
            case "outer" | "harmless":
                return "step", site, getattr(self, f"_{kind}")
            case "sleep" | "nap":
                return kind, site, rng.choice([0, 0.05, 0.3, 2])
            case "wait" | "approval":
                return kind, site, rng.choice([None, None, 0.3])
            case "approved" | "priced" | "chat" | "patch":
                return kind, site, rng.choice(self._effects), self._effects[0], self._plain
            case "again":
                return kind, site, self._make(rng.choice(["step", "outer", "call", "call", "plain", "wait"]), 0)
            case "hurried":
                return kind, site, rng.choice([0.05, 0.15, 1]), self._make("call", 0)
            case "first":
                entrants = (self._call() if rng.random() < 0.7 else self.block(depth - 1, 2) for _ in range(3))
                return kind, site, *self._with_one_effect([*entrants][: rng.randint(2, 3)])
            case "timeout":
                return kind, site, rng.choice([0.05, 0.15, 1]), self.block(depth - 1, 2)
            case "gather" | "group" if rng.random() < 0.4:
                return kind, site, *(self.block(depth - 1, 1) for _ in range(3))
            case _ if kind in _NESTED:
                return kind, site, self.block(depth - 1, 2), self.block(depth - 1, 1)
        return kind, site

    def _with_one_effect(self, entrants):
        """Only one entrant may be a step with an effect, so helpers make the others."""
        rivals = [each for each in entrants if each[0] == "step" and each[2].policy.effect][1:]
        return [("block", each[1], each) if each in rivals else each for each in entrants]


def function_of(body, visits, *, fails_at_first):
    async def function(ctx, to, item=None, x=None, visit=1):
        result = await Scope(ctx, ctx._durable("now").trace, [to, item, visit]).run(body, x)
        if fails_at_first:
            await ctx.step(steps.stumble)
        if visit < visits:
            await ctx.continue_as_new(to=to, item=item, x=result, visit=visit + 1)
        return result

    return function


class Scope(NamedTuple):
    """Each statement is given the result of the one before it, and tells the trace all that it sees."""

    ctx: object
    trace: object
    payee: list
    entrant: tuple = ()  # the entrants of races that it is within

    async def run(self, statement, x):
        kind, site, *parts = statement
        try:
            result = await getattr(self, f"_{kind}")([*self.payee, site], x, *parts)
        except BaseException as error:
            self.trace.see(site, type(error).__name__)
            raise
        self._got(statement, x, result)
        return result if isinstance(result, dict) and "id" in result else x

    def _got(self, statement, x, result):
        kind, site, *_ = statement
        self.trace.see(site, repr(result))
        if kind == "wait":
            self.trace.take(result, self.entrant)
        elif kind == "step":
            self.trace.rest_on(result, _inputs([*self.payee, site], x))

    # Calls

    def _step(self, to, x, step):
        return self.ctx.step(step, **_inputs(to, x))

    def _plain(self, to, x):
        return self.ctx.step(steps.think, to=to[-1] % 2)

    def _sleep(self, to, x, seconds):
        return self.ctx.sleep(seconds)

    def _wait(self, to, x, timeout):
        return self.ctx.wait_for("go", timeout)

    def _approval(self, to, x, timeout):
        return self.ctx.approval("May we?", _inputs(to, x), timeout=timeout)

    def _call(self, to, x, workflow):
        return self.ctx.call(workflow, item=None, **_inputs(to, x))

    def _start(self, to, x, workflow):
        return self.ctx.start(workflow, item=None, **_inputs(to, x))

    def _nap(self, to, x, seconds):
        return asyncio.sleep(seconds)

    async def _value(self, to, x):
        self.ctx.progress("thinking")
        self.ctx.emit("news", to)
        self.trace.see(to[-1], repr([self.ctx.now(), self.ctx.uuid()]))
        return {"id": 0, "pick": self.ctx.random() < 0.5}

    async def _patch(self, to, x, pay, *_):
        if self.ctx._durable("patched").has_new_code and self.ctx.patched(f"site{to[-1] % 2}"):
            await self._pay(pay, to=to)

    async def _fail(self, to, x):
        if not _picks(x):
            raise Fail("thin")

    async def _approved(self, to, x, pay, *_):
        approved = await self.ctx.approval("Pay?", _inputs(to, x))
        return await self._pay(pay, approved=approved.params, **_inputs(to, x))

    async def _priced(self, to, x, pay, deposit, plain):
        """A deposit sets the amount. If that is undone and paid anew, the payment that stands was for another."""
        x = await self._pay(pay, to=to, x=await self._pay(deposit, to=[*to, "deposit"]))
        return await self.ctx.step(plain, x=x)

    async def _chat(self, to, x, pay, _, plain):
        history = [_PAGE]
        for _ in range(2):
            history.append(await self.ctx.step(plain, to=to, history=history))
        return await self._pay(pay, to=to, history=history)

    async def _pay(self, step, **inputs):
        receipt = await self.ctx.step(step, **inputs)
        self.trace.rest_on(receipt, inputs)
        return receipt

    # Control flow

    async def _block(self, to, x, *statements):
        for statement in statements:
            x = await self.run(statement, x)
        return x

    async def _again(self, to, x, call):
        with suppress(*FAILURES):
            return await self.run(call, x)
        return await self.run(call, x)

    async def _hurried(self, to, x, seconds, call):
        for _ in range(2):
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    return await self.run(call, x)
        return await self.run(call, x)

    async def _caught(self, to, x, block, handler):
        with suppress(*FAILURES):
            return await self.run(block, x)
        return await self.run(handler, x)

    async def _finally(self, to, x, block, last):
        try:
            return await self.run(block, x)
        finally:
            await self.run(last, x)

    def _branch(self, to, x, one, other):
        return self.run(one if _picks(x) else other, x)

    async def _loop(self, to, x, block, _):
        for round in range(2):
            x = await self._replace(payee=[*to, round]).run(block, x)
        return x

    async def _gather(self, to, x, *blocks):
        return (await asyncio.gather(*(self.run(block, x) for block in blocks)))[0]

    async def _group(self, to, x, *blocks):
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self.run(block, x)) for block in blocks]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return tasks[0].result()

    async def _timeout(self, to, x, seconds, block):
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self.run(block, x)

    async def _first(self, to, x, *statements):
        def entrant(name, statement):
            kind, site, *parts = statement
            if kind == "block":
                return self._replace(entrant=(*self.entrant, (to, name))).run(statement, x)
            return getattr(self, f"_{kind}")([*self.payee, site], x, *parts)

        named = {f"e{number}": statement for number, statement in enumerate(statements)}
        payees = [[*self.payee, site] for kind, site, *_ in statements if kind == "step"]
        try:
            winner, result = await self.ctx.first(**{name: entrant(name, each) for name, each in named.items()})
        except asyncio.CancelledError:
            self.trace.denied += payees
            raise
        if named[winner][0] in ("plain", "sleep", "wait", "approval"):
            self.trace.denied += payees
        self.trace.winners.append((to, winner))
        self._got(named[winner], x, result)
        return result


def _picks(x):
    return not isinstance(x, dict) or x.get("pick")


def _inputs(to, x):
    """Two sites in three pass the last result on."""
    return {"to": to, "x": x} if to[-1] % 3 else {"to": to}
