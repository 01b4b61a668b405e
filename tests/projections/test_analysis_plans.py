"""A query by run, by subject or by period reads what it returns, however much else the tables hold."""

import asyncio

from ledgerwork import Client, Fail
from support.waiting import PATIENCE, until

COPIES, ITEMS = 1000, 300
TIMES = ("at", "created_at", "updated_at", "began_at", "finished_at")
PERIOD = "BETWEEN now() - interval '12 hours' AND now() - interval '10 hours'"
QUERIES = [
    *(f"SELECT * FROM {each} WHERE run_id = 'paid-7'" for each in ("ledger", "approvals", "run_transitions", "steps")),
    "SELECT * FROM run_transitions WHERE run_id = 'plain-7'",
    *(f"SELECT * FROM {each} WHERE at {PERIOD}" for each in ("ledger", "run_transitions")),
    f"SELECT * FROM run_transitions WHERE at {PERIOD} AND status = 'succeeded'",
    *(f"SELECT * FROM approvals WHERE {column} {PERIOD}" for column in ("requested_at", "decided_at")),
    f"SELECT * FROM approvals WHERE outcome = 'approved' AND decided_at {PERIOD}",
    *(
        f"SELECT t.* FROM runs r JOIN {each} t ON t.run_id = r.id WHERE r.created_at {PERIOD}"
        for each in ("ledger", "approvals", "run_transitions", "steps")
    ),
    "SELECT * FROM ledger WHERE subject = 'ada-7'",
    "SELECT * FROM runs_as_of(now()) WHERE id = 'paid-7'",
    f"SELECT * FROM runs_as_of(now()) WHERE created_at {PERIOD}",
]


def rows_read(plan):
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return own * ("Relation Name" in plan) + sum(map(rows_read, plan.get("Plans", ())))


def copy(site, table, key):
    """Copy `n` is `n` hours older."""
    query = "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"
    changed = {name: f"{name} - n * interval '1 hour'" for name in TIMES}
    changed |= {name: f"{name} || '-' || n" for name in (key, "subject", "key")}
    columns = ", ".join(changed.get(name, name) for (name,) in site.sql(query, table))
    source = f"{table}, generate_series(1, {COPIES}) n WHERE {key} ~ '^(run/)?(paid|plain)$'"
    site.sql(f"INSERT INTO {table} SELECT {columns} FROM {source}; ANALYZE {table}")


def test_no_query_reads_more_than_its_job(site, client, app):
    charge, one = app.step(lambda: 1, name="charge", effect="once"), app.step(lambda: 1, name="one")

    @app.step
    def refuse():
        raise Fail("no")

    @app.workflow
    def paid(flow):
        return flow.step(refuse).after(flow.step(charge).after(flow.approval("Pay?", params=1)))

    @app.durable
    async def many(ctx, count: int):
        await asyncio.gather(*(ctx.approval("Pay?", params=number) for number in range(count)))

    app.workflow(lambda flow: flow.step(one), name="plain")
    client.grant("fay", "admin")
    worker = site.worker(app)
    client.start("many", {"count": ITEMS}, id="many")
    runs = [client.start(name, id=name, subject="ada") for name in ("paid", "plain")]
    until(lambda: site.sql("SELECT count(*) FROM approvals") == [(ITEMS + 1,)])
    with Client(site.url, "fay", schema=site.schema) as fay:
        fay.run("paid").approve("approval")
    assert [run.wait(PATIENCE) for run in runs] == ["failed", "succeeded"]
    site.stop(worker)
    site.audited = False  # the copies do not verify
    copy(site, "events", "stream")
    copy(site, "run_states", "id")
    for table in ("run_history", "ledger_entries", "step_states"):
        copy(site, table, "run_id")

    def cost(query):
        [([explained],)] = site.sql(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")
        assert explained["Plan"]["Actual Rows"], query
        return rows_read(explained["Plan"])

    assert {query: read for query in QUERIES if (read := cost(query)) > COPIES / 10} == {}
    assert cost("SELECT * FROM approvals WHERE run_id = 'many'") < 10 * ITEMS
