"""Link forks both ways, keep what compensators return, let quarantines end, and record the installation."""

import secrets

from alembic import op

revision = "0009"
down_revision = "0008"

_FORKS = """
ALTER TABLE run_states ADD fork_of text COLLATE "C", ADD superseded_by text COLLATE "C";
CREATE INDEX run_states_forks ON run_states (fork_of) WHERE fork_of IS NOT NULL;

UPDATE run_states r SET fork_of = substr(ref->>'target', 5)
FROM events e, json_array_elements(CASE WHEN json_typeof(e.refs) = 'array' THEN e.refs END) ref
WHERE (e.stream, e.seq) = ('run/' || r.id, 1) AND r.seq > 0
  AND strpos(e.refs::text, '"fork_of"') > 0 AND ref->>'relation' = 'fork_of';
"""

_UNDO_RECEIPTS = "ALTER TABLE effects ADD undo_receipt jsonb"

_VIEWS = """
CREATE OR REPLACE VIEW schedules AS
SELECT substr(s.stream, 10) AS name, terms->>'workflow' AS workflow, terms->>'cron' AS cron,
       terms->>'timezone' AS timezone, terms->>'missed' AS missed, terms->>'overlap' AS overlap,
       (terms->>'tolerance_ms')::bigint * interval '1 millisecond' AS tolerance, declared.payload AS input, now.state,
       CASE WHEN now.state = 'active' THEN
           timestamptz 'epoch' + CASE WHEN extract(epoch FROM last.slot) * 1000000 >= now.next
                                      THEN last.next ELSE now.next END * interval '1 microsecond'
       END AS next_at,
       last.slot AS last_slot, last.run AS last_run_id, now.at AS changed_at, now.actor AS changed_by
FROM events s
CROSS JOIN LATERAL (
    SELECT data->'terms' AS terms, coalesce((data->>'shown')::json, payload) AS payload FROM events
    WHERE stream = s.stream AND type = 'schedule.declared' ORDER BY seq DESC LIMIT 1
) declared
CROSS JOIN LATERAL (
    SELECT at, actor, (data->>'next')::bigint AS next,
           CASE WHEN type = 'schedule.removed' THEN 'removed'
                WHEN type = 'schedule.paused' OR data->>'paused' IS NOT NULL THEN 'paused' ELSE 'active' END AS state
    FROM events WHERE stream = s.stream ORDER BY seq DESC LIMIT 1
) now
LEFT JOIN LATERAL (
    SELECT split_part(stream, '/', 3)::timestamptz AS slot, (data->>'next')::bigint AS next, data->>'last_run' AS run
    FROM events
    WHERE stream > 'slot/' || substr(s.stream, 10) || '/' AND stream < 'slot/' || substr(s.stream, 10) || '0'
    ORDER BY stream DESC, seq DESC LIMIT 1
) last ON true
WHERE s.stream >= 'schedule/' AND s.stream < 'schedule0' AND s.seq = 1;

CREATE OR REPLACE VIEW all_runs AS
SELECT id, workflow, version, status, standing,
       coalesce(CASE WHEN status IN ('queued', 'running', 'waiting', 'compensating') THEN coalesce((
           SELECT 'The ' || p.kind || ' ' || quote_literal(p.name) || ' was paused by ' || p.paused_by
                  || coalesce(': ' || rtrim(p.note, '.'), '') || '.'
           FROM pauses p WHERE EXISTS (
               SELECT FROM queue q
               WHERE q.run_id = r.id AND q.role <> 'delivery' AND q.attempt IS NULL
                 AND coalesce(q.due_at <= statement_timestamp(), true)
                 AND p.name = CASE p.kind WHEN 'queue' THEN q.queue ELSE r.workflow COLLATE "C" END)
           ORDER BY p.kind DESC, p.name LIMIT 1
       ), (
           SELECT CASE WHEN q.queue = '(engine)' THEN 'No worker is alive.' ELSE
               'No live worker has ' || q.handler || ' on the queue ' || quote_literal(q.queue) || '.' END
           FROM queue q
           WHERE q.run_id = r.id AND q.role <> 'delivery' AND q.kind <> 'kept'
             AND coalesce(q.due_at <= statement_timestamp(), true) AND NOT EXISTS (
               SELECT FROM workers w
               WHERE w.alive_until > statement_timestamp()
                 AND q.queue = ANY (w.queues) AND q.handler = ANY (w.handlers))
           ORDER BY q.node LIMIT 1
       )) END, reason) AS reason,
       input, output, error, failed_node, wake_at, parent_id, work_id, created_at, updated_at, finished_at,
       subject, erased_at, fork_of, superseded_by
FROM run_states r;

CREATE OR REPLACE VIEW runs AS SELECT * FROM all_runs WHERE workflow <> '(work)';

CREATE OR REPLACE VIEW quarantines AS
SELECT substr(q.stream, 12) AS stream, q.data->>'reason' AS reason, q.at AS since,
       a.actor AS acknowledged_by, a.at AS acknowledged_at, a.payload AS note
FROM events q LEFT JOIN LATERAL (
    SELECT * FROM events WHERE stream = q.stream AND seq > q.seq ORDER BY seq DESC LIMIT 1
) a ON true
WHERE q.stream >= 'quarantine/' AND q.stream < 'quarantine0'
  AND q.type NOT IN ('quarantine.acknowledged', 'quarantine.lifted')
  AND NOT EXISTS (
      SELECT FROM events WHERE stream = q.stream AND seq > q.seq
      AND type IN ('stream.quarantined', 'quarantine.lifted'));
"""

# Both numbers are sequences. Emptying the tables cannot lose them, and a dump sets them even where the schema exists.
_INSTALLATION = """
CREATE SEQUENCE installation_number START {id};
CREATE VIEW installation AS SELECT lpad(to_hex(last_value), 16, '0') AS id FROM installation_number;
CREATE SEQUENCE origin_number START {origin};
"""

# Where the log was when this ran, as `store/installation.py` spells it, unless another's data has been loaded since.
_FIRST_HOME = """
DO $$
DECLARE cluster text;
BEGIN
    IF has_function_privilege('pg_catalog.pg_control_system()', 'EXECUTE') THEN
        SELECT system_identifier INTO cluster FROM pg_control_system();
    END IF;
    EXECUTE 'CREATE VIEW first_home AS SELECT CASE last_value WHEN {origin} THEN ' || quote_literal(concat(
        cluster, '/', (SELECT oid FROM pg_database WHERE datname = current_database()), '/', 'events'::regclass::oid
    )) || ' ELSE ''-/-/-'' END AS home FROM origin_number';
END $$
"""


def upgrade() -> None:
    numbers = {name: 1 + secrets.randbelow(2**63 - 1) for name in ("id", "origin")}
    for script in (_FORKS, _UNDO_RECEIPTS, _VIEWS, _INSTALLATION.format(**numbers), _FIRST_HOME.format(**numbers)):
        op.get_bind().exec_driver_sql(script)
