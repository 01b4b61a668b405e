"""Add `approvals`, `ledger`, `run_transitions` and `runs_as_of`, the times of steps and the cost of runs.

What only a replay can tell about the stored runs is filled in afterwards, by `projections/write/backfill.py`.
"""

from alembic import op

revision = "0014"
down_revision = "0013"

_ASKS = "'approval.requested', 'approval.decided'"
_ASKS_OR_ENDS = f"{_ASKS}, 'step.failed', 'step.falling_back', 'step.cancelled'"

# For `n_distinct`, see revision 0008.
_TABLES = f"""
ALTER TABLE run_states ADD cost numeric, ADD plain boolean, ADD began_at timestamptz;
ALTER TABLE step_states
    ADD queued_at timestamptz, ADD started_at timestamptz, ADD ended_at timestamptz, ADD queue_wait interval;
CREATE INDEX run_states_began ON run_states (began_at) WHERE began_at IS NOT NULL;
CREATE INDEX run_states_finished ON run_states (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX events_of_approvals ON events (substr(stream, 5), (data->>'node'), coalesce(data->>'path', ''), seq)
    WHERE type IN ({_ASKS_OR_ENDS});
CREATE INDEX events_of_approvals_by_time ON events (at) WHERE type IN ({_ASKS});
-- The planner takes no statistics from a partial index, and would expect each run to have one approval in 200.
CREATE STATISTICS events_run_ids ON (substr(stream, 5)) FROM events;

CREATE TABLE run_history (
    at timestamptz NOT NULL,
    finished_at timestamptz,
    number integer NOT NULL,
    moved boolean NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    status text NOT NULL,
    standing text NOT NULL,
    previous_status text,
    failed_node text,
    error jsonb,
    PRIMARY KEY (run_id, at, number)
);
CREATE INDEX run_history_by_time ON run_history (at);

CREATE TABLE ledger_entries (
    at timestamptz NOT NULL,
    visit integer NOT NULL,
    extra integer NOT NULL,
    disputed boolean NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    node text COLLATE "C" NOT NULL,
    path text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    step text NOT NULL,
    source text NOT NULL,
    inputs jsonb,
    inputs_left_out jsonb,
    receipt jsonb,
    PRIMARY KEY (run_id, node, path, visit, key, kind, extra)
);
CREATE INDEX ledger_entries_by_key ON ledger_entries (key);
CREATE INDEX ledger_entries_by_time ON ledger_entries (at);

CREATE TABLE approval_values (
    run_id text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    shown jsonb NOT NULL,
    PRIMARY KEY (run_id, seq)
);

ALTER TABLE run_history ALTER run_id SET (n_distinct = -0.2);
ALTER TABLE ledger_entries ALTER run_id SET (n_distinct = -0.3);
ALTER TABLE approval_values ALTER run_id SET (n_distinct = -0.5);
"""

_SPENT = """SELECT coalesce(sum((e.data->>'cost')::numeric), 0) FROM events e
    WHERE e.stream = 'run/' || r.id AND e.seq <= r.seq AND e.type = 'run.spent'"""
# A child's cost is recorded under the node that called it. A fork may have children that another run has started.
_HAS_CHILDREN = "(r.fork_of IS NOT NULL OR EXISTS (SELECT FROM run_states c WHERE c.parent_id = r.id OFFSET 0))"
_BY_CHILDREN = f"""{_SPENT} AND e.data->>'node' IN (
    SELECT c.data->>'node' FROM events c
    WHERE c.stream = 'run/' || r.id AND c.seq <= r.seq AND c.type = 'child.called')"""
_COST_THEN = f"""CASE WHEN r.cost IS NULL OR r.updated_at <= $1 THEN coalesce(r.cost, 0)
    ELSE ({_SPENT} AND e.at <= $1) END"""


def _of_children(narrowed: str = "") -> str:
    return f"CASE WHEN r.cost IS NOT NULL AND {_HAS_CHILDREN} THEN ({_BY_CHILDREN} {narrowed}) ELSE 0 END"


