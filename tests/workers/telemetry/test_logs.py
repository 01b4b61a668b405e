import json
import re

import pytest

from support.waiting import PATIENCE

APP = "support.apps.watched:app"


def lines_of_a_run(site, client, *flags, **options):
    worker = site.spawn(*flags, name="w", **options)
    client.start("parent", id="r").result(PATIENCE)
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    return worker.log.read_text().splitlines()


def test_every_line_is_json_and_those_about_a_step_name_its_run_and_node(site, client):
    lines = lines_of_a_run(site, client, APP, "--log-format", "json")
    ready, first, failure, second, threaded, stopped = (json.loads(line, parse_constant=pytest.fail) for line in lines)
    place = {"worker": "w", "run_id": "r", "workflow": "parent", "node": "flaky", "path": "0", "kind": "run"}
    said = {"logger": "shop", "level": "info", "message": "line one\nline two \x1b[31m", "item": 7, "score": "nan"}
    assert first == place | said | {"attempt": 1, "time": first["time"]}
    assert second["attempt"] == 2
    assert failure.items() >= (place | {"level": "warning", "attempt": 1}).items()
    assert (threaded["node"], threaded["workflow"], threaded["message"]) == ("fetch", "child", "from a thread")
    assert ready.keys() == stopped.keys() == {"time", "level", "logger", "message", "worker"}


def test_a_line_of_text_names_them_too(site, client):
    lines = lines_of_a_run(site, client, APP)
    assert re.fullmatch(r"[\d :,-]+ INFO \[r flaky\] line one\\nline two \\x1b\[31m", lines[1])


def test_an_app_that_sets_logging_up_keeps_its_level_and_gets_json_once(site, client):
    code = "import logging; logging.basicConfig(level='WARNING'); from support.apps.watched import app"
    (site.folder / "own.py").write_text(code)
    lines = lines_of_a_run(site, client, "own:app", env={"LEDGERWORK_LOG_FORMAT": "json"})
    assert [line["message"] for line in map(json.loads, lines) if line["logger"] == "shop"] == ["from a thread"]


def test_the_error_that_ends_a_worker_is_json_too(site):
    done = site.cli("worker", APP, "--log-format", "json", "--metrics-port", "0", "--metrics-host", "")
    assert (done.returncode, json.loads(done.stderr)["level"]) == (2, "error")
