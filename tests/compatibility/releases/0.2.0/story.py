"""What was done before the dump, and what a later release must make of it. It uses public names only.

`site.client` acts as the admin, `site.spawn` starts a worker, and `site.folder` is that worker's current folder.
"""

import base64
import json
import os
from collections import Counter
from datetime import UTC, datetime
from unittest import mock

import pytest
from standardwebhooks.webhooks import Webhook

from ledgerwork import KEEP, Client, Debounce, IdConflict, Refused, ResultTimeout, RunCancelled, RunErased, RunFailed
from support.waiting import PATIENCE, reaches, until
from support.web import Web

EXACT = {"text": "é\0日本", "big": 2**100, "float": 1.0, "nested": [[None, True]]}
ENVIRONMENT = {"LEDGERWORK_WEBHOOK_SECRET_ORDERS": "whsec_" + base64.b64encode(bytes(32)).decode()}

# By id: the workflow, its input, its status in the dump, and its result in the end.
RUNS = {
    "finished": ("plain", EXACT, "succeeded", EXACT),
    "typed": ("typed", {"item": "teapot"}, "succeeded", 2),
    "degraded": ("degraded", None, "succeeded", "default"),
    "keyed": ("keyed", "invoice-1", "succeeded", "keyed"),
    "undelivered": ("announcing", None, "succeeded", None),
    "lost-before": ("pay", {"lost": "before"}, "running", "charge"),
    "lost-after": ("pay", {"lost": "after"}, "running", "charge"),
    "unknown": ("wired", None, "blocked", "by hand"),
    "compensating": ("saga", None, "compensating", RunFailed),
    "backing-off": ("retrying", None, "waiting", 2),
    "failed": ("buggy", None, "failed", "mended"),
    "dead-end": ("dead_end", None, "blocked", "mended"),
    "forked": ("dead_end", None, "blocked", RunCancelled),
    "in-conflict": ("requoted", None, "failed", "mended"),
    "mid-hook": ("billing", None, "running", "bill 3"),
    "caught": ("in_parts", None, "running", ["bill 5", "bill 5"]),
    "mid-map": ("mapped", [1, 2, 3, 4], "running", [2, 4, 6, 8]),
    "mid-loop": ("looping", None, "running", 4),
    "mid-branch": ("chosen", "a", "running", 3),
    "mid-inner": ("inner", None, "running", ["thought", "charge"]),
    "parent": ("parent", {}, "waiting", "charge"),
    "has-the-slot": ("limited", "ada", "running", "ada"),
    "in-line": ("limited", "ada", "waiting", "ada"),
    "asleep": ("sleeping", None, "waiting", "awake"),
    "signalled": ("waiting", None, "waiting", ["card", "parcel"]),
    "timing-out": ("impatient", None, "waiting", "gave up"),
    "cancelled": ("impatient", None, "waiting", RunCancelled),
    "to-approve": ("payout", {"cents": 5}, "waiting", {"cents": 5}),
    "approved": ("payout", {"cents": 7}, "waiting", {"cents": 7}),
    "erased": ("plain", "personal", "succeeded", RunErased),
    "revisiting": ("team", {}, "waiting", {"planner": {"requirements": "Which currency?", "design": "a design"}}),
    "bloge": ("priced", {"cents": 100}, "running", {"total": {"cents": 795}}),
    "function-paid": ("deposit", {}, "waiting", ["charge", "parcel"]),
    "function-to-approve": ("expense", {"cents": 9}, "waiting", ["fay", "bill 9"]),
    "function-continued": ("account", {"bills": []}, "waiting", ["bill 1", "bill 2", "bill 4"]),
}


def acting(site, identity):
    return Client(site.url, identity, schema=site.schema)


def performed(site):
    lines = (site.folder / "ledger.jsonl").read_text().splitlines()
    return Counter((line["run"].partition("/")[0], line["what"]) for line in map(json.loads, lines))


