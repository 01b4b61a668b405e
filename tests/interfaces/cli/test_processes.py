"""`worker --processes` and `dev --reload`. A child repeats its parent's command line, so Python is started afresh."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from ledgerwork import Client
from ledgerwork.ops.local_database import Cluster
from support.prometheus import get, parse, served_at
from support.waiting import PATIENCE, until

SHOP = """
import os, signal, time
from pathlib import Path
from ledgerwork import App

app = App()
signal.signal(signal.SIGHUP, lambda *_: Path(f"hangup-{os.getpid()}").touch())

@app.step
def hold(name):
    Path(f"{name}.began").touch()
    while not Path(f"{name}.go").exists():
        time.sleep(0.02)
    return os.getpid()

@app.workflow
def held(flow):
    return flow.step(hold, name=flow.input)

@app.step
def give(value):
    return value

@app.workflow
def edition(flow):
    return flow.step(give, value="one")
"""


class Command(subprocess.Popen):
    """It leads a process group, as it would in a terminal."""

    def __init__(self, folder, environment, *arguments):
        self.log = folder / "command.log"
        with self.log.open("w") as output:
            command = [sys.executable, "-m", "ledgerwork", *arguments]
            super().__init__(command, cwd=folder, env=environment, stderr=output, start_new_session=True)

    def says(self, text, times=1):
        until(lambda: self.log.read_text().count(text) >= times or self.poll() is not None, text)
        assert self.log.read_text().count(text) == times

    def workers(self):
        """The process ids in the default names of the workers that have been ready."""
        return [int(pid) for pid in re.findall(r":(\d+) is ready", self.log.read_text())]


@pytest.fixture
def launch(site):
    (site.folder / "shop.py").write_text(SHOP)
    commands = []

    def launch(*arguments, environment=None):
        commands.append(Command(site.folder, environment or site.environment(), *arguments))
        return commands[-1]

    yield launch
    for command in commands:
        with suppress(ProcessLookupError):
            os.killpg(command.pid, signal.SIGKILL)
        command.wait()
        print(command.log.read_text())
    Cluster(site.folder / ".ledgerwork").stop("immediate")


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def hold(site, client, name):
    run = client.start("held", name)
    until((site.folder / f"{name}.began").exists)
    return run


def test_processes_share_a_port_drain_on_ctrl_c_and_hand_over_on_the_second(site, client, launch):
    flags = "--processes 2 --concurrency 1 --name w --grace 1h --metrics-port 0"
    pool = launch("worker", "shop:app", *flags.split())
    url = served_at(pool.log)
    until(lambda: get(f"{url}/readyz")[0] == 200)
    first, second = hold(site, client, "first"), hold(site, client, "second")
    series = parse(get(f"{url}/metrics")[1])
    assert (series["worker_running_steps", "1"], series["worker_running_steps", "2"]) == (1, 1)

    pool.send_signal(signal.SIGHUP)  # which this app handles
    until(lambda: len([*site.folder.glob("hangup-*")]) == 2)
    assert get(f"{url}/readyz")[0] == 200

    os.killpg(pool.pid, signal.SIGINT)
    until(lambda: {parse(get(f"{url}/metrics")[1])["worker_ready", number] for number in "12"} == {0})
    until(lambda: get(f"{url}/readyz") == (503, "It is stopping.\n"))
    assert get(f"{url}/healthz")[0] == 200
    (site.folder / "first.go").touch()
    pool.says("has stopped")
    assert not second.attempts()[0].outcome

    os.killpg(pool.pid, signal.SIGINT)
    assert pool.wait(PATIENCE) == 0
    attempts = first.attempts() + second.attempts()
    assert [each.outcome for each in attempts] == ["succeeded", "released"]
    assert {each.worker for each in attempts} == {"w-1", "w-2"}


def test_a_dead_process_is_replaced_with_backoff_and_none_outlives_a_killed_parent(site, launch):
    pool = launch("worker", "shop:app", "--processes", "2", "--metrics-port", "0")
    url = served_at(pool.log)
    until(lambda: get(f"{url}/readyz")[0] == 200)
    (site.folder / "shop.py").write_text("def (")
    os.kill(pool.workers()[0], signal.SIGKILL)
    pool.says("process 1 was ended by signal 9. Another starts in 0.5 s.")
    assert (get(f"{url}/readyz"), get(f"{url}/healthz")[0]) == ((503, "Process 1: It is starting.\n"), 200)
    pool.says("process 1 exited with status 2. Another starts in 1 s.")
    (site.folder / "shop.py").write_text(SHOP)
    until(lambda: get(f"{url}/readyz")[0] == 200)

    os.kill(pool.workers()[1], signal.SIGSTOP)  # it can do nothing for itself
    pool.kill()
    until(lambda: all(map(is_gone, pool.workers())))


def test_the_status_is_1_unless_every_process_stops_cleanly(launch):
    pool = launch("worker", "shop:app", "--processes", "2")
    pool.says("is ready", 2)
    os.kill(pool.workers()[0], signal.SIGSTOP)
    pool.terminate()
    pool.says("has stopped")
    os.kill(pool.workers()[0], signal.SIGKILL)
    assert pool.wait(PATIENCE) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["worker", "shopp:app", "--processes", "3"], 2, "Did you mean 'shop'?"),
        (["worker", "shop:app", "--processes", "3", "--database-url", "postgresql:///x?host={}/none"], 1, "database"),
        (["dev", "shop.py", "--reload"], 2, "is a path"),
    ],
)
def test_a_mistake_at_the_start_is_printed_once_and_ends_the_command(site, launch, arguments, status, message):
    command = launch(*(each.format(site.folder) for each in arguments))
    assert command.wait(PATIENCE) == status
    (line,) = command.log.read_text().splitlines()
    assert message in line


def test_reloading_keeps_the_database_the_sign_in_and_the_runs_through_broken_code(site, launch):
    source, cluster = site.folder / "shop.py", Cluster(site.folder / ".ledgerwork")
    source.write_text("def (")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    dev = launch("dev", "shop:app", "--reload", "--port", "0", "--grace", "0", environment=environment)
    dev.says("could not start")
    dev.says("shop.py:1: SyntaxError")
    link = re.search(r"http://\S+", dev.log.read_text())[0]
    postmaster = (cluster.folder / "data" / "postmaster.pid").read_text().split()[0]

    with httpx.Client(follow_redirects=True, trust_env=False) as browser, Client(cluster.url) as client:
        inbox = browser.get(link).url
        source.write_text(SHOP)
        dev.says("is ready")
        assert client.start("edition").result(PATIENCE) == "one"
        in_flight = hold(site, client, "flight")

        # It is saved by a rename, with the size and the second of the version whose bytecode is cached.
        (draft := site.folder / "shop.py.tmp").write_text(SHOP.replace('"one"', '"two"'))
        os.utime(draft, (int(source.stat().st_mtime),) * 2)
        draft.replace(source)
        dev.says("is ready", 2)
        assert client.start("edition").result(PATIENCE) == "two"
        (site.folder / "flight.go").touch()
        assert in_flight.result(PATIENCE) == dev.workers()[1]

        assert "Sign out" in browser.get(inbox).text
        browser.cookies.clear()
        assert "Sign out" in browser.get(link).text
    assert (cluster.folder / "data" / "postmaster.pid").read_text().split()[0] == postmaster

    dev.send_signal(signal.SIGHUP)
    assert dev.wait(PATIENCE) == 0
    dev.says("Reloading", 2)
    dev.says("Start a run")
    assert (cluster.url, all(map(is_gone, dev.workers()))) == (None, True)


def test_reloading_uses_the_database_that_the_app_sets_and_leaves_no_worker_when_killed(site, launch):
    chosen = {"LEDGERWORK_DATABASE_URL": site.url, "LEDGERWORK_SCHEMA": site.schema}
    (site.folder / "shop.py").write_text(f"{SHOP}\nos.environ.update({chosen!r})\n")
    dev = launch("dev", "shop:app", "--reload", "--no-console", environment=os.environ)
    dev.says("is ready")
    assert site.client.start("edition").result(PATIENCE) == "one"
    assert not (site.folder / ".ledgerwork").exists()
    dev.kill()
    until(lambda: is_gone(*dev.workers()))
