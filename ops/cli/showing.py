"""Showing one run in full."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ledgerwork.core.names import check_name
from ledgerwork.ops.cli import output
from ledgerwork.ops.cli.base import AsJson, RunId, command
from ledgerwork.ops.cli.listing import PANEL
from ledgerwork.ops.cli.site import Site

if TYPE_CHECKING:
    from ledgerwork.ops.dossier import Dossier, OpenApproval
    from ledgerwork.projections.queries import AttemptInfo, EffectInfo, StepInfo


@command(PANEL)
def show(site: Site, run: RunId, as_json: AsJson = False) -> None:
    """Show a run: why it is where it is, its steps, attempts, effects and deliveries."""
    from ledgerwork.ops.dossier import read_dossier

    run_id = check_name(run, "A run's id")
    dossier = site.engine.read(lambda session: read_dossier(session, run_id), snapshot=True)
    if as_json:
        parts = dict(vars(dossier))
        output.print_json(vars(parts.pop("run")) | vars(parts.pop("values")) | parts)
    else:
        _print(dossier)


def _print(dossier: Dossier) -> None:
    run, glimpse = dossier.run, output.glimpse
    output.fields(
        {
            "run": run.id,
            "workflow": f"{run.workflow} (version {run.version[:12]})",
            "work": run.work_id,
            "status": run.status,
            "standing": run.standing,
            "reason": run.reason,
            "started": run.created_at,
            "wakes": run.wake_at,
            "finished": run.finished_at,
            "input": glimpse(dossier.values.input),
            "output": glimpse(dossier.values.output),
        }
    )
    for asked in dossier.approvals:
        output.say()
        output.say("Waiting for approval")
        terms = {"node": _node(asked), "title": asked.title, "role": asked.role, "digest": asked.digest}
        output.fields(terms | {"params": output.as_json(asked.params)})
    output.table(
        ("node", "status", "attempts", "result"),
        [(_node(step), step.status, step.attempts, _result(step)) for step in dossier.steps],
        "Steps",
    )
    output.table(
        ("node", "kind", "no", "cause", "worker", "outcome", "detail"),
        [(_node(a), a.kind, a.number, a.cause, a.worker, a.outcome or "open", _ending(a)) for a in dossier.attempts],
        "Attempts",
    )
    output.table(
        ("node", "state", "key", "receipt"),
        [
            (_node(e), f"{e.state}, disputed" if e.disputed else e.state, e.key, glimpse(e.receipt))
            for e in dossier.effects
        ],
        "Effects",
    )
    output.table(
        ("id", "topic", "subscriber", "state", "attempts", "error"),
        [(d.id, d.topic, d.subscriber, d.state, d.attempts, _error(d.error)) for d in dossier.deliveries],
        "Deliveries",
    )
    output.table(
        ("at", "by", "asked for", "input"),
        [(event.at, event.actor, glimpse(event.data), glimpse(event.payload)) for event in dossier.refusals],
        "Refused starts",
    )


def _node(row: StepInfo | AttemptInfo | EffectInfo | OpenApproval) -> str:
    return row.node + (f"[{row.path}]" if row.path else "") + (f" (visit {row.visit})" if row.visit > 1 else "")


def _result(step: StepInfo) -> str:
    if step.degraded:
        return f"degraded: fell back to {output.glimpse(step.output) or 'null'}"
    return output.glimpse(step.output) if step.status == "succeeded" else _error(step.error)


def _ending(attempt: AttemptInfo) -> str:
    if attempt.ended_at is None:
        return f"since {attempt.started_at.isoformat(timespec='seconds')}"
    took = f"{(attempt.ended_at - attempt.started_at).total_seconds():.2f} s"
    late = attempt.late_outcome and f"reported late: {attempt.late_outcome}"
    return "; ".join(filter(None, (took, late, _error(attempt.error))))


def _error(error: Any) -> str:
    from ledgerwork.core import payloads
    from ledgerwork.core.runs.status import describe

    if isinstance(error, dict) and {"type", "message"} <= error.keys():
        return describe(payloads.dump(error))
    return output.glimpse(error)
