"""Add the tables of state, replies, labels, streams and transactional steps, and find runs by their subject."""

from alembic import op

revision = "0011"
down_revision = "0010"

# `transactions` may exist already: a worker creates it in any database that a transactional step uses.
_TABLES = """
CREATE TABLE answers (
    run_id text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    refused boolean NOT NULL,
    value jsonb,
    at timestamptz NOT NULL,
    PRIMARY KEY (run_id, key)
);
CREATE TABLE labels (
    run_id text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    value text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (run_id, name)
);
CREATE INDEX labels_newest ON labels (name, value, created_at, run_id);
CREATE INDEX run_states_of_subject ON run_states (subject, created_at, id) WHERE subject IS NOT NULL;
CREATE TABLE chunk_heads (
    run_id text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    PRIMARY KEY (run_id, name)
) WITH (fillfactor = 50);
CREATE TABLE chunks (
    run_id text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    node text NOT NULL,
    attempt integer NOT NULL,
    value text NOT NULL,
    expires_at timestamptz NOT NULL,
    token bigint NOT NULL,
    PRIMARY KEY (run_id, name, position)
);
CREATE UNIQUE INDEX chunks_expiring ON chunks (expires_at, token);
CREATE TABLE IF NOT EXISTS transactions (
    key text PRIMARY KEY,
    run_id text NOT NULL,
    token bigint NOT NULL,
    committed boolean NOT NULL,
    fenced boolean NOT NULL,
    result text,
    messages text
);
CREATE INDEX IF NOT EXISTS transactions_of_run ON transactions (run_id);
ALTER TABLE answers ALTER run_id SET (n_distinct = -0.1);
ALTER TABLE labels ALTER run_id SET (n_distinct = -0.5);
"""

_VIEWS = """
CREATE VIEW state_values AS
SELECT run_id, substr(key, 7) AS name, value, at AS set_at FROM answers WHERE key >= 'state/' AND key < 'state0';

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
       subject, erased_at, fork_of, superseded_by,
       coalesce((SELECT jsonb_object_agg(name, value) FROM labels l WHERE l.run_id = r.id), '{}') AS labels
FROM run_states r;

CREATE OR REPLACE VIEW runs AS SELECT * FROM all_runs WHERE workflow <> '(work)';
"""


def upgrade() -> None:
    for script in (_TABLES, _VIEWS):
        op.get_bind().exec_driver_sql(script)
