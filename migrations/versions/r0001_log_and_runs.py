"""The log, its guard, and the projections of runs."""

from alembic import op

revision = "0001"
down_revision = None

_LOG = """
CREATE TABLE events (
    stream text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    version smallint NOT NULL,
    at timestamptz NOT NULL,
    type text NOT NULL,
    actor text NOT NULL,
    refs json NOT NULL,
    data json NOT NULL,
    payload json,
    salt bytea,
    erased_digest bytea,
    hash bytea NOT NULL,
    PRIMARY KEY (stream, seq)
);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING
        MESSAGE = 'History only grows: ' || TG_OP || ' is refused on ' || TG_TABLE_NAME,
        HINT = 'A correction is a new event.',
        ERRCODE = 'insufficient_privilege';
END $$;

CREATE TRIGGER history_only_grows BEFORE UPDATE OR DELETE OR TRUNCATE ON events
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
"""

_STEP_KEY = """
    run_id text COLLATE "C" NOT NULL,
    node text COLLATE "C" NOT NULL,
    path text COLLATE "C" NOT NULL,
    visit integer NOT NULL"""

# Rows that are updated leave room on their page, so that most updates touch no index.
_TABLES = f"""
CREATE TABLE run_states (
    id text COLLATE "C" PRIMARY KEY,
    seq integer NOT NULL,
    hash bytea,
    status text NOT NULL,
    standing text NOT NULL,
    reason text,
    cancelling boolean NOT NULL,
    output jsonb,
    error jsonb,
    failed_node text,
    wake_at timestamptz,
    updated_at timestamptz NOT NULL,
    finished_at timestamptz,
    workflow text NOT NULL,
    version text NOT NULL,
    input jsonb,
    parent_id text COLLATE "C",
    work_id text COLLATE "C",
    created_at timestamptz NOT NULL
) WITH (fillfactor = 80);
CREATE INDEX run_states_children ON run_states (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX run_states_newest ON run_states (created_at, id);
CREATE INDEX run_states_unusual ON run_states (status, created_at) WHERE status <> 'succeeded';

CREATE TABLE steps ({_STEP_KEY},
    status text NOT NULL,
    attempts integer NOT NULL,
    degraded boolean NOT NULL,
    output jsonb,
    error jsonb,
    PRIMARY KEY (run_id, node, path, visit)
) WITH (fillfactor = 85);

CREATE TABLE attempts ({_STEP_KEY},
    seq integer NOT NULL,
    role text NOT NULL,
    number integer NOT NULL,
    kind text NOT NULL,
    worker text NOT NULL,
    cause text NOT NULL,
    started_at timestamptz NOT NULL,
    lease_until timestamptz NOT NULL,
    ended_at timestamptz,
    outcome text,
    late_outcome text,
    error jsonb,
    session_id text,
    PRIMARY KEY (run_id, seq)
) WITH (fillfactor = 85);

CREATE TABLE effects ({_STEP_KEY},
    key text NOT NULL,
    state text NOT NULL,
    receipt jsonb,
    disputed boolean NOT NULL,
    shared_key text,
    kept_for text,
    PRIMARY KEY (run_id, node, path, visit)
) WITH (fillfactor = 85);
CREATE INDEX effects_by_key ON effects (key);

CREATE TABLE deliveries (
    run_id text COLLATE "C" NOT NULL,
    number integer NOT NULL,
    id text COLLATE "C" NOT NULL,
    topic text NOT NULL,
    subscriber text NOT NULL,
    state text NOT NULL,
    attempts integer NOT NULL,
    error jsonb,
    key text NOT NULL,
    PRIMARY KEY (run_id, number)
) WITH (fillfactor = 85);
CREATE INDEX deliveries_by_id ON deliveries (id);

CREATE TABLE run_inbox ({_STEP_KEY},
    role text COLLATE "C" NOT NULL,
    kind text NOT NULL,
    reason text NOT NULL,
    who text NOT NULL,
    since timestamptz NOT NULL,
    PRIMARY KEY (run_id, node, path, visit, role)
);

-- Every row here dies within moments, so vacuum goes by their number and not by the table's size.
CREATE TABLE queue ({_STEP_KEY},
    role text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    handler text COLLATE "C" NOT NULL,
    kind text NOT NULL,
    attempt integer,
    due_at timestamptz NOT NULL,
    PRIMARY KEY (run_id, node, path, visit, role)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
CREATE INDEX queue_due ON queue (queue, due_at);

CREATE TABLE workers (
    id text COLLATE "C" PRIMARY KEY,
    name text NOT NULL,
    queues text[] NOT NULL,
    handlers text[] NOT NULL,
    started_at timestamptz NOT NULL,
    alive_until timestamptz NOT NULL
);
"""

_VIEWS = """
-- Who is alive is not in the log, so that part of a run's reason is worked out when it is read.
CREATE VIEW runs AS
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
       input, output, error, failed_node, wake_at, parent_id, work_id, created_at, updated_at, finished_at
FROM run_states r;

CREATE VIEW inbox AS
SELECT kind, run_id, NULL::text AS work_id, nullif(node, '') AS node, reason, who, since
FROM run_inbox
UNION ALL
SELECT 'quarantined', substring(stream FROM '^quarantine/run/(.*)$'), NULL, NULL, data->>'reason', 'admin', at
FROM events WHERE stream >= 'quarantine/' AND stream < 'quarantine0' AND seq = 1;

CREATE VIEW workflows AS
SELECT substr(stream, 10) AS name, data->>'graph' AS version, at AS registered_at, actor AS registered_by,
       seq = max(seq) OVER (PARTITION BY stream) AS is_current
FROM events WHERE stream >= 'workflow/' AND stream < 'workflow0';
"""


def upgrade() -> None:
    for script in (_LOG, _TABLES, _VIEWS):
        op.get_bind().exec_driver_sql(script)
