"""What the metrics read by index, and an inbox that lets go of an acknowledged quarantine."""

from alembic import op

revision = "0003"
down_revision = "0002"

# A run's deliveries are numbered in the order of its messages, and of each one's recipients.
_EMITTED_AT = """
ALTER TABLE deliveries ADD COLUMN emitted_at timestamptz;
UPDATE deliveries d SET emitted_at = coalesce((
    SELECT e.at FROM events e, json_array_elements(e.data->'recipients')
    WHERE e.stream = 'run/' || d.run_id AND e.type = 'message.emitted'
    ORDER BY e.seq OFFSET d.number - 1 LIMIT 1), now());
ALTER TABLE deliveries ALTER COLUMN emitted_at SET NOT NULL;
"""

_INDEXES = """
CREATE INDEX deliveries_pending ON deliveries (subscriber, emitted_at) WHERE state = 'pending';
CREATE INDEX run_inbox_by_kind ON run_inbox (kind, since);
"""

_VIEWS = r"""
CREATE VIEW quarantines AS
SELECT substr(q.stream, 12) AS stream, q.data->>'reason' AS reason, q.at AS since,
       a.actor AS acknowledged_by, a.at AS acknowledged_at, a.payload AS note
FROM events q LEFT JOIN LATERAL (
    SELECT * FROM events WHERE stream = q.stream AND seq > q.seq ORDER BY seq DESC LIMIT 1
) a ON true
WHERE q.stream >= 'quarantine/' AND q.stream < 'quarantine0' AND q.type <> 'quarantine.acknowledged'
  AND NOT EXISTS (SELECT FROM events WHERE stream = q.stream AND seq > q.seq AND type = 'stream.quarantined');

CREATE OR REPLACE VIEW inbox_of_runs AS
SELECT kind, run_id, NULL::text AS work_id, nullif(node, '') AS node, reason, who, since
FROM run_inbox
UNION ALL
SELECT 'quarantined', substring(stream FROM '^run/(.*)$'), NULL, NULL,
       reason || ' Find out why, then run `ledgerwork acknowledge ' || CASE WHEN stream ~ '^[\w./-]+$' THEN stream
           ELSE $$'$$ || replace(stream, $$'$$, $$'"'"'$$) || $$'$$ END || ' --note TEXT`.' COLLATE "default",
       'admin', since
FROM quarantines WHERE acknowledged_at IS NULL;
"""


def upgrade() -> None:
    for script in (_EMITTED_AT, _INDEXES, _VIEWS):
        op.get_bind().exec_driver_sql(script)
