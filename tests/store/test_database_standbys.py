"""A commit that the standby has not confirmed is no answer. tests/setups has the same with a real failover."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ledgerwork import Client
from ledgerwork.store.connections.settings import find_address
from support.fleet import Workload
from support.waiting import PATIENCE, until


@pytest.mark.parametrize("interrupt", ["pg_terminate_backend", "pg_cancel_backend"])
def test_a_start_waits_for_the_standby_even_if_its_commit_did_not(own_site, interrupt):
    def waiting():
        return {pid for (pid,) in own_site.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'")}

    quick = Workload().quick
    own_site.cli("db-role", "least")
    own_site.configure("synchronous_standby_names", "absent")
    # The checkpointer is who tells commits to wait, and it reads its settings before it begins one.
    own_site.sql("CHECKPOINT")
    with Client(own_site.url.replace("//ledgerwork@", "//least@")) as client, ThreadPoolExecutor() as pool:
        try:
            starts = [pool.submit(client.start, quick, id="r")]
            [first] = until(waiting)
            own_site.sql(f"SELECT {interrupt}({first})")
            until(lambda: starts[0].done() or waiting() - {first})
            starts.append(pool.submit(client.start, quick, id="r"))
            until(lambda: any(start.done() for start in starts) or len(waiting() - {first}) == 2)
            assert (own_site.sql("SELECT id FROM runs"), [start.done() for start in starts]) == ([("r",)], [False] * 2)
        finally:
            own_site.configure("synchronous_standby_names")
        assert [len(start.result(PATIENCE).history()) for start in starts] == [1, 1]


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("postgresql://a,b/db", "read-write"),
        ("postgresql://a:1,b:2/db?target_session_attrs=any", "any"),
        ("postgresql://a/db", None),
    ],
)
def test_a_url_with_several_hosts_means_the_one_that_can_be_written(url, wanted):
    assert find_address(url).parameters.get("target_session_attrs") == wanted