_RUNS = f"""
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
       coalesce((SELECT jsonb_object_agg(name, value) FROM labels l WHERE l.run_id = r.id), '{{}}') AS labels,
       trim_scale(coalesce(cost, 0) * 0.000001) AS cost,
       trim_scale((coalesce(cost, 0) - {_of_children()}) * 0.000001) AS own_cost
FROM run_states r;

CREATE OR REPLACE VIEW runs AS SELECT * FROM all_runs WHERE workflow <> '(work)';
"""

# A plain step's times come from the event that started its attempt. A query that asks for none does not read it.
_START = "FROM events e WHERE (e.stream, e.seq) = ('run/' || r.id, plain.attempt)"
_DUE = """coalesce(
    e.at - (e.data->>'waited_us')::bigint * interval '1 microsecond',
    (SELECT at FROM events WHERE (stream, seq) = (e.stream, e.seq - 1)))"""

_STEPS = f"""
CREATE OR REPLACE VIEW steps AS
SELECT r.id AS run_id, s.*, s.ended_at - s.started_at AS duration FROM run_states r, LATERAL (
    SELECT node, path, visit, status, attempts, degraded, output, error, queued_at, started_at, ended_at, queue_wait
    FROM step_states WHERE run_id = r.id
    UNION ALL
    SELECT node, path, visit, status, attempts, false, payload::jsonb, NULL,
           CASE WHEN attempt IS NOT NULL THEN (SELECT {_DUE} {_START})
                WHEN status = 'queued' THEN due_at
                ELSE (SELECT since FROM turns t WHERE (t.run_id, t.node, t.path, t.visit, t.role)
                      = (r.id, plain.node, plain.path, plain.visit, 'step')) END,
           (SELECT e.at {_START}), ended_at, (SELECT e.at - {_DUE} {_START})
    FROM (
        SELECT node, path, visit,
               CASE WHEN kind = 'limited' THEN 'waiting' WHEN attempt IS NULL THEN 'queued'
                    ELSE 'running' END AS status,
               (attempt IS NOT NULL)::integer AS attempts, NULL::json AS payload,
               attempt, due_at, NULL::timestamptz AS ended_at
        FROM queue q WHERE q.run_id = r.id AND q.role = 'step' AND q.kind IN ('run', 'limited')
        UNION ALL
        SELECT (e.data->>'node') COLLATE "C", coalesce(e.data->>'path', '') COLLATE "C",
               coalesce((e.data->>'visit')::integer, 1), 'succeeded', 1, e.payload,
               substr(e.refs->0->>'target', 2)::integer, NULL, e.at
        FROM events e WHERE r.hash IS NOT NULL AND e.stream = 'run/' || r.id AND e.seq <= 100
        AND e.type = 'step.succeeded' AND e.refs::text <> '[]' AND e.data->'role' IS NULL
    ) plain WHERE node <> '(input)' AND NOT EXISTS (
        SELECT FROM step_states s
        WHERE (s.run_id, s.node, s.path, s.visit) = (r.id, plain.node, plain.path, plain.visit) OFFSET 0)
) s;
"""

