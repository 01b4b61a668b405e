"""Putting an app's workflows and subscribers on record."""

import logging
from functools import partial

from ledgerwork.api.app import App
from ledgerwork.core.errors import StreamError
from ledgerwork.engine import registry
from ledgerwork.engine.engine import Engine
from ledgerwork.migrations.runner import install

log = logging.getLogger("ledgerwork.worker")


def register(engine: Engine, app: App, *, take_back: bool) -> dict[str, bool]:
    """For each workflow, whether its name now means another version. An empty database gets its tables.

    `take_back` is a person's request. Without it, a name that is broken or from a later release is
    skipped, so that a worker can still run everything else.
    """
    families = {name: [member.graph for member in flow.family] for name, flow in app.workflows.items()}
    subscriptions = app.subscriptions()
    install(engine.database)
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
    return changed
