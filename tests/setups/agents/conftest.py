"""The real Claude Code and Codex, with a dummy key, a home of their own, and a scripted model. See `make agents`."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from setups.agents.model import Model
from support.agents import alone

_CODEX_SETTINGS = """\
model_provider = "script"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = {{ apps = false, plugins = false }}

[model_providers.script]
name = "script"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "CODEX_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"""


@pytest.fixture(scope="session")
def programs():
    if "LEDGERWORK_TEST_PROGRAMS" not in os.environ or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("only `make agents` runs the real programs, where they have no network")
    return Path(os.environ["LEDGERWORK_TEST_PROGRAMS"], "bin")


@pytest.fixture
def model():
    model = Model()
    yield model
    model.close()


@pytest.fixture(autouse=True)
def home(programs, model, monkeypatch):
    home = Path(tempfile.mkdtemp(prefix="ledgerwork-home-", dir="/var/tmp"))  # Codex refuses a home under /tmp
    (home / ".codex").mkdir()
    (home / ".codex" / "config.toml").write_text(_CODEX_SETTINGS.format(url=model.url))
    (home / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.com\n")
    path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {
        "HOME": str(home),
        "PATH": path,
        "LEDGERWORK_AGENT_FOLDER": str(home / "agents"),
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "dummy-for-claude",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_AUTOUPDATER": "1",
        "CODEX_API_KEY": "dummy-for-codex",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield home
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture(scope="session")
def versions(programs):
    said = (subprocess.check_output([programs / name, "--version"], text=True) for name in ("claude", "codex"))
    return ", ".join(map(str.strip, said))


@pytest.fixture(autouse=True)
def name_versions(versions, record_property):
    record_property("about", versions)


@pytest.fixture(params=["claude-code", "codex"])
def preset(request):
    return request.param


@pytest.fixture
def start(app, harness, model):
    """Run a preset on the harness, with a model that takes these turns."""

    def start(preset, *turns, budget=None, **options):
        model.script += turns
        workflow = alone(app, app.agent("coder", preset=preset, **{"timeout": "2m"} | options), budget=budget)
        return harness(app).client.start(workflow)

    return start
