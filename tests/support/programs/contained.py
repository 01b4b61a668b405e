"""A worker with a secret in its environment. It runs one agent on the harness, and prints the agent's output.

Its arguments are the agent's code, and its options as JSON.
"""

import json
import os
import sys

from ledgerwork import App, Sandbox
from ledgerwork.testing import Harness
from ledgerwork.workers.runtime import process_reaper

process_reaper.start()
options = json.loads(sys.argv[2])
if "sandbox" in options:
    options["sandbox"] = Sandbox(**options["sandbox"])
app = App()
agent = app.agent("agent", [sys.executable, "-I", "-S", "-c", sys.argv[1]], **options)
workflow = app.workflow(lambda flow: flow.step(agent, input=flow.input), name="one")
print(json.dumps(Harness(app).client.start(workflow, {"worker": os.getpid()}).result()))
