"""Remote steps: declared here without a body, and run by a worker in any language, over HTTP."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, Unpack

from msgspec.structs import replace

from ledgerwork.api.authoring.options import Retry, check_options
from ledgerwork.api.authoring.steps import P, R, Step, StepOptions
from ledgerwork.core.durations import Duration
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.graphs.policy import Policy


class RemoteOptions(StepOptions, total=False):
    reconcile: bool
    settle: Duration | None
    max_asks: int
    compensate: bool | Retry


class RemoteStep(Step[P, R]):
    """The function only names the inputs. Its body never runs."""

    def __init__(self, signature: Callable[P, R], **options: Unpack[RemoteOptions]) -> None:
        check_options(options, RemoteOptions)
        own: dict[str, Any] = dict(options)
        reconciles, undoes = own.pop("reconcile", False), own.pop("compensate", False)
        asking = {name: own.pop(name) for name in ("settle", "max_asks") if name in own}
        if not isinstance(reconciles, bool) or not isinstance(undoes, bool | Retry):
            raise InvalidValue("A remote step takes reconcile=True, and compensate=True or a Retry: no functions.")
        if asking and not reconciles:
            raise InvalidValue(f"{min(asking)}= is about reconciling, so it needs reconcile=True.")

        def elsewhere(*_: object, **__: object) -> NoReturn:
            raise InvalidValue(f"{self.name} is a remote step, and has no body here. In a test, stub it.")

        @functools.wraps(signature)
        def declared(*_: Any, **__: Any) -> Any:
            elsewhere()

        super().__init__(declared, **own)
        for name, parameter in inspect.signature(signature).parameters.items():
            if parameter.default not in (None, parameter.empty):
                raise InvalidValue(
                    f"{self.name} is remote, so the default of {name!r} would never reach its worker. "
                    "Write None, and keep the default in the worker."
                )
        if reconciles:
            self.reconcile(**asking)(elsewhere)
        if undoes:
            self.compensate(retry=None if undoes is True else undoes)(elsewhere)
        undo = self.policy.compensate
        self.policy = replace(self.policy, remote=True, compensate=undo and replace(undo, remote=True))
        self.check()

    @property
    def full_policy(self) -> Policy:
        """A remote worker may send messages with any result."""
        return replace(super().full_policy, emits=bool(self.policy.effect))

    def _helper(self, fn: Callable[..., Any], role: str, existing: Any, *extra: str) -> Any:
        if self.policy.remote:
            if role == "success hook":
                raise InvalidValue(f"{self.name} is remote, so it has no success hook. Let its reconciler emit.")
            option = "reconcile" if role == "reconciler" else "compensate"
            raise InvalidValue(f"{self.name} is remote, and so is its {role}. Declare it with {option}=True.")
        return super()._helper(fn, role, existing, *extra)


def named(name: str) -> Callable[..., Any]:
    """The signature of a step that is declared by its name alone, and takes any inputs."""

    def step(**inputs: Any) -> Any: ...

    step.__name__ = name
    return step
