"""Adapting any callable for `ctx.step`: its name, its positional arguments, and its own retries and timeout."""

import asyncio
import functools
import inspect
import random
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from itertools import takewhile
from types import FunctionType
from typing import Any

from ledgerwork.core.durations import spell
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.graphs.policy import Backoff

Fn = Callable[..., Any]
_ADAPTS = "_ledgerwork_adapts"  # on each of our wrappers: the callable that it was given


@dataclass
class Try:
    """One try of a plain callable. Its thread may go on after it `is_over`, and then no longer speaks for the run."""

    number: int = 1
    most: int = 1
    is_over: bool = False


_ONLY_TRY = Try()
TRY: ContextVar[Try] = ContextVar("try", default=_ONLY_TRY)


def is_app_step(fn: object) -> bool:
    return hasattr(type(fn), "full_policy")


def called(fn: Any) -> Any:
    """The function behind a partial, or behind a callable object."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn if type(fn) is FunctionType or inspect.isroutine(fn) or inspect.isclass(fn) else type(fn).__call__


def is_async(fn: Fn) -> bool:
    if type(fn) is FunctionType and not vars(fn):  # most are, and need no inspection
        return bool(fn.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(called(fn))


def name_of(fn: Any) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    name: str = fn.name if is_app_step(fn) else getattr(fn, "__name__", type(fn).__name__).strip("<>")
    return name


def by_name(fn: Any, arguments: tuple[Any, ...], inputs: dict[str, Any]) -> tuple[Fn, dict[str, Any]]:
    """The callable and its inputs, with each positional argument under its parameter's name or else its position."""
    names: list[str] = fn.function.parameters if is_app_step(fn) else []
    with suppress(ValueError):  # some built-in functions have no signature
        parameters = takewhile(
            lambda each: each.kind is each.POSITIONAL_OR_KEYWORD, inspect.signature(fn).parameters.values()
        )
        names = names if is_app_step(fn) else [each.name for each in parameters]
    if twice := inputs.keys() & names[: len(arguments)]:
        raise PayloadError(f"{name_of(fn)} is given {min(twice)!r} twice.")
    if len(arguments) <= len(names):
        return fn, dict(zip(names, arguments, strict=False)) | inputs
    if is_app_step(fn):
        raise PayloadError(f"{name_of(fn)} takes {len(names)} inputs, and is given {len(arguments)}.")
    places = [str(place) for place in range(len(arguments))]

    def positional(**given: Any) -> Any:
        values = [given.pop(place) for place in places]
        return fn(*values, **given)

    return _wraps(fn, positional), dict(zip(places, arguments, strict=True)) | inputs


class Attempts:
    """Tries a plain function until it returns, within one call of `ctx.step`. Only the last try is recorded.

    `pause` is told each error and the backoff after it. It returns the seconds to wait, or None to give up.
    """

    def __init__(
        self, retry: Backoff, timeout_ms: int | None, pause: Callable[[Exception, float], float | None]
    ) -> None:
        self._retry, self._timeout_ms, self._pause = retry, timeout_ms, pause
        self._seconds = timeout_ms and timeout_ms / 1000

    def around(self, fn: Fn) -> Fn:
        def call(**inputs: Any) -> Any:
            begin, failures = functools.partial(fn, **inputs), 0
            while True:
                try:
                    with self._trying(failures):
                        value = self._in_time(begin)
                except Exception as error:
                    time.sleep(self._delay(error, failures := failures + 1))
                    if self._pause(error, 0) is None:  # it was called off meanwhile, which cannot interrupt a thread
                        raise
                else:  # it may be an async function behind a sync decorator
                    return self._await(begin, failures, value) if inspect.isawaitable(value) else value

        async def call_async(**inputs: Any) -> Any:
            return await self._await(functools.partial(fn, **inputs), 0)

        return _wraps(fn, call_async if is_async(fn) else call)

    async def _await(self, begin: Fn, failures: int, begun: Awaitable[Any] | None = None) -> Any:
        while True:
            try:
                with self._trying(failures):
                    async with (limit := asyncio.timeout(self._seconds)):
                        return await (begun or begin())
            except Exception as error:
                begun, failures = None, failures + 1
                await asyncio.sleep(self._delay(self._timed_out() if limit.expired() else error, failures))

    @contextmanager
    def _trying(self, failures: int) -> Iterator[None]:
        token = TRY.set(this := Try(failures + 1, self._retry.max_attempts))
        try:
            yield
        except Exception:
            this.is_over = True
            raise
        finally:
            with suppress(ValueError):  # a dropped coroutine is closed in another context
                TRY.reset(token)

    def _delay(self, error: Exception, failures: int) -> float:
        """Raises the error if there is to be no other try."""
        backoff = self._retry.after(failures, random.random()) / 1000
        if failures >= self._retry.max_attempts or (seconds := self._pause(error, backoff)) is None:
            raise error
        return seconds

    def _in_time(self, call: Callable[[], Any]) -> Any:
        """A thread cannot be stopped, so one that times out is left to finish."""
        if not self._seconds:
            return call()
        ended: Future[Any] = Future()

        def run() -> None:
            try:
                ended.set_result(call())
            except BaseException as error:
                ended.set_exception(error)

        threading.Thread(target=copy_context().run, args=(run,), name="ledgerwork-step", daemon=True).start()
        if not wait([ended], self._seconds).done:
            raise self._timed_out()
        return ended.result()

    def _timed_out(self) -> TimeoutError:
        return TimeoutError(f"It timed out after {spell(self._timeout_ms or 0)}.")


def _wraps(fn: Fn, wrapper: Fn) -> Fn:
    functools.update_wrapper(wrapper, called(fn))
    vars(wrapper)[_ADAPTS] = fn
    return wrapper


def adapted_once(fn: Any) -> Any:
    """What a wrapper of ours was given. None for any other callable."""
    return vars(fn).get(_ADAPTS) if type(fn) is FunctionType else None


def traits(fn: Any, name: str) -> list[object]:
    """What tells a call from others of its name, besides its inputs: a partial's arguments, and a lambda's words."""
    found: list[object] = []
    while True:
        if isinstance(fn, functools.partial):
            found += [*fn.args, *(part for key in sorted(fn.keywords) for part in (key, fn.keywords[key]))]
            fn = fn.func
        elif (inner := adapted_once(fn)) is not None:
            fn = inner
        else:
            break
    if name == "lambda" and type(fn) is FunctionType:
        code = fn.__code__
        found += [*code.co_names, *code.co_freevars, *(each for each in code.co_consts if type(each) in (str, int))]
    return found
