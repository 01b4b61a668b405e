"""Every scenario here runs twice: on the harness, and on Postgres with a worker. So the two cannot drift."""

import pytest

from support import waiting


class World:
    def result(self, workflow, input=None):
        return self.client.start(workflow, input).result(waiting.PATIENCE)

    def reaches(self, run, status):
        try:
            return self.until(lambda: (info := run.info()).status == status and info)
        except AssertionError:
            raise AssertionError(f"the run never became {status}: {run.info()}") from None


class InMemory(World):
    def __init__(self, make):
        self._make = make

    def serve(self, app, **options):
        self.harness = self._make(app)
        self.client = self.harness.client
        return self.client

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

    def serve(self, app, **options):
        self._site.worker(app, **options)
        return self.client


@pytest.fixture(params=["harness", "postgres"])
def world(request):
    if request.param == "harness":
        return InMemory(request.getfixturevalue("harness"))
    return OnPostgres(request.getfixturevalue("site"))
