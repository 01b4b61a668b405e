"""`ledgerwork mcp --server`: the agent has a token and an address, and nothing else."""

import json
import os
import re
import socket
import sys

import httpx
import mcp
import pytest

from ledgerwork.interfaces.mcp.forwarder import Forwarder
from support import launcher
from support.mcp_agent import talk
from support.paths import ROOT
from support.waiting import PATIENCE, reaches, until

pytestmark = pytest.mark.usefixtures("no_proxy")


def test_the_documented_set_up_works_beside_dev_and_its_token_is_nobody_else(site, web):
    page = (ROOT / "docs/interfaces/mcp.md").read_text()
    documented = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])["mcpServers"]["ledgerwork"]
    assert (documented["args"][:2], [*documented["env"]]) == (["mcp", "--server"], ["LEDGERWORK_TOKEN"])
    token, log = web.token("bot", "operator"), site.folder / "dev.log"

    async def agent(call):
        tools = {tool.name: tool for tool in (await call.session.list_tools()).tools}
        assert tools["start_run"].annotations.destructive_hint
        assert (await call("list_work"))["identity"] == "bot"
        await call("show_run", "There is no run", run="nothing")
        asked = await call("request_approval", title="Delete it?", params={"rows": 2**70})
        return asked["id"]

    with log.open("w") as output:
        arguments = ["dev", "support.apps.refunds:app", "--no-console", "--mcp-port", "0"]
        dev = launcher.Process(arguments, env=site.environment(), cwd=site.folder, stdout=output, stderr=output)
    try:
        url = until(lambda: re.search(r"--server (\S+)`", log.read_text()), "dev to start")[1]
        arguments = ["-m", "ledgerwork", "mcp", "--server", url]
        variables = {"PATH": os.environ["PATH"], "LEDGERWORK_TOKEN": token}
        command = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=variables)
        run = site.client.run(talk(mcp.stdio_client(command), agent))
        reaches(run, "waiting")

        http = httpx.Client(base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {token}"})
        assert "whoever asks cannot also decide" in http.post(f"/runs/{run.id}/approve", json={}).text
        assert http.post(f"/runs/{run.id}/approve", json={"identity": "tester"}).status_code == 422
        assert http.post("/tokens", json={"identity": "tester", "role": "admin"}).status_code == 403
        assert http.post("/grants", json={"identity": "bot", "role": "admin"}).status_code == 403
        run.approve("approval")
        checked = talk(Forwarder(f"{url}/mcp", token), lambda call: call("check_approval", id=run.id))
        assert checked["params"] == {"rows": 2**70}
        talk(Forwarder(url, "lw_wrong"), lambda call: call("list_work", "neither expired nor revoked"))
        dev.terminate()
        assert dev.wait(PATIENCE) == 0
    finally:
        dev.kill()


def test_a_server_that_is_down_or_has_no_tools_is_named(web):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{unused.getsockname()[1]}"
        talk(Forwarder(down, "t"), lambda call: call("start_run", "did not answer. Nothing was done.", workflow="w"))
    talk(Forwarder(web.serve(), "t"), lambda call: call("list_work", "started with --mcp"))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["http://127.0.0.1:1"], "Set LEDGERWORK_TOKEN"),
        (["postgresql://app@db/app"], "--server must be an http"),
        (["http://127.0.0.1:1", "--identity", "ada"], "the token says who"),
    ],
)
def test_wrong_use_is_refused_at_once(site, arguments, said):
    done = site.cli("mcp", "--server", *arguments)
    assert (done.returncode, said in done.stderr) == (2, True)
