"""`ledger`, `approvals`, `run_transitions` and `runs_as_of`, with real workers.

The simulator holds them to its provider and to a replay through crashes, forks and corrections
(tests/projections/test_simulated_tables.py). These tests cover what it does not have.
"""

import json
import re
import uuid
from datetime import timedelta
from decimal import Decimal

import psycopg
import pytest
import sqlalchemy
from compatibility import archive, dumping
from pydantic import SecretStr
from sqlalchemy.orm import Session

from ledgerwork import NOT_DONE, Client, Context, Fail, Limit
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.migrations.runner import migrate
from ledgerwork.store.schema import roles
from ledgerwork.workers.runtime import registration
from support import stock
from support.provider import Provider
from support.views import runs_shown_wrongly
from support.waiting import PATIENCE, reaches, until

RELATIONS = ("ledger", "approvals", "run_transitions", "runs_as_of(now())", "steps", "runs")
SECRET = "sk_live_hush"


@pytest.fixture
def provider(tmp_path):
    return Provider(tmp_path)


@pytest.fixture
def shop(site, app, provider):
    """`order` charges, asks for an approval if its input says so, and ships unless the item is in `missing`."""
    app.missing = {"samovar"}

    @app.step(effect="once")
    def charge(ctx: Context, cents: int, token: SecretStr, fee: Decimal = Decimal(0)) -> dict:
        return provider.charge(cents, ctx.idempotency_key)

    @charge.compensate(effect="idempotent")
    def refund(cents: int) -> dict:
        return {"refunded": cents}

    @app.step
    def ship(ctx: Context, item: str) -> str:
        ctx.spend(0.5)
        if item in app.missing:
            raise Fail("out_of_stock", note=f"No {item} is left.")
        return item

    @app.workflow
    def order(flow):
        charged = flow.step(charge, cents=flow.input["cents"], token=SECRET).key(flow.input["invoice"]).named("pay")
        return flow.step(ship, item=flow.input["item"]).after(charged)

    @app.durable
    async def payout(ctx: Context, cents: int, token: SecretStr, timeout: str = "1h") -> None:
        params = {"cents": cents, "fee": Decimal("1.50"), "token": token}
        await ctx.approval("Pay Ada\0?", params=params, timeout=timeout)
        await ctx.step(charge, cents=cents, token=SECRET, fee=Decimal("1.50"))

    @app.workflow
    def plainly(flow):
        return flow.approval("Go on?", params=flow.input)

    site.client.grant("fay", "admin")
    app.worker = site.worker(app)
    with Client(site.url, "fay", schema=site.schema) as app.fay:
        yield app


def order(client, id, item="teapot", invoice=None, subject="ada"):
    run = client.start("order", {"invoice": invoice or id, "cents": 500, "item": item}, id=id, subject=subject)
    run.wait(PATIENCE)
    return run


def asked(client, workflow, input, id, **options):
    run = client.start(workflow, input, id=id, **options)
    until(lambda: any(item.run_id == id for item in client.inbox()))
    return run


def everything(site, sql=None):
    return {name: sorted((sql or site.sql)(f"SELECT t::text FROM {name} t")) for name in RELATIONS}


