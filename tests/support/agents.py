"""Small programs to run as agents, and ways to look at what became of them."""

import sys
import textwrap

from ledgerwork.workers.agents.supervisor import look_up
from support.paths import SUPPORT

PYTHON = [sys.executable, "-I", "-S"]
_PRELUDE = """
import json, os, signal, sys, time
task, verdict_file = json.load(sys.stdin.buffer), os.environ.get("LEDGERWORK_VERDICT_FILE")
def write(data):
    with open(verdict_file, "wb") as file: file.write(data)
def answer(verdict, **fields): write(json.dumps({"verdict": verdict, **fields}).encode())
def report(**fields):
    with open(os.environ["LEDGERWORK_PROGRESS_FILE"], "a") as file: file.write(json.dumps(fields) + "\\n")
def note(text):
    with open(os.environ["STAGE"] + "/notes", "a") as file: file.write(f"{text}\\n")
def wait_for(gate):
    while os.path.isdir(os.environ["STAGE"]) and not os.path.exists(f"{os.environ['STAGE']}/gate-{gate}"):
        time.sleep(0.02)
"""


def script(code):
    """A command that has `task`, `answer`, `write`, `report`, and with STAGE set a Stage's `note` and `wait_for`."""
    return [*PYTHON, "-c", _PRELUDE + textwrap.dedent(code)]


def stand_in(name):
    return [*PYTHON, str(SUPPORT / "programs" / "agent_stand_ins.py"), name]


def alone(app, step, **options):
    """A workflow of this one step, named like it."""
    return app.workflow(lambda flow: flow.step(step, input=flow.input), name=step.name, **options)


def is_alive(pid):
    process = look_up(int(pid))
    return bool(process and not process.is_zombie)


def events(run, event_type):
    return [event for event in run.history() if event.type == event_type]


def story(run):
    return [(attempt.kind, attempt.outcome) for attempt in run.attempts()]


def spent(run):
    """In millionths."""
    return sum(event.data["cost"] for event in events(run, "run.spent"))
