"""The MCP tools, through the SDK's own client."""

import sys

import httpx
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from ledgerwork import Refused
from ledgerwork.interfaces.http.app import create_app
from ledgerwork.interfaces.http.mcp import add_mcp
from ledgerwork.interfaces.http.server import running
from support.apps import refunds
from support.mcp_agent import in_process, talk
from support.waiting import reaches


def test_an_agent_finds_its_work_and_reports_on_it(web, client, site):
    client.grant("bot", "executor")
    client.work("mine").create("Fix it", to="executor")
    client.work("free").create("Anyone")
    client.work("theirs").create("Translate", to="translator")

    async def agent(call):
        listed = await call("list_work")
        assert (listed["identity"], [work["id"] for work in listed["items"]]) == ("bot", ["free", "mine"])
        assert listed["items"][1]["task"]["title"] == "Fix it"
        assert (await call("start_work", work="mine"))["standing"] == "valid"
        report = await call("publish_report", work="mine", summary="Done", identity="tester", role="admin")
        story = await call("show_work", work="mine")
        assert (report["standing"], story["state"], story["acceptance"] == "accepted") == ("valid", "review", False)
        await call("show_work", "no work item", work="nothing")
        tools = (await call.session.list_tools()).tools
        assert not {"identity", "role", "creator", "ctx"} & {p for t in tools for p in t.input_schema["properties"]}
        return {tool.name for tool in tools if not tool.annotations.read_only_hint}

    assert talk(in_process(web, "bot"), agent) == {
        "start_work",
        "report_progress",
        "publish_report",
        "request_approval",
        "start_run",
    }
    assert site.sql("SELECT creator, role FROM objects WHERE type = 'REPORT'") == [("bot", "executor")]

    async def stranger(call):
        assert (await call("list_work"))["items"] == []
        return await call("start_work", work="free")

    assert "has not been given the role" in talk(in_process(web, "stranger"), stranger)["reasons"][0]
    assert client.work("free").show().state == "open"


def test_only_the_tool_that_can_charge_a_card_is_declared_dangerous(web):
    async def agent(call):
        return {tool.name: tool.annotations for tool in (await call.session.list_tools()).tools}

    hints = {
        name: (said.read_only_hint, said.destructive_hint, said.idempotent_hint, said.open_world_hint)
        for name, said in talk(in_process(web, "bot"), agent).items()
    }
    assert hints.pop("start_run") == (False, True, False, True)
    assert hints.pop("report_progress") == (False, False, True, False)
    for name in ("start_work", "publish_report", "request_approval"):
        assert hints.pop(name) == (False, False, False, False)
    assert set(hints.values()) == {(True, False, True, False)}


def test_a_request_is_approved_only_by_an_authority(web, client):
    async def agent(call):
        async def decision(asked):
            found = await call("check_approval", id=asked["id"])
            return found["decision"], found["params"]

        yes, no = [await call("request_approval", title="Drop it?", params={"table": t}) for t in "ab"]
        assert {item.run_id for item in client.inbox()} == {yes["id"], no["id"]}
        with pytest.raises(Refused, match="whoever asks cannot also decide"):
            web.client_for("bot").run(yes["id"]).approve("approval")
        assert await decision(yes) == ("pending", None)
        client.run(yes["id"]).approve("approval")
        client.run(no["id"]).reject("approval", "Never")
        assert (await decision(yes), await decision(no)) == (("approved", {"table": "a"}), ("refused", None))
        return yes["id"]

    client.grant("bot", "admin")
    asked = talk(in_process(web, "bot"), agent)
    talk(in_process(web, "other"), lambda call: call("check_approval", "no request", id=asked))


def test_the_command_serves_runs_over_stdio_as_the_identity_that_it_was_given(working, site):
    value = {"n": 2**70, "text": "a\0é"}

    async def agent(call):
        assert "echo" in [workflow["name"] for workflow in (await call("list_workflows"))["items"]]
        await call("start_run", workflow="echo", input=value, id="r")
        await call("start_run", "exists already", workflow="echo", input=1, id="r")
        site.client.run("r").result(30)
        assert (await call("show_run", run="r"))["output"] == value
        assert [run["id"] for run in (await call("list_runs", status="succeeded"))["items"]] == ["r"]
        assert [attempt["node"] for attempt in (await call("list_attempts", run="r"))["items"]] == ["same"]

    arguments = ["-m", "ledgerwork", "mcp", "--identity", "bot"]
    command = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=site.environment())
    talk(mcp.stdio_client(command), agent)
    assert site.client.run("r").history()[0].actor == "bot"
    unnamed = site.cli("mcp")
    assert (unnamed.returncode, "--identity" in unnamed.stderr) == (2, True)


def test_over_http_the_token_says_who_the_agent_is(web, registered, client):
    add_mcp(web.app)
    url = web.serve() + "/mcp"

    def bearing(identity, role, **terms):
        return {"Authorization": f"Bearer {web.token(identity, role, **terms)}"}

    def connected(identity, role):
        return streamable_http_client(url, http_client=httpx2.AsyncClient(headers=bearing(identity, role)))

    async def viewer(call):
        await call("start_run", "needs the role operator", workflow="echo")
        return await call("list_work")

    talk(connected("bot", "operator"), lambda call: call("start_run", workflow="echo", id="r"))
    assert talk(connected("vi", "viewer"), viewer)["identity"] == "vi"
    assert [run.id for run in client.runs()] == ["r"]
    assert client.run("r").history()[0].actor == "bot"
    assert httpx.post(url, json={}).status_code == 401
    assert httpx.post(url, json={}, headers=bearing("w", "worker", queues=["q"])).status_code == 403


def test_over_http_an_origin_must_be_listed_even_if_it_looks_like_our_own(web, registered, client):
    app = create_app(client, ["https://desk.example"])
    add_mcp(app)
    accepted = {"Authorization": f"Bearer {web.token('bot', 'operator')}", "Accept": "application/json"}
    rebound = {"Origin": "http://rebound.example", "Host": "rebound.example", "Sec-Fetch-Site": "same-origin"}
    with running(app) as server:

        def start(id, headers):
            params = {"name": "start_run", "arguments": {"workflow": "echo", "id": id}}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            return httpx.post(f"{server.url}/mcp", json=body, headers=accepted | headers)

        for headers in ({"Origin": "https://other.example"}, {"Origin": "null"}, {"Origin": ""}, rebound):
            refused = start("refused", headers)
            assert (refused.status_code, "--allow-origin" in refused.text) == (403, True)
        start("listed", {"Origin": "https://desk.example"})
        start("proxied", {"Host": "ledgerwork.example"})
    assert {run.id for run in client.runs()} == {"listed", "proxied"}


def test_an_agent_starts_a_function_from_its_schema_and_sees_which_call_failed(web, client, site):
    site.worker(refunds.app)

    async def agent(call):
        schemas = {each["name"]: each["input_schema"] for each in (await call("list_workflows"))["items"]}
        assert schemas["refund"]["required"] == ["order", "cents"]
        await call("start_run", "'cents' is a required property", workflow="refund", input={"order": "a"})
        await call("start_run", workflow="refund", input={"order": "declined", "cents": 1}, id="r")
        reaches(client.run("r"), "failed")
        assert (await call("show_run", run="r"))["failed_node"] == "pay"
        assert ("pay", "verdict") in [
            (a["node"], a["outcome"]) for a in (await call("list_attempts", run="r"))["items"]
        ]

    talk(in_process(web, "bot"), agent)
