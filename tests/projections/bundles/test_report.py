"""The report states as fact only what took effect, and says how each request ended and who was behind it."""

import json
from decimal import Decimal
from hashlib import sha256

import pytest

from ledgerwork import App, Client, Context, Debounce, Refused
from support.bundles import write
from support.waiting import reaches, until

app = App()


@app.durable
async def ask(ctx: Context, timeout: str) -> None:
    await ctx.approval("Pay?", params={"to": "Zo\u00eb", "sum": Decimal("12.50")}, role="finance", timeout=timeout)


def test_grants_that_had_no_effect_are_marked_and_limits_are_shown(site):
    site.client.grant("ivy", "finance", actions=["archive"])
    with Client(site.url, "mallory", schema=site.schema) as mallory:
        assert not (mallory.grant("mallory", "finance").valid or mallory.revoke("ivy", "finance").valid)
    site.client.grant("adm", "admin")
    with Client(site.url, "adm", schema=site.schema) as admin:
        admin.grant("zoe", "finance")
    site.client.revoke("adm", "admin")
    report = write(site).check()
    assert report.findings == []
    assert [(act.what, not act.problems) for act in report.acts if act.stream.startswith("source/")] == [
        ("granted finance to ivy (only for archive)", True),
        ("granted finance to mallory", False),
        ("revoked finance from ivy", False),
        ("granted admin to adm", True),
        ("granted finance to zoe", True),
        ("revoked admin from adm", True),
    ]


def test_a_request_says_how_it_ended_and_who_gave_the_input(site):
    site.worker(app)
    site.client.grant("hal", "finance")
    waits = {"cancelled": "1d", "open": "1d", "timed-out": "1ms"}
    runs = {id: site.client.start("ask", {"timeout": wait}, id=id) for id, wait in waits.items()}
    with Client(site.url, "hal", schema=site.schema) as hal:
        shared = site.client.start("ask", {"timeout": "1d"}, debounce=Debounce("key", "1h"))
        assert hal.start("ask", {"timeout": "2d"}, debounce=Debounce("key", "1ms")).id == shared.id
        until(lambda: site.sql("SELECT count(*) FROM approvals") == [(4,)])
        with pytest.raises(Refused, match="'hal' also asked for this work, by starting it"):
            hal.run(shared.id).approve("approval")
    runs["cancelled"].cancel()
    reaches(runs["cancelled"], "cancelled")
    reaches(runs["timed-out"], "failed")
    bundle = write(site)
    approvals = bundle.check().approvals
    assert {each.run: (each.outcome, each.also_asked_by, each.input_by) for each in approvals} == {
        "cancelled": ("withdrawn", (), None),
        "open": ("undecided", (), None),
        "timed-out": ("expired", (), None),
        shared.id: ("undecided", ("hal",), "hal"),
    }

    # The digests are as the manual describes them.
    assert approvals[0].digest == "sha256:" + sha256('{"sum":"12.50","to":"Zo\u00eb"}'.encode()).hexdigest()
    source = next(line for line in bundle.read() if line["stream"].startswith("source/"))
    grant = json.loads(json.loads(source["payload"]))
    declared, grant["integrity"]["digest"] = grant["integrity"]["digest"], ""
    text = json.dumps(grant, sort_keys=True, separators=(",", ":"), ensure_ascii=False) + "\n"
    assert declared == "sha256:" + sha256(text.encode()).hexdigest()
