"""Putting an app's workflows and subscribers on record."""

import logging
from functools import partial

from ledgerwork.api.app import App
from ledgerwork.core.errors import StreamError
from ledgerwork.engine import registry
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.governance import dispatching
from ledgerwork.migrations.runner import install

log = logging.getLogger("ledgerwork.worker")


def register(engine: Engine, app: App, *, take_back: bool) -> dict[str, bool]:
    """`record`, in a database that is first given its tables if it has none."""
    for workflow in app.workflows.values():
        workflow.graph  # noqa: B018  (a mistake in the app is reported before anything is changed)
    install(engine.database)
    return record(engine, app, take_back=take_back)


def record(engine: Engine, app: App, *, take_back: bool) -> dict[str, bool]:
    """For each workflow, whether its name now means another version.

    `take_back` is a person's request. Without it, a name that is broken or from a later release is
    skipped, so that a worker can still run everything else.
    """
    families = {name: [member.graph for member in flow.family] for name, flow in app.workflows.items()}
    subscriptions = app.subscriptions()
    changed = {}
    # Subscribers first: whoever sees a workflow registered may start it, and its messages must find them.
    for name in (None, *families):
        try:
            if name is None:
                engine.transact(partial(registry.register_subscribers, wanted=subscriptions, take_back=take_back))
            else:
                work = partial(registry.register_workflow, graphs=families[name], take_back=take_back)
                changed[name] = engine.transact(work)
        except StreamError as error:
            if take_back:
                raise
            log.error("%s was not registered. %s", repr(name) if name else "A subscriber", error)
    if app.dispatchers:
        engine.transact(lambda tx: dispatching.register(tx.ledger, app.dispatchers.values(), take_back=take_back))
    return changed
