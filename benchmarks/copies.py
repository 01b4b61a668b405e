"""Filling a database with finished runs, by copying real ones in SQL under new ids and later times.

The tables and indexes get their true size, but the copies' hash chains do not verify.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import psycopg

_COLUMNS = """
SELECT table_name, array_agg(column_name::text ORDER BY ordinal_position)
FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
WHERE table_schema = %s AND table_type = 'BASE TABLE' GROUP BY 1 ORDER BY table_name <> 'events'
"""
# As long as an id that we make, and before all of those.
_NEW_ID = "'Copy' || lpad(n::text, 11, '0')"


def copy_runs(
    url: str, schema: str, originals: Sequence[str], total: int, varied: Mapping[str, Mapping[str, str]] | None = None
) -> None:
    """Copy the originals, in turn, until there are `total` runs. Then vacuum, as the years would have.

    `varied` gives, by table and column, an SQL expression for the value in the copy number `n`.
    """
    with psycopg.connect(url) as db:
        tables = db.execute(_COLUMNS, [schema]).fetchall()
        missing = total - db.execute(f"SELECT count(*) FROM {schema}.runs").fetchall()[0][0]

    def copy(table: str, columns: list[str]) -> None:
        key, prefix = {"events": ("stream", "run/"), "run_states": ("id", "")}.get(table, ("run_id", ""))
        if key not in columns:
            return
        later = {name: f"{name} + n * interval '1 microsecond'" for name in ("created_at", "finished_at")}
        changed = {key: f"'{prefix}' || {_NEW_ID}"} | later | dict((varied or {}).get(table, {}))
        with psycopg.connect(url, autocommit=True) as db:
            db.execute("SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off")  # so: in order of id
            db.execute(
                f"""WITH originals AS MATERIALIZED (SELECT * FROM {schema}.{table} WHERE {key} = ANY(%(keys)s))
                INSERT INTO {schema}.{table} SELECT {", ".join(changed.get(name, f'"{name}"') for name in columns)}
                FROM generate_series(1, {missing}) n, LATERAL (
                    SELECT * FROM originals WHERE {key} = (%(keys)s::text[])[1 + n %% {len(originals)}] OFFSET 0) o""",
                {"keys": [prefix + run_id for run_id in originals]},
            )
            db.execute(f"VACUUM ANALYZE {schema}.{table}")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda table: copy(*table), tables))