def test_a_shared_charge_counts_once_and_a_retry_keeps_the_failure_and_the_refund(site, client, shop, provider):
    order(client, "first", invoice="shared")
    order(client, "second", invoice="shared")
    failed = order(client, "third", "samovar")
    failed_at = failed.info().finished_at
    shop.missing.clear()
    failed.retry()
    failed.result(PATIENCE)

    rows = site.sql("SELECT run_id, step, node, kind, key, inputs, receipt, subject FROM ledger ORDER BY at")
    one, two, three = provider.charges()
    inputs = {"cents": 500, "token": "**********"}
    assert rows == [
        ("first", "charge", "pay", "performed", one["key"], inputs, one, "ada"),
        ("third", "charge", "pay", "performed", two["key"], inputs, two, "ada"),
        ("third", "charge", "pay", "undone", two["key"], inputs, {"refunded": 500}, "ada"),
        ("third", "charge", "pay", "performed", three["key"], inputs, three, "ada"),
    ]
    history = site.sql("SELECT status FROM run_transitions WHERE run_id = 'third' ORDER BY number")
    assert [status for (status,) in history if status in ("failed", "succeeded")] == ["failed", "succeeded"]
    then = "SELECT status, failed_node, error->>'reason', cost FROM runs_as_of(%s) WHERE id = 'third'"
    assert site.sql(then, failed_at) == [("failed", "ship", "out_of_stock", Decimal("0.5"))]
    assert site.sql("SELECT status, cost::text FROM runs WHERE id = 'third'") == [("succeeded", "1")]

    shown = json.loads(site.cli("show", "third", "--at", failed_at.isoformat(), "--json").stdout)
    assert (shown["status"], shown["failed_node"], shown["cost"], shown["output"]) == ("failed", "ship", 0.5, None)
    assert [(each["node"], each["status"]) for each in shown["steps"]] == [("pay", "succeeded"), ("ship", "failed")]
    assert [each["state"] for each in shown["effects"]] == ["compensated"]
    text = site.cli("show", "third", "--at", failed_at.isoformat(), "--node", "ship").stdout
    assert "as of" in text and "failed" in text and "succeeded" not in text
    now, latest = (json.loads(site.cli("show", "third", "--json", *at).stdout) for at in ((), ("--at", "now")))
    assert latest == now | {"as_of": latest["as_of"]}


def test_show_says_why_it_has_nothing_for_a_time(site, client, shop):
    order(client, "first")
    for run_id, time, said in [
        ("first", "2020-01-01", "had not started by 2020-01-01"),
        ("first", "01/02/2030", "either order"),
        ("first", "", "--at='' is not a time"),
        ("nobody", "1h", "There is no run 'nobody'"),
    ]:
        done = site.cli("show", run_id, "--at", time)
        assert done.returncode and said in " ".join(done.stderr.split()), done.stderr


def test_a_time_that_show_prints_gives_the_state_at_that_time(site, client, shop):
    order(client, "first")
    times = dict(re.findall(r"^(started|finished) +(\S+)$", site.cli("show", "first").stdout, re.M))
    assert json.loads(site.cli("show", "first", "--json", "--at", times["finished"]).stdout)["status"] == "succeeded"
    early = site.cli("show", "first", "--at", "2020-01-01 05:45+05:45").stderr
    assert f"by 2020-01-01T00:00:00.000000Z. It started at {times['started']}." in " ".join(early.split())


def test_an_approval_expires_at_its_timeout_although_no_worker_runs(site, client, app):
    app.workflow(lambda flow: flow.approval("Go on?", params=1, timeout="0.2s"), name="hurried")
    registration.record(site.engine, app, take_back=True)
    run = client.start("hurried", {})
    query = "SELECT outcome, ended_at = expires_at FROM approvals"
    until(lambda: site.sql(query) == [("expired", True)])
    site.worker(app)
    run.wait(PATIENCE)
    assert site.sql(query) == [("expired", True)]


def test_the_own_costs_add_up_to_all_that_was_spent(site, client, app):
    @app.step(effect="once")
    def book(ctx: Context) -> None:
        ctx.spend(1)

    @book.compensate
    def unbook(ctx: Context) -> None:
        ctx.spend(10)

    @app.step
    def refuse(ctx: Context) -> None:
        ctx.spend(0.25)
        raise Fail("closed")

    child = app.workflow(lambda flow: flow.step(book), name="child")
    app.workflow(lambda flow: flow.step(refuse).after(flow.call(child)), name="graph")

    @app.durable
    async def function(ctx: Context) -> None:
        ctx.spend(100)
        await ctx.call(child)
        await ctx.start(child)

    site.worker(app)
    for name in ("graph", "function"):
        client.start(name, {}, id=name)
    until(lambda: site.sql("SELECT count(finished_at) FROM runs") == [(5,)])
    expected = [("child", 13), ("function", 100), ("graph", Decimal("0.25"))]
    for source in ("runs", "runs_as_of(now())"):
        assert site.sql(f"SELECT workflow, sum(own_cost) FROM {source} GROUP BY 1 ORDER BY 1") == expected
    then = "(SELECT min(at) FROM events WHERE stream = 'run/graph' AND type = 'run.spent')"
    assert site.sql(f"SELECT cost, own_cost FROM runs_as_of({then}) WHERE id = 'graph'") == [(1, 0)]


