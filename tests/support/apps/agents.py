"""Agents for tests that kill real workers. A spawned worker runs in its site's folder, which is the stage."""

import os
import signal
from pathlib import Path

from ledgerwork import App, Budget
from support.agents import alone, script, stand_in

WAITS = """
note(os.getpid())
wait_for("go")
answer(**task["input"])
"""
REPORTS = """
report(stage="first", cost=1)
wait_for("on")
report(stage="second", cost=3)
wait_for("go")
answer("produced", output="done", cost=4)
"""


def make(folder):
    app, env = App(), {"STAGE": Path(folder).absolute()}

    def die_once(task):
        """It is asked for the working folder after the attempt is stored, and before the agent starts."""
        if task["attempt"] == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return folder

    alone(app, app.agent("waits", script(WAITS), env=env))
    alone(app, app.agent("reports", script(REPORTS), env=env), budget=Budget(cost=10))
    alone(app, app.agent("overspends", script(REPORTS), env=env), budget=Budget(cost=2))
    alone(app, app.agent("unborn", script(WAITS), env=env, cwd=die_once))
    alone(app, app.agent("codex", stand_in("codex"), preset="codex", env=env))
    alone(app, app.check("tests", script(WAITS), env=env))
    return app


app = make(".")
