"""How a preset reaches its model: the worker's variables that it inherits, and what it needs in a sandbox.

A key must never be passed on without the settings that say where to send it.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ledgerwork.api.authoring.sandboxes import host_and_port
from ledgerwork.core.errors import InvalidValue
from ledgerwork.workers.agents.json_lines import dig
from ledgerwork.workers.agents.sandbox import Needs, home_of

Variables = Mapping[str, str]

PROXIES = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_CLAUDE = (
    r"ANTHROPIC_(?!.*(ADMIN|WEBHOOK|ENVIRONMENT)).+|CLAUDE_CONFIG_DIR|NODE_EXTRA_CA_CERTS|API_TIMEOUT_MS|DO_NOT_TRACK"
    r"|CLAUDE_CODE_((USE|DISABLE|MAX|CLIENT|PROXY)_.+|SKIP_.+_AUTH|.+_HELPER_TTL_MS|OAUTH_TOKEN|CERT_STORE|SUBAGENT_MODEL)"
    r"|DISABLE_(TELEMETRY|ERROR_REPORTING|AUTOUPDATER|PROMPT_CACHING.*)"
)
_AWS = r"AWS_.+"
_GOOGLE = (
    r"CLOUD_ML_REGION|VERTEX_REGION_.+|GCLOUD_PROJECT|CLOUDSDK_CONFIG"
    r"|GOOGLE_(APPLICATION_CREDENTIALS|CLOUD_(PROJECT|QUOTA_PROJECT|LOCATION))"
)
_AZURE = r"AZURE_(CLIENT_.+|TENANT_ID|AUTHORITY_HOST|FEDERATED_TOKEN_FILE)"
# For each `CLAUDE_CODE_USE_...`: that cloud's variables, and its folder of credentials.
_CLOUDS = {
    "BEDROCK": (_AWS, ".aws"),
    "MANTLE": (_AWS, ".aws"),
    "ANTHROPIC_AWS": (_AWS, ".aws"),
    "VERTEX": (_GOOGLE, ".config/gcloud"),
    "FOUNDRY": (_AZURE, ".azure"),
}
_CODEX = r"CODEX_(API_KEY|ACCESS_TOKEN|HOME|CA_CERTIFICATE)|OPENAI_(ORGANIZATION|PROJECT)"
_FILE_VARIABLES = re.compile(
    r"NODE_EXTRA_CA_CERTS|CODEX_CA_CERTIFICATE|CLAUDE_CODE_CLIENT_(CERT|KEY)|GOOGLE_APPLICATION_CREDENTIALS"
    r"|AWS_CA_BUNDLE|(AWS|AZURE|ANTHROPIC)_.+_FILE"
)
_CLAUDE_SETTINGS = ("settings.json", "CLAUDE.md", "agents", "commands", "skills")
_CODEX_SETTINGS = ("config.toml", "AGENTS.md", "rules", "skills")


def claude_variables(given: Variables) -> re.Pattern[str]:
    """A cloud's credentials are inherited only if Claude Code has been told to use that cloud."""
    return re.compile("|".join([_CLAUDE, *(_CLOUDS[cloud][0] for cloud in _clouds(_with_settings(given)))]))


def codex_variables(given: Variables) -> re.Pattern[str]:
    return re.compile(_CODEX)


def without_password(proxy: str) -> str:
    return re.sub(r"^(\w+://)?.*@", r"\1", proxy)


def claude_folder(environment: Variables) -> Path:
    return Path(environment.get("CLAUDE_CONFIG_DIR") or home_of(environment) / ".claude").absolute()


def codex_folder(environment: Variables) -> Path:
    return Path(environment.get("CODEX_HOME") or home_of(environment) / ".codex").absolute()


def claude_needs(environment: Variables) -> Needs:
    given, folder = _with_settings(environment), claude_folder(environment)
    clouds, aws, google = _clouds(given), given.get("AWS_REGION", "us-east-1"), given.get("CLOUD_ML_REGION", "us-east5")
    hosts = _hosts(url for name, url in given.items() if re.fullmatch(r"ANTHROPIC_.*BASE_URL", name))
    if not (hosts or clouds):
        hosts = ["api.anthropic.com"]
    if "BEDROCK" in clouds:
        hosts += [f"{service}.{aws}.amazonaws.com" for service in ("bedrock", "bedrock-runtime", "sts")]
    if "VERTEX" in clouds:
        hosts += [f"{name}.googleapis.com" for name in ("aiplatform", f"{google}-aiplatform", "oauth2", "sts")]
    if "FOUNDRY" in clouds and (resource := given.get("ANTHROPIC_FOUNDRY_RESOURCE")):
        hosts += [f"{resource}.services.ai.azure.com", "login.microsoftonline.com"]
    credentials = [home_of(environment) / _CLOUDS[cloud][1] for cloud in clouds]
    return Needs([*(folder / name for name in _CLAUDE_SETTINGS), *credentials, *_files(given)], hosts=hosts)


def codex_needs(environment: Variables) -> Needs:
    folder, settings = codex_folder(environment), dict[str, Any]()
    with suppress(OSError, ValueError):
        settings = tomllib.loads((folder / "config.toml").read_text())
    chosen = dig(settings, "model_providers", str(settings.get("model_provider")), "base_url")
    hosts = _hosts([chosen or settings.get("openai_base_url")]) or ["api.openai.com", "chatgpt.com", "auth.openai.com"]
    return Needs([*(folder / name for name in _CODEX_SETTINGS), *_files(environment)], hosts=hosts)


def _with_settings(environment: Variables) -> Variables:
    """Claude Code's settings file may set variables too."""
    with suppress(OSError, ValueError):
        found = dig(json.loads((claude_folder(environment) / "settings.json").read_bytes()), "env")
        if isinstance(found, dict):
            return {**environment, **{name: str(value) for name, value in found.items()}}
    return environment


def _clouds(given: Variables) -> list[str]:
    return [each for each in _CLOUDS if given.get(f"CLAUDE_CODE_USE_{each}", "").lower() in ("1", "true", "yes", "on")]


def _files(given: Variables) -> list[Path]:
    return [Path(value) for name, value in given.items() if _FILE_VARIABLES.fullmatch(name)]


def _hosts(urls: Iterable[object]) -> list[str]:
    hosts = []
    for url in urls:
        with suppress(ValueError, InvalidValue):  # the program will say what is wrong with it
            if isinstance(url, str):
                host_and_port(host := urlsplit(url).netloc.rpartition("@")[2])
                hosts.append(host)
    return hosts
