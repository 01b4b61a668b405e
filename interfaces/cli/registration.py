"""Commands that register an app's workflows and subscribers, or remove a subscriber."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

from ledgerwork.engine import registry
from ledgerwork.interfaces.cli import output, tables
from ledgerwork.interfaces.cli.apps import load_app
from ledgerwork.interfaces.cli.command import AsJson, Site, argument, command
from ledgerwork.interfaces.cli.worker import Target
from ledgerwork.workers.channels.subscribers import subscriptions
from ledgerwork.workers.runtime import registration


@command
def register(site: Site, target: Target, as_json: AsJson = False) -> None:
    with redirect_stdout(sys.stderr):  # whatever the module prints is no part of the report
        app = load_app(target)
        versions = {name: workflow.graph.digest for name, workflow in app.workflows.items()}
    site.engine.limits = app.limits
    changed = registration.register(site.engine, app, take_back=True)
    subscribers = sorted(each.policy.step for each in (*app.subscriptions(), *subscriptions(app)))
    schedules = [{"name": s.name, "state": s.state} for s in site.client.schedules() if s.workflow in versions]
    if as_json:
        workflows = [{"name": name, "version": versions[name], "changed": changed[name]} for name in versions]
        output.print_json({"workflows": workflows, "subscribers": subscribers, "schedules": schedules})
        return
    rows = [(name, "registered" if changed[name] else "unchanged", versions[name]) for name in versions]
    tables.table(("workflow", "result", "version"), rows)
    if subscribers:
        output.say(f"Subscribers: {', '.join(subscribers)}.")
    if schedules:
        output.say(f"Schedules: {', '.join('{name} ({state})'.format(**each) for each in schedules)}.")


@command
def unsubscribe(
    site: Site,
    name: Annotated[str, argument("NAME", "The subscriber's name.")],
    as_json: AsJson = False,
) -> None:
    site.engine.transact(lambda tx: registry.unsubscribe(tx, name))
    text = (
        f"{name!r} gets no new messages. Those already addressed to it are still delivered. "
        "`ledgerwork register MODULE:APP` subscribes it again."
    )
    output.report(as_json, {"unsubscribed": name}, text)
