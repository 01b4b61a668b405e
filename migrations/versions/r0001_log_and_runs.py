"""The log, its guard, and the projections of runs."""

from alembic import op

revision = "0001"
down_revision = None

# Columns of fixed width come first, so that no row is padded.
_LOG = """
CREATE TABLE events (
    at timestamptz NOT NULL,
    seq integer NOT NULL,
    version smallint NOT NULL,
    stream text COLLATE "C" NOT NULL,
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

-- The default compression takes most of the time of a step that has a large value. Not every server is built with lz4.
DO $$ BEGIN
    ALTER TABLE events ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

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
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    finished_at timestamptz,
    wake_at timestamptz,
    seq integer NOT NULL,
    cancelling boolean NOT NULL,
    id text COLLATE "C" PRIMARY KEY,
    hash bytea,
    status text NOT NULL,
    standing text NOT NULL,
    reason text,
    output jsonb,
    error jsonb,
    failed_node text,
    workflow text NOT NULL,
    version text NOT NULL,
    input jsonb,
    parent_id text COLLATE "C",
    work_id text COLLATE "C"
) WITH (fillfactor = 60);
CREATE INDEX run_states_children ON run_states (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX run_states_newest ON run_states (created_at, id);
CREATE INDEX run_states_unusual ON run_states (status, created_at) WHERE status <> 'succeeded';

CREATE TABLE step_states ({_STEP_KEY},
    status text NOT NULL,
    attempts integer NOT NULL,
    degraded boolean NOT NULL,
    output jsonb,
    error jsonb,
    PRIMARY KEY (run_id, node, path, visit)
) WITH (fillfactor = 85);

CREATE TABLE attempt_states ({_STEP_KEY},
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
) WITH (
    fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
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

# A step that runs once and succeeds has no row of its own: the queue shows it until it ends, and then its event does.
# A row always wins. Both views go run by run, so that a join on `run_id` reads only the runs that it needs.
_PLACE = """(e.data->>'node') COLLATE "C" AS node, coalesce(e.data->>'path', '') COLLATE "C" AS path,
    coalesce((e.data->>'visit')::integer, 1) AS visit"""
_SUCCESSES = """
    FROM events e WHERE r.hash IS NOT NULL AND e.stream = 'run/' || r.id AND e.seq <= 100
    AND e.type = 'step.succeeded' AND e.refs::text <> '[]' AND e.data->'role' IS NULL"""
_CALLS = "FROM queue q WHERE q.run_id = r.id AND q.role = 'step'"

_PLAIN_VIEWS = f"""
CREATE VIEW steps AS
SELECT r.id AS run_id, s.* FROM run_states r, LATERAL (
    SELECT node, path, visit, status, attempts, degraded, output, error FROM step_states WHERE run_id = r.id
    UNION ALL
    SELECT node, path, visit, status, attempts, false, payload::jsonb, NULL FROM (
        SELECT node, path, visit,
               CASE WHEN kind = 'limited' THEN 'waiting' WHEN attempt IS NULL THEN 'queued'
                    ELSE 'running' END AS status,
               (attempt IS NOT NULL)::integer AS attempts, NULL::json AS payload
        {_CALLS} AND q.kind IN ('run', 'limited')
        UNION ALL
        SELECT {_PLACE}, 'succeeded', 1, e.payload {_SUCCESSES}
    ) plain WHERE node <> '(input)' AND NOT EXISTS (
        SELECT FROM step_states s
        WHERE (s.run_id, s.node, s.path, s.visit) = (r.id, plain.node, plain.path, plain.visit) OFFSET 0)
) s;

CREATE VIEW attempts AS
SELECT r.id AS run_id, a.* FROM run_states r, LATERAL (
    SELECT node, path, visit, seq, role, number, kind, worker, cause, started_at,
           coalesce(CASE WHEN outcome IS NULL THEN (
               SELECT due_at FROM queue q
               WHERE (q.run_id, q.node, q.path, q.visit, q.role) = (r.id, a.node, a.path, a.visit, a.role)
           ) END, lease_until) AS lease_until,
           ended_at, outcome, late_outcome, error, session_id
    FROM attempt_states a WHERE run_id = r.id
    UNION ALL
    SELECT {_PLACE}, e.seq, 'step', coalesce((e.data->>'number')::integer, 1), 'run', e.actor,
           coalesce(e.data->>'cause', 'ready'), e.at,
           coalesce(plain.lease_until, e.at + coalesce((e.data->>'lease_ms')::integer, 30000) * interval '1 ms'),
           plain.ended_at, plain.outcome, NULL, NULL, NULL
    FROM (
        SELECT attempt AS seq, due_at AS lease_until, NULL::timestamptz AS ended_at, NULL AS outcome
        {_CALLS} AND q.attempt IS NOT NULL
        UNION ALL
        SELECT substr(e.refs->0->>'target', 2)::integer, NULL, e.at, 'succeeded' {_SUCCESSES}
    ) plain, LATERAL (SELECT * FROM events WHERE (stream, seq) = ('run/' || r.id, plain.seq) OFFSET 0) e
    WHERE NOT EXISTS (SELECT FROM attempt_states a WHERE (a.run_id, a.seq) = (r.id, plain.seq) OFFSET 0)
) a;
"""


def upgrade() -> None:
    for script in (_LOG, _TABLES, _VIEWS, _PLAIN_VIEWS):
        op.get_bind().exec_driver_sql(script)
