"""The real programs send their key and their prompts where the worker's settings say, also from a sandbox."""

import pytest

from ledgerwork import RunFailed
from setups.agents.model import Model, Refuse, Shell, Verdict

pytestmark = pytest.mark.parametrize("sandbox", [False, True])


@pytest.fixture
def use(monkeypatch):
    def use(**variables):
        for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return use


def test_claude_goes_through_a_gateway(start, model, use, sandbox):
    use(ANTHROPIC_BASE_URL=model.url, ANTHROPIC_AUTH_TOKEN="dummy-token", ANTHROPIC_CUSTOM_HEADERS="X-Team: blue")
    assert start("claude-code", Verdict("done"), sandbox=sandbox).result() == "done"
    (request,) = model.requests
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer dummy-token", "blue")


def test_claude_goes_to_vertex(start, model, use, sandbox):
    project = {"ANTHROPIC_VERTEX_PROJECT_ID": "shop", "CLOUD_ML_REGION": "europe-west1"}
    use(CLAUDE_CODE_USE_VERTEX="1", CLAUDE_CODE_SKIP_VERTEX_AUTH="1", ANTHROPIC_VERTEX_BASE_URL=model.url, **project)
    assert start("claude-code", *[Verdict("done")] * 30, sandbox=sandbox).result() == "done"
    assert all(request.path.startswith("/projects/shop/locations/europe-west1/") for request in model.requests)


def test_claude_goes_to_bedrock(start, model, use, sandbox):
    """The script does not speak Bedrock's binary stream, so it refuses the request."""
    aws = {"AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": "dummy-token", "AWS_EC2_METADATA_DISABLED": "true"}
    use(CLAUDE_CODE_USE_BEDROCK="1", ANTHROPIC_BEDROCK_BASE_URL=model.url, **aws)
    with pytest.raises(RunFailed, match="403"):
        start("claude-code", *[Refuse(403)] * 100, sandbox=sandbox).result()
    assert model.requests[-1].path.startswith("/model/eu.anthropic.")
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer dummy-token"}


def test_a_model_is_reached_over_tls_and_a_session_is_resumed(start, model, home, preset, sandbox, monkeypatch):
    """From a sandbox, any address but 127.0.0.1 is reached through the proxy."""
    secure = Model("127.0.0.2", authority := home / "authority.pem")
    settings = home / ".codex" / "config.toml"
    settings.write_text(settings.read_text().replace(model.url, secure.url))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", secure.url)
    for name in ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"):
        monkeypatch.setenv(name, str(authority))
    secure.script += [Shell("echo first-session"), Verdict(verdict="blocked_infra"), Verdict("done")]
    try:
        assert start(preset, sandbox=sandbox).result() == "done"
    finally:
        secure.close()
    assert "first-session" in secure.heard() and not model.requests