# No branch of the union has a WHERE of its own, or a join on `run_id` could not use the branch's index.
_WAS_QUEUED = "(created_at < coalesce(began_at, finished_at, 'infinity'))"
_TRANSITIONS = f"""
CREATE VIEW run_transitions AS
SELECT t.run_id, r.workflow, t.number, t.at, t.status, t.previous_status, t.standing, t.failed_node, t.error
FROM (
    SELECT run_id, number, at, status, previous_status, standing, failed_node, error, moved, false AS plain
    FROM run_history
    UNION ALL
    SELECT id, 1, created_at, 'queued'::text, NULL::text, 'valid'::text, NULL::text, NULL::jsonb, {_WAS_QUEUED}, true
    FROM run_states
    UNION ALL
    SELECT id, 1 + {_WAS_QUEUED}::integer, began_at, 'running'::text, CASE WHEN {_WAS_QUEUED} THEN 'queued' END,
           'valid'::text, NULL::text, NULL::jsonb, began_at IS NOT NULL, true
    FROM run_states
    UNION ALL
    SELECT id, 1 + {_WAS_QUEUED}::integer + (began_at IS NOT NULL)::integer, finished_at, 'succeeded'::text,
           CASE WHEN began_at IS NOT NULL THEN 'running' WHEN {_WAS_QUEUED} THEN 'queued' END,
           'valid'::text, NULL::text, NULL::jsonb, finished_at IS NOT NULL, true
    FROM run_states
) t JOIN run_states r ON r.id = t.run_id
WHERE t.moved AND t.plain = r.plain AND r.workflow <> '(work)';

-- The ids keep their collation, without which no index could find them.
CREATE TYPE run_as_of AS (
    id text COLLATE "C", workflow text, version text, status text, standing text, failed_node text, error jsonb,
    parent_id text COLLATE "C", work_id text COLLATE "C", fork_of text COLLATE "C", subject text, labels jsonb,
    cost numeric, own_cost numeric, created_at timestamptz, finished_at timestamptz
);

CREATE FUNCTION runs_as_of(timestamptz) RETURNS SETOF run_as_of LANGUAGE sql STABLE PARALLEL SAFE BEGIN ATOMIC
    SELECT r.id, r.workflow, r.version,
           CASE WHEN NOT r.plain THEN h.status WHEN r.finished_at <= $1 THEN 'succeeded'
                WHEN r.began_at <= $1 THEN 'running' ELSE 'queued' END,
           CASE WHEN r.plain THEN 'valid' ELSE h.standing END, h.failed_node, h.error,
           r.parent_id, r.work_id, r.fork_of, r.subject,
           coalesce((SELECT jsonb_object_agg(l.name, l.value) FROM labels l WHERE l.run_id = r.id), '{{}}'),
           trim_scale(0.000001 * {_COST_THEN}),
           trim_scale(0.000001 * ({_COST_THEN} - {_of_children("AND e.at <= $1")})),
           r.created_at, CASE WHEN NOT r.plain THEN h.finished_at WHEN r.finished_at <= $1 THEN r.finished_at END
    FROM run_states r LEFT JOIN LATERAL (
        SELECT * FROM run_history h WHERE NOT r.plain AND h.run_id = r.id AND h.at <= $1
        ORDER BY h.at DESC, h.number DESC LIMIT 1
    ) h ON true
    WHERE r.created_at <= $1 AND r.plain IS NOT NULL AND r.workflow <> '(work)';
END;
-- It runs with its caller's rights, so it shows nothing that the caller could not select.
GRANT EXECUTE ON FUNCTION runs_as_of TO PUBLIC;
"""

_LEDGER = """
CREATE VIEW ledger AS
SELECT l.run_id, l.step, l.kind, l.key, l.inputs, l.receipt, l.at, r.subject, r.workflow, l.node, l.path, l.visit,
       l.source, l.disputed, l.inputs_left_out, l.extra
FROM ledger_entries l JOIN run_states r ON r.id = l.run_id
WHERE NOT EXISTS (
    SELECT FROM ledger_entries o WHERE (o.key, o.kind) = (l.key, l.kind) AND o.extra = 0 AND l.extra = 0
    AND (o.at, o.run_id, o.node, o.path, o.visit) < (l.at, l.run_id, l.node, l.path, l.visit) OFFSET 0);
"""


def _about_the_request(e: str) -> str:
    """The event is about the same step as `q`. The first three conditions are those of `events_of_approvals`."""
    return f"""substr({e}.stream, 5) = substr(q.stream, 5) AND {e}.data->>'node' = q.data->>'node'
        AND coalesce({e}.data->>'path', '') = coalesce(q.data->>'path', '') AND {e}.stream = q.stream
        AND coalesce({e}.data->>'visit', '1') = coalesce(q.data->>'visit', '1') AND {e}.data->'role' IS NULL"""


def _reference(relation: str) -> str:
    return f"""(
        SELECT ref->>'target' FROM json_array_elements(CASE json_typeof(d.refs) WHEN 'array' THEN d.refs END)
            WITH ORDINALITY refs(ref, place)
        WHERE ref->>'relation' = '{relation}' ORDER BY place DESC LIMIT 1)"""


def _whole(number: str) -> str:
    """A field that has not been verified must not make the whole query fail."""
    return f"CASE WHEN {number} ~ '^[0-9]{{1,15}}$' THEN ({number})::bigint END"


