"""Checkpoints miss nothing under load, across a restore or a failover, and for a role of their own."""

import pytest

from ledgerwork import Client, Refused
from ledgerwork.engine.operations.checkpoints import checkpoint
from ledgerwork.ops.local_database import find_programs
from ledgerwork.workers.runtime.registration import register
from setups.servers import Pair, as_role, run, sql
from setups.shop import APP, app, customers, more
from support.bundles import SIGNER, write
from support.checkpoints import audit_against, make, make_whole
from support.waiting import until


def ready(servers, url):
    site = servers.site(url)
    register(site.engine, app, take_back=True)
    return site


def against(site, *mailed):
    return [
        *audit_against(site, *mailed),
        *write(site).check(against=mailed).findings,
    ]


def test_checkpoints_under_load_and_then_in_a_restored_dump(servers):
    old, dump, mailed = ready(servers, servers.cluster("old").start()[0]), servers.folder / "dump", []
    worker = old.spawn(APP)
    with customers(old.url, old.schema) as acknowledged:
        for _ in range(12):
            more(acknowledged, 20)
            mailed.append(make(old))
    until(lambda: not old.sql("SELECT 1 FROM queue"))
    worker.kill()
    assert against(old, *mailed, make_whole(old)) == []
    old.client.start("waiting")
    run(find_programs() / "pg_dump", "--format", "custom", "--file", dump, old.url)

    url = servers.cluster("new").start()[0]  # whose transactions have lower ids than the stamps
    run(find_programs() / "pg_restore", "--exit-on-error", "--no-owner", "--dbname", url, dump)
    new = servers.site(url)
    assert new.cli("restored", "--nothing-lost").returncode == 0
    for _ in range(2):
        new.client.start("waiting")
        mailed.append(make_whole(new))
        new.sql("VACUUM FULL events")
    assert against(new, *mailed) == []


def test_a_failover_that_loses_commits_and_gives_their_ids_again(servers):
    pair = Pair(servers, synchronous=False)
    site = ready(servers, pair.url)
    kept = make(site)
    until(lambda: sql(pair.standby_url, "SELECT to_regclass('ledgerwork.checkpoints')")[0][0])
    until(lambda: sql(pair.standby_url, "SELECT 1 FROM ledgerwork.checkpoints"))
    with Client(pair.standby_url, "tester") as client, pytest.raises(Refused, match="is a standby"):
        checkpoint(client._engine, SIGNER)
    pair.cut_off_standby()
    for _ in range(20):
        site.client.start("waiting")
    lost = make(site)
    pair.fail_over()
    site.client.start("waiting")
    assert against(site, kept, make_whole(site)) == []
    assert [finding.kind for finding in against(site, lost)] == ["checkpoint", "checkpoint"]


def test_a_role_that_only_reads_the_log_may_be_allowed_to_make_them_and_a_worker_never(servers):
    site = ready(servers, servers.cluster().start()[0])
    assert [site.cli("db-role", *role).returncode for role in (["worker"], ["nightly", "--read-only"])] == [0, 0]
    site.sql("GRANT INSERT ON ledgerwork.checkpoints, ledgerwork.checkpoint_leaves TO nightly, worker")
    with Client(as_role(site.url, "worker"), "w") as worker, Client(as_role(site.url, "nightly"), "n") as nightly:
        with pytest.raises(Refused, match="may not make checkpoints"):
            checkpoint(worker._engine, SIGNER)
        first = checkpoint(nightly._engine, SIGNER)
        with site.connect(autocommit=False) as late:  # this role cannot see when that transaction began
            site.client.start("waiting", connection=late)
            second = checkpoint(nightly._engine, SIGNER)
        third = checkpoint(nightly._engine, SIGNER)
    assert first.horizon == second.horizon < third.horizon
    assert third.size == make_whole(site).size == first.size + 1
    assert against(site, first, second, third) == []
