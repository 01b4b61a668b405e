"""Transactional steps: a step whose result commits with its writes to the user's own database."""

from collections.abc import Callable
from typing import Any, Concatenate, NoReturn, Protocol, TypedDict, TypeVar, Unpack, overload

from msgspec.structs import replace

from ledgerwork.api.authoring.functions import Function
from ledgerwork.api.authoring.limits import Limit
from ledgerwork.api.authoring.options import Retry, check_options
from ledgerwork.api.authoring.steps import P, Step
from ledgerwork.api.calls import C
from ledgerwork.core.durations import Duration
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.graphs.policy import Evidence, Policy, ReconcilePolicy, eraser_of

R = TypeVar("R")

SESSION = "session"
# A database that does not answer is waited for, about a quarter of an hour by default.
_MAX_FLAKES = 20
# The lookup after an interrupted attempt is repeated until the database answers, so no person is ever asked.
_LOOKUP = ReconcilePolicy(max_asks=2**30, settle_ms=100)


class TransactionOptions(TypedDict, total=False):
    name: str | None
    version: str | int
    retry: Retry | None
    timeout: Duration | None
    queue: str
    limit: Limit | None
    max_flakes: int
    repeatable: bool
    evidence: Evidence | None


# Gives a step's `Database` (see `api/databases`), from `ctx.deps`.
Source = Callable[[Any], Any]


class TransactionStep(Step[P, R]):
    """To the state machine its effect is idempotent. Workers look its result up, in place of a reconciler."""

    def __init__(
        self, fn: Callable[..., R], source: Source, *, takes_session: bool, **options: Unpack[TransactionOptions]
    ) -> None:
        check_options(options, TransactionOptions)
        options.setdefault("max_flakes", _MAX_FLAKES)
        super().__init__(fn, effect="idempotent", **options)
        self.source: Source | None = source  # None for a stub of the test harness
        self.takes_session = takes_session
        self.function = self.reconciler = Function(fn, options.get("name"), given=[SESSION] * takes_session)
        if takes_session and not self.function.given:
            raise InvalidValue(f"{self.name} is a transactional step, so it needs a parameter named {SESSION}.")
        self.policy = replace(self.policy, transaction=True, reconcile=_LOOKUP)

    @property
    def full_policy(self) -> Policy:
        """Its messages are stored with its result, so they are never missing."""
        return replace(super().full_policy, emits=False)

    @property
    def functions(self) -> list[Function]:
        return [*dict.fromkeys(super().functions)]

    def is_transactional(self, function: Function) -> bool:
        """A compensator that takes no `session` is an ordinary one."""
        has_session = bool(function.given) or not self.takes_session
        return self.source is not None and function is not self.hook and has_session

    def reconcile(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidValue(f"{self.name} is a transactional step. Its result is looked up, so it needs no reconciler.")

    def _helper(self, fn: Callable[..., Any], role: str, existing: Function | None, *extra: str) -> Function:
        given = [SESSION] if self.takes_session and role == "compensator" else []
        return self._checked_helper(Function(fn, given=given), role, existing, *extra)

    def _undo_policy(self, undo: Policy) -> Policy:
        assert self.compensator
        if not self.is_transactional(self.compensator):
            return undo
        return replace(undo, effect=None, repeatable=True, transaction=True, max_flakes=self.policy.max_flakes)


class Eraser(Step[..., Any]):
    """Deletes what a transactional step has stored for an erased run."""

    def __init__(self, of: TransactionStep[..., Any]) -> None:
        async def on_the_loop() -> None: ...

        def on_a_thread() -> None: ...

        super().__init__(on_the_loop if of.function.is_async else on_a_thread, name="eraser")
        self.of, self.policy = of, eraser_of(of.policy)


class DeclareTransaction(Protocol):
    """What `app.transaction` returns. Callers do not pass `session`, which comes first or just after `ctx`."""

    @overload
    def __call__(self, fn: Callable[Concatenate[C, Any, P], R], /) -> Step[Concatenate[C, P], R]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[Any, P], R], /) -> Step[P, R]: ...
