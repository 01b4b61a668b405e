"""The code on the pages about flow control and deploying runs as it is written."""

from ledgerwork import App
from ledgerwork.workers.runtime.registration import register
from support.pages import blocks, python_blocks
from support.paths import ROOT
from support.waiting import PATIENCE, reaches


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

    exec(python_blocks("how-to/deploy-new-code.md")[1], new)
    site.worker(new["app"])
    after = client.start("order", {"item": "tea"})
    for run in (before, after):
        run.signal("confirmed")
    assert (before.result(PATIENCE), after.result(PATIENCE)["cents"]) == (20, 1999)


def test_the_unguarded_change_is_reported_as_the_page_says_and_the_patched_one_fits(site, client):
    patched = python_blocks("how-to/deploy-new-code.md")[0]
    exec(patched.replace('ctx.patched("check-stock")', "False"), old := {})
    site.worker(old["app"])
    reaches(client.start("ship", {"item": "tea"}, "order-7"), "waiting")
    (site.folder / "patched.py").write_text(patched)
    (site.folder / "shop.py").write_text(patched.replace('ctx.patched("check-stock")', "True"))
    assert site.cli("replay", "patched:app").returncode == 0
    assert site.cli("replay", "shop:app").stdout.splitlines()[0] in blocks("how-to/deploy-new-code.md", "console")[0]
