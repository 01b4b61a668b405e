"""The test harness in a Django project."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime

from django.db import connections

from ledgerwork.api.authoring.app import App
from ledgerwork.integrations.django.clients import stand_ins
from ledgerwork.integrations.django.connections import lent
from ledgerwork.testing.harness import NO_DEPS, Harness

__all__ = ["harness"]


@contextmanager
def harness(app: App, *, now: datetime | str | None = None, deps: object = NO_DEPS) -> Iterator[Harness]:
    """A `Harness` whose clients `get_client` returns during the block. At the end, its runs are audited.

    In a `TestCase`, steps run in the test's transactions, so they see its rows, and their writes are rolled back.
    """
    made = Harness(app, now=now, deps=deps)
    with ExitStack() as stack:
        stand_ins.append(lambda identity: made.client if identity is None else made.client_as(identity))
        stack.callback(stand_ins.pop)
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block and connection.alias not in lent:
                connection.inc_thread_sharing()
                stack.callback(connection.dec_thread_sharing)
                lent[connection.alias] = connection
                stack.callback(lent.pop, connection.alias)
        yield made
    made.audit()
