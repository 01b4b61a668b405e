"""Finding the approvals that point to a decision which is not in the log."""

from collections.abc import Container

from ledgerwork.core.events.control import ApprovalDecided
from ledgerwork.core.events.recovery import DecisionMissing
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.events.streams import RUN
from ledgerwork.store.connections.session import Session

# The approvals that lack their decision, by run. An empty list means that one was missing before, and may be back.
Undecided = dict[str, list[StepId]]

# It reads the whole log, as an audit or a rebuild does anyway. A broken run has a finding already.
_DECIDED = f"""
SELECT r.id, e.data->>'node', coalesce(e.data->>'path', ''), coalesce(e.data->>'visit', '1'), (
    SELECT ref->>'target' FROM json_array_elements(CASE WHEN json_typeof(e.refs) = 'array' THEN e.refs END) ref
    WHERE ref->>'relation' = 'decision' LIMIT 1), e.type
FROM {{s}}.events e JOIN {{s}}.run_states r ON r.id = substr(e.stream, {len(RUN) + 1}) AND r.hash IS NOT NULL
WHERE e.type IN ('{ApprovalDecided.type}', '{DecisionMissing.type}') AND starts_with(e.stream, '{RUN}')
"""


def undecided(session: Session, object_ids: Container[str]) -> Undecided:
    found: Undecided = {}
    for run_id, node, path, visit, decision, type_ in session.execute(_DECIDED):
        if type_ == DecisionMissing.type:
            found.setdefault(run_id, [])
        elif decision and decision not in object_ids and node and visit.isdecimal():
            found.setdefault(run_id, []).append(StepId(node, path, int(visit)))
    return found


def object_ids(session: Session) -> set[str]:
    return {object_id for (object_id,) in session.execute("SELECT id FROM {s}.objects")}
