"""Erasure, which is the one change that the log allows, and the views of schedules."""

from alembic import op

revision = "0004"
down_revision = "0003"

# The function names the table by its trigger, and has a fixed path, so that no other `events` can stand in for it.
_GUARD = """
CREATE OR REPLACE TRIGGER history_only_grows
    BEFORE UPDATE OF stream, seq, version, at, type, actor, refs, data, hash OR DELETE OR TRUNCATE ON events
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

CREATE FUNCTION refuse_all_but_erasure() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    erased record := OLD;
    tombstone integer;
BEGIN
    erased.erased_digest := sha256(OLD.salt || convert_to(OLD.payload::text, 'UTF8'));
    erased.payload := NULL;
    erased.salt := NULL;
    IF OLD.payload IS NOT NULL AND NEW *= erased AND OLD.stream ~ '^(run|key|refusal/run)/' THEN
        EXECUTE 'SELECT seq FROM ' || TG_RELID::regclass || ' WHERE stream = $1 AND seq > $2'
            ' AND type = ''payloads.erased'' ORDER BY seq DESC LIMIT 1' INTO tombstone USING OLD.stream, OLD.seq;
        IF tombstone IS NOT NULL THEN
            RETURN NEW;
        END IF;
    END IF;
    RAISE EXCEPTION USING
        MESSAGE = 'History only grows: ' || TG_OP || ' is refused on ' || TG_TABLE_NAME,
        HINT = 'A correction is a new event. Payloads are erased by `ledgerwork erase` and `ledgerwork prune`.',
        ERRCODE = 'insufficient_privilege';
END $$;

CREATE TRIGGER only_erasure_changes_it BEFORE UPDATE ON events
    FOR EACH ROW EXECUTE FUNCTION refuse_all_but_erasure();
"""

_RUNS = """
-- On the log and not on a table that may be empty, so that erasing a subject misses nothing.
CREATE INDEX events_by_subject ON events ((payload::text), stream) WHERE type = 'subject.named' AND payload IS NOT NULL;

ALTER TABLE run_states ADD COLUMN subject text, ADD COLUMN erased_at timestamptz;

CREATE OR REPLACE VIEW all_runs AS
SELECT id, workflow, version, status, standing,
       coalesce(CASE WHEN status IN ('queued', 'running', 'waiting', 'compensating') THEN (
           SELECT CASE WHEN q.queue = '(engine)' THEN 'No worker is alive.' ELSE
               'No live worker has ' || q.handler || ' on the queue ' || quote_literal(q.queue) || '.' END
           FROM queue q
           WHERE q.run_id = r.id AND q.role <> 'delivery' AND q.kind <> 'kept'
             AND q.due_at <= statement_timestamp() AND NOT EXISTS (
               SELECT FROM workers w
               WHERE w.alive_until > statement_timestamp()
                 AND q.queue = ANY (w.queues) AND q.handler = ANY (w.handlers))
           ORDER BY q.node LIMIT 1
       ) END, reason) AS reason,
       input, output, error, failed_node, wake_at, parent_id, work_id, created_at, updated_at, finished_at,
       subject, erased_at
FROM run_states r;

CREATE OR REPLACE VIEW runs AS SELECT * FROM all_runs WHERE workflow <> '(work)';
"""

_SCHEDULES = """
CREATE VIEW schedule_slots AS
SELECT split_part(stream, '/', 2) AS schedule, split_part(stream, '/', 3)::timestamptz AS slot,
       substr(type, 6) AS outcome, data->>'reason' AS reason, data->>'run' AS run_id,
       data->>'backfill' IS NOT NULL AS backfill, at AS recorded_at, actor AS recorded_by, stream
FROM events e WHERE stream >= 'slot/' AND stream < 'slot0'
  AND NOT EXISTS (SELECT FROM events later WHERE later.stream = e.stream AND later.seq > e.seq);

CREATE VIEW schedules AS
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
    SELECT data->'terms' AS terms, payload FROM events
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
"""


def upgrade() -> None:
    for script in (_GUARD, _RUNS, _SCHEDULES):
        op.get_bind().exec_driver_sql(script)