def test_an_extra_effect_has_its_own_rows_although_it_has_anothers_key(site, client, app):
    receipts = []

    @app.step(effect="once")
    def charge(cents: int) -> str:
        receipts.append(f"ch_{cents}")
        if len(receipts) == 1:
            raise RuntimeError("The line has dropped.")
        return receipts[-1]

    app.workflow(lambda flow: flow.step(charge, cents=flow.input["cents"]).key("invoice"), name="order")
    site.worker(app)
    first = asked(client, "order", {"cents": 100}, "first")
    first.resolve("charge", NOT_DONE)
    client.start("order", {"cents": 300}, id="second").result(PATIENCE)
    first.resolve("charge", "ch_100")
    query = "SELECT run_id, kind, inputs->'cents', receipt, extra > 0 FROM ledger ORDER BY at"
    both = [("second", "performed", 300, "ch_300", False), ("first", "performed", 100, "ch_100", True)]
    assert site.sql(query) == both
    said = site.cli("resolve", "first", "charge", "--not-done").stdout
    assert "the extra effect of 'charge' has been undone by hand" in " ".join(said.split())
    assert site.sql(query) == [*both, ("first", "undone", 100, None, True)]


def test_an_approval_shows_who_decided_what_and_how_that_was_proved(site, client, shop):
    terms = {"cents": 7, "token": SECRET}
    given, refused, _, dropped = (asked(client, "payout", terms, id) for id in ("given", "refused", "open", "dropped"))
    shop.fay.run(given.id).approve("approval", note="Fine\0, \\u0000 too")
    shop.fay.run(refused.id).reject("approval")
    dropped.cancel()
    client.start("payout", terms | {"timeout": "1ms"}, id="late").wait(PATIENCE)
    given.result(PATIENCE)
    query = "SELECT run_id, outcome, decided_by, proof, note, ended_at IS NULL FROM approvals ORDER BY requested_at"
    assert site.sql(query) == [
        ("given", "approved", "fay", "owner", "Fine\ufffd, \\u0000 too", False),
        ("refused", "rejected", "fay", "owner", None, False),
        ("open", "pending", None, None, None, True),
        ("dropped", "withdrawn", None, None, None, False),
        ("late", "expired", None, None, None, False),
    ]
    shown = {"cents": 7, "fee": "1.50", "token": "**********"}
    query = "SELECT DISTINCT workflow, node, title, params, requested_by, role FROM approvals"
    assert site.sql(query) == [("payout", "approval", "Pay Ada\ufffd?", shown, "tester", "admin")]
    assert site.sql("SELECT expires_at - requested_at FROM approvals WHERE run_id = 'open'") == [(timedelta(hours=1),)]
    assert site.sql("SELECT inputs FROM ledger") == [(shown,)]
    assert SECRET not in str(everything(site))


def test_no_table_that_a_worker_writes_has_a_say_in_a_decision(site, client, shop):
    shop.fay.run(asked(client, "plainly", {"cents": 7}, "given").id).approve("approval")
    asked(client, "plainly", {"cents": 8}, "open")
    site.stop(shop.worker)
    before = site.sql("TABLE approvals")
    site.sql("INSERT INTO approval_values SELECT run_id, seq, '{\"params\": 1}' FROM approvals")
    site.sql("UPDATE run_states SET hash = NULL, seq = 0, standing = 'quarantined'; DELETE FROM step_states")
    assert site.sql("TABLE approvals") == before
    site.sql("DELETE FROM run_states")
    assert site.sql("TABLE approvals") == before
    rebuild(site.engine)


def test_audit_notices_a_changed_row_and_rebuild_restores_it(site, client, shop):
    order(client, "first", "samovar")
    asked(client, "payout", {"cents": 7, "token": SECRET}, "open")
    reaches(client.run("open"), "waiting")
    site.stop(shop.worker)
    before = everything(site)
    for change, relation in {
        "UPDATE ledger_entries SET inputs = '{}'": "ledger",
        "DELETE FROM run_history WHERE status = 'failed'": "run_transitions",
        "UPDATE approval_values SET shown = '{}'": "approvals",
        "UPDATE run_states SET cost = 1 WHERE id = 'first'": "runs",
        "UPDATE step_states SET queue_wait = '1h' WHERE run_id = 'first'": "steps",
    }.items():
        site.sql(change)
        assert [each.detail for each in audit(site.engine).findings] == [
            f"Its rows in {relation} differ from a replay."
        ]
        rebuild(site.engine)
        assert everything(site) == before


