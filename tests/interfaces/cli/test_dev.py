"""With no URL, commands use a cluster in the current folder."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import psycopg
import pytest

from ledgerwork.ops.local_database import Cluster
from support.paths import ROOT
from support.waiting import PATIENCE, until

QUICKSTART = ROOT / "examples" / "quickstart.py"


@pytest.fixture
def folder(tmp_path):
    """Too deep for a socket's path, with spaces and quotes, and closed to other accounts."""
    folder = tmp_path / ("deep " * 20 + "down") / "the shop's $HOME"
    folder.mkdir(parents=True)
    folder.parent.chmod(0o700)
    shutil.copy(QUICKSTART, folder)
    yield folder
    Cluster(folder / ".ledgerwork").stop("immediate")


@pytest.fixture
def here(cli, folder):
    return lambda *arguments, **options: cli(*arguments, cwd=folder, env=os.environ, **options)


@contextmanager
def dev(folder, stop):
    log, command = folder / "dev.log", [sys.executable, "-m", "ledgerwork", "dev", "quickstart:app"]
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stderr=output) as process:
        try:
            until(lambda: "is ready" in log.read_text() or process.poll() is not None, "dev to start")
            assert process.poll() is None, log.read_text()
            yield log.read_text()
            process.send_signal(stop)
            assert process.wait(PATIENCE) == 0, log.read_text()
        finally:
            process.kill()


def test_the_quickstart_runs_as_dev_says_and_dev_stops_the_database_that_it_started(folder, here):
    with dev(folder, signal.SIGINT) as said:
        advice = next(line for line in said.splitlines() if line.startswith("  ledgerwork start"))
        done = here(*shlex.split(advice)[1:])
        assert json.loads(done.stdout.splitlines()[1]) == {"paid": 1999, "shipment": "shipped from shelf 7: teapot"}
        assert done.stderr.startswith("Using the local database in .ledgerwork/.")
        assert "too heavy" in here("start", "order", '{"item": "anvil", "cents": 5}', "--wait", code=1).stderr
        assert sorted(path.suffix for path in (folder / "payments").iterdir()) == ["", "", ".refund"]
    assert "is not running" in here("db", "url", code=1).stderr

    again = here("runs", "--json")
    assert again.stderr.startswith("Started the local database")
    assert [run["status"] for run in json.loads(again.stdout)] == ["failed", "succeeded"]


def test_a_database_that_was_running_outlives_dev(folder, here):
    url = here("db", "start").stdout
    assert here("runs", "--json").stdout == "[]\n"
    with dev(folder, signal.SIGTERM):
        pass
    assert here("db", "url").stdout == url
    assert "has stopped" in here("db", "stop").stderr
    assert "is not running" in here("db", "stop").stderr


def test_wrong_use_makes_no_database(folder, here):
    here("dev", "quickstart.py", code=2)
    here("start", "order", "{", code=2)
    assert not (folder / ".ledgerwork").exists()


def test_doctor_names_unsafe_settings_and_a_forgotten_prepared_transaction(folder, here):
    url, _ = Cluster(folder / ".ledgerwork").start(fsync="off", full_page_writes="off", max_prepared_transactions=1)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("BEGIN; CREATE TABLE t (); PREPARE TRANSACTION 'forgotten'")
    checks = json.loads(here("doctor", "--json", "--snapshot-age", "0", code=1).stdout)["checks"]
    fixes = {check["name"]: check["fix"] for check in checks if check["status"] == "problem"}
    assert fixes.keys() >= {"fsync", "full_page_writes"}
    assert "`ROLLBACK PREPARED 'forgotten'`" in fixes["vacuum"]
