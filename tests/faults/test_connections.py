"""Finding the database, migrating it, and sharing connections to it."""

import asyncio
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledgerwork import AsyncClient, Client, DatabaseUnavailable, LedgerworkError, SchemaError
from ledgerwork.ops.local_database import Cluster
from ledgerwork.store.connections.settings import find_address
from ledgerwork.store.schema import revision
from ledgerwork.workers.worker import Worker
from support.fleet import let_pass, results
from support.proxy import Proxy
from support.site import Site
from support.waiting import PATIENCE, until

APP = "support.apps.faults:app"

MIGRATE = """
import sys, alembic.command
from ledgerwork.migrations.runner import migrate
from ledgerwork.store.connections.database import Database
from ledgerwork.store.connections.settings import find_address
print("ready", flush=True)
sys.stdin.read()
print(migrate(Database(find_address())))
"""


@pytest.mark.fresh
def test_eight_processes_migrate_an_empty_database_at_once(site):
    options = {"env": site.environment(), "cwd": site.folder, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", MIGRATE], text=True, **options) for _ in range(8)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 8
    for process in processes:
        process.stdin.close()
    assert sorted(process.stdout.read().strip() for process in processes) == [revision.REVISIONS[-1]] * 7 + ["None"]
    assert [process.wait() for process in processes] == [0] * 8


def test_a_current_schema_gets_no_ddl(site, proxy):
    site.migrate()
    read_only = Site(f"{proxy.url}&options=-c%20default_transaction_read_only%3Don", site.schema, site.folder)
    read_only.migrate()
    assert read_only.sql("SHOW transaction_read_only") == [("on",)]


def test_a_schema_from_a_newer_release_is_refused_clearly(site, load):
    site.sql("UPDATE alembic_version SET version_num = '9999'")
    site.audited = False
    client, worker = Client(site.url, schema=site.schema), Worker(load.app, site.url, schema=site.schema)
    for call in (site.migrate, worker.run, client.runs, lambda: client.start(load.quick)):
        with pytest.raises(SchemaError, match=r"revision 9999, from a newer release .* Upgrade Ledgerwork"):
            call()


def test_every_form_of_url_works_with_an_awkward_password_and_none_is_logged(tmp_path):
    cluster = Cluster(tmp_path / "postgres")
    owner = Site(cluster.start()[0], "ledgerwork", tmp_path)
    proxy = Proxy(owner.url)
    try:
        owner.sql("CREATE ROLE shop SUPERUSER LOGIN PASSWORD 'p@ss%/'")
        rules = cluster.folder / "data" / "pg_hba.conf"
        rules.write_text("local all shop scram-sha-256\n" + rules.read_text())
        cluster.stop(for_good=False)
        cluster.start()
        socket = find_address(owner.url).parameters["host"]
        urls = [
            f"postgres://shop:p%40ss%25%2F@127.0.0.1:{proxy.port}/postgres",
            f"postgresql+psycopg://shop:p%40ss%25%2F@/postgres?host={socket}",
            f"postgresql://shop@{socket.replace('/', '%2F')}/postgres?password=p%40ss%25%2F",
        ]
        for number, url in enumerate(urls):
            site = Site(url, f"form_{number}", tmp_path)
            worker = site.spawn(APP, "--lease", "1s")
            assert site.client.start("quick").result(PATIENCE) == worker.pid
            owner.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'shop'")
            until(lambda: "A heartbeat failed" in worker.log.read_text())  # noqa: B023
            with pytest.raises(DatabaseUnavailable, match="password authentication failed") as wrong:
                Client(url.replace("%2F", "%2Fx", 1) if number < 2 else url + "x").runs()
            said = worker.log.read_text() + repr(site.client) + "".join(traceback.format_exception(wrong.value))
            assert "p@ss" not in said and "p%40ss" not in said
            site.close()
    finally:
        proxy.close()
        cluster.stop("immediate")


@pytest.mark.parametrize(
    "url",
    [
        "mysql://shop:{secret}@{place}/db",
        "postgres://shop:{secret}@{place}/db",
        "postgres://shop:a@{secret}@{place}/db",
        "postgres://shop:{secret}/a@{place}/db",
        "postgres://shop:12/{secret}@{place}/db",
        "postgres://shop:{secret}%zz@{place}/db",
        "postgres://shop:{secret} a@{place}/db",
        "postgres://shop:{secret}\0@{place}/db",
        "postgres://shop:{secret}%ff@{place}/db",
        "postgres://shop:{secret}/db",
        "postgres://shop:{secret}@{place}/db?sslmode=maybe",
        "postgres://shop:{secret}@{place}/db?connect_timeout=soon",
        "postgres://shop:{secret}@empty..label/db",
        "postgres://{place}/db&password={secret}",
    ],
)
def test_an_unusable_url_gets_one_of_our_errors_without_its_password(proxy, impatient, url):
    proxy.refuse()
    url = url.format(secret="hunter2", place=f"127.0.0.1:{proxy.port}")
    with pytest.raises(LedgerworkError) as refused:
        Client(url).runs()
    assert "hunter2" not in "".join(traceback.format_exception(refused.value))


FORK = """
import asyncio, os, sys, threading
from ledgerwork import AsyncClient, Client
client, twin = Client(), AsyncClient()

async def awaited(n):
    return await (await twin.start("quick", n)).result(30)

def works():
    return all(client.start("quick", n).result(30) == asyncio.run(awaited(n)) == n for n in range(10))

assert works()
threading.Thread(target=client.start("held").result, daemon=True).start()
if child := os.fork():
    assert works() and os.waitpid(child, 0)[1] == 0 and works()
else:
    assert works()
    client.close()
print("works", flush=True)
"""


def test_a_client_that_is_used_and_then_forked_works_in_parent_and_child(site, load):
    site.worker(load.app)
    options = {"env": site.environment(), "cwd": site.folder, "capture_output": True, "text": True, "timeout": 100}
    done = subprocess.run([sys.executable, "-c", FORK], **options)
    assert (done.returncode, done.stdout) == (0, "works\nworks\n"), done.stderr
    assert site.sql("SELECT count(*) FROM runs WHERE status = 'succeeded'") == [(80,)]


@pytest.mark.parametrize("callers", ["threads", "tasks"])
def test_500_callers_await_results_on_a_pool_of_4_and_no_lease_is_lost(site, proxy, load, callers):
    for _ in range(2):
        site.worker(load.app, concurrency=20)

    async def tasks():
        async def call(n):
            return await (await client.start("held", n)).result(100)

        async with AsyncClient(proxy.url, schema=site.schema, pool_size=4) as client:
            return await asyncio.gather(*map(call, range(500)))

    def threads():
        with Client(proxy.url, schema=site.schema, pool_size=4) as client, ThreadPoolExecutor(500) as pool:
            return list(pool.map(lambda n: client.start("held", n).result(100), range(500)))

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(threads if callers == "threads" else lambda: asyncio.run(tasks()))
        until(lambda: waiting.done() or site.sql("SELECT count(*) FROM runs") == [(500,)])
        let_pass(site, 0.5)
        load.gate.set()
    assert waiting.result() == list(range(500))
    assert site.sql("SELECT outcome, count(*) FROM attempts GROUP BY 1") == [("succeeded", 500)]
    assert proxy.most_connections <= 4


def test_one_result_that_cannot_be_read_fails_only_its_own_caller(site, client, load):
    site.worker(load.app)
    bad, good = client.start("quick", 1), client.start("held", 2)
    assert bad.result(PATIENCE) == 1
    site.audited = False
    site.sql("UPDATE run_states SET status = 'failed', error = '[]' WHERE id = %s", bad.id)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(results, [good])
        error = pool.submit(bad.result, PATIENCE).exception()
        assert isinstance(error, Exception) and not isinstance(error, TimeoutError)
        load.gate.set()
    assert waiting.result() == [2]


def test_a_database_that_defaults_to_serializable_changes_nothing(site, proxy, load, caplog):
    url = f"{proxy.url}&options=-c%20default_transaction_isolation%3Dserializable"
    for _ in range(2):
        site.worker(load.app, url, lease="2s", concurrency=10)
    assert results(Client(url, schema=site.schema).start_many("quick", range(300))) == list(range(300))
    assert "could not serialize" not in caplog.text
