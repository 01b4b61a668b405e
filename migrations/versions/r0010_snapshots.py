"""Keep snapshots of long runs. Both tables are new, so no table that is in use is locked."""

from alembic import op

revision = "0010"
down_revision = "0009"

# The bodies are compressed already. For `n_distinct`, see revision 0008.
_TABLES = """
CREATE TABLE snapshots (
    run_id text COLLATE "C" NOT NULL,
    format text COLLATE "C" NOT NULL,
    series bigint NOT NULL,
    seq integer NOT NULL,
    written_at timestamptz NOT NULL,
    digest bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (run_id, format)
);
CREATE TABLE snapshot_pages (
    run_id text COLLATE "C" NOT NULL,
    format text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (run_id, format, digest)
);
ALTER TABLE snapshots ALTER body SET STORAGE EXTERNAL;
ALTER TABLE snapshot_pages ALTER body SET STORAGE EXTERNAL, ALTER run_id SET (n_distinct = -0.1);
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(_TABLES)
