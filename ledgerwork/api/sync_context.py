"""`SyncContext`: the annotation by which a type checker knows that a sync function's calls return their results."""

# mypy: disable-error-code="override, no-overload-impl, empty-body"

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, overload

from ledgerwork.api.authoring.options import Retry
from ledgerwork.api.calls import Approved, C, P, R, Timeout
from ledgerwork.api.context import Context
from ledgerwork.core.durations import Duration

if TYPE_CHECKING:

    class _StepCalls:
        @overload
        def step(self, fn: Callable[Concatenate[C, P], Awaitable[R]], /, *args: P.args, **inputs: P.kwargs) -> R: ...
        @overload
        def step(self, fn: Callable[Concatenate[C, P], R], /, *args: P.args, **inputs: P.kwargs) -> R: ...
        @overload
        def step(self, fn: Callable[P, Awaitable[R]], /, *args: P.args, **inputs: P.kwargs) -> R: ...
        @overload
        def step(self, fn: Callable[P, R], /, *args: P.args, **inputs: P.kwargs) -> R: ...
        @overload
        def step(
            self, name: str, fn: Callable[Concatenate[C, P], Any], /, *args: P.args, **inputs: P.kwargs
        ) -> Any: ...
        @overload
        def step(self, name: str, fn: Callable[P, Any], /, *args: P.args, **inputs: P.kwargs) -> Any: ...
        def step(self, /, *args: Any, **inputs: Any) -> Any: ...

    class SyncContext(_StepCalls, Context):  # type: ignore[misc]
        def with_options(self, *, retry: Retry | None = None, timeout: Duration | None = None) -> _StepCalls: ...
        def sleep(self, until: Duration | datetime, /, *, name: str | None = None) -> None: ...
        @overload
        def wait_for(self, signal: str, timeout: Timeout = None, *, type: type[R], name: str | None = None) -> R: ...
        @overload
        def wait_for(
            self, signal: str, timeout: Timeout = None, *, type: Any = None, name: str | None = None
        ) -> Any: ...
        def wait_for(
            self, signal: str, timeout: Timeout = None, *, type: Any = None, name: str | None = None
        ) -> Any: ...
        def approval(
            self,
            title: str,
            params: R | None = None,
            role: str = "admin",
            timeout: Timeout = None,
            *,
            name: str | None = None,
        ) -> Approved[R]: ...
        @overload
        def call(
            self, workflow: Callable[Concatenate[C, P], Awaitable[R]], /, *args: P.args, **inputs: P.kwargs
        ) -> R: ...
        @overload
        def call(self, workflow: Callable[Concatenate[C, P], R], /, *args: P.args, **inputs: P.kwargs) -> R: ...
        @overload
        def call(self, workflow: object, /, **inputs: object) -> Any: ...
        def call(self, workflow: object, /, *args: Any, **inputs: Any) -> Any: ...
        def start(self, workflow: object, /, **inputs: object) -> str: ...
        def first(self, /, **entrants: Callable[[], object]) -> tuple[str, Any]: ...
        def continue_as_new(self, /, **input: object) -> NoReturn: ...

else:
    SyncContext = Context
