"""The web app under a path of another app, and behind a proxy that takes a prefix off."""

import base64
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import urljoin, urlsplit

import pytest
from fastapi import FastAPI
from standardwebhooks import Webhook
from starlette.testclient import TestClient

from support.browser import Page, Person
from support.slack import signed

MOUNT = "/ops/ledgerwork"


def host_of(web, path=MOUNT, **options):
    host = FastAPI(**options)
    host.mount(path, web.app)
    return host


def proxy(app, prefix, *, put_back):
    """It takes the prefix off. A server that is given `--root-path` puts it back, and FastAPI's option does not."""

    async def forward(scope, receive, send):
        assert scope["path"].startswith(f"{prefix}/")
        cut = 0 if put_back else len(prefix)
        changes = {"root_path": prefix, "path": scope["path"][cut:], "raw_path": scope["raw_path"][cut:]}
        await app(scope | changes, receive, send)

    return forward


LAYOUTS = {
    MOUNT: host_of,
    "/caf%C3%A9%20ops": lambda web: host_of(web, "/café ops"),
    f"/edge{MOUNT}": lambda web: proxy(host_of(web), "/edge", put_back=True),
    f"/cut{MOUNT}": lambda web: proxy(host_of(web), "/cut", put_back=False),
    "/alone": lambda web: proxy(web.app, "/alone", put_back=False),
}


def visitor(app, root):
    """A person whose every redirect and cookie must stay under the root."""

    def check(response):
        assert response.headers.get("location", f"{root}/").startswith(f"{root}/")
        assert all(f"; Path={root};" in cookie for cookie in response.headers.get_list("set-cookie"))

    person = Person(SimpleNamespace(app=app))
    person.http.event_hooks = {"response": [check]}
    return person


def addresses(page):
    for element in page.elements:
        for name in element.keys() & {"href", "src", "action", "formaction"}:
            yield name, urlsplit(urljoin(page.response.url.raw_path.decode(), element[name]))
        if element.get("name") == "back":
            yield "back", urlsplit(element["value"])


def test_every_address_in_a_mounted_console_stays_under_its_path(shop, client, web):
    for role in ("admin", "finance"):
        client.grant("ada", role)
    for kind in ("unknown_effect", "dead_end", "compensation_failed", "delivery_unknown", "approval", "disputed"):
        shop.stage(kind)
    shop.stage("pending_human")
    shop.ask("long/one", "Read it all", {"text": "word " * 5000})
    ada = visitor(host_of(web), MOUNT)
    form = ada.get(f"{MOUNT}/")
    inbox = form.press("Sign in", token=web.token("ada", "admin"))
    preview = Page(ada, ada.http.post(f"{MOUNT}/retry?status=blocked", data=_fields(inbox, which="matching")))
    missing = ada.get(f"{MOUNT}/nowhere")
    assert (preview.status, missing.status, missing.links["← To the inbox"]) == (200, 404, f"{MOUNT}/")

    pages = [form, inbox, preview, missing, ada.get(f"{MOUNT}/find", q="order")]
    seen = {f"{MOUNT}/retry", f"{MOUNT}/nowhere"}
    for page in pages:
        for name, address in addresses(page):
            assert address.geturl().startswith(f"{MOUNT}/"), (page.response.url, name)
            if name in ("href", "src") and address.path not in seen:
                seen.add(address.path)
                pages.append(ada.get(address.geturl()))
                assert pages[-1].status == 200, address
    ends = {path.rpartition("/")[2] for path in seen}
    assert ends >= {"live.js", "long%2Fone", "approval", "event", "object", "yearly-archive", "audit"}


def _fields(page, **more):
    return {"proof": next(each["value"] for each in page.elements if each.get("name") == "proof")} | more


def test_a_person_signs_in_acts_and_signs_out_wherever_the_console_is_served(shop, web):
    token = web.token("ada", "admin")
    for number, (root, layout) in enumerate(LAYOUTS.items()):
        run = shop.start(f"a/b é {number}", workflow="invoice", status="waiting")
        path, ada = f"{root}/runs/a%2Fb%20%C3%A9%20{number}", visitor(layout(web), root)
        ada.http.cookies.set("ledgerwork", "another console's")
        page = ada.get(path).press("Sign in", token=token)
        assert (page.status, page.response.url.raw_path.decode()) == (200, path)
        assert ada.get(f"{root}/find", q=run.id).response.url == page.response.url
        page = page.press("Cancel, and undo them")
        assert (run.info().status, page.response.url.raw_path.decode()) == ("cancelled", path)
        assert len(ada.get(path).text) < len(page.text)  # the notice is shown once
        assert "Sign in" in page.press("Sign out").buttons

        assert ada.http.get(f"{root}/healthz").json() == {"status": "ok"}
        bearer = {"Authorization": f"Bearer {token}"}
        assert "ledgerwork_database_up 1.0" in ada.http.get(f"{root}/metrics", headers=bearer).text
        assert ada.http.get(path.replace("/runs/", "/api/v1/runs/"), headers=bearer).status_code == 200
        assert ada.http.get(f"{root}/api/v1/nowhere").json()["code"] == "not_found"
        assert ada.http.get(f"{root}/api/v1/openapi.json").json()["servers"] == [{"url": root}]
    assert "servers" not in web.http().get("/api/v1/openapi.json").json()


def test_back_never_leads_into_the_host_app(web):
    vic = visitor(host_of(web), MOUNT)
    vic.get(f"{MOUNT}/").press("Sign in", token=web.token("vic", "viewer"))

    def leads_to(back):
        return vic.http.get(f"{MOUNT}/sign-in", params={"back": back}, follow_redirects=False).headers["location"]

    outside = ("/admin", f"{MOUNT}-old/", f"{MOUNT}/../x", f"{MOUNT}/%2E%2e/x", f"{MOUNT}/..\\x", f"{MOUNT}/..?a")
    assert {leads_to(back) for back in outside} == {f"{MOUNT}/"}
    assert leads_to(f"{MOUNT}/runs/..%2Fx?at=1") == f"{MOUNT}/runs/..%2Fx?at=1"


def test_the_host_app_keeps_its_own_path(web):
    host, paths = host_of(web), []

    async def logging(scope, receive, send):
        await host(scope, receive, send)
        paths.append(scope["path"])

    TestClient(logging).get(f"{MOUNT}/api/v1/runs/a%2Fb")
    assert paths == [f"{MOUNT}/api/v1/runs/a/b"]


@pytest.mark.usefixtures("slack", "patient")
def test_slack_and_webhooks_reach_a_mounted_app(monkeypatch, request):
    secret, now = "whsec_" + base64.b64encode(bytes(32)).decode(), datetime.now(UTC)
    monkeypatch.setenv("LEDGERWORK_WEBHOOK_SECRET_CRM", secret)
    http = TestClient(host_of(request.getfixturevalue("web")))
    challenge = signed(b'{"type": "url_verification", "challenge": "c"}')
    assert http.post(f"{MOUNT}/slack/events", **challenge).json() == {"challenge": "c"}
    headers = {"webhook-id": "m1", "webhook-timestamp": str(int(now.timestamp()))}
    headers["webhook-signature"] = Webhook(secret).sign("m1", now, "{}")
    assert http.post(f"{MOUNT}/webhooks/crm", content="{}", headers=headers).status_code == 202
