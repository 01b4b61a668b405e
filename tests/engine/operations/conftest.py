import pytest

from support import calendars


@pytest.fixture
def search(site):
    """Every column of every table and view that holds the text, as it is or as bytes."""

    def search(text):
        columns = site.sql(
            "SELECT table_name::text, array_agg(column_name::text) FROM information_schema.columns"
            " WHERE table_schema = %s GROUP BY 1",
            site.schema,
        )
        found = set()
        with site.connect() as connection:
            for table, names in columns:
                tests = ", ".join(f'bool_or("{name}"::text ~* %(pattern)s)' for name in names)
                hits = connection.execute(f"SELECT {tests} FROM {table}", {"pattern": f"{text}|{text.encode().hex()}"})
                found |= {f"{table}.{name}" for name, hit in zip(names, hits.fetchone(), strict=True) if hit}
        return found

    return search


@pytest.fixture(params=["harness", "postgres"])
def calendar(request, app):
    """A test of schedules runs on the harness and on Postgres, so that the two cannot drift apart."""
    if request.param == "postgres":
        yield request.getfixturevalue("postgres_calendar")
    else:
        yield (made := calendars.InMemory(app))
        made.harness.audit()
