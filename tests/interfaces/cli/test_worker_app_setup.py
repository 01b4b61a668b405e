"""What an app sets up for its process stands: logging, signal handlers, an event loop policy, a tracer provider."""

import json
import logging
import re
import signal
import sys
import textwrap

import pytest

from ledgerwork.interfaces.cli.log_setup import LOGGERS
from ledgerwork.workers.telemetry.logs import JsonFormatter
from support.paths import ROOT
from support.stage import Stage
from support.waiting import PATIENCE, until

SOURCE = """
import asyncio, logging, logging.config, signal, sys
from ledgerwork import App
from support.stage import Stage

app, stage = App(), Stage()

def set_up():
{set_up}

@app.step
async def first():
    {later}
    return type(asyncio.get_running_loop()).__name__

@app.step
def second():
    logging.getLogger("shop").warning("from a step")
    raise ValueError

@app.step
def slow():
    stage.note("begun")
    stage.wait_for("end")

app.workflow(lambda flow: flow.step(second).after(flow.step(first)), name="failing")
app.workflow(lambda flow: flow.step(first), name="first")
app.workflow(lambda flow: flow.step(slow), name="slow")
{on_import}
"""
INI = """
[loggers]
keys = root
[handlers]
keys = own
[formatters]
keys =
[logger_root]
handlers = own
[handler_own]
class = StreamHandler
"""
TERMINAL = {"version": 1, "handlers": {"own": {"class": "logging.StreamHandler"}}}
LOGGING = {
    "dictConfig with its defaults": "logging.config.dictConfig({'version': 1})",
    "dictConfig of the root": f"logging.config.dictConfig({TERMINAL | {'root': {'handlers': ['own']}}})",
    "dictConfig with no handler": "logging.config.dictConfig({'version': 1, 'root': {'level': 'INFO'}})",
    "dictConfig of its own": f"logging.config.dictConfig({TERMINAL | {'loggers': {'shop': {'handlers': ['own']}}}})",
    "fileConfig": f"import io; logging.config.fileConfig(io.StringIO({INI!r}))",
    "basicConfig": "logging.basicConfig(force=True)",
}


def write(site, set_up, when="on_import"):
    calls = {"later": "", "on_import": ""} | {when: "set_up()"}
    body = textwrap.indent(textwrap.dedent(set_up), "    ")
    (site.folder / "own.py").write_text(SOURCE.format(set_up=body, **calls))
    return "own:app"


def log_of_a_failure(site, client, target, *flags):
    site.migrate()
    worker = site.spawn(target, *flags, name="w", wait=False)
    until(lambda: site.sql("SELECT 1 FROM workers") or worker.poll() is not None)
    run = client.start("failing", id="r")
    until(lambda: run.info().status == "failed")
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    return worker.log.read_text()


@pytest.mark.parametrize("when", ["on_import", "later"])
@pytest.mark.parametrize("how", LOGGING)
def test_however_logging_is_set_up_each_line_comes_once(site, client, how, when):
    log = log_of_a_failure(site, client, write(site, LOGGING[how], when))
    assert [log.count(line) for line in ("is ready", "from a step", "attempt 1 of 'second'", "has stopped")] == [1] * 4


@pytest.mark.parametrize("how", ["dictConfig of its own", "fileConfig"])
def test_json_and_a_steps_fields_reach_handlers_that_are_set_up_later(site, client, how):
    log = log_of_a_failure(site, client, write(site, LOGGING[how], "later"), "--log-format", "json")
    assert [line["node"] for line in map(json.loads, log.splitlines()) if line["logger"] == "shop"] == ["second"]


def test_the_error_that_ends_a_worker_is_not_silenced(site):
    target = write(site, LOGGING["dictConfig with its defaults"])
    done = site.cli("worker", target, "--log-format", "json", "--metrics-port", "0", "--metrics-host", "")
    assert (done.returncode, json.loads(done.stderr)["level"]) == (2, "error")


def test_an_app_that_logs_to_a_file_gets_our_lines_there_and_nowhere_else(site, client):
    assert log_of_a_failure(site, client, write(site, "logging.basicConfig(filename='own.log')")) == ""
    assert "attempt 1 of 'second'" in (site.folder / "own.log").read_text()


