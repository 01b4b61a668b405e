"""The pages about the server say what it does, and their commands run as they are written."""

import itertools
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi import FastAPI

from ledgerwork.interfaces.http.api import add_api
from ledgerwork.interfaces.mcp import tools
from support.pages import blocks
from support.paths import ROOT


def text(page):
    return (ROOT / "docs" / page).read_text()


def block(page, language):
    return blocks(page, language)[0]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_first_run_works_with_curl(web, site):
    (site.folder / "shop.py").write_text(block("quickstart.md", "python"))
    site.worker(runpy.run_path(site.folder / "shop.py")["app"])
    script = block("interfaces/http-api.md", "sh").replace("http://127.0.0.1:8000", web.serve())
    env = site.environment() | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    said = subprocess.check_output(["sh", "-ec", script], env=env, text=True)
    assert '"output":1999' in said and "event: end" in said
    assert [run["id"] for run in json.loads(said.splitlines()[-1])["items"]] == ["order-7"]


def test_the_table_of_routes_is_the_servers():
    listed = set()
    for routes, role in re.findall(r"^\| (`[A-Z]+ /.*`) \| (\w+) \|", text("interfaces/http-api.md"), re.MULTILINE):
        for method, path in re.findall(r"`(\w+) (\S+)`", routes):
            parts = [part.strip("{}").split(",") if "," in part else [part] for part in re.split("({.*?})", path)]
            listed |= {(method, "/api/v1" + "".join(each), role) for each in itertools.product(*parts)}
    add_api(app := FastAPI(openapi_url=None))
    assert listed == {(*route.methods, route.path_format, route.openapi_extra["x-role"]) for route in app.routes}


def test_the_table_of_tools_is_the_agents():
    listed = set(re.findall(r"^\| `(\w+)\(.*?\)` \| (yes)?", text("interfaces/mcp.md"), re.MULTILINE))
    assert listed == {(t.__name__, "yes" * (t in tools.WRITING)) for t in (*tools.READING, *tools.WRITING)}


def test_the_remote_steps_are_quoted_from_their_example():
    assert block("interfaces/remote-workers.md", "python") in (ROOT / "examples" / "remote.py").read_text()
