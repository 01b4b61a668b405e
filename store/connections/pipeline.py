"""The write path's statements, sent several to a round trip and planned once.

Every message ends in a sync. psycopg's own pipeline mode does not promise that, and a server that awaits a sync
is not idle, so it would never time out the transaction of a worker that froze.
"""

import re
import select
import socket
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from ledgerwork.store.connections.interrupts import wait_interruptibly
from ledgerwork.store.connections.session import STATEMENTS_KEPT

# Each costs the server up to some hundreds of kilobytes, and a write has a statement for each set of tables.
_MOST_PREPARED = 200
# After this statement, each is prepared anew when it is next used.
FORGET_PREPARED = "DEALLOCATE ALL"


class Pipeline:
    def __init__(self, connection: psycopg.Connection[Any], descriptor: socket.socket) -> None:
        self._pgconn, self._descriptor = connection.pgconn, descriptor
        self._poll = select.poll()
        self._rows = Transformer(connection)
        self._unsent: list[tuple[str, Mapping[str, object], list[Sequence[Any]]]] = []
        # For each result to come: the list that takes its rows, or the statement that it prepares.
        self._awaited: list[list[Sequence[Any]] | bytes] = []
        self._names: dict[bytes, bytes] = {}
        self._named = 0
        self.prepares = False

    @property
    def in_flight(self) -> bool:
        return bool(self._awaited)

    def add(self, sql: str, parameters: Mapping[str, object]) -> list[Sequence[Any]]:
        """The list has the statement's rows once `receive` has returned."""
        rows: list[Sequence[Any]] = []
        self._unsent.append((sql, parameters, rows))
        return rows

    def drop_unsent(self) -> None:
        self._unsent = []

    def forget(self) -> None:
        """For a connection that is being closed."""
        self._unsent, self._awaited = [], []

    def send(self) -> None:
        pgconn, unsent, self._unsent = self._pgconn, self._unsent, []
        self.receive()
        if not unsent:
            return
        pgconn.enter_pipeline_mode()
        for sql, parameters, rows in unsent:
            statement, order = _numbered(sql)
            values = [None if (value := parameters[name]) is None else str(value).encode() for name in order]
            if sql == FORGET_PREPARED:
                self._names.clear()
                pgconn.send_query_params(statement, values)
            elif name := self._name(statement):
                pgconn.send_query_prepared(name, values)
            else:
                pgconn.send_query_params(statement, values)
            self._awaited.append(rows)
        pgconn.pipeline_sync()
        while pgconn.flush():
            self._wait(select.POLLIN | select.POLLOUT)

    def _name(self, statement: bytes) -> bytes | None:
        name = self._names.get(statement)
        if name is None and self.prepares and len(self._names) < _MOST_PREPARED:
            self._named += 1
            name = self._names[statement] = b"ledgerwork_%d" % self._named
            self._pgconn.send_prepare(name, statement)
            self._awaited.append(statement)
        return name

    def receive(self) -> None:
        """Wait for all that has been sent. The first error is raised, and nothing after it was executed."""
        awaited, self._awaited, failure = self._awaited, [], None
        if not awaited:
            return
        try:
            for target in awaited:
                result = self._result()
                if result.status == ExecStatus.FATAL_ERROR:
                    failure = failure or psycopg.errors.error_from_result(result)
                if isinstance(target, bytes):
                    if failure:
                        self._names.pop(target, None)
                elif result.ntuples:
                    self._rows.set_pgresult(result)
                    target += self._rows.load_rows(0, result.ntuples, tuple)
                self._next()  # the end of that statement's results
            self._result()  # the sync
            self._pgconn.exit_pipeline_mode()
        except psycopg.OperationalError as lost:
            self._pgconn.finish()  # there is no telling where the conversation stands
            raise failure or lost from None
        if failure:
            raise failure

    def _result(self) -> PGresult:
        if (result := self._next()) is None:
            raise psycopg.OperationalError("the server stopped answering")
        return result

    def _next(self) -> PGresult | None:
        while self._pgconn.is_busy():
            self._wait(select.POLLIN)
        return self._pgconn.get_result()

    def _wait(self, ready: int) -> None:
        (poll := self._poll).register(self._descriptor, ready)
        wait_interruptibly(lambda seconds: poll.poll(seconds * 1000))
        self._pgconn.consume_input()


@lru_cache(maxsize=STATEMENTS_KEPT)
def _numbered(sql: str) -> tuple[bytes, tuple[str, ...]]:
    """The statement with the server's placeholders, and the names of its parameters in their order."""
    order = tuple(dict.fromkeys(re.findall(r"%\((\w+)\)s", sql)))
    return (sql % {name: f"${place}" for place, name in enumerate(order, 1)}).encode(), order
