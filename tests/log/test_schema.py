from pathlib import Path

import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.dialects import postgresql

from ledgerwork.migrations import runner
from ledgerwork.store.schema import definitions, governance_tables, revision, tables

TABLES = [
    each
    for module in (tables, governance_tables)
    for each in vars(module).values()
    if isinstance(each, definitions.Table)
]
PUBLIC = {
    "events": "stream seq at type version actor refs data payload hash",
    "runs": "id workflow version status standing reason input output error failed_node wake_at parent_id work_id "
    "created_at updated_at finished_at",
    "steps": "run_id node path visit status attempts degraded output error",
    "attempts": "run_id node path visit number kind worker cause started_at lease_until session_id outcome",
    "effects": "run_id node path visit key state receipt",
    "deliveries": "id run_id topic subscriber state attempts error",
    "work": "id parent_id state acceptance responsible judgment standing",
    "objects": "id digest work_id type creator role judgment standing",
    "links": "from_id relation to_id",
    "findings": "code severity work_id object_id source_id detail",
    "inbox": "kind run_id work_id reason who since",
}


def declared():
    """Our descriptions of the tables, as Alembic compares them."""
    metadata = sqlalchemy.MetaData()
    types = {
        definitions.ID: sqlalchemy.Text(collation="C"),
        definitions.TEXTS: postgresql.ARRAY(sqlalchemy.Text),
        definitions.INSTANT: postgresql.TIMESTAMP(timezone=True),
    }
    for table in TABLES:
        columns = [
            sqlalchemy.Column(
                c.name,
                types.get(c.type) or getattr(postgresql, c.type.upper()),
                *([sqlalchemy.Identity()] if (table.name, c.name) == ("line_checks", "id") else []),
                nullable=c.nullable,
                primary_key=c.is_key,
            )
            for c in table.columns
        ]
        indexes = [
            sqlalchemy.Index(
                index.name,
                *(part if part.isidentifier() else sqlalchemy.text(part) for part in index.parts),
                postgresql_where=sqlalchemy.text(index.where) if index.where else None,
            )
            for index in table.indexes
        ]
        sqlalchemy.Table(table.name, metadata, *columns, *indexes)
    return metadata


def test_the_migrations_produce_the_declared_tables(site):
    site.migrate()
    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=site.connect, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), declared()) == []


def test_the_known_revisions_are_alembics():
    scripts = ScriptDirectory(str(Path(runner.__file__).parent))
    assert tuple(reversed([script.revision for script in scripts.walk_revisions()])) == revision.REVISIONS


def test_the_public_columns_exist(site):
    site.migrate()
    found = site.sql(
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = %s", site.schema
    )
    assert {(table, column) for table, columns in PUBLIC.items() for column in columns.split()} <= set(found)
