"""An app's lifespan: the context manager that makes `ctx.deps`."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Any

from ledgerwork.core.errors import InvalidValue

Manager = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
_MANAGERS = (AbstractContextManager, AbstractAsyncContextManager)
Lifespan = Manager | Callable[[], Manager] | Callable[[Any], Manager]


def check_lifespan(lifespan: Lifespan | None) -> Lifespan | None:
    if inspect.isgeneratorfunction(lifespan) or inspect.isasyncgenfunction(lifespan):
        decorator = "contextmanager" if inspect.isgeneratorfunction(lifespan) else "asynccontextmanager"
        raise InvalidValue(f"The lifespan {lifespan.__name__} is a generator. Decorate it with @{decorator}.")
    if inspect.iscoroutinefunction(lifespan) or not (
        lifespan is None or isinstance(lifespan, _MANAGERS) or callable(lifespan)
    ):
        raise _no_manager(lifespan)
    return lifespan


def manager_of(lifespan: Lifespan | None, app: object) -> Manager:
    """A function may take the app as its one argument, as Starlette's lifespans do."""
    if lifespan is None or isinstance(lifespan, _MANAGERS):
        return nullcontext() if lifespan is None else lifespan
    make: Callable[..., object] = lifespan
    try:
        inspect.signature(make).bind()
        arguments = []
    except TypeError:
        arguments = [app]
    if not isinstance(made := make(*arguments), _MANAGERS):
        raise _no_manager(made)
    return made


def _no_manager(given: object) -> InvalidValue:
    what = "a context manager, sync or async, or a function that returns one"
    return InvalidValue(f"lifespan= takes {what}, and not a {type(given).__name__}.")
