"""Requests, state, streams, run tokens and origins over HTTP."""

import json

import httpx
import pytest
import schemathesis
from pydantic import SecretStr
from starlette.testclient import TestClient

from ledgerwork import App, Context, InvalidValue
from ledgerwork.interfaces.http.app import create_app
from support.apps.chat import app
from support.browser import Person
from support.waiting import PATIENCE, until

SHOP = "https://shop.example"


@pytest.fixture
def run(site, web):
    site.worker(app)
    run = site.client.start("chat", id="chats/1")
    run.state("turns", PATIENCE)
    return run


def messages(lines):
    """Each message of an event stream that has data, as a dict of its fields."""
    message = {}
    for line in lines:
        if line:
            message |= dict([line.partition(": ")[::2]])
        else:
            yield from [message] if "data" in message else []
            message = {}


def test_a_request_is_answered_once_and_state_can_be_awaited(api, run):
    call, path = api(), "/runs/chats%2F1"
    ask = {"name": "say", "payload": "hello there", "key": "k"}
    for _ in range(2):
        assert call("POST", f"{path}/request", ask) == {"answered": True, "value": "HELLO THERE"}
    assert call("GET", f"{path}/state/last", wait=30) == {"is_set": True, "value": "hello there", "has_ended": False}
    assert call("GET", f"{path}/state") == {"values": {"last": "hello there", "turns": 1}}
    assert call("GET", f"{path}/state/never") == {"is_set": False, "value": None, "has_ended": False}
    assert call("POST", f"{path}/request", {"name": "other", "wait": 0}) == {"answered": False, "value": None}
    call("POST", f"{path}/request", ask | {"payload": "again"}, expect=409)
    call("POST", f"{path}/request", {"name": "say", "payload": 5}, expect=422)
    run.cancel()
    assert call("GET", f"{path}/state/never", wait=30)["has_ended"] is True
    call("POST", f"{path}/request", {"name": "say", "payload": "late"}, expect=409)


def test_a_stream_is_followed_live_resumes_after_an_id_and_ends_with_the_run(web, run, no_proxy):
    url, token = f"{web.serve()}/api/v1/runs/chats%2F1/streams/words", {"token": run.token()}
    with httpx.stream("GET", url, params=token, timeout=PATIENCE) as answer:
        assert answer.headers["content-type"].startswith("text/event-stream")
        run.request("say", "one\n\ndata:two three", timeout=PATIENCE)
        first = next(messages(answer.iter_lines()))
    assert (first["id"], json.loads(first["data"])["value"]) == ("1", "one\n\ndata:two")
    with httpx.stream("GET", url, params=token, headers={"Last-Event-ID": "1"}, timeout=PATIENCE) as answer:
        run.request("say", "bye", timeout=PATIENCE)
        *chunks, end = messages(answer.iter_lines())
    assert [json.loads(chunk["data"])["value"] for chunk in chunks] == ["three", "bye"]
    assert end["event"] == "end"


def test_a_stream_s_events_fit_the_openapi_document(web, run, no_proxy):
    run.request("say", "bye", timeout=PATIENCE)
    run.wait(PATIENCE)
    schema = schemathesis.openapi.from_dict(web.http("ada", "viewer").get("/api/v1/openapi.json").json())
    case = schema.find_operation_by_id("follow_stream").Case(
        path_parameters={"run_id": "chats%2F1", "name": "words"}, query={"token": run.token()}
    )
    answer = case.call(base_url=web.serve())
    assert [message.get("event", "chunk") for message in messages(answer.text.splitlines())] == ["chunk", "end"]
    case.validate_response(answer, checks=[schemathesis.checks.response_schema_conformance])


