import pytest

from ledgerwork.workers.runtime.registration import register
from support.waiting import until


class Remote:
    def __init__(self, call):
        self.call = call

    def look(self, **terms):
        return self.call("POST", "/worker/claim", {"steps": ["job", "local"], **terms})["tasks"]

    def claim(self, **terms):
        (task,) = until(lambda: self.look(**terms), "a task")
        return task

    def say(self, verb, task, expect=200, **fields):
        return self.call("POST", f"/worker/{verb}", {"lease": task["lease"], **fields}, expect)

    def report(self, verb, task, **fields):
        return self.say(verb, task, **fields)["recorded"]


@pytest.fixture
def remote(api):
    return lambda identity="one", queues=("q",): Remote(api(identity, "worker", queues=queues))


@pytest.fixture
def start(web, site, app):
    """A run of one remote step, with these options. No Python worker is involved."""

    def start(budget=None, subject=None, **options):
        job = app.remote("job", queue="q", **options)
        app.workflow(name="w", budget=budget)(lambda flow: flow.step(job, n=flow.input["n"]))
        register(site.engine, app, take_back=True)
        return site.client.start("w", {"n": 2**70}, id="r", subject=subject)

    return start
