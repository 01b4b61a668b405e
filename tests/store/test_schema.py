import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy
from alembic.script import ScriptDirectory
from sqlalchemy.dialects import postgresql

from ledgerwork.migrations import runner
from ledgerwork.store import bulk, log
from ledgerwork.store.schema import revision, rows, tables, views

ROW_TYPES = [each for each in vars(rows).values() if isinstance(each, type) and hasattr(each, "table")]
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


COLUMNS = """
SELECT relname, attname, format_type(atttypid, atttypmod), attcollation::regcollation::text, attnotnull, attidentity
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
WHERE relnamespace = %s::regnamespace AND relkind = %s AND relname <> 'alembic_version' ORDER BY relname, attnum"""
INDEXES = """
SELECT replace(indexdef, schemaname || '.', '') FROM pg_indexes
WHERE schemaname = %s AND tablename <> 'alembic_version'"""

WORKER = """
import asyncio, contextlib, importlib, pkgutil, sys, threading
import ledgerwork.engine, ledgerwork.workers
from ledgerwork import App, AsyncClient, Client, Limit, ResultTimeout
from ledgerwork.workers.worker import Worker

app = App()

@app.step(limit=Limit(1))
def double(number):
    return 2 * number

doubling = app.workflow(lambda flow: flow.step(double, number=flow.input), name="doubling")
app.schedule("doubling", cron="0 6 1 1 *", input=1, name="yearly")
worker = Worker(app, grace=0)
thread = threading.Thread(target=worker.run, daemon=True)
with Client(identity="tester") as client:
    runs = client.start_many(doubling, [1, 2, 3])
    with contextlib.suppress(ResultTimeout):
        client.run(runs[0].id).result(timeout=0)
    thread.start()
    assert [run.result(timeout=60) for run in runs] == [2, 4, 6]
    client.grant(client.identity, "executor")
    client.work("job").create("Double it")
    assert client.start(doubling, 4, work="job").result(timeout=60) == 8
    assert asyncio.run(AsyncClient().run(runs[0].id).result(timeout=60)) == 2
worker.stop()
thread.join()
# Channels, agents and the rest are imported only by a worker whose app uses them.
for package in (ledgerwork.engine, ledgerwork.workers):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
print(*sys.modules)
"""


@pytest.fixture
def create(site):
    """Creates the tables of some metadata in a schema of their own, and gives its name."""
    schema = f"declared_{site.schema}"

    def create(metadata):
        engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=site.connect, poolclass=sqlalchemy.NullPool)
        with engine.begin() as connection:
            metadata.create_all(connection.execution_options(schema_translate_map={None: schema}))
        return schema

    site.sql(f"CREATE SCHEMA {schema}")
    yield create
    site.sql(f"DROP SCHEMA {schema} CASCADE")


def test_the_migrations_produce_the_declared_tables(site, create):
    declared = create(tables.metadata)
    assert set(site.sql(COLUMNS, declared, "r")) == set(site.sql(COLUMNS, site.schema, "r"))
    assert set(site.sql(INDEXES, declared)) == set(site.sql(INDEXES, site.schema))


def test_the_migrations_produce_the_declared_views(site, create):
    declared, migrated = site.sql(COLUMNS, create(views.metadata), "r"), site.sql(COLUMNS, site.schema, "v")
    assert [(view, name, type_) for view, name, type_, *_ in declared] == [
        (view, name, type_) for view, name, type_, *_ in migrated
    ]


def columns_of(table):
    def sql_type(column):
        name = column.type.compile(postgresql.dialect()).lower()
        return name.removesuffix(' collate "c"').replace("timestamp with time zone", "timestamptz")

    return {(column.name, sql_type(column), column.nullable) for column in table.columns}


@pytest.mark.parametrize("row_type", ROW_TYPES)
def test_each_row_type_matches_its_table(row_type):
    table, columns = tables.metadata.tables[row_type.table], {column[:3] for column in bulk.columns_of(row_type)}
    is_part = row_type in (rows.RunHeadRow, rows.RunFillRow)
    assert columns < columns_of(table) if is_part else columns == columns_of(table)
    key = tuple(table.primary_key.columns.keys())
    assert row_type.primary_key == key == row_type.__struct_fields__[: len(key)]


def test_a_record_matches_the_table_of_events():
    assert {column[:3] for column in log.COLUMNS} | {("stamp", "integer", True)} == columns_of(tables.events)


def test_neither_a_worker_nor_a_client_that_waits_for_results_imports_sqlalchemy(site):
    done = subprocess.run([sys.executable, "-c", WORKER], env=site.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"sqlalchemy", "alembic"}.intersection(done.stdout.split()) == set()


def test_the_known_revisions_are_alembics():
    scripts = ScriptDirectory(str(Path(runner.__file__).parent))
    assert tuple(reversed([script.revision for script in scripts.walk_revisions()])) == revision.REVISIONS


def test_the_public_columns_exist(site):
    site.migrate()
    found = site.sql(
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = %s", site.schema
    )
    assert {(table, column) for table, columns in PUBLIC.items() for column in columns.split()} <= set(found)
