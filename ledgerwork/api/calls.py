"""The calls that a context offers, with the types that they have in async code. `sync_context.py` has the others."""

from collections.abc import Awaitable, Callable, Collection, Coroutine
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, NoReturn, ParamSpec, Protocol, TypeVar, overload
from uuid import UUID

from ledgerwork.api import plain_calls
from ledgerwork.api.authoring.options import Retry, compile_retry, to_timeout_ms
from ledgerwork.api.closure_steps import ClosureStep
from ledgerwork.core.durations import Duration
from ledgerwork.core.errors import InvalidValue, PayloadError
from ledgerwork.core.graphs.policy import Backoff
from ledgerwork.core.names import check_name

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound="StepCalls")  # the `ctx` of a step, which its caller does not pass
Pending = Coroutine[Any, Any, R]
Timeout = Duration | datetime | None
T = TypeVar("T", covariant=True)
_ABSENT = object()

if TYPE_CHECKING:

    class Named(Coroutine[Any, Any, T], Any):  # type: ignore[misc]
        """What a named call gives. Awaiting it gives the result. It is also `Any`, as a sync step gets the result."""


class GraphWorkflow(Protocol):
    """A workflow that is no durable function, and so has no parameters to check."""

    @property
    def is_graph(self) -> Literal[True]: ...


@dataclass(frozen=True)
class Approved(Generic[R]):
    """An approval that was given: exactly what was approved, who approved it, and their note."""

    params: R
    by: str
    note: str | None


class Request(Generic[T]):
    """What `ctx.receive` returns."""

    def __init__(self, payload: T, reply: Callable[[object], Any]) -> None:
        self.payload, self._reply = payload, reply

    def reply(self, value: object = None) -> Pending[None]:
        """Give `run.request` its result, once. It commits with the function's next call, or with its end."""
        return self._reply(value)  # type: ignore[no-any-return]


class Durable(Protocol):
    """How a context reaches its durable function. A call gives an awaitable in async code, and otherwise waits."""

    def sleep(self, until: Duration | datetime, name: str | None) -> Any: ...
    def wait_for(self, signal: str, timeout: Timeout, annotation: Any, name: str | None) -> Any: ...
    def receive(self, signal: str, timeout: Timeout, annotation: Any, name: str | None) -> Any: ...
    def approval(self, title: object, params: object, role: str, timeout: Timeout, name: str | None) -> Any: ...
    def child(self, workflow: object, arguments: tuple[Any, ...], inputs: dict[str, Any], *, waits: bool) -> Any: ...
    def first(self, entrants: dict[str, Any]) -> Any: ...
    def continue_as_new(self, inputs: dict[str, Any]) -> Any: ...
    def now(self) -> datetime: ...
    def random(self) -> float: ...
    def uuid(self) -> UUID: ...
    def patched(self, name: str) -> bool: ...
    def closure_step(self, step: ClosureStep) -> Pending[Any]: ...
    def outside(self) -> Collection[int]:
        """The ids of the objects that the function has from outside, and so shares with other runs."""

    @property
    def is_replaying(self) -> bool: ...
    @property
    def has_cost_budget(self) -> bool: ...


