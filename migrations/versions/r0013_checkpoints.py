"""Keep checkpoints and the leaves of their tree, and stamp each new event with the transaction that wrote it."""

from alembic import op

revision = "0013"
down_revision = "0012"

# store/checkpoints/changes.py says how the stamp is used. Old events get none, so the table is not rewritten. The
# default does the work, and the trigger fires only for a row that names a stamp of its own. A caller controls the path.
_STAMP = "(pg_current_xact_id()::text::bigint & 2147483647)::integer"
_STAMPS = f"""
ALTER TABLE events ADD COLUMN stamp integer;
ALTER TABLE events ALTER stamp SET DEFAULT {_STAMP};
CREATE INDEX events_by_stamp ON events USING brin (stamp) WITH (pages_per_range = 32);

CREATE FUNCTION stamp_event() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.stamp := {_STAMP};
    RETURN NEW;
END $$;

CREATE TRIGGER stamps_are_true BEFORE INSERT ON events FOR EACH ROW
    WHEN (NEW.stamp IS DISTINCT FROM {_STAMP}) EXECUTE FUNCTION stamp_event();
"""

_TABLES = """
CREATE TABLE checkpoints (
    number integer PRIMARY KEY,
    statement text NOT NULL,
    secret bytea NOT NULL,
    home text NOT NULL,
    written_by bigint NOT NULL,
    oldest_open bigint NOT NULL
);
CREATE TABLE checkpoint_leaves (
    position bigint PRIMARY KEY,
    started bigint NOT NULL,
    seq integer NOT NULL,
    stream text COLLATE "C" NOT NULL,
    hash bytea NOT NULL,
    workflow bytea NOT NULL,
    subtrees bytea NOT NULL
);
CREATE INDEX checkpoint_leaves_by_stream ON checkpoint_leaves (stream);
"""

# Rights alone would not do: a worker's role gets them on each new table by default, or from a GRANT on all tables.
_GUARD = """
CREATE FUNCTION refuse_workers() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    log regclass := quote_ident(TG_TABLE_SCHEMA) || '.events';
BEGIN
    IF pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE')
        OR (TG_OP = 'INSERT' AND NOT has_any_column_privilege(log, 'INSERT')) THEN RETURN NULL; END IF;
    RAISE EXCEPTION USING
        MESSAGE = TG_OP || ' on ' || TG_TABLE_NAME || ' is refused to the role ' || quote_ident(current_user),
        HINT = 'Checkpoints are made by the owner, or by a role that cannot append to the log.',
        ERRCODE = 'insufficient_privilege';
END $$;

CREATE TRIGGER not_for_workers BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON checkpoints
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_workers();
CREATE TRIGGER not_for_workers BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON checkpoint_leaves
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_workers();
"""

# With the right to update, a role could still lock the tables, and so hold up every checkpoint.
_RIGHTS = """
DO $$ DECLARE grantee text; BEGIN
    FOR grantee IN SELECT DISTINCT CASE rights.grantee WHEN 0 THEN 'PUBLIC' ELSE rights.grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) rights WHERE oid = 'checkpoints'::regclass AND rights.grantee <> relowner
    LOOP
        EXECUTE 'REVOKE INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER ON checkpoints, checkpoint_leaves FROM ' || grantee;
    END LOOP;
END $$;
"""


def upgrade() -> None:
    for script in (_TABLES, _GUARD, _RIGHTS, _STAMPS):
        op.get_bind().exec_driver_sql(script)