def test_a_run_token_opens_one_run_s_state_and_streams_and_no_other_route(site, web, api, run):
    other, http = site.client.start("chat", id="other"), web.http()
    token = api()("POST", "/runs/chats%2F1/tokens", {"expires": "10m"})["token"]
    http.headers["Authorization"] = f"Bearer {token}"
    opened = set()
    for path, methods in web.app.openapi()["paths"].items():
        for method in methods if path.startswith("/api/v1") else ():
            for run_id in ("chats%2F1", other.id):
                url = path.replace("{run_id}", run_id).replace("{", "").replace("}", "")
                if http.request(method, url, params={"wait": 0}).status_code not in (401, 403):
                    opened.add(url.removeprefix("/api/v1/runs/"))
    assert opened == {"chats%2F1/state", "chats%2F1/state/name", "chats%2F1/streams/name"}
    assert http.get("/runs/chats%2F1", follow_redirects=False).status_code != 200
    assert token not in str(site.sql("SELECT e::text FROM events e"))


def test_a_secret_in_state_a_reply_or_a_chunk_is_masked_in_every_way_out(site, web, api):
    telling = App()

    @telling.durable
    async def tell(ctx: Context):
        ctx.set_state("key", secret := SecretStr("hunter2"))
        ctx.stream("out").write({"key": secret})
        await (await ctx.receive("ask")).reply(secret)

    site.worker(telling)
    site.client.start(tell, id="t")
    call, person = api(), Person(web).sign_in(web.token("ada", "viewer"))
    shown = [str(call("POST", "/runs/t/request", {"name": "ask", "key": "k"})), person.get("/runs/t").text]
    shown += [call.http.get(f"/api/v1/runs/t/{path}").text for path in ("state", "state/key", "streams/out", "events")]
    commands = ["state t", "state t key", "stream t out", "request t ask --key k", "show t", "history t"]
    shown += [site.cli(*command.split()).stdout for command in commands]
    assert [text for text in shown if "hunter2" in text or "****" not in text] == []


def test_a_run_token_expires_and_no_other_token_is_taken_from_a_url(web, api, run):
    http, path, token = web.http(), "/api/v1/runs/chats%2F1/state", run.token("1ms")
    until(lambda: http.get(path, params={"token": token}).status_code == 401)
    assert http.get(path, params={"token": web.token("ada", "admin")}).status_code == 401
    api("vic", "viewer")("POST", "/runs/chats%2F1/tokens", expect=403)
    with pytest.raises(InvalidValue, match="1h"):
        run.token("61m")


def test_only_pages_of_the_allowed_origins_can_use_a_run_token(site, run):
    served = create_app(site.client, ["HTTPS://Shop.example:443/"])
    http, path, token = TestClient(served), "/api/v1/runs/chats%2F1/state", {"token": run.token()}
    allowed = http.get(path, params=token, headers={"Origin": SHOP})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, SHOP)
    refused = http.get(path, params=token, headers={"Origin": "https://shop.example.org"})
    assert (refused.status_code, refused.headers.get("access-control-allow-origin")) == (403, None)
    preflight = {"Origin": SHOP, "Access-Control-Request-Method": "GET"}
    assert http.options(path, headers=preflight).status_code == 200
    assert "access-control-allow-origin" not in http.options("/api/v1/runs", headers=preflight).headers
    with pytest.raises(InvalidValue, match="is no origin"):
        create_app(site.client, ["*"])
    served.state.receiver.close()
    served.state.service.probe.close()


def test_starts_take_labels_a_time_a_debounce_or_a_signal(api, run):
    call = api()
    call("POST", "/runs", {"workflow": "chat", "id": "a", "labels": {"user": 7}, "subject": "her", "at": "1h"})
    assert call("GET", "/runs/a")["reason"].startswith("It begins at")
    for filters in ({"label": "user=7"}, {"subject": "her"}):
        assert [(each["id"], each["labels"]) for each in call("GET", "/runs", **filters)["items"]] == [
            ("a", {"user": "7"})
        ]
    debounced = {"workflow": "chat", "debounce": {"key": "k", "period": "1h"}}
    assert call("POST", "/runs", debounced)["id"] == call("POST", "/runs", debounced)["id"]
    call("POST", "/signal-with-start", {"workflow": "chat", "id": "b", "signal": "say", "payload": "bye"})
    assert call("GET", "/runs/b", wait=30, until="blocked")["status"] == "succeeded"