def begin(site):
    client = site.client
    (site.folder / "held").touch()
    (site.folder / "ledger.jsonl").write_text("")
    worker = site.spawn("shop:app", env=ENVIRONMENT)
    for identity, role in (("eve", "executor"), ("rae", "reviewer"), ("ray", "reviewer"), ("fay", "finance")):
        client.grant(identity, role)
    for id, (workflow, input, status, _) in RUNS.items():
        reaches(client.start(workflow, input, id, subject=id), status)
    _govern(site)
    _intervene(site)
    _ask(site)
    # The steps that never return: each has begun, and has done what it does first.
    held = {("lost-before", "", 1), ("mid-map", "2", 1), ("mid-loop", "2", 1), ("revisiting", "", 2)}
    open_attempts = "SELECT split_part(run_id, '/', 1), path, visit FROM attempts WHERE outcome IS NULL"
    until(lambda: held <= set(site.sql(open_attempts)), "the steps to be held")
    until(lambda: all(performed(site)[id, "charge"] for id in ("lost-after", "parent", "mid-inner")), "the charges")
    until(lambda: performed(site)["caught", "bill 5"] == 2 and performed(site)["mid-hook", "bill 3"], "the bills")
    until(lambda: not site.sql("SELECT 1 FROM effects WHERE state = 'pending' AND run_id IN ('caught', 'mid-hook')"))
    for id, awaited in {"paid": "signal", "to-approve": "approval", "continued": "signal"}.items():
        until(lambda id=id, awaited=awaited: awaited in (client.run(f"function-{id}").info().reason or ""), id)
    worker.kill()
    worker.wait()
    client.start("plain", "urgent", "queued", priority=5)
    _send_webhook(site)


def _ask(site):
    cart = site.client.start("cart", {"item": "tea"}, "cart", labels={"customer": 7})
    assert cart.request("price", key="first", timeout=PATIENCE) == 5
    with pytest.raises(ResultTimeout):
        cart.request("buy", key="second", timeout=0)
    until(lambda: site.sql("SELECT 1 FROM transactions"), "the stock to be taken")
    for text in ("early", "late"):
        site.client.start("plain", text, labels={"kind": "debounced"}, debounce=Debounce("key", "1d"))


def _govern(site):
    client = site.client
    with acting(site, "eve") as eve, acting(site, "rae") as rae, acting(site, "ray") as ray:
        for id in ("accepted", "in-review", "disputed"):
            client.work(id).create(f"Write {id}")
            eve.work(id).start()
            assert eve.work(id).report("Done.").valid
        assert not eve.work("accepted").accept().valid
        assert rae.work("accepted").accept("Good.").valid
        rae.work("disputed").review("approve", "Good.")
        ray.work("disputed").review("reject", "Not good.")
    client.revoke("ray", "reviewer")
    client.work("gated").create("After the review", depends_on=["in-review"])
    client.work("risky").create("Drop the table", risk="high")
    client.work("dispatched").create("For a writer", to="writer")
    client.ingest({"torn.json": b'{"id": \xff'})
    with acting(site, "eve") as eve:
        eve.start("plain", "through", "gated", work="gated")
    until(lambda: _work(site)["dispatched"][0] == "active", "the dispatch")


def _intervene(site):
    client = site.client
    assert client.run("signalled").signal("shipped", "parcel", key="evt-1") == "kept"
    for quantity in (1, 2):
        client.run("function-continued").signal("ordered", {"item": "tea", "quantity": quantity})
    until(lambda: ("ordered", 3) in site.sql("SELECT node, visit FROM steps"), "the function to continue twice")
    assert client.run("cancelled").cancel()
    with acting(site, "fay") as fay:
        fay.run("approved").approve("approval")
    with pytest.raises(IdConflict):
        client.start("plain", "another", "finished")
    reaches(client.run("forked").fork("broken", id="fork"), "blocked")
    client.run("in-conflict").retry("quote")
    reaches(client.run("in-conflict"), "blocked")
    client.erase("erased")
    client.pause(workflow="later", note="Until the upgrade.")
    client.start("later", "resumed", "paused")
    client.schedule("yearly").backfill("2019-01-01", "2019-01-02")
    reaches(client.run("yearly@2019-01-01T00:00:00Z"), "succeeded")
    assert site.cli("token", "create", "ada", "--role", "viewer").returncode == 0
    assert site.cli("audit").returncode == 0


