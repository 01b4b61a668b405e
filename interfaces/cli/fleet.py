"""Commands that pause and resume, and that list queues, workers and versions."""

from typing import Annotated

import typer

from ledgerwork.interfaces.cli import output, tables
from ledgerwork.interfaces.cli.command import AsJson, Site, command, option

_Queue = Annotated[str | None, option("NAME", "The queue.")]
_Workflow = Annotated[str | None, option("NAME", "The workflow, in all of its versions.")]


@command
def pause(
    site: Site,
    queue: _Queue = None,
    workflow: _Workflow = None,
    note: Annotated[str | None, option("TEXT", "Why. Waiting runs show it.")] = None,
    as_json: AsJson = False,
) -> None:
    changed = site.client.pause(queue=queue, workflow=workflow, note=note)
    _report(queue, workflow, "is paused." if changed else "was paused already.", True, changed, as_json)


@command
def resume(site: Site, queue: _Queue = None, workflow: _Workflow = None, as_json: AsJson = False) -> None:
    changed = site.client.resume(queue=queue, workflow=workflow)
    _report(queue, workflow, "is resumed." if changed else "was not paused.", False, changed, as_json)


def _report(queue: str | None, workflow: str | None, said: str, paused: bool, changed: bool, as_json: bool) -> None:
    kind, name = ("workflow", workflow) if queue is None else ("queue", queue)
    result = {"kind": kind, "name": name, "paused": paused, "changed": changed}
    output.report(as_json, result, f"The {kind} {name!r} {said}")


@command
def queues(site: Site, as_json: AsJson = False) -> None:
    found, pauses = site.client.queues(), site.client.pauses()
    rows = [
        (q.name, q.depth, f"{q.age_seconds:.0f}s", q.running, q.scheduled, q.limited, q.held, q.workers) for q in found
    ]
    columns = ("queue", "depth", "age", "running", "scheduled", "limited", "held", "workers")
    empty = "Nothing is queued, and no worker is alive."
    tables.listing(as_json, {"queues": found, "pauses": pauses}, columns, rows, empty)
    if not as_json:
        paused = [(each.kind, each.name, each.paused_by, each.paused_at, each.note) for each in pauses]
        tables.table(("kind", "name", "by", "since", "note"), paused, "Paused")


@command
def workers(site: Site, as_json: AsJson = False) -> None:
    found = site.client.workers()
    rows = [(w.name, "alive" if w.alive else "dead", w.running, w.started_at, ", ".join(w.queues)) for w in found]
    tables.listing(as_json, found, ("worker", "state", "running", "started", "queues"), rows, "No worker is alive.")


@command
def versions(site: Site, as_json: AsJson = False) -> None:
    found = site.client.versions()
    if as_json:
        output.print_json({"workflows": found.workflows, "steps": found.steps, "missing": found.missing})
    elif found.workflows or found.steps:
        flows = [(w.name, w.version, "yes" if w.current else "no", w.in_flight, w.oldest) for w in found.workflows]
        tables.table(("workflow", "version", "current", "in flight", "oldest"), flows)
        steps = [
            (s.kind, s.name, s.version, s.queue, "yes" if s.current else "no", s.in_flight, s.queued, len(s.workers))
            for s in found.steps
        ]
        tables.table(("kind", "name", "version", "queue", "current", "in flight", "queued", "workers"), steps, "Code")
        if any(step.kind == "function" and (step.current or step.in_flight) for step in found.steps):
            output.note(
                "A step that a durable function calls is counted only while it is queued. Before you delete one, "
                "run `ledgerwork replay MODULE:APP` with the new code."
            )
        for step in found.missing:
            who = f"{output.count(step.in_flight, 'run')} in flight" if step.in_flight else "new runs"
            output.note(
                f"No live worker has {step.kind} {step.name}@{step.version} on the queue {step.queue!r}: "
                f"{who} may need it."
            )
    else:
        output.note("No workflow is registered yet.")
    if found.missing:
        raise typer.Exit(1)