class StepCalls:
    __slots__ = ()

    def _step(self, name: str, fn: Callable[..., Any], inputs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @overload
    def step(
        self, fn: Callable[Concatenate[C, P], Awaitable[R]], /, *args: P.args, **inputs: P.kwargs
    ) -> Pending[R]: ...
    @overload
    def step(self, fn: Callable[Concatenate[C, P], R], /, *args: P.args, **inputs: P.kwargs) -> Pending[R]: ...
    @overload
    def step(self, fn: Callable[P, Awaitable[R]], /, *args: P.args, **inputs: P.kwargs) -> Pending[R]: ...
    @overload
    def step(self, fn: Callable[P, R], /, *args: P.args, **inputs: P.kwargs) -> Pending[R]: ...
    @overload
    def step(
        self, name: str, fn: Callable[Concatenate[C, P], Awaitable[R]], /, *args: P.args, **inputs: P.kwargs
    ) -> "Named[R]": ...
    @overload
    def step(
        self, name: str, fn: Callable[Concatenate[C, P], R], /, *args: P.args, **inputs: P.kwargs
    ) -> "Named[R]": ...
    @overload
    def step(self, name: str, fn: Callable[P, Awaitable[R]], /, *args: P.args, **inputs: P.kwargs) -> "Named[R]": ...
    @overload
    def step(self, name: str, fn: Callable[P, R], /, *args: P.args, **inputs: P.kwargs) -> "Named[R]": ...
    def step(self, first: Any = None, second: Any = _ABSENT, /, *rest: Any, **inputs: Any) -> Any:
        """Call `fn` and record its result, which a replay gets back. In async code, await it.

        `fn` is any callable, or one of the app's steps, which then has its own key, retries, effect, reconciler and
        compensator. The call is named after `fn`, unless a name comes first. Every call is a separate step. If a replay
        makes different calls from the recorded ones, it performs nothing and waits for a person.
        """
        args, is_named = (first,) if second is _ABSENT else (first, second, *rest), not callable(first)
        fn, *arguments = args[is_named:] or [None]
        if not callable(fn):
            raise PayloadError(
                f"ctx.step takes a function and its inputs, as in ctx.step(pay, cents=1), not {type(fn).__name__}."
            )
        name = checked_name(first if is_named else plain_calls.name_of(fn), "An inner step's name")
        if arguments:
            fn, inputs = plain_calls.by_name(fn, tuple(arguments), inputs)
        return self._step(name, fn, inputs)


def checked_name(name: object, what: str) -> str:
    try:
        return check_name(name, what)
    except InvalidValue as error:
        raise PayloadError(str(error)) from None


class WithOptions(StepCalls):
    """What `ctx.with_options` returns."""

    __slots__ = ("_attempts", "_context")

    def __init__(self, context: "Calls", retry: Retry | None, timeout: Duration | None) -> None:
        backoff = Backoff() if retry is None else compile_retry(retry)
        self._context, self._attempts = context, plain_calls.Attempts(backoff, to_timeout_ms(timeout), context._pause)

    def _step(self, name: str, fn: Callable[..., Any], inputs: dict[str, Any]) -> Any:
        if plain_calls.is_app_step(fn):
            raise PayloadError(f"{plain_calls.name_of(fn)} is an app step. Give retry= and timeout= to its @app.step.")
        return self._context._step(name, self._attempts.around(fn), inputs)


class Calls(StepCalls):
    """All but `step` and `with_options` are for durable functions only. A wait holds no worker's slot."""

    __slots__ = ()

    def _durable(self, call: str) -> Durable:
        raise NotImplementedError

    def _pause(self, error: Exception, seconds: float) -> float | None:
        raise NotImplementedError

    def with_options(self, *, retry: Retry | None = None, timeout: Duration | None = None) -> WithOptions:
        """Give a plain callable retries, and a timeout for each try: `ctx.with_options(retry=Retry()).step(fetch)`."""
        return WithOptions(self, retry, timeout)

    def sleep(self, until: Duration | datetime, /, *, name: str | None = None) -> Pending[None]:
        """Wait for a duration, or until a time that has a zone."""
        return self._durable("sleep").sleep(until, name)  # type: ignore[no-any-return]

    @overload
    def wait_for(
        self, signal: str, timeout: Timeout = None, *, type: type[R], name: str | None = None
    ) -> Pending[R]: ...
    @overload
    def wait_for(
        self, signal: str, timeout: Timeout = None, *, type: Any = None, name: str | None = None
    ) -> Pending[Any]: ...
    def wait_for(self, signal: str, timeout: Timeout = None, *, type: Any = None, name: str | None = None) -> Any:
        """Wait for a signal, which may have been sent earlier, and return its payload. Raises `WaitTimeout`."""
        return self._durable("wait_for").wait_for(signal, timeout, type, name)

    @overload
    def receive(
        self, signal: str, timeout: Timeout = None, *, type: type[R], name: str | None = None
    ) -> Pending[Request[R]]: ...
    @overload
    def receive(
        self, signal: str, timeout: Timeout = None, *, type: Any = None, name: str | None = None
    ) -> Pending[Request[Any]]: ...
    def receive(self, signal: str, timeout: Timeout = None, *, type: Any = None, name: str | None = None) -> Any:
        """Like `wait_for`, but the result has the `payload`, and a `reply` method that answers `run.request`."""
        return self._durable("receive").receive(signal, timeout, type, name)

    def approval(
        self,
        title: str,
        params: R | None = None,
        role: str = "admin",
        timeout: Timeout = None,
        *,
        name: str | None = None,
    ) -> Pending[Approved[R]]:
        """Wait until someone with the role approves `params`. Raises `Rejected` or `WaitTimeout` otherwise."""
        return self._durable("approval").approval(title, params, role, timeout, name)  # type: ignore[no-any-return]

    @overload
    def call(
        self, workflow: Callable[Concatenate[C, P], Awaitable[R]], /, *args: P.args, **inputs: P.kwargs
    ) -> Pending[R]: ...
    @overload
    def call(self, workflow: Callable[Concatenate[C, P], R], /, *args: P.args, **inputs: P.kwargs) -> Pending[R]: ...
    @overload
    def call(self, workflow: Callable[P, Awaitable[R]], /, *args: P.args, **inputs: P.kwargs) -> Pending[R]: ...
    @overload
    def call(self, workflow: Callable[P, R], /, *args: P.args, **inputs: P.kwargs) -> Pending[R]: ...
    @overload
    def call(self, workflow: str | GraphWorkflow, /, **inputs: object) -> Pending[Any]: ...
    def call(self, workflow: object, /, *args: Any, **inputs: Any) -> Any:
        """Run a durable function or a graph as a child, and return its result. Raises `RunFailed`."""
        return self._durable("call").child(workflow, args, inputs, waits=True)

    @overload
    def start(
        self, workflow: Callable[Concatenate[C, P], object], /, *args: P.args, **inputs: P.kwargs
    ) -> Pending[str]: ...
    @overload
    def start(self, workflow: Callable[P, object], /, *args: P.args, **inputs: P.kwargs) -> Pending[str]: ...
    @overload
    def start(self, workflow: str | GraphWorkflow, /, **inputs: object) -> Pending[str]: ...
    def start(self, workflow: object, /, *args: Any, **inputs: Any) -> Any:
        """Start a run that goes on by itself, even if this one is cancelled or fails. Returns its id."""
        return self._durable("start").child(workflow, args, inputs, waits=False)

    def first(self, /, **entrants: Awaitable[Any] | Callable[[], Awaitable[Any]]) -> Pending[tuple[str, Any]]:
        """Return the name and result of the first entrant to end, or raise its error. The others are called off."""
        return self._durable("first").first(entrants)  # type: ignore[no-any-return]

    def continue_as_new(self, /, **input: object) -> Pending[NoReturn]:
        """Begin the function again with this input and an empty history. The run keeps its id and its signals."""
        return self._durable("continue_as_new").continue_as_new(input)  # type: ignore[no-any-return]

    def now(self) -> datetime:
        """The database's time in UTC when the function last went on. A replay gets the same."""
        return self._durable("now").now()

    def random(self) -> float:
        """A random number from 0 up to 1. A replay gets the same."""
        return self._durable("random").random()

    def uuid(self) -> UUID:
        """A random UUID. A replay gets the same."""
        return self._durable("uuid").uuid()

    def patched(self, name: str) -> bool:
        """False for a run that older code has already taken past this point, and True for every other."""
        return self._durable("patched").patched(name)
