import asyncio
import concurrent.futures
import functools
import json
import subprocess
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, ValidationError
from pydantic_core import PydanticCustomError

from ledgerwork import Context, Fail, Flake, Retry, RunFailed
from support.fleet import serve


def group(*errors):
    return ExceptionGroup("unhandled errors in a TaskGroup", [ExceptionGroup("inner", errors[:1]), *errors[1:]])


def test_a_group_of_verdicts_is_a_verdict(world, app):
    async def decline():
        raise Fail("declined", "no funds")

    async def pay():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(decline())
            tasks.create_task(decline())

    run = serve(world, app, pay, retry=Retry(3, 0), effect="once")
    assert "declined: no funds" in world.reaches(run, "failed").reason
    assert ([a.outcome for a in run.attempts()], run.steps()[0].error["reason"]) == (["verdict"], "declined")
    assert [effect.state for effect in run.effects()] == ["not_done"]


def test_a_group_of_flakes_is_a_flake(world, app):
    def pay(ctx):
        if ctx.attempt == 1:
            raise group(Flake("busy"), Flake("busy too"))

    run = serve(world, app, pay, effect="once")
    world.reaches(run, "succeeded")
    assert [attempt.outcome for attempt in run.attempts()] == ["flaked", "succeeded"]


@pytest.mark.parametrize("other", [TimeoutError("no answer"), Flake("no answer")])
def test_a_group_with_another_error_leaves_the_effect_in_doubt_and_names_both(world, app, other):
    def pay():
        raise group(Fail("declined"), other)

    run = serve(world, app, pay, effect="once")
    world.asks("unknown_effect")
    error = run.attempts()[0].error
    assert error["type"] != "ExceptionGroup" and "no answer" in error["message"] and "declined" in error["message"]


def test_the_verdict_of_an_inner_step_in_a_group_says_nothing_of_the_outer_effect(world, app):
    @app.step
    def check():
        raise Fail("declined")

    async def pay(ctx):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(ctx.step("check", check))

    serve(world, app, pay, effect="once")
    assert world.asks("unknown_effect").node == "pay"


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Empty(Exception):
    def __len__(self):
        return 0


class Touchy(Exception):
    @property
    def errno(self):
        raise RuntimeError


ERRORS = [StopIteration(), concurrent.futures.CancelledError(), Frozen(7), Empty(), Touchy(), group(KeyError("k"))]


@pytest.mark.parametrize("is_async", [False, True])
def test_whatever_an_inner_function_raises_reaches_the_step_and_is_replayed(world, app, is_async):
    caught = []

    def throw(at):
        raise ERRORS[at]

    def note(error):
        error = error.__cause__ if type(error) is RuntimeError else error  # no coroutine may raise StopIteration
        caught.append(type(error.exceptions[0].exceptions[0] if isinstance(error, ExceptionGroup) else error))

    def plain(ctx):
        for at in range(len(ERRORS)):
            try:
                ctx.step("throw", throw, at=at)
            except Exception as error:
                note(error)
        ctx.step("go on", lambda: None)
        assert ctx.attempt > 1

    async def awaited(ctx):
        for at in range(len(ERRORS)):
            try:
                await ctx.step("throw", throw, at=at)
            except Exception as error:
                note(error)
        await ctx.step("go on", lambda: None)
        assert ctx.attempt > 1

    world.reaches(serve(world, app, awaited if is_async else plain, retry=Retry(2, 0)), "succeeded")
    assert caught == [*map(type, ERRORS[:-1]), KeyError] * 2


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError])
def test_an_inner_function_that_raises_no_ordinary_exception_fails_its_step(world, app, kind):
    def throw():
        raise kind

    async def pay(ctx):
        await ctx.step("throw", throw)

    run = serve(world, app, pay)
    with pytest.raises(RunFailed, match=kind.__name__):
        run.result(30)


def test_an_inner_step_is_sync_or_async_as_its_step_is_whatever_loop_is_running(world, app):
    async def fetch(ctx):
        return await ctx.step("nested", lambda: "nested")

    @app.step
    def browse(ctx):
        async def under_a_loop():
            return [ctx.step("submit", lambda: "submitted"), ctx.step("fetch", functools.partial(fetch, ctx))]

        return asyncio.run(under_a_loop())

    def behind_a_decorator(fn):
        return functools.wraps(fn)(lambda ctx: fn(ctx))

    @app.step
    @behind_a_decorator
    async def chat(ctx):
        def on_a_thread():
            return ctx.step("nested", lambda: "on a thread")

        return [await ctx.step("ask", lambda: "asked"), await ctx.step("helper", on_a_thread)]

    app.workflow(lambda flow: [flow.step(browse), flow.step(chat)], name="job")
    world.serve(app)
    assert world.result("job") == [["submitted", "nested"], ["asked", "on a thread"]]