@pytest.mark.parametrize("how", ["erase", "prune"])
def test_erasure_takes_the_values_and_leaves_the_facts(site, client, shop, how):
    failed_at = order(client, "first", "samovar").info().finished_at
    for workflow, input in {"payout": {"cents": 500, "token": SECRET}, "plainly": "samovar"}.items():
        run = asked(client, workflow, input, workflow, subject="ada")
        shop.fay.run(run.id).approve("approval", note="For Ada")
        run.result(PATIENCE)
    facts = [
        "SELECT run_id, step, kind, key, at FROM ledger ORDER BY at",
        "SELECT run_id, outcome, decided_by, decided_at, proof FROM approvals ORDER BY 1",
        "SELECT run_id, number, at, status FROM run_transitions ORDER BY 1, 2",
        "SELECT run_id, node, queued_at, duration, queue_wait FROM steps ORDER BY 1, 2",
    ]
    before = [*map(site.sql, facts)]
    assert len((client.erase("ada") if how == "erase" else client.prune("0s")).erased) == 3
    assert [*map(site.sql, facts)] == before
    assert site.sql("SELECT DISTINCT inputs, receipt, subject FROM ledger") == [(None, None, None)]
    assert site.sql("SELECT DISTINCT title, params, note FROM approvals") == [(None, None, None)]
    assert site.sql("TABLE approval_values") == site.sql("SELECT 1 FROM run_history WHERE error IS NOT NULL") == []
    [(asked_at,)] = site.sql("SELECT requested_at FROM approvals WHERE run_id = 'payout'")
    for run_id, at in {"first": failed_at, "payout": asked_at}.items():
        shown = site.cli("show", run_id, "--at", at.isoformat())
        assert shown.returncode == 0 and "samovar" not in shown.stdout and "Ada" not in shown.stdout, shown.stderr


def test_a_quarantined_run_shows_only_what_verifies(site, client, shop):
    run = asked(client, "payout", {"cents": 7, "token": SECRET}, "forged")
    shop.fay.run(run.id).approve("approval")
    run.result(PATIENCE)
    paid_at = order(client, "paid").info().finished_at
    site.stop(shop.worker)
    site.forge("UPDATE events SET actor = 'eve' WHERE type = 'approval.decided'")
    site.forge("UPDATE events SET actor = 'eve' WHERE stream = 'run/paid' AND type = 'run.succeeded'")
    assert rebuild(site.engine).quarantined == ["forged", "paid"]
    assert site.sql("SELECT outcome, decided_by, proof FROM approvals") == [("unknown", None, None)]
    assert site.sql("SELECT run_id, kind FROM ledger") == [("paid", "performed")]
    assert {each.kind for each in audit(site.engine).findings} == {"quarantined"}
    [(now,)] = site.sql("SELECT now()")
    for at, standing in {paid_at: "valid", now: "quarantined"}.items():
        shown = json.loads(site.cli("show", "paid", "--at", at.isoformat(), "--json").stdout)
        then = site.sql("SELECT status, standing FROM runs_as_of(%s) WHERE id = 'paid'", at)
        assert then == [(shown["status"], shown["standing"])] and shown["standing"] == standing
    assert then == site.sql("SELECT status, standing FROM runs WHERE id = 'paid'")


def test_transactions_subscribers_and_every_life_of_a_function_are_in_the_ledger(site, client, app):
    stock.fill(engine := stock.engine_for(site.url, site.schema, poolclass=sqlalchemy.NullPool))
    heard = []

    @app.transaction(engine)
    def take(ctx: Context, session: Session, units: int, history: list[str]) -> int:
        ctx.emit("taken", {"units": units})
        return session.scalar(stock.TAKE, {"units": units})

    app.subscriber("taken", name="bell", effect="once")(lambda message: heard.append(message))

    @app.durable
    async def account(ctx: Context, units: int) -> None:
        for lines in (100, 101):  # the second is stored as a change of the first
            await ctx.step(take, units=units, history=[f"line {n} of the account's history" for n in range(lines)])
        if units < 2:
            await ctx.continue_as_new(units=units + 1)

    site.worker(app)
    client.start("account", {"units": 1}).result(PATIENCE)
    until(lambda: site.sql("SELECT count(*) FROM deliveries WHERE state = 'delivered'") == [(4,)])
    query = "SELECT (inputs->'units')::int, jsonb_array_length(inputs->'history'), receipt FROM ledger"
    assert site.sql(f"{query} WHERE step = 'take' ORDER BY at") == [(1, 100, 9), (1, 101, 8), (2, 100, 6), (2, 101, 4)]
    assert stock.units_in(engine) == 4
    told = site.sql("SELECT inputs FROM ledger WHERE step = 'bell' ORDER BY at")
    assert told == [({"topic": "taken", "message": message},) for message in heard]


