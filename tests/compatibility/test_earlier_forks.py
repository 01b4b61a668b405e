"""A fork that release 0.1.0 made left no trace in the old run, so `migrate` links the two."""

import pytest

from ledgerwork import Fail, Refused
from ledgerwork.core.runs import commands
from support.waiting import PATIENCE, reaches


def test_after_the_upgrade_the_old_run_does_not_repeat_what_its_fork_did(site, client, app):
    shipped = []

    @app.step(effect="once")
    def ship(ctx):
        if ctx.run_id == "old":
            raise Fail("no_stock")
        shipped.append(ctx.run_id)

    app.workflow(lambda flow: flow.step(ship), name="job")
    site.worker(app)
    reaches(old := client.start("job", id="old"), "failed")

    def fork_without_a_trace(tx):
        tx.open(["old", "new"])
        tx.create("new", tx.run("old").graph, commands.Start(b"null", fork_of="run/old"))

    site.engine.transact(fork_without_a_trace)
    client.run("new").result(PATIENCE)
    assert [site.cli("migrate").returncode for _ in range(2)] == [0, 0]
    for again in (old.retry, lambda: old.fork("ship")):
        with pytest.raises(Refused, match="'new'"):
            again()
    with pytest.raises(Refused, match="its fork 'new' has built on its effects"):
        old.cancel(compensate=True)
    assert (shipped, [event.type for event in old.history()].count("run.forked")) == (["new"], 1)
