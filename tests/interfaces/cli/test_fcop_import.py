"""`ledgerwork import`, on a real database."""

import json
import os
import signal
import subprocess
import sys

import pytest

from ledgerwork.governance import Profile
from support.governance import PLAIN
from support.waiting import PATIENCE, until


@pytest.fixture
def run(site):
    site.migrate()

    def run(*arguments, code=0, **options):
        done = site.cli("import", *arguments, **options)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def watch(site):
    """Start a watcher, and return once it has imported what was there."""
    site.migrate()
    started, log = [], site.folder / "watch.log"

    def watch(*arguments):
        command = [sys.executable, "-m", "ledgerwork", "import", "--watch", *map(str, arguments)]
        with log.open("w") as file:
            started.append(subprocess.Popen(command, env=site.environment(), stdout=file, stderr=file))
        until(lambda: "Read " in log.read_text() or started[-1].poll() is not None, "the first import")
        return started[-1], log

    yield watch
    for process in started:
        process.kill()
        process.wait()


def outcomes(site):
    return {id: tuple(rest) for id, *rest in site.sql("SELECT id, state, acceptance, standing FROM work")}


def fingerprint(folder):
    return {path: (path.stat().st_ctime_ns, path.stat().st_size) for path in (folder, *folder.rglob("*"))}


def test_an_import_leaves_the_folder_alone_and_a_second_one_adds_nothing(site, run, any_format):
    task = any_format.accepted()
    before = fingerprint(any_format.folder)
    first = json.loads(run(any_format.folder, "--json").stdout)
    assert (first["ok"], first["tasks"], first["added"]) == (True, {"valid": 1}, len(site.client.sources()))
    assert outcomes(site)[task][1:] == ("accepted", "valid")
    events = site.sql("SELECT count(*) FROM events")
    assert "found nothing new. It has 1 task: 1 valid." in run(any_format.root).stdout
    assert (site.sql("SELECT count(*) FROM events"), fingerprint(any_format.folder)) == (events, before)


def test_problems_are_named_and_kept_and_people_can_settle_them(site, run, v3):
    twice, twins, torn, unaccepted = (v3.task(f"Job {number}.") for number in range(4))
    stray = v3.copy(twice, "_lifecycle/done")
    v3.path(twins).with_name(f"{twins}-PM-to-QA.md").write_text(v3.path(twins).read_text() + " And more.")
    v3.path(torn).write_bytes(b"---\nsender: \xe4\xb8")
    v3.move(unaccepted, "claim")
    v3.report(unaccepted)
    v3.move(unaccepted, "finish")

    told = run(v3.folder, code=1).stdout
    name = f"_lifecycle/inbox/{v3.path(torn).name}"
    assert f"{name}  it is not UTF-8" in told
    assert [line.split() for line in told.splitlines() if line.startswith("TASK")] == [
        [twice, "inbox", "not_required", "disputed"],
        [twins, "open", "not_required", "quarantined"],
        [unaccepted, "done", "undetermined", "partial"],
    ]
    assert site.client.sources(f"fcop:{name}") == [(f"fcop:{name}", b"---\nsender: \xe4\xb8")]
    assert site.sql("SELECT source_id FROM findings WHERE code = 'SCHEMA_INVALID'") == [(f"fcop:{name}",)]

    stray.unlink()
    v3.path(torn).unlink()
    site.client.work(unaccepted).accept()
    site.client.work(twins).resolve(site.sql("SELECT min(digest) FROM objects WHERE id = %s", twins)[0][0])
    assert "3 tasks: 3 valid" in run(v3.folder).stdout
    assert outcomes(site)[unaccepted] == ("done", "accepted", "valid")


def test_a_watcher_follows_a_task_by_file_events_and_stops_in_good_order(site, watch, v4):
    task = v4.task()
    process, log = watch(v4.folder, "--every", "1h")
    v4.accepted(task)
    until(lambda: outcomes(site)[task] == ("done", "accepted", "valid"), "the acceptance")
    process.send_signal(signal.SIGINT)
    assert (process.wait(PATIENCE), site.sql("SELECT code FROM findings")) == (0, []), log.read_text()


def test_a_watcher_finds_by_scanning_what_no_event_announces(site, watch, v3, tmp_path):
    task = v3.task()
    path = v3.path(task)
    whole = path.read_bytes()
    path.write_bytes(whole[:20])
    # Writing through a hard link in another folder raises no event in this one.
    os.link(path, tmp_path / "elsewhere")
    _, log = watch(v3.folder, "--every", "100ms", "--prefix", "shop-")
    (tmp_path / "elsewhere").write_bytes(whole)
    until(lambda: outcomes(site) == {f"shop-{task}": ("inbox", "not_required", "valid")}, "the task")
    assert log.read_text().count("no closing `---` line") == 1


def test_wrong_use_is_refused_before_anything_is_written(site, run, v3, tmp_path):
    v3.task()
    assert "holds no FCoP workspace" in run(tmp_path, code=2).stderr
    assert "must be at most 64 letters" in run(v3.folder, "--prefix", "a b", code=2).stderr
    assert "would be inside the workspace" in run(".", code=2, cwd=v3.root, env=os.environ).stderr
    site.client.set_profile(Profile(PLAIN.document))
    assert "has no `fcop` lifecycle" in run(v3.folder, code=1).stderr
    assert (site.client.sources(), (v3.root / ".ledgerwork").exists()) == ([], False)
