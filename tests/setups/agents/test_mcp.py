"""The real Codex, as a client of `ledgerwork mcp`, goes by the tools' hints."""

import json
import sys
from pathlib import Path

from setups.agents.model import Use, Verdict
from support.agents import alone


def test_codex_reads_unasked_but_does_not_start_a_run(site, app, model, home):
    variables = {"LEDGERWORK_DATABASE_URL": site.url, "LEDGERWORK_SCHEMA": site.schema}
    with (home / ".codex" / "config.toml").open("a") as settings:
        settings.write(
            f"[mcp_servers.ledgerwork]\ncommand = {json.dumps(str(Path(sys.executable).with_name('ledgerwork')))}\n"
        )
        settings.write('args = ["mcp", "--identity", "bot"]\nrequired = true\nstartup_timeout_sec = 60\n')
        settings.writelines(f"env.{name} = {json.dumps(value)}\n" for name, value in variables.items())
    calls = {"list_workflows": {}, "start_run": {"workflow": "order", "id": "unasked"}}
    model.script += [*(Use(tool, arguments, "mcp__ledgerwork") for tool, arguments in calls.items()), Verdict("done")]
    alone(app, app.agent("order", ["true"]))
    workflow = alone(app, app.agent("client", preset="codex"))
    site.worker(app)
    run = site.client.start(workflow)
    assert run.result(120) == "done"
    listed, started = (str(item["output"]) for item in model.requests[-1].body["input"] if "output" in item)
    assert "order" in listed and "approval" in started
    assert site.sql("SELECT id FROM runs") == [(run.id,)]
