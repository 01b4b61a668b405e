"""Registers an app's workflows, subscribers and schedules."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.schedules import checked
from ledgerwork.core.errors import StreamError
from ledgerwork.core.events.catalog import Subscribed
from ledgerwork.core.schedules import Declaration, renames
from ledgerwork.engine import registry
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.governance import dispatch
from ledgerwork.engine.operations import schedules as schedule_ops
from ledgerwork.migrations.runner import install
from ledgerwork.projections.read import raw
from ledgerwork.workers.channels import subscribers

log = logging.getLogger("ledgerwork.worker")


def check_workflows(app: App) -> None:
    for workflow in app.workflows.values():
        workflow.graph  # noqa: B018  (a mistake in the app is reported before anything is changed)


def register(engine: Engine, app: App, *, take_back: bool) -> dict[str, bool]:
    """Create the tables if there are none, then call `record`."""
    check_workflows(app)
    install(engine.database)
    renamed = _renamed_schedules(engine, app) if app.schedules else {}
    changed = record(engine, app, subscribers.subscriptions(app), renamed, take_back=take_back)
    # A worker that lacks a schedule may just be old, so only a person's request removes schedules.
    for name, scheduled in engine.read(raw.scheduled_workflows).items() if take_back else ():
        if scheduled in app.workflows and name not in app.schedules:
            schedule_ops.repeat_until_done(engine, partial(schedule_ops.remove, name=name))
    return changed


def record(
    engine: Engine,
    app: App,
    channels: Iterable[Subscribed] = (),
    renamed: Mapping[str, str] | None = None,
    *,
    take_back: bool,
) -> dict[str, bool]:
    """Returns, for each workflow, whether its current version changed.

    `take_back` means that a person asked. Without it, a name whose stream is broken or from a later release is skipped,
    so that a worker can still run everything else.
    """
    families = {name: [member.graph for member in flow.family] for name, flow in app.workflows.items()}
    subscriptions = [*app.subscriptions(), *channels]
    app.schedules |= {name: checked(each, app.workflows[each.terms.workflow]) for name, each in app.schedules.items()}
    changed = {}
    # Subscribers go first: a workflow can be started once it is registered, and its messages need them.
    with _skip_if_unreadable("A subscriber", take_back):
        engine.transact(partial(registry.register_subscribers, wanted=subscriptions, take_back=take_back))
    for name, graphs in families.items():
        with _skip_if_unreadable(repr(name), take_back):
            changed[name] = engine.transact(partial(registry.register_workflow, graphs=graphs, take_back=take_back))
    if app.dispatchers:
        engine.transact(lambda tx: dispatch.register(tx.ledger, app.dispatchers.values(), take_back=take_back))
    for name, wanted in app.schedules.items():
        with _skip_if_unreadable(f"The schedule {name!r}", take_back):
            _declare_schedule(engine, name, wanted, (renamed or {}).get(name), take_back)
    return changed


@contextmanager
def _skip_if_unreadable(what: str, take_back: bool) -> Iterator[None]:
    try:
        yield
    except StreamError as error:
        if take_back:
            raise
        log.error("%s was not registered. %s", what, error)


def _renamed_schedules(engine: Engine, app: App) -> dict[str, str]:
    """The old name of each schedule that the app brings under a new one."""
    live = engine.read(raw.scheduled_workflows)
    new = [declared for name, declared in app.schedules.items() if name not in live]
    dropped = {}
    for name, workflow in live.items() if new else ():
        if workflow in app.workflows and name not in app.schedules:
            with suppress(StreamError):  # it cannot fire either
                dropped[name] = engine.transact(partial(schedule_ops.hold, name=name)).terms
    return renames(new, dropped)


def _declare_schedule(engine: Engine, name: str, wanted: Declaration, replaces: str | None, take_back: bool) -> None:
    declare = partial(schedule_ops.declare, wanted=wanted, take_back=take_back, replaces=replaces)
    schedule_ops.repeat_until_done(engine, declare)
    state = engine.transact(partial(schedule_ops.hold, name=name))
    if not schedule_ops.is_current(state, wanted):
        how = "removed" if state.status == "removed" else "changed"
        log.warning("The schedule %r has been %s, and stays so. `ledgerwork register` takes that back.", name, how)
    elif replaces:
        log.warning("The schedule %r takes the place of %r, which is removed.", name, replaces)
