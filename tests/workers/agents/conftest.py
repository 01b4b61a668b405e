import pytest

from ledgerwork.workers.agents.supervisor import STOP
from support.agents import alone, script


@pytest.fixture(autouse=True)
def agent_folder(tmp_path, monkeypatch):
    """A test that fails half way leaves no agent running."""
    monkeypatch.setenv("LEDGERWORK_AGENT_FOLDER", str(tmp_path / "agents"))
    yield tmp_path / "agents"
    for session in tmp_path.glob("agents*/*/*/visit-*"):
        (session / STOP).touch()


@pytest.fixture
def declare(app, tmp_path):
    """Declare an agent that runs this code, and give a workflow of it."""
    return lambda code, **options: alone(app, app.agent("agent", script(code), env={"STAGE": tmp_path}, **options))


@pytest.fixture
def ran(app, harness, declare):
    """Run an agent on the harness until nothing is left to do, and give the run."""

    def run(code, input=None, **options):
        workflow = declare(code, **options)
        test = harness(app)
        started = test.client.start(workflow, input)
        test.advance("1h")
        return started

    return run
