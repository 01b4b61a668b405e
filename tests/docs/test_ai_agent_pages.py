"""The how-to of each agent framework runs as it is written, with a scripted model in place of the provider."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from support.model_server import ModelServer
from support.pages import python_blocks

REFUND = [("price_of", {"order": "7"}), ("refund", {"order": "7", "cents": 1999})]


@pytest.mark.parametrize(
    ("page", "calls"), [("pydantic-ai", REFUND), ("openai-agents", [("transfer_to_billing", {}), *REFUND])]
)
def test_the_agent_refunds_once_after_an_approval_and_a_crash(page, calls, tmp_path):
    def reply(items):
        told = [item["output"] for item in items if item.get("type") == "function_call_output"]
        return calls[len(told) : len(told) + 1] or told[-1]

    with closing(ModelServer(reply)) as model:
        settings = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        program = "\n".join(python_blocks(f"how-to/{page}.md"))
        options = {"cwd": tmp_path, "env": os.environ | settings, "capture_output": True, "text": True}
        done = subprocess.run([sys.executable, "-c", program], **options)
    assert (done.stdout, len(model.answered)) == ("Refunded 1999 cents of order 7.\n" * 2, len(calls) + 1), done.stderr


@pytest.mark.parametrize(("module", "package"), [("pydantic_ai", "pydantic_ai"), ("openai_agents", "agents")])
def test_a_missing_extra_names_its_install_command(module, package):
    program = f"import sys; sys.modules[{package!r}] = None; import ledgerwork.integrations.{module}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"pip install 'ledgerwork[{module.replace('_', '-')}]'" in done.stderr.splitlines()[-1]