def test_a_step_waits_in_the_queue_until_a_worker_has_it_and_a_plain_run_gets_no_rows(site, client, app):
    one, few = app.step(lambda: 1, name="one"), app.step(lambda: 1, name="few", limit=Limit(1))
    app.workflow(lambda flow: [flow.step(one), flow.step(one), flow.step(one).after(flow.step(one))], name="plain")
    app.workflow(lambda flow: flow.step(few), name="limited")
    site.stop(site.worker(app))
    runs = [client.start("plain", id="plain"), *client.start_many("limited", [1, 2])]
    times = "SELECT DISTINCT queued_at = created_at, started_at, queue_wait FROM steps JOIN runs ON id = run_id"
    assert site.sql(times) == [(True, None, None)] and runs_shown_wrongly(site.engine) == []
    site.worker(app, concurrency=1)
    for run in runs:
        run.result(PATIENCE)
    query = """SELECT s.node, s.queued_at = created_at, (s.started_at, s.ended_at) = (a.started_at, a.ended_at),
            queue_wait = s.started_at - queued_at
        FROM runs JOIN steps s ON s.run_id = id JOIN attempts a USING (run_id, node) WHERE id = 'plain' ORDER BY 2"""
    assert [row[1:] for row in site.sql(query)] == [(False, True, True), *[(True, True, True)] * 3]
    history = site.sql("SELECT number, previous_status, status FROM run_transitions WHERE run_id = 'plain' ORDER BY at")
    assert history == [(1, None, "queued"), (2, "queued", "running"), (3, "running", "succeeded")]
    assert site.sql("TABLE step_states") == site.sql("SELECT 1 FROM run_history WHERE run_id = 'plain'") == []


@pytest.mark.fresh
def test_an_old_database_answers_in_full_after_migrate_even_to_a_reader_from_before(site):
    release, role = archive.releases()[0], f"reader_{uuid.uuid4().hex[:8]}"
    dumping.restore(release, site)
    site.engine.database.read(lambda session: roles.provide(session, role, read_only=True))
    try:
        migrate(site.engine.database)  # as if `ledgerwork migrate` had been interrupted here
        assert site.sql("TABLE run_transitions") == site.sql("SELECT * FROM runs_as_of(now())") == []
        unpaused = site.sql("SELECT id FROM runs WHERE status = 'waiting' ORDER BY id LIMIT 1")[0][0]
        site.client.run(unpaused).cancel()
        assert site.cli("migrate").returncode == 0
        assert audit(site.engine).findings == [] == runs_shown_wrongly(site.engine)
        with site.connect() as reader:
            reader.execute(f"SET ROLE {role}")
            seen = everything(site, lambda query: reader.execute(query).fetchall())
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                reader.execute("DELETE FROM ledger_entries")
    finally:
        site.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")
    assert seen == everything(site) and all(seen.values())
    columns = "id, status, standing, failed_node, error, cost, finished_at"
    assert sorted(site.sql(f"SELECT {columns} FROM runs_as_of(now())")) == sorted(
        site.sql(f"SELECT {columns} FROM runs")
    )
    assert site.sql("SELECT DISTINCT proof FROM approvals WHERE decided_by IS NOT NULL") == [("unrecorded",)]
    confirmed = "SELECT DISTINCT key FROM effects WHERE state IN ('confirmed', 'compensated', 'compensation_failed')"
    assert set(site.sql(confirmed)) <= set(site.sql("SELECT key FROM ledger WHERE kind = 'performed'"))
