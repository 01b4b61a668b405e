"""What the tests of AI agents read from a run."""

import json

from support.waiting import PATIENCE, reaches, until


def told(run):
    """What the scripted model says that its tools have told it."""
    return json.loads(run.result(timeout=PATIENCE))


def cost_of(run):
    return sum(event.data["cost"] for event in run.history() if event.type == "run.spent") / 1e6


def pending(site, count=1):
    """Wait for this many open approvals, and return their nodes."""
    until(lambda: sum(item.kind == "approval" for item in site.client.inbox()) == count, "the approvals")
    return sorted(item.node for item in site.client.inbox())


def asked_of(run):
    """The parameters of each approval that the run has requested."""
    return [event.payload["params"] for event in run.history() if event.type == "approval.requested"]


def resumed(run):
    """Let a run that was started with `pause` go on once it waits, which replays it."""
    until(lambda: any(step.node == "go" for step in run.steps()) or run.status() == "failed")
    reaches(run, "waiting", "failed")
    assert run.status() == "waiting", run.info()
    run.signal("go")
    return run