def _send_webhook(site):
    body, now = '{"order": 1}', datetime.now(UTC)
    signature = Webhook(*ENVIRONMENT.values()).sign("msg_1", now, body)
    headers = {"webhook-id": "msg_1", "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}
    with mock.patch.dict(os.environ, ENVIRONMENT):
        web = Web(site)
    assert web.http().post("/webhooks/orders", content=body, headers=headers).status_code == 202
    web.close()


def _work(site):
    return {work.id: (work.state, work.standing) for work in site.client.works()}


def finish(site):
    client = site.client
    site.spawn("shop:app", env=ENVIRONMENT)
    client.run("unknown").resolve("wire", "by hand")
    client.run("failed").retry()
    client.run("dead-end").retry()
    client.run("fork").retry()
    with pytest.raises(Refused):
        client.run("forked").retry()
    client.run("in-conflict").resolve("bill", KEEP)
    assert client.run("signalled").signal("shipped", "again", key="evt-1") == "duplicate"
    assert client.run("signalled").signal("paid", "card") == "delivered"
    client.run("function-paid").signal("shipped", "parcel")
    client.run("function-continued").signal("ordered", {"item": "tea", "quantity": 4})
    assert client.resume(workflow="later")
    assert client.start("plain", EXACT, "finished").status() == "succeeded"
    with acting(site, "fay") as fay, acting(site, "rae") as rae, acting(site, "ray") as ray:
        fay.run("to-approve").approve("approval")
        fay.run("function-to-approve").approve("approval")
        assert not ray.work("in-review").accept().valid
        assert rae.work("in-review").accept().valid
    client.start("keyed", "invoice-1", "keyed-again")
    until(lambda: site.sql("SELECT 1 FROM runs WHERE id = 'hooked'"), "the webhook to be taken")

    cart, (debounced,) = client.run("cart"), client.runs(labels={"kind": "debounced"})
    assert [cart.request(name, key=key, timeout=PATIENCE) for name, key in (("price", "first"), ("buy", "second"))] == [
        5,
        "stock",
    ]
    assert ([chunk.value for chunk in cart.stream("log")], cart.states()) == (["opened"], {"item": "tea"})
    assert client.run(debounced.id).result(PATIENCE) == "late"

    results = {id: result for id, (*_, result) in RUNS.items()}
    results |= {"queued": "urgent", "paused": "resumed", "gated": "through"}
    results |= {"hooked": {"order": 1}, "keyed-again": "keyed", "fork": "mended"}
    for id, expected in results.items():
        if isinstance(expected, type):
            with pytest.raises(expected):
                client.run(id).result(PATIENCE)
        else:
            assert repr(client.run(id).result(PATIENCE)) == repr(expected), id
    until(lambda: not site.sql("SELECT 1 FROM runs WHERE finished_at IS NULL"), "every run to end")
    until(lambda: not site.sql("SELECT 1 FROM deliveries WHERE state <> 'delivered'"), "every delivery")

    charged = ("keyed", "lost-before", "lost-after", "compensating", "dead-end", "mid-inner", "parent", "forked")
    others = [("unknown", "wire"), ("compensating", "refund of charge"), ("mid-inner", "thought")]
    mails = [("undelivered", "mail 1"), ("undelivered", "mail 2")]
    bills = [("in-conflict", "bill 100"), ("mid-hook", "bill 3"), ("mid-hook", "mail 3"), *[("caught", "bill 5")] * 2]
    others += [("function-paid", "charge"), ("function-to-approve", "bill 9"), ("cart", "stock")]
    others += [("function-continued", f"bill {cents}") for cents in (1, 2, 4)]
    assert performed(site) == Counter([*((id, "charge") for id in charged), *others, *mails, *bills])
    assert _work(site) == {
        "accepted": ("done", "valid"),
        "in-review": ("done", "valid"),
        "disputed": ("review", "disputed"),
        "gated": ("review", "valid"),
        "risky": ("open", "pending_human"),
        "dispatched": ("review", "valid"),
    }
    assert client.sources("torn") == [("torn.json", b'{"id": \xff')]
