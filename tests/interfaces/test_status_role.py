"""The role `status` sees statuses, and no value by any way in."""

from dataclasses import dataclass, fields

import pytest

from ledgerwork import IdConflict
from ledgerwork.interfaces import statuses
from ledgerwork.interfaces.http.api.router import Routes
from ledgerwork.projections.read.rows import PauseInfo
from support.apps import marked
from support.every_way import Caller
from support.waiting import until

WORD = "SECRET"


def test_no_value_is_seen_by_any_route_page_or_tool(site, web, client):
    site.worker(marked.app)
    run_ids = marked.plant(site, "shop", WORD)
    client.start("spread", [f"{WORD} a", f"{WORD} b", f"{WORD} c"], id="spread")
    until(lambda: len([item for item in client.inbox() if item.run_id == "spread"]) == 3)
    with pytest.raises(IdConflict):
        client.start("shop", {"word": f"{WORD} refused", "do": "x"}, id="shop-pay")
    client.work("w").create({"title": f"{WORD} task"}, risk="irreversible")
    client.pause(workflow="payroll", note=f"{WORD} note")
    marked.quarantine(site, "key/a", "key/b")
    places = [*run_ids, "spread"], "shop-yearly", "w"

    viewer, watcher = Caller(web, "viewer"), Caller(web, "status")
    seen = " ".join(text for _, _, text in viewer.reads(*places))
    kinds = "stage state chunk message receipt error title output signal refused task note"
    assert [kind for kind in kinds.split() if f"{WORD} {kind}" not in seen] == []  # or the walk would prove nothing
    answers = list(watcher.reads(*places))
    assert [where for where, _, text in answers if WORD in text] == []
    opened = {
        where for where, answer, _ in answers if answer.status_code == 200 and '"isError":true' not in answer.text
    }
    assert opened >= {"/", "/runs", "/runs/shop-fail", "/queues", "/workers", "/schedules", "/work", "/metrics"}
    assert opened >= {"show_run", "list_runs", "list_attempts", "/api/v1/runs/shop-pay/effects", "/api/v1/versions"}

    run = watcher.api("GET", "/runs/shop-fail").json()
    assert (run["status"], run["workflow"], run["error"], run["labels"]) == ("failed", "shop", None, {})
    assert "Unknown effect" in watcher.person.get("/runs/spread").text
    assert "Audit" not in watcher.person.get("/").links

    def without_reasons(items):
        return sorted(str(item | {"reason": ""}) for item in items)

    assert without_reasons(watcher.paged("/inbox")) == without_reasons(viewer.paged("/inbox"))
    for wanted in ({"label": f"who={WORD}"}, {"label": "who=nobody"}, {"subject": WORD}):
        assert watcher.api("GET", "/runs", **wanted).status_code == 403
    assert "needs the role viewer" in watcher.tool("list_runs", labels={"who": WORD}).text
    assert "needs the role operator" in watcher.tool("start_run", workflow="shop").text


def test_what_is_added_later_is_hidden_until_it_is_listed(web, monkeypatch):
    @dataclass(frozen=True)
    class Novel:
        text: str

    routes, answers = Routes("later"), {"row": Novel(WORD), "dict": {"text": WORD}, "text": WORD}

    @routes.get("/later/{kind}", "status", response_model=None)
    def later(kind: str) -> object:
        return answers[kind]

    web.app.router.routes += routes.router.routes
    watcher = web.http("casey", "status")
    assert [watcher.get(f"/api/v1/later/{kind}").status_code for kind in answers] == [403] * 3
    assert web.http("vic", "viewer").get("/api/v1/later/row").json() == {"text": WORD}
    assert web.http("lim", "viewer", workflows=["shop"]).get("/api/v1/later/row").status_code == 403

    answers["row"] = PauseInfo("queue", WORD, "ada", None, WORD)
    monkeypatch.setitem(statuses.SHOWN, PauseInfo, "kind")
    shown = watcher.get("/api/v1/later/row").json()
    assert shown == {"kind": "queue", "name": "", "paused_by": "", "paused_at": None, "note": None}


def test_each_listed_field_exists():
    for row, names in statuses.SHOWN.items():
        assert set(names.split()) <= {field.name for field in fields(row)}, row
