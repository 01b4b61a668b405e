import json

import pytest

from ledgerwork.workers.runtime.registration import register
from support.apps.counter import app as counter


@pytest.fixture
def registered(site):
    register(site.engine, counter, take_back=True)


@pytest.fixture
def working(site):
    return site.worker(counter)


@pytest.fixture
def cli(site):
    """Run a command, and check its exit code and that it printed no traceback."""

    def run(*arguments, code=0, **options):
        done = site.cli(*arguments, **options)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def report(cli):
    """A command's JSON, which must be all that is on standard output."""
    return lambda *arguments, **options: json.loads(cli(*arguments, "--json", **options).stdout)


@pytest.fixture
def refusal(cli):
    """The message of a command that fails. It must be one line, with nothing on standard output."""

    def run(*arguments, code=2, **options):
        done = cli(*arguments, code=code, **options)
        assert (done.stdout, len(done.stderr.splitlines())) == ("", 1), done.stdout + done.stderr
        return done.stderr.strip()

    return run
