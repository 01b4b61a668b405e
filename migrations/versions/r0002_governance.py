"""The projections of governance, and who made the database."""

from alembic import context, op

revision = "0002"
down_revision = "0001"

_TABLES = """
CREATE TABLE reading (
    profile_digest text COLLATE "C" PRIMARY KEY,
    reader_version text NOT NULL,
    last_source bigint NOT NULL,
    has_objects boolean NOT NULL,
    authority text NOT NULL
);

CREATE TABLE sources (
    number bigint PRIMARY KEY,
    id text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    size integer NOT NULL,
    at timestamptz NOT NULL
);
CREATE INDEX sources_by_id ON sources (id, digest);

CREATE TABLE objects (
    digest text COLLATE "C" PRIMARY KEY,
    id text COLLATE "C" NOT NULL,
    work_id text COLLATE "C" NOT NULL,
    type text NOT NULL,
    creator text NOT NULL,
    role text NOT NULL,
    judgment text NOT NULL,
    standing text NOT NULL,
    authenticated boolean NOT NULL,
    admitted boolean NOT NULL,
    stream text COLLATE "C" NOT NULL,
    sequence bigint NOT NULL,
    source_id text COLLATE "C" NOT NULL,
    record text NOT NULL
);
CREATE INDEX objects_by_id ON objects (id);
CREATE INDEX objects_by_work ON objects (work_id);
CREATE INDEX objects_by_place ON objects (stream, sequence);

CREATE TABLE object_keys (
    key bytea NOT NULL,
    digest text COLLATE "C" NOT NULL,
    PRIMARY KEY (key, digest)
);

CREATE TABLE links (
    digest text COLLATE "C" NOT NULL,
    number integer NOT NULL,
    from_id text COLLATE "C" NOT NULL,
    relation text NOT NULL,
    to_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (digest, number)
);
CREATE INDEX links_from ON links (from_id);
CREATE INDEX links_to ON links (to_id);

CREATE TABLE findings (
    digest text COLLATE "C" NOT NULL,
    number integer NOT NULL,
    code text NOT NULL,
    severity text NOT NULL,
    work_id text COLLATE "C",
    object_id text COLLATE "C",
    source_id text COLLATE "C" NOT NULL,
    detail text NOT NULL,
    relation text NOT NULL,
    target_id text NOT NULL,
    PRIMARY KEY (digest, number)
);
CREATE INDEX findings_by_work ON findings (work_id);

CREATE TABLE work (
    id text COLLATE "C" PRIMARY KEY,
    parent_id text COLLATE "C",
    state text NOT NULL,
    acceptance text NOT NULL,
    responsible text,
    judgment text NOT NULL,
    standing text NOT NULL,
    carrier_id text COLLATE "C",
    round integer NOT NULL,
    finished boolean NOT NULL,
    open boolean NOT NULL,
    tangled boolean NOT NULL,
    record text NOT NULL
) WITH (fillfactor = 85);
CREATE INDEX work_open_children ON work (parent_id) WHERE open;
CREATE INDEX work_tangled ON work (id) WHERE tangled;
CREATE INDEX work_in_doubt ON work (standing) WHERE standing <> 'valid';

CREATE INDEX run_states_of_work ON run_states (work_id) WHERE work_id IS NOT NULL;
"""

_VIEWS = """
-- Each work item that has had a subscriber has a run that only carries its messages.
ALTER VIEW runs RENAME TO all_runs;
CREATE VIEW runs AS SELECT * FROM all_runs WHERE workflow <> '(work)';

ALTER VIEW inbox RENAME TO inbox_of_runs;

CREATE VIEW inbox AS
SELECT kind, run_id, work_id, node, reason, who, since FROM inbox_of_runs
UNION ALL
SELECT w.standing, NULL, w.id, NULL,
       coalesce((
           SELECT string_agg(DISTINCT f.detail, '; ' ORDER BY f.detail)
           FROM findings f JOIN objects o USING (digest)
           WHERE f.work_id = w.id AND f.severity <> 'info' AND o.standing IN (w.standing, 'quarantined')
       ), 'an object of another work item uses one of its ids'),
       (SELECT min(authority) FROM reading),
       (SELECT max(s.at) FROM objects o JOIN sources s ON s.id = o.source_id
        WHERE o.work_id = w.id AND o.standing IN (w.standing, 'quarantined'))
FROM work w WHERE w.standing IN ('disputed', 'quarantined', 'pending_human');
"""

# A view, so that emptying the tables cannot lose it. The name is in hexadecimal, so that it stays text.
_FOUNDER = "CREATE VIEW founder AS SELECT convert_from(decode('{}', 'hex'), 'UTF8') AS identity"


def upgrade() -> None:
    founder = _FOUNDER.format(context.get_context().opts["founder"].encode().hex())
    for script in (_TABLES, _VIEWS, founder):
        op.get_bind().exec_driver_sql(script)