def test_a_sync_step_that_is_called_in_an_async_test_performs_its_inner_step(app):
    step = app.step(lambda ctx: ctx.step("submit", lambda: "submitted"), name="browse")

    async def test():
        return step(Context())

    assert asyncio.run(test()) == "submitted"


class Code(Enum):
    DECLINED = "declined"


class Declined(Exception):
    __slots__ = ("amount",)

    def __init__(self, *args):
        super().__init__(*args)
        self.amount, self.orig = Decimal("1.50"), PermissionError(13, "denied", "/card")


def raising(error, cause=None):
    def throw(_=None):
        raise error from cause

    return throw


def described(error):
    if not isinstance(error, BaseException):
        return repr(error)
    names = ("amount", "orig", "errno", "filename", "object", "start", "code", "stdout", "__cause__")
    return [type(error), str(error), repr(error.args), [described(getattr(error, name, None)) for name in names]]


@pytest.mark.parametrize(
    "throw",
    [
        raising(Declined(Code.DECLINED, Decimal("2.50"), UUID(int=7), ("a", 1), b"\xff"), KeyError("card")),
        raising(ValueError(Declined("inner"))),
        raising(SystemExit(2)),
        raising(subprocess.CalledProcessError(3, ["git"], b"x" * 100_000)),
        lambda: b"\xff".decode(),
    ],
)
def test_a_replayed_exception_has_its_values_its_slots_and_its_cause(world, app, throw):
    caught = []

    def pay(ctx):
        try:
            ctx.step("throw", throw)
        except BaseException as error:
            caught.append(described(error))
        ctx.step("go on", lambda: None)
        assert ctx.attempt > 1

    world.reaches(serve(world, app, pay, retry=Retry(2, 0)), "succeeded")
    assert len(caught) == 2 and caught[0] == caught[1]


def test_a_replayed_exception_keeps_the_secret_that_it_quotes_and_no_reader_sees_it(world, app):
    caught = []

    def check(token):
        raise KeyError(token.get_secret_value())

    def pay(ctx):
        try:
            ctx.step("check", check, token=SecretStr("zebrafinch"))
        except KeyError as error:
            caught.append(error.args)
        ctx.step("go on", lambda: None)
        assert ctx.attempt > 1

    world.reaches(run := serve(world, app, pay, retry=Retry(2, 0)), "succeeded")
    assert caught == [("zebrafinch",)] * 2
    assert "KeyError" in (seen := repr([run.history(), run.steps()])) and "zebra" not in seen


def test_a_failure_stays_one_if_its_handler_makes_a_call_and_then_fails_otherwise(world, app, shop):
    tried = []

    def card():
        tried.append("card")
        assert len(tried) > 1

    def pay(ctx):
        try:
            return ctx.step("card", card)
        except AssertionError:
            receipt = ctx.step("wire", shop.mail, item="wire")
            if ctx.attempt == 1:
                raise ConnectionError  # noqa: B904
            return receipt

    run = serve(world, app, pay, retry=Retry(2, 0))
    assert (run.result(30), tried, shop.done) == ("wire", ["card"], ["mail wire"])


class Answer(BaseModel):
    cents: int = Field(gt=0)
    lines: list[str]
    payee: Annotated[str, AfterValidator(lambda name: int(name))]
    kind: Annotated[str, AfterValidator(raising(PydanticCustomError("odd", "{what} is odd", {"what": "it"})))]


@pytest.mark.parametrize("read", [Answer.model_validate_json, lambda text: Answer(**json.loads(text))])
def test_a_replayed_validation_error_reads_the_same(world, app, read):
    caught = []

    def pay(ctx):
        try:
            ctx.step("model", lambda: read('{"cents": 0, "lines": 7, "payee": "ada", "kind": "a"}'))
        except ValidationError as error:
            caught.append((str(error), repr(error.errors())))
        ctx.step("repair", lambda problem: None, problem=caught[-1][0])
        assert ctx.attempt > 1

    world.reaches(serve(world, app, pay, retry=Retry(2, 0)), "succeeded")
    assert caught[0] == caught[1] and "it is odd" in caught[0][0]
