"""A client whose starts and signals join Django's current `atomic` block.

No worker sees what has joined a block until that commits, and the run is locked meanwhile. So to wait for such a run
inside the block would be to wait for ever, and its handles refuse.
"""

from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from django.db import connections

from ledgerwork.api.client.client import AnyWorkflow, Client
from ledgerwork.api.client.internal import acting_as
from ledgerwork.api.client.questions import Question
from ledgerwork.api.client.runs import Cancellation, Run
from ledgerwork.api.client.stream_reader import StreamReader
from ledgerwork.core.errors import UsageError
from ledgerwork.core.names import check_name
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.integrations.django import settings
from ledgerwork.store.connections.borrowed import BorrowedSession

_clients: dict[tuple[str, str | None], Client] = {}  # by URL and schema
stand_ins: list[Callable[[str | None], Client]] = []  # in a test, the last of these replaces `get_client`


def get_client(identity: str | None = None) -> Client:
    """The process's client. A start or a signal commits or rolls back with the current `atomic` block, if any.

    With `identity`, it acts as that caller: it has only the roles granted to them, and the project vouches for
    their acts.
    """
    if identity is not None:
        check_name(identity, "An identity")
    if stand_ins:
        return stand_ins[-1](identity)
    url, schema = place = settings.database_url(), settings.schema()
    client = _clients.get(place) or _clients.setdefault(place, _Client(url, schema=schema))
    return client if identity is None else acting_as(client, identity, "application")


def close_clients() -> None:
    """They connect again if they are used."""
    for client in [*_clients.values()]:
        client.close()


@dataclass(frozen=True)
class _Uncommitted:
    """An `on_commit` hook that does nothing. Django keeps it for just as long as these runs' changes are pending."""

    run_ids: frozenset[str]

    def __call__(self) -> None: ...


def _note_uncommitted(runs: Iterable[Run]) -> None:
    if (django := connections[settings.alias()]).in_atomic_block:
        django.on_commit(_Uncommitted(frozenset(run.id for run in runs)))


class _Client(Client):
    def _borrow(self, connection: object, loop: AbstractEventLoop | None) -> BorrowedSession | None:
        if connection is None and not (django := connections[settings.alias()]).get_autocommit():
            django.validate_no_broken_transaction()
            connection = django.connection
        return super()._borrow(connection, loop)

    def _start(self, *arguments: Any, **named: Any) -> Run:
        _note_uncommitted([run := super()._start(*arguments, **named)])
        return run

    def _start_many(self, *arguments: Any, **named: Any) -> list[Run]:
        _note_uncommitted(runs := super()._start_many(*arguments, **named))
        return runs

    def _signal_with_start(self, *arguments: Any, **named: Any) -> Run:
        _note_uncommitted([run := super()._signal_with_start(*arguments, **named)])
        return run

    def _handle(self, workflow: AnyWorkflow, run_id: str) -> Run:
        return _Run(self, run_id, super()._handle(workflow, run_id)._returns)

    def run(self, id: str) -> Run:
        run = _Run(self, id)
        if not run.is_uncommitted:
            super().run(id)
        return run


class _Run(Run):
    @property
    def is_uncommitted(self) -> bool:
        hooks = (entry[1] for entry in connections[settings.alias()].run_on_commit)
        return any(isinstance(hook, _Uncommitted) and self.id in hook.run_ids for hook in hooks)

    def _require_committed(self) -> None:
        if self.is_uncommitted:
            raise UsageError(
                f"Run {self.id!r} was started or signalled in an `atomic` block that is still open, so no worker can "
                "see that yet. Make this call after the block. With ATOMIC_REQUESTS, mark the view with "
                "@transaction.non_atomic_requests. In a TestCase, use ledgerwork.integrations.django.testing.harness."
            )

    def _wait(self, question: Question, seconds: float | None) -> Any:
        self._require_committed()
        return super()._wait(question, seconds)

    def _reader(self, name: str, after: int | None) -> StreamReader:
        self._require_committed()
        return super()._reader(name, after)

    def _ask(self, request: commands.Request, session: BorrowedSession | None = None) -> Decision:
        if session is None:
            self._require_committed()
        decision = super()._ask(request, session)
        if session:
            _note_uncommitted([self])
        return decision

    def _ask_judged(self, answer: commands.Judged) -> Decision:
        self._require_committed()
        return super()._ask_judged(answer)

    def cancel(self, compensate: bool = False) -> Cancellation:
        self._require_committed()
        return super().cancel(compensate)
