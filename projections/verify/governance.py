"""Checking the governance tables against a full reading of the log, and that reading against the laws."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from ledgerwork.core.errors import StreamError
from ledgerwork.core.events.streams import PROFILE, RUN
from ledgerwork.core.governance import Reading, laws, read
from ledgerwork.core.proofs import Decisions
from ledgerwork.projections import evidence
from ledgerwork.projections.loader import Loader
from ledgerwork.projections.verify import proofs
from ledgerwork.projections.verify.decisions import Undecided, undecided
from ledgerwork.projections.verify.runs import Finding
from ledgerwork.projections.verify.scan import batched
from ledgerwork.projections.write import governance_rows
from ledgerwork.store import bulk
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema.rows import ReadingRow, Row, SourceRow

SUBJECT = "governance"
_SOURCES_A_STATEMENT = 20_000
_PROFILES = f"SELECT data->>'digest' FROM {{s}}.events WHERE stream = '{PROFILE}'"
_ANY_QUARANTINED_SOURCE = f"SELECT 1 FROM {{s}}.events WHERE {evidence.QUARANTINED} LIMIT 1"
# Index: run_states_of_work. A broken run has a finding already.
_OPENINGS = f"""SELECT r.id, r.work_id, e.data::text
    FROM {{s}}.run_states r JOIN {{s}}.events e ON stream = '{RUN}' || id
    WHERE work_id IS NOT NULL AND parent_id IS NULL AND r.hash IS NOT NULL AND e.type = 'run.opened'
      AND json_typeof(e.data) = 'object'"""


def check(loader: Loader) -> tuple[list[Finding], Undecided]:
    """The findings, and the approvals whose decisions are missing. The session must be in a snapshot."""
    session, losses, listed = loader.session, list[StreamError](), list[SourceRow]()
    decisions = Decisions(history := proofs.Authorities().history(session))
    try:
        survey = evidence.survey(loader)
        stored = proofs.offering(evidence.scan(session, survey, losses), decisions)
        reading = read(evidence.listing(stored, listed), survey.profile)
    except StreamError:
        return [], {}  # the check of each stream reports it
    findings = [Finding("broken", loss.stream, str(loss)) for loss in losses]
    findings += [Finding("law", SUBJECT, breach) for breach in laws.violations(reading)]
    ids = {record.node.id for record in reading.records.values()}
    if not (losses or session.execute(_ANY_QUARANTINED_SOURCE)):
        findings += _ungrounded_openings(session, reading, ids)
    wrong = chain(proofs.wrong_decisions(session, decisions), proofs.wrong_inheritances(loader, history))
    findings += [Finding("unproved", *each) for each in wrong]
    expected: list[governance_rows.Rows] = [{SourceRow: batch} for batch in batched(listed, _SOURCES_A_STATEMENT)]
    if survey.on_record or survey.last_source:
        row = governance_rows.of_reading(survey.profile, survey.last_source, bool(reading.records))
        expected.append({ReadingRow: [row]})
    differing = _differing(session, chain(expected, governance_rows.of_changes(reading.as_changes())))
    if differing and not losses:
        detail = f"The rows in {', '.join(differing)} differ from a full reading of the evidence."
        findings.append(Finding("tables", SUBJECT, detail))
    return findings, undecided(session, ids)


def _ungrounded_openings(session: Session, reading: Reading, ids: set[str]) -> Iterator[Finding]:
    """Law 5, no start without admission: the task, profile and evidence that a run names must all be in the log."""
    profiles = {digest for (digest,) in session.execute(_PROFILES)}
    for run_id, work_id, data in session.execute(_OPENINGS):
        opened = msgspec.json.decode(data)
        task = reading.records.get(str(opened.get("task_digest")))
        # Another profile may refuse objects that this one admitted, so only its own openings can be checked.
        grounded = opened.get("profile_digest") != reading.profile.digest or (
            task and task.node.work_id == work_id and ids.issuperset(opened.get("evidence", ()))
        )
        if not grounded or opened.get("profile_digest") not in profiles:
            yield Finding("law", RUN + run_id, "It breaks law 5: what opened its gate is not in the log.")


def _differing(session: Session, batches: Iterable[governance_rows.Rows]) -> list[str]:
    """A table is right if it has every expected row, and no more rows than that."""
    expected, present = Counter[type[Row]](), Counter[type[Row]]()
    for batch in batches:
        for row_type, found in batch.items():
            expected[row_type] += len(found)
            present[row_type] += session.execute(_count_present(row_type), rows=bulk.encode(found))[0][0]
    totals = {each: session.execute(f"SELECT count(*) FROM {{s}}.{each.table}")[0][0] for each in governance_rows.ALL}
    return [each.table for each, total in totals.items() if not expected[each] == present[each] == total]


def _count_present(row_type: type[Row]) -> str:
    table, key, columns = row_type.table, bulk.key_of(row_type), bulk.columns_of(row_type)
    return bulk.bind(f"""
        SELECT count(*) FROM ({bulk.select(columns)}) e, LATERAL (
            SELECT * FROM {{s}}.{table} t WHERE ({bulk.names(key, "t.")}) = ({bulk.names(key, "e.")}) OFFSET 0) t
        WHERE ({bulk.names(columns, "t.")}) IS NOT DISTINCT FROM ({bulk.names(columns, "e.")})
    """)