@pytest.mark.parametrize(
    "set_up", ["logging.basicConfig(level='ERROR')", "logging.getLogger('ledgerwork').setLevel(40)"]
)
def test_a_level_quiets_our_lines_unless_the_command_line_asks_for_them(site, client, set_up):
    assert "Worker w" not in log_of_a_failure(site, client, write(site, set_up))
    assert "is ready" in site.spawn("own:app", "--log-level", "info").log.read_text()


def test_every_logger_of_ours_is_among_those_that_stay_enabled():
    sources = [
        path
        for folder in ("engine", "interfaces", "ledgerwork", "ops", "store", "workers")
        for path in (ROOT / folder).rglob("*.py")
    ]
    named = {name for path in sources for name in re.findall(r'getLogger\("(ledgerwork.*?)"\)', path.read_text())}
    assert named == {name for name in LOGGERS if name.startswith("ledgerwork")}


@pytest.mark.parametrize("then", ["None", "sys.exit(3)", "1 / 0"])
def test_the_apps_handler_of_sigterm_is_called_and_the_worker_still_drains(site, client, then):
    stage = Stage(site.folder)
    worker = site.spawn(write(site, f"signal.signal(signal.SIGTERM, lambda *_: stage.note('told') or {then})"))
    run = client.start("slow")
    until(stage.notes)
    worker.terminate()
    until(lambda: stage.notes() == ["begun", "told"])
    stage.open("end")
    assert (worker.wait(PATIENCE), run.info().status) == (0, "succeeded")


def test_an_app_that_handles_sighup_keeps_its_worker(site, client):
    worker = site.spawn(write(site, "signal.signal(signal.SIGHUP, lambda *_: stage.note('reloaded'))"))
    worker.send_signal(signal.SIGHUP)
    until(Stage(site.folder).notes)
    assert client.start("first").result(PATIENCE) and worker.poll() is None


@pytest.mark.skipif(sys.version_info >= (3, 16), reason="Python no longer has policies.")
def test_async_steps_run_once_on_a_loop_of_the_apps_policy(site, client):
    set_up = """
    class OwnLoop(asyncio.SelectorEventLoop):
        pass

    class Policy(asyncio.DefaultEventLoopPolicy):
        def new_event_loop(self):
            loop = OwnLoop()
            loop.set_task_factory(getattr(asyncio, "eager_task_factory", None))
            return loop

    asyncio.set_event_loop_policy(Policy())
    """
    site.spawn(write(site, set_up))
    run = client.start("first")
    assert (run.result(PATIENCE), [(a.outcome, a.late_outcome) for a in run.attempts()]) == (
        "OwnLoop",
        [("succeeded", None)],
    )


@pytest.mark.parametrize("when", ["on_import", "later"])
def test_the_apps_tracer_provider_gets_the_spans_of_attempts(site, client, when):
    set_up = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Noting(SpanProcessor):
        def on_end(self, span):
            stage.note(span.name)

    provider = TracerProvider()
    provider.add_span_processor(Noting())
    trace.set_tracer_provider(provider)
    """
    log_of_a_failure(site, client, write(site, set_up, when))
    assert "run second" in Stage(site.folder).notes()


def test_exit_hooks_are_called_although_a_thread_of_the_apps_never_ends(site):
    set_up = """import atexit, threading
threading.Thread(target=threading.Event().wait).start()
atexit.register(print, "the hook is called", flush=True)"""
    worker = site.spawn(write(site, set_up))
    worker.send_signal(signal.SIGTERM)
    assert (worker.wait(PATIENCE), worker.log.read_text().count("the hook is called")) == (0, 1)


def test_an_event_of_structlog_is_a_message_with_fields_in_json():
    record = logging.makeLogRecord({"msg": {"event": "paid", "cents": 5, "level": "x"}, "_name": "info"})
    line = json.loads(JsonFormatter().format(record))
    assert (line["message"], line["cents"], "_name" in line) == ("paid", 5, False)
