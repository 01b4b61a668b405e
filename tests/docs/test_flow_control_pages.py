"""The code on the pages about flow control and deploying runs as it is written."""

from ledgerwork import App
from ledgerwork.workers.runtime.registration import register
from support.pages import python_blocks
from support.paths import ROOT
from support.waiting import PATIENCE


def test_the_small_tenant_is_served_and_the_rate_is_kept():
    page = {}
    exec("\n".join(python_blocks(ROOT / "docs" / "reference/flow-control.md")), page)
    assert page["small"].result() == "1200 to b"


def test_one_new_worker_serves_the_runs_of_both_versions(site, client):
    old, new = App(), {}
    price = old.step(lambda item: 0, name="price")
    old.workflow(lambda flow: flow.step(price, item=flow.input["item"]).after(flow.wait_for("confirmed")), name="order")
    register(site.engine, old, take_back=True)
    before = client.start("order", {"item": "tea"})

    exec(*python_blocks(ROOT / "docs" / "how-to" / "deploy-new-code.md"), new)
    site.worker(new["app"])
    after = client.start("order", {"item": "tea"})
    for run in (before, after):
        run.signal("confirmed")
    assert (before.result(PATIENCE), after.result(PATIENCE)["cents"]) == (20, 1999)