_EXPIRY = f"""(q.at + {_whole("q.data->>'delay_ms'")} * interval '1 millisecond')"""
# No decision is taken after the timeout, whether or not a worker has recorded that it has passed.
_IS_OVERDUE = f"{_EXPIRY} <= coalesce(ending.at, CASE WHEN believed.seq IS NULL THEN statement_timestamp() END)"
_START_OF_RUN = "FROM events WHERE (stream, seq) = (q.stream, 1)"
_SHOWN = r"""
    CASE WHEN octet_length(q.payload::text) <= 131072 AND strpos(q.payload::text, '\u0000') = 0
              AND strpos(q.payload::text, '{ "$lw":') = 0 THEN q.payload::jsonb
         WHEN q.payload IS NOT NULL THEN (
             SELECT shown FROM approval_values v WHERE (v.run_id, v.seq) = (substr(q.stream, 5), q.seq)) END"""
_NOTE = r"""replace(replace(d.payload::text, '\\', '\u005c'), '\u0000', '\ufffd')::json #>> '{}'"""

# `q` is the request, `ending` the next event that ends it, and `d` that event if it is a decision. Joining `d` by its
# step as well lets a query by `decided_at` begin with the decisions. A quarantined run is read as far as it verifies.
_APPROVALS = f"""
CREATE VIEW approvals AS
SELECT substr(q.stream, 5) AS run_id, q.data->>'node' AS node,
       ({_SHOWN})->>'title' AS title, ({_SHOWN})->'params' AS params,
       (SELECT coalesce(data->>'by', actor) {_START_OF_RUN}) AS requested_by, q.at AS requested_at,
       CASE WHEN d.seq IS NOT NULL THEN CASE d.data->>'approved' WHEN 'true' THEN 'approved' ELSE 'rejected' END
            WHEN ending.type IN ('step.failed', 'step.falling_back') OR {_IS_OVERDUE} THEN 'expired'
            WHEN ending.type IN ('step.cancelled', 'approval.requested') THEN 'withdrawn'
            WHEN ending.type IS NULL AND believed.seq IS NULL THEN 'pending' ELSE 'unknown' END AS outcome,
       d.actor AS decided_by, d.at AS decided_at, {_NOTE} AS note,
       CASE WHEN d.seq IS NOT NULL THEN coalesce(split_part({_reference("proved_by")}, '/', 1), 'unrecorded') END
           AS proof,
       substring({_reference("proved_by")} FROM '/(.*)') AS proof_name, {_reference("shown")} AS proof_shown,
       (SELECT data->>'workflow' {_START_OF_RUN}) AS workflow,
       coalesce(q.data->>'path', '') AS path, least(coalesce({_whole("q.data->>'visit'")}, 1), 2e9)::integer AS visit,
       q.seq, q.data->>'needs_role' AS role, q.data->>'digest' AS digest,
       {_EXPIRY} AS expires_at, CASE WHEN d.seq IS NULL AND {_IS_OVERDUE} THEN {_EXPIRY} ELSE ending.at END AS ended_at
FROM events q
LEFT JOIN LATERAL (
    SELECT coalesce((SELECT seq FROM run_states WHERE id = substr(q.stream, 5)), 0) AS seq
    FROM (SELECT type FROM events WHERE stream = 'quarantine/' || q.stream ORDER BY seq DESC LIMIT 1) last
    WHERE last.type <> 'quarantine.lifted'
) believed ON true
LEFT JOIN LATERAL (
    SELECT e.seq, e.type, e.at FROM events e
    WHERE e.type IN ({_ASKS_OR_ENDS}) AND {_about_the_request("e")}
      AND e.seq > q.seq AND e.seq <= coalesce(believed.seq, 2147483647)
    ORDER BY e.seq LIMIT 1
) ending ON true
LEFT JOIN events d ON d.type = 'approval.decided' AND {_about_the_request("d")} AND d.seq = ending.seq
    AND d.data->>'digest' = q.data->>'digest'
WHERE q.type = 'approval.requested' AND starts_with(q.stream, 'run/') AND q.seq <= coalesce(believed.seq, q.seq);
"""


def upgrade() -> None:
    for script in (_TABLES, _RUNS, _STEPS, _TRANSITIONS, _LEDGER, _APPROVALS):
        op.get_bind().exec_driver_sql(script)
