"""A test that takes `world` runs on the harness, and again on Postgres with a worker, so the two cannot drift apart."""

from types import SimpleNamespace

import pytest

from ledgerwork import Client, Fail
from support import waiting


class World:
    def result(self, workflow, input=None):
        return self.client.start(workflow, input).result(waiting.PATIENCE)

    def reaches(self, run, status):
        try:
            return self.until(lambda: (info := run.info()).status == status and info)
        except AssertionError:
            raise AssertionError(f"the run never became {status}: {run.info()}") from None

    def asks(self, kind):
        """Wait until the inbox holds one item, of this kind, and give it."""
        try:
            return self.until(lambda: len(items := self.client.inbox()) == 1 and items[0].kind == kind and items[0])
        except AssertionError:
            raise AssertionError(f"the inbox never held just a {kind}: {self.client.inbox()}") from None


class InMemory(World):
    def __init__(self, make):
        self._make = make

    def serve(self, app, **options):
        self.harness = self._make(app)
        self.client = self.harness.client
        return self.client

    def client_as(self, identity):
        return self.harness.client_as(identity)

    def grant(self, role, *identities):
        """Until a role is granted, the harness lets anyone answer."""

    def crash(self, step):
        self.harness.crash(step, when="after")

    def outage(self, seconds):
        self.harness.outage(seconds)

    def restart(self, app):
        """The harness replays a function each time that it goes on."""

    def until(self, check):
        self.harness.drain()
        for _ in range(waiting.PATIENCE * 10):
            if found := check():
                return found
            self.harness.advance("100ms")
        raise AssertionError("gave up waiting")


class OnPostgres(World):
    until = staticmethod(waiting.until)

    def __init__(self, site):
        self._site, self.client = site, site.client
        self._clients = []

    def serve(self, app, **options):
        self._worker = self._site.worker(app, **options)
        return self.client

    def client_as(self, identity):
        self._clients.append(Client(self._site.url, identity, schema=self._site.schema))
        return self._clients[-1]

    def grant(self, role, *identities):
        for identity in identities:
            self.client.grant(identity, role)

    def crash(self, step):
        """The step's next attempt runs to its end, and then its answer is lost and its lease is left to expire."""
        executor, slots = self._worker._executor, self._worker._slots
        finish = executor._report

        def lose(call, answer):
            job = call.job
            if (job.step.policy.step, job.step.id.role, job.attempt.kind) != (step.name, "step", "run"):
                return finish(call, answer)
            executor._report, job.lapsing, job.in_call = finish, True, False
            return slots.running.discard(job)

        executor._report = lose

    def outage(self, seconds):
        """Stop the worker, and let that much pass on the database's clock."""
        self._site.stop(self._worker)
        self._site.sql("SELECT pg_sleep(%s)", seconds)

    def restart(self, app):
        """A new worker, which has no function in its memory."""
        self._site.stop(self._worker)
        self.serve(app)

    def close(self):
        for client in self._clients:
            client.close()


@pytest.fixture(params=["harness", "postgres"])
def world(request):
    if request.param == "harness":
        return InMemory(request.getfixturevalue("harness"))
    world = OnPostgres(request.getfixturevalue("site"))
    request.addfinalizer(world.close)
    return world


@pytest.fixture
def shop(app):
    """`read` gives `now`. Each other step logs its item, unless that line is among the `broken`."""
    shop = SimpleNamespace(now=None, done=[], broken={"last "})

    def act(name, **options):
        def step(item="", rate=""):
            if f"{name} {item}" in shop.broken:
                raise Fail("refused")
            shop.done.append(f"{name} {item}")
            return f"{item}{rate}"

        return app.step(step, name=name, **options)

    shop.read = app.step(lambda: shop.now, name="read")
    shop.book, shop.mail, shop.pure, shop.last = act("book"), act("mail", effect="once"), act("pure"), act("last")
    shop.book.compensate(lambda item: shop.done.append(f"unbook {item}"))
    return shop
