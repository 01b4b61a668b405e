"""Putting an app's workflows, subscribers and schedules on record."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.schedules import fitted
from ledgerwork.core.errors import StreamError
from ledgerwork.core.events.catalog import Subscribed
from ledgerwork.core.schedules import renames
from ledgerwork.engine import registry
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.governance import dispatch
from ledgerwork.engine.operations import schedules as schedule_ops
from ledgerwork.migrations.runner import install
from ledgerwork.projections.read.schedules import schedules
from ledgerwork.workers.channels import subscribers

log = logging.getLogger("ledgerwork.worker")


def register(engine: Engine, app: App, *, take_back: bool) -> dict[str, bool]:
    """`record`, in a database that is first given its tables if it has none."""
    for workflow in app.workflows.values():
        workflow.graph  # noqa: B018  (a mistake in the app is reported before anything is changed)
    install(engine.database)
    renamed = _renamed_schedules(engine, app) if app.schedules else {}
    changed = record(engine, app, subscribers.subscriptions(app), renamed, take_back=take_back)
    # A worker that lacks a schedule may only be an old one. A person who registers an app says that it is complete.
    for each in engine.read(schedules) if take_back else ():
        if each.workflow in app.workflows and each.name not in app.schedules:
            schedule_ops.to_the_end(engine, partial(schedule_ops.remove, name=each.name))
    return changed


def record(
    engine: Engine,
    app: App,
    channels: Iterable[Subscribed] = (),
    renamed: Mapping[str, str] | None = None,
    *,
    take_back: bool,
) -> dict[str, bool]:
    """For each workflow, whether its name now means another version.

    `take_back` is a person's request. Without it, a name that is broken or from a later release is
    skipped, so that a worker can still run everything else.
    """
    families = {name: [member.graph for member in flow.family] for name, flow in app.workflows.items()}
    subscriptions = [*app.subscriptions(), *channels]
    app.schedules |= {name: fitted(each, app.workflows[each.terms.workflow]) for name, each in app.schedules.items()}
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
        engine.transact(lambda tx: dispatch.register(tx.ledger, app.dispatchers.values(), take_back=take_back))
    _declare_schedules(engine, app, renamed or {}, take_back)
    return changed


def _renamed_schedules(engine: Engine, app: App) -> dict[str, str]:
    """The old name of each schedule that the app brings under a new one."""
    live = {each.name: each.workflow for each in engine.read(schedules) if each.state != "removed"}
    new = [declared for name, declared in app.schedules.items() if name not in live]
    dropped = {}
    for name, workflow in live.items() if new else ():
        if workflow in app.workflows and name not in app.schedules:
            with suppress(StreamError):  # it cannot fire either
                dropped[name] = engine.transact(partial(schedule_ops.hold, name=name)).terms
    return renames(new, dropped)


def _declare_schedules(engine: Engine, app: App, renamed: Mapping[str, str], take_back: bool) -> None:
    for name, wanted in app.schedules.items():
        try:
            declare = partial(schedule_ops.declare, wanted=wanted, take_back=take_back, replaces=renamed.get(name))
            schedule_ops.to_the_end(engine, declare)
            state = engine.transact(partial(schedule_ops.hold, name=name))
        except StreamError as error:
            if take_back:
                raise
            log.error("The schedule %r was not registered. %s", name, error)
            continue
        if not schedule_ops.is_current(state, wanted):
            how = "removed" if state.status == "removed" else "changed"
            log.warning("The schedule %r has been %s, and stays so. `ledgerwork register` takes that back.", name, how)
        elif name in renamed:
            log.warning("The schedule %r takes the place of %r, which is removed.", name, renamed[name])
