"""A planner, a coder and a validator that send work back to each other. It needs pytest, and no network.

In the folder that holds this file, run

    ledgerwork dev team:app

and in another terminal, in the same folder:

    mkdir bill
    ledgerwork start team '{"goal": "Split a bill", "project": "bill"}' --id team-1 --wait
    ledgerwork show team-1
"""

import sys
from pathlib import Path
from typing import Any

from ledgerwork import App

app = App()

HERE = Path(__file__).absolute().parent


def project(task: dict[str, Any]) -> Path:
    return Path(task["input"]["project"]).absolute()


for name in ("requirements", "design", "implement", "review"):
    app.agent(name, command=[sys.executable, HERE / "team_agent.py"], cwd=project, require_verdict=True)

app.check("tests", command=[sys.executable, "-B", "-m", "pytest", "-q", "test_bill.py"], cwd=project)

app.load(HERE / "team.yaml")
