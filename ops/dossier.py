"""All that is known about one run."""

from dataclasses import dataclass, replace
from typing import Any

from ledgerwork.core.events.streams import REFUSAL, RUN
from ledgerwork.engine.staging import no_such_run
from ledgerwork.projections import queries
from ledgerwork.store.sessions import Session


@dataclass(frozen=True)
class Dossier:
    run: queries.RunInfo
    values: queries.RunValues
    steps: list[queries.StepInfo]
    attempts: list[queries.AttemptInfo]
    effects: list[queries.EffectInfo]
    deliveries: list[queries.DeliveryInfo]
    refusals: list[queries.EventInfo]


def read_dossier(session: Session, run_id: str) -> Dossier:
    """The tables' rows, with inputs, outputs and receipts from the log: `jsonb` respells NUL and some numbers."""
    run = queries.run(session, run_id)
    if run is None:
        raise no_such_run(run_id)
    latest = {
        _about(event.type, event.data): event.payload
        for event in queries.history(session, RUN + run_id)
        if isinstance(event.data, dict) and event.data.get("role", "step") == "step"
    }

    def exact(projected: Any, event_type: str, row: queries.View | None = None) -> Any:
        return None if projected is None else latest.get(_about(event_type, vars(row) if row else {}), projected)

    (values,) = queries.values(session, run_id)
    return Dossier(
        run,
        replace(values, input=exact(values.input, "run.started"), output=exact(values.output, "run.succeeded")),
        [replace(step, output=exact(step.output, "step.succeeded", step)) for step in queries.steps(session, run_id)],
        queries.attempts(session, run_id),
        [replace(e, receipt=exact(e.receipt, "effect.confirmed", e)) for e in queries.effects(session, run_id)],
        queries.deliveries(session, run_id),
        queries.history(session, REFUSAL + RUN + run_id),
    )


def _about(event_type: str, fields: dict[str, Any]) -> str:
    # As text, since a forged event's fields need not be hashable.
    return repr((event_type, fields.get("node"), fields.get("path", ""), fields.get("visit", 1)))
