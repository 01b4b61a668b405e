"""Finding runs by label or subject reads about as many rows as it returns, whatever else the tables hold."""

import pytest

from ledgerwork.store.connections.session import Session
from support.fleet import Workload

RUNS, PAGE = 3000, 5
SEARCHES = {
    "a rare label": {"labels": {"customer": "ada"}},
    "a common label": {"labels": {"app": "shop"}},
    "a common label and a rare one": {"labels": {"app": "shop", "customer": "ada"}},
    "a common label and one that only old runs have": {"labels": {"app": "shop", "plan": "old"}},
    "a rare subject": {"subject": "ada"},
    "a common subject": {"subject": "bob"},
    "a common label and a rare subject": {"labels": {"app": "shop"}, "subject": "ada"},
    "a rare label and a common subject": {"labels": {"customer": "eve"}, "subject": "bob"},
}


def rows_read(plan):
    is_scan = "Relation Name" in plan
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"] if is_scan else 0
    return own + sum(map(rows_read, plan.get("Plans", ())))


@pytest.mark.fresh
def test_a_search_reads_no_more_than_a_hundred_rows_for_each_filter_and_its_page(site, client, monkeypatch):
    site.migrate()
    quick = Workload().quick
    for count, subject, labels in (
        (PAGE, "ada", {"customer": "ada"}),
        (PAGE, "bob", {"customer": "eve"}),
        (RUNS // 2, "bob", {"plan": "old"}),
        (RUNS // 2, "bob", {"plan": "new"}),
    ):
        client.start_many(quick, range(count), labels={"app": "shop", **labels}, subject=subject)
    site.sql("ANALYZE run_states, labels")
    execute, plans = Session.execute, []

    def explaining(session, sql, **parameters):
        if "ORDER BY" in sql:
            plans.append(execute(session, f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", **parameters)[0][0][0]["Plan"])
        return execute(session, sql, **parameters)

    monkeypatch.setattr(Session, "execute", explaining)
    for name, filters in SEARCHES.items():
        plans.clear()
        assert len(client.runs(**filters, limit=PAGE)) == PAGE, name
        assert PAGE <= sum(map(rows_read, plans)) < 300, (name, plans)
